"""Images that belong to another image, as a segmentation mask does, and are no examples."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from PIL import Image

from dogs_cats.data import images
from dogs_cats.ingest import split_names
from dogs_cats.ingest.layouts import naming, patterns
from dogs_cats.ingest.layouts.questions import Questions
from dogs_cats.ingest.layouts.source import Source

IMAGE_FOLDER = re.compile(r"(.*[-_ ])?(jpe?g)?(images?|imgs?|frames)([-_ ]?[0-9]*)", re.IGNORECASE)
_COMPANION_WORD = re.compile(
    r"(?<![a-z])(masks?|segs?|segmentation\w*|segmented|gt|gtfine\w*|ground[-_ ]?truths?|trimaps?|"
    r"anno\w*|labels?|mattes?|depths?|superpixels?|thumbs?|thumbnails?)[-_ 0-9*]*$",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[0-9]+")
_SAMPLES = 5


def ignore_patterns(source: Source, questions: Questions) -> list[str]:
    """Masks are known by their twins: `1_mask.png` by `1.png`, and `masks/1.png` by `images/1.jpg`."""
    by_stem = defaultdict(list)
    for name in source.examples:
        by_stem[_stem(name)].append(name)
    found = _folders(source, by_stem, questions)
    taken = {name for pattern in found for name in source.ignored_images(pattern)}
    endings = {pattern: names for pattern, names in _endings(by_stem).items() if set(names) - taken}
    for pattern, names in endings.items():
        is_common = len(names) >= max(2, len(source.ignored_images(pattern)) / 2)
        if is_common and (
            _COMPANION_WORD.search(pattern) or _are_flat(source, names, list(names.values()))
        ):
            # `*-d*` would take extra-dark.jpg along with 1-d.jpg.
            narrow = f"{pattern[:-1]}.*"
            overshoots = source.ignored_images(pattern) - names.keys()
            found.append(
                narrow if overshoots and source.ignored_images(narrow) >= names.keys() else pattern
            )
    return found + _by_number(source.ignoring(tuple(found)), questions)


def _by_number(source: Source, questions: Questions) -> list[str]:
    """Masks that share only their number with the image beside them: `mask_7.png` and `img_7.jpg`."""
    by_place: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in source.examples:
        folder, _, file = name.rpartition("/")
        if numbers := _NUMBER.findall(file):
            by_place[folder, *numbers].append(name)
    twins: dict[str, dict[str, str]] = defaultdict(dict)
    for one, other in (pair for pair in by_place.values() if len(pair) == 2):
        for name, twin in ((one, other), (other, one)):
            twins[_NUMBER.sub("0", name.rpartition("/")[2])][name] = twin
    found = []
    for form, own in twins.items():
        if len(own) < _SAMPLES or not _are_flat(source, own, list(own.values())):
            continue
        pattern = "*".join(map(patterns.literal, form.split("0")))
        if any(map(_COMPANION_WORD.search, _stem(form).split("0"))):
            found.append(pattern)
        else:
            doubt = f"The images {pattern} look like masks of the images beside them."
            found += questions.ask(doubt, {f"Without {pattern}": [pattern], f"With {pattern}": []})
    return found


def _stem(name: str) -> str:
    file = name.rpartition("/")[2]
    return file.rpartition(".")[0] or file


def _original(stem: str, by_stem: dict[str, list[str]]) -> str | None:
    """The other image's stem that `stem` adds a word to."""
    if "_" in stem or "-" in stem or " " in stem or not stem[-1].isdigit():
        for match in re.finditer(r"[-_. ]+(?=[^\W\d])", stem):
            if stem[: match.start()] in by_stem:
                return stem[: match.start()]
    return None


def _endings(by_stem: dict[str, list[str]]) -> dict[str, dict[str, str]]:
    """By a pattern for their ending: the images that lie beside their original, and those."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for stem, names in by_stem.items():
        if original := _original(stem, by_stem):
            ending = re.sub(r"[-_ ]?[0-9]+$", "", stem[len(original) :])  # _mask_2 is a _mask
            originals = {name.rpartition("/")[0]: name for name in by_stem[original]}
            for name in names:
                if twin := originals.get(name.rpartition("/")[0]):
                    found[f"*{patterns.literal(ending)}*"][name] = twin
    return found


def _folders(source: Source, by_stem: dict[str, list[str]], questions: Questions) -> list[str]:
    by_folder = defaultdict(list)
    for name in source.examples:
        by_folder[name.rpartition("/")[0]].append(name)
    named: dict[str, list[str]] = defaultdict(list)
    for folder, names in by_folder.items():
        if word := next(filter(_COMPANION_WORD.search, reversed(folder.split("/"))), None):
            named[word] += names
    found = []
    for folder, names in named.items():
        sample, inside = names[:: max(1, len(names) // 50)], set(names)
        twins = {name: twin for name in sample if (twin := _twin(name, by_stem, inside))}
        if len(twins) <= len(sample) / 2:
            continue
        # `mask/1.jpg` and `no_mask/1.jpg` are photos of two classes, so the name is not enough.
        pattern, (own, other) = (
            f"**/{patterns.literal(folder)}/**",
            _parting(*next(iter(twins.items()))),
        )
        parts_there = _COMPANION_WORD.search(own[0]) and not _COMPANION_WORD.search(other[0])
        shadowed = {_parting(name, twin)[1][0] for name, twin in twins.items()}
        spans_classes = len(shadowed) > 1 and not folder.lower().endswith("mask")
        holds_images = IMAGE_FOLDER.fullmatch(other[0]) or split_names.of_name(own[0])
        if (parts_there and holds_images) or _are_flat(source, twins, list(twins.values())):
            found.append(pattern)
        elif parts_there and (len(own) != len(other) or spans_classes):
            doubt = f"The images in {folder}/ have the names of others, as masks or thumbnails do."
            found += questions.ask(doubt, {f"Without {folder}/": [pattern], f"With {folder}/": []})
    return found


def _twin(name: str, by_stem: dict[str, list[str]], excluded: set[str]) -> str | None:
    """The nearest image that has the stem of `name`, or the stem that it adds a word to."""
    stems = (_stem(name), _original(_stem(name), by_stem) or "")
    others = [other for stem in stems for other in by_stem.get(stem, ()) if other not in excluded]
    return min(others, key=lambda other: len(_parting(name, other)[0]), default=None)


def _parting(one: str, other: str) -> tuple[list[str], list[str]]:
    """The parts of two paths, from where they differ."""
    paths = one.split("/"), other.split("/")
    depth = len(naming.shared_folders(tuple(path[:-1]) for path in paths))
    return paths[0][depth:], paths[1][depth:]


def _are_flat(source: Source, names: Iterable[str], twins: list[str]) -> bool:
    """Whether these images show a few plain regions, while their twins are pictures."""

    def flat_share(some: list[str]) -> float:
        sample = some[:: max(1, len(some) // _SAMPLES)][:_SAMPLES]
        return sum(_is_flat(source, name) for name in sample) / len(sample)

    return flat_share(list(names)) > 0.75 and flat_share(twins) < 0.25


def _is_flat(source: Source, name: str) -> bool:
    member = source.images[name]
    image = images.try_clean(lambda: images.read_limited(member.size, member.read))
    if isinstance(image, str):
        return False
    counts = np.sort(Image.open(io.BytesIO(image.encoded)).convert("L").histogram())
    return bool(counts[-8:].sum() > 0.9 * counts.sum())
