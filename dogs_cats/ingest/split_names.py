"""The split that a folder or a path names."""

import re

SPLIT_WORDS = {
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


def of_folder(name: str) -> str | None:
    """The split of a folder that is named for one and nothing else, such as `training_set`."""
    match = _FOLDER.fullmatch(name)
    return SPLIT_WORDS[match[1].lower()] if match else None


def of_path(path: str, words: dict[str, str] = SPLIT_WORDS) -> str:
    """By the last word of `path` that names a split; `train` if none does."""
    named = [words[word] for word in re.findall("[a-z]+", path.lower()) if word in words]
    return named[-1] if named else "train"
