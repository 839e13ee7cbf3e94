"""Images that belong to another image, as a segmentation mask does, and are no examples."""

import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from dogs_cats.data import images
from dogs_cats.sources import split_names
from dogs_cats.sources.layouts import patterns
from dogs_cats.sources.layouts.questions import Questions
from dogs_cats.sources.layouts.source import Source
from dogs_cats.sources.layouts.survey import survey

IMAGE_FOLDER = re.compile(r"(.*[-_ ])?(jpe?g)?(images?|imgs?|frames)([-_ ]?[0-9]*)", re.IGNORECASE)
_COMPANION_WORD = re.compile(
    r"(?<![a-z])(masks?|segs?|segmentation\w*|segmented|gt|gtfine\w*|ground[-_ ]?truths?|trimaps?|"
    r"anno\w*|labels?|mattes?|depths?|superpixels?|thumbs?|thumbnails?)[-_ 0-9*]*$",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[0-9]+")
_BEFORE_WORD = re.compile(r"[-_. ]+(?=[^\W\d])")
_FIRST_WORD = re.compile(r"[^\W\d_]+[-_ ]")
_SAMPLES = 5
Names = dict[str, list[str]]
Verdict = Literal["ignore", "ask", "keep"]


class Companions(NamedTuple):
    """A set of images that may be masks or thumbnails, with the pattern that would ignore them."""

    pattern: str
    twins: dict[str, str]
    """For each of its images, the one that it may belong to."""
    if_mask_like: Verdict
    """What to do if the images look like masks."""
    if_photo_like: Verdict
    """What to do if they look like photos."""


def ignore_patterns(source: Source, questions: Questions) -> list[str]:
    """Masks are known by their twins: `1_mask.png` by `1.png`, and `masks/1.png` by `images/1.jpg`."""
    by_stem, by_folder = defaultdict(list), defaultdict(list)
    for name in source.examples:
        by_stem[_stem(name)].append(name)
        by_folder[_folder(name)].append(name)
    originals = {stem: own for stem in by_stem if (own := _original(stem, by_stem))}
    kinds = (
        *_in_named_folders(by_folder, by_stem, originals),
        *_in_other_folders(source, by_folder, by_stem, originals),
        *_beside_twins(by_stem, originals),
    )
    found: list[str] = []
    taken: set[str] = set()
    for pattern, twins, if_mask_like, if_photo_like in kinds:
        if len(twins) < 2 or twins.keys() <= taken or if_mask_like == if_photo_like == "keep":
            continue
        verdict = (
            if_mask_like
            if if_mask_like == if_photo_like or _look_like_masks(source, twins)
            else if_photo_like
        )
        if verdict == "keep" or len(twins) <= len(matched := source.ignored_images(pattern)) / 2:
            continue
        strays = _sample(sorted(matched - twins.keys() - taken))
        if if_photo_like != "ignore" and not all(
            _has_few_grey_levels(source, name) for name in strays
        ):
            verdict = "ask"  # the pattern would take photos along
        if verdict == "ask" and not _should_ignore(source, pattern, twins, questions):
            continue
        found.append(pattern)
        taken |= matched
    return found


def _should_ignore(
    source: Source, pattern: str, twins: dict[str, str], questions: Questions
) -> bool:
    """Whether to leave them out. Where a table names these images or their twins, it decides."""
    both = {*twins, *twins.values()}
    for table in survey(source).tables:
        if len(table.images & both) >= len(twins) / 2 and all(len(m) < 2 for m in table.matches):
            return False
    doubt = f"The images {pattern} go with others, as masks or thumbnails do."
    return questions.ask(doubt, {f"Without {pattern}": True, f"With {pattern}": False})


def _is_one_for_each(twins: dict[str, str], count: int) -> bool:
    """Whether nearly every other image of the source's `count` is a twin of these."""
    return len(set(twins.values())) >= 0.9 * (count - len(twins))


def _stem(name: str) -> str:
    file = name.rpartition("/")[2]
    return file.rpartition(".")[0] or file


def _original(stem: str, by_stem: Names) -> str:
    """The other image's stem that `stem` adds a word to, if there is one."""
    for match in _BEFORE_WORD.finditer(stem):
        if (start := stem[: match.start()]) in by_stem:
            return start
    prefix = _FIRST_WORD.match(stem)
    return stem[prefix.end() :] if prefix and stem[prefix.end() :] in by_stem else ""


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _namesakes(name: str, by_stem: Names, originals: dict[str, str]) -> Iterable[str]:
    """The images with its stem, or with the stem that it adds a word to."""
    stem = _stem(name)
    return itertools.chain(by_stem[stem], by_stem.get(originals.get(stem, ""), ()))


def _of_folder(word: str, names: Iterable[str]) -> str:
    """The pattern for these images, in the folders called `word`."""
    suffixes = {PurePosixPath(name).suffix for name in names}  # a table may lie there too
    files = f"**/*{suffixes.pop()}" if len(suffixes) == 1 else "**"
    return f"**/{patterns.literal(word)}/{files}"


def _in_named_folders(
    by_folder: Names, by_stem: Names, originals: dict[str, str]
) -> Iterable[Companions]:
    """Folders such as masks/, whose images have the names of images elsewhere."""
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for folder, names in by_folder.items():
        word = next(filter(_COMPANION_WORD.search, reversed(folder.split("/"))), "")
        for name in names if word else ():
            alike = _namesakes(name, by_stem, originals)
            if twin := next((other for other in alike if word not in other.split("/")), None):
                kinds[word][name] = twin
    for word, twins in kinds.items():
        name, twin = next(iter(twins.items()))
        beside = set(twin.split("/")) - set(name.split("/"))
        is_sure = any(map(IMAGE_FOLDER.fullmatch, beside)) or split_names.of_name(word)
        # mask/1.jpg and no_mask/1.jpg are photos of two classes.
        if_photo_like: Verdict = (
            "ignore" if is_sure else "keep" if word.lower().endswith("mask") else "ask"
        )
        yield Companions(_of_folder(word, twins), twins, "ignore", if_photo_like)


def _in_other_folders(
    source: Source, by_folder: Names, by_stem: Names, originals: dict[str, str]
) -> Iterable[Companions]:
    """Folders of any name that hold much of the source, with a twin elsewhere for each image.

    Classes are often numbered alike, so twins alone prove nothing. It takes the look of a mask, or a
    place within the twins' folder or beside their `images/`."""
    by_word = defaultdict[str, list[str]](list)
    for folder, names in by_folder.items():
        for word in dict.fromkeys(filter(None, folder.split("/"))):
            by_word[word] += names
    count = sum(map(len, by_folder.values()))
    for word, names in by_word.items():
        is_plain = IMAGE_FOLDER.fullmatch(word) or split_names.of_folder(word)
        if is_plain or _COMPANION_WORD.search(word) or not count / 5 <= len(names) <= 0.55 * count:
            continue
        if not (first := _twins_elsewhere(word, _sample(names), by_stem, originals)):
            continue
        name, twin = next(iter(first.items()))
        beside = set(twin.split("/")[:-1]) - set(name.split("/"))
        is_attached = not beside or any(map(IMAGE_FOLDER.fullmatch, beside))
        if not is_attached and not _look_like_masks(source, first):
            continue
        twins = _twins_elsewhere(word, names, by_stem, originals)
        if len(twins) < 0.9 * len(names):
            continue
        is_renamed = name.rpartition("/")[2] != twin.rpartition("/")[2]
        if _is_one_for_each(twins, count):
            if_mask_like: Verdict = "ignore" if is_attached or is_renamed else "ask"
            yield Companions(
                _of_folder(word, twins), twins, if_mask_like, "ask" if is_attached else "keep"
            )
        elif is_attached:
            yield Companions(_of_folder(word, twins), twins, "ignore", "keep")


def _twins_elsewhere(
    word: str, names: list[str], by_stem: Names, originals: dict[str, str]
) -> dict[str, str]:
    """For each image, its namesake whose path differs only in the folder `word`, or lacks it."""
    twins = {}
    for name in names:
        folders = name.split("/")[:-1]
        place = folders.index(word)
        before, after = folders[:place], folders[place + 1 :]
        for other in _namesakes(name, by_stem, originals):
            own = other.split("/")[:-1]
            if (
                own[:place] == before
                and after in (own[place:], own[place + 1 :])
                and own != folders
            ):
                twins[name] = other
                break
    return twins


def _beside_twins(by_stem: Names, originals: dict[str, str]) -> Iterable[Companions]:
    """Names that add a word to their neighbour's, or share its number, as mask_7 and img_7 do."""
    kinds: dict[str, Companions] = {}
    by_number = defaultdict(list)
    for stem, names in by_stem.items():
        original, numbers = originals.get(stem, ""), _NUMBER.findall(stem)
        neighbours = {_folder(name): name for name in by_stem[original]} if original else {}
        for name in names:
            if twin := neighbours.get(folder := _folder(name)):
                pattern, is_named = _with_word(stem, original)
                kind = Companions(pattern, {}, "ignore", "ignore" if is_named else "ask")
                kinds.setdefault(pattern, kind).twins[name] = twin
            elif numbers:
                by_number[folder, *numbers].append(name)
            elif len(names) > 1:
                by_number[folder, stem].append(name)
    pairs = [pair for pair in by_number.values() if len(pair) == 2]
    # Within a single folder, the two names may be the classes.
    has_folders = len({_folder(name) for name, _ in pairs}) > 1
    for pair in pairs:
        for name, twin in (pair, pair[::-1]):
            is_namesake = _stem(name) == _stem(twin)
            pattern = _NUMBER.sub("*", patterns.literal(name.rpartition("/")[2]))
            pattern = f"*{PurePosixPath(name).suffix}" if is_namesake else pattern
            is_named = any(map(_COMPANION_WORD.search, _NUMBER.split(_stem(name))))
            is_sure = is_named or is_namesake or has_folders
            kind = Companions(pattern, {}, "ignore" if is_sure else "ask", "keep")
            kinds.setdefault(pattern, kind).twins[name] = twin
    count = sum(map(len, by_stem.values()))
    for kind in kinds.values():
        is_rare = kind.if_photo_like == "ask" and not _is_one_for_each(kind.twins, count)
        yield kind._replace(if_photo_like="keep") if is_rare else kind


def _with_word(stem: str, original: str) -> tuple[str, bool]:
    """The pattern for names that add the same word, and whether that word means a mask or the like."""
    if not stem.startswith(original):
        prefix = stem.removesuffix(original)
        return f"{patterns.literal(prefix)}*", False
    word = re.sub(r"[-_ ]?[0-9]+$", "", stem[len(original) :])  # _mask_2 is a _mask
    is_named = bool(_COMPANION_WORD.search(word))
    # Without the dot, `*-d*` would take extra-dark.jpg too.
    ending = "*" if is_named or not stem.endswith(word) else ".*"
    return f"*{patterns.literal(word)}{ending}", is_named


def _sample(names: list[str]) -> list[str]:
    return names[:: max(1, len(names) // _SAMPLES)][:_SAMPLES]


def _look_like_masks(source: Source, twins: dict[str, str]) -> bool:
    """Whether these images show a few plain regions, while their twins are pictures."""
    sample = _sample(list(twins))
    if sum(_has_few_grey_levels(source, name) for name in sample) <= 0.75 * len(sample):
        return False
    return sum(_has_few_grey_levels(source, twins[name]) for name in sample) < 0.25 * len(sample)


def _has_few_grey_levels(source: Source, name: str) -> bool:
    member = source.images[name]
    image = images.try_clean(lambda: images.read_limited(member.size, member.read))
    if isinstance(image, str):
        return False
    counts = np.sort(Image.open(io.BytesIO(image.encoded)).convert("L").histogram())
    return bool(counts[-8:].sum() > 0.9 * counts.sum())
