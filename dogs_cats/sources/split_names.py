"""The split that a folder, a file's name or a cell names."""

import re
from collections.abc import Mapping

from dogs_cats.config.layout import SplitName

SPLIT_WORDS: dict[str, SplitName] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
_FOLDER = re.compile(
    rf"(?:seg_)?({'|'.join(SPLIT_WORDS)})[-_ ]?(?:set|data|images|imgs|dir)?[0-9]?", re.IGNORECASE
)
_MORE_WORDS: dict[str, SplitName] = {
    **SPLIT_WORDS,
    "trainval": "train",
    "validate": "validation",
    "dev": "validation",
}
# A word starts after anything but a letter, or at a capital as in PublicTest.
WORD = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    rf"(?i:({'|'.join(sorted(_MORE_WORDS, reverse=True))})(?:set|list|data|images|labels)?)(?![a-z])"
)


def of_folder(name: str) -> SplitName | None:
    """The split of a folder that is named for one and nothing else, such as `training_set`."""
    match = _FOLDER.fullmatch(name)
    return SPLIT_WORDS[match[1].lower()] if match else None


def mentioned(name: str) -> set[SplitName]:
    """The splits whose words are in `name`."""
    return {_MORE_WORDS[word.lower()] for word in WORD.findall(name)}


def of_name(name: str) -> SplitName | None:
    """The one split that a longer name mentions, such as `cars_train` or `TestImages.txt`."""
    splits = mentioned(name)
    if splits == {"train", "validation"}:
        return "train"
    return splits.pop() if len(splits) == 1 else None


def without_word(name: str) -> str:
    """What `cars_train` and `cars_test` have in common."""
    return WORD.sub("", name).casefold()


def of_path(path: str, words: Mapping[str, str] = SPLIT_WORDS) -> str:
    """The split of the last word in `path` that names one; `train` if none does."""
    named = [words[word] for word in re.findall("[a-z]+", path.lower()) if word in words]
    return named[-1] if named else "train"
