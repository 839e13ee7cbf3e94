"""From the names of a source's files to each image's split and class."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from dogs_cats.base.errors import UserError
from dogs_cats.base.files import READ_ERRORS
from dogs_cats.base.text import some
from dogs_cats.config import Data
from dogs_cats.data import images
from dogs_cats.ingest import split_names
from dogs_cats.ingest.items import Item, Listing, class_name, name_numbers
from dogs_cats.ingest.layouts import label_tables
from dogs_cats.ingest.sources.archives import Member

_LABEL_IN_NAME = re.compile(
    r"(cats?|dogs?)(?![a-z]).*|([^\W\d][^.]*)\.[0-9]+\.\w+", re.IGNORECASE | re.DOTALL
)
_NEVER_IMAGES = re.compile(r"\.(csv|tsv|txt|md|json|xml|ya?ml|py|sh|pdf|mov|mp4|aae|db)$", re.I)
Parts = tuple[str, ...]


def is_image(member: Member) -> bool:
    """By its name, so that a damaged image is reported; failing that, by its content."""
    if images.SUFFIXES.search(member.name):
        return True
    try:
        return not _NEVER_IMAGES.search(member.name) and images.looks_encoded(member.read(16))
    except (OSError, *READ_ERRORS):
        return False


def list_images(pictures: list[Member], others: list[Member], data: Data) -> Listing:
    """Items are named by their path below the wrapping folders. Some may have no label."""
    listing = Listing()
    placed = _place(pictures, listing)
    labels = label_tables.labels(others, pictures, data.label_column, listing)
    from_table = {placed[name][0] for name in labels if name in placed}
    by_split: dict[str, dict[str, Parts]] = defaultdict(dict)
    for name, (split, _, below) in placed.items():
        by_split[split][name] = below
    if "train" not in from_table:
        labels |= _labels_from_paths(by_split["train"]) or _labels_from_wrapper(by_split["train"])
    classes = {labels[name] for name in by_split["train"] if name in labels}
    if classes and not any(labels.get(name) in classes for name in by_split["test"]):
        from_table.discard("test")  # such as the zeros and ones of an old submission
        labels = {name: label for name, label in labels.items() if name not in by_split["test"]}
    for split in {"validation", "test"} - from_table:
        labels |= _held_out_labels(by_split[split], classes, split == "test")
    labels = _renamed(labels, data.classes)

    labelled_splits = {placed[name][0] for name in labels if name in placed} - {"test"}
    for member in pictures:
        if member.name not in placed:
            continue
        split, shown, _ = placed[member.name]
        if member.name in labels or split not in labelled_splits:
            label = labels.get(member.name)
            listing.items.append(Item(shown, split, label, member.size, member.read))
        else:
            reason = "has no row in the CSV file" if split in from_table else "is in no class"
            listing.left_out.append({"file": shown, "reason": reason})
    return _with_distinct_names(listing)


def _shared_depth(folders: list[Parts]) -> int:
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return len(list(shared))


def _place(pictures: list[Member], listing: Listing) -> dict[str, tuple[str, str, Parts]]:
    """For each member's name: its split, its name in the records, and its path below the split."""
    paths = {member.name: tuple(member.name.split("/")) for member in pictures}
    root, splits = _split_folders(list(paths.values()))
    placed = {}
    for name, path in paths.items():
        inside = path[: len(root)] == root
        rest = path[len(root) :] if inside else path
        if inside and len(rest) > 1 and rest[0] in splits:
            below = rest[1:]
            while len(below) > 1 and below[0] == rest[0]:  # training_set/training_set/
                below = below[1:]
            placed[name] = (splits[rest[0]], "/".join((rest[0], *below)), below)
        elif "train" in splits.values():
            reason = "is outside the train, validation and test folders"
            listing.left_out.append({"file": "/".join(rest), "reason": reason})
        else:
            placed[name] = ("train", "/".join(rest), rest)
    return placed


def _split_folders(paths: list[Parts]) -> tuple[Parts, dict[str, str]]:
    """The folder that holds the splits, and the split of each of its subfolders that is one."""
    folders = sorted({path[:-1] for path in paths})
    shared = folders[0][: _shared_depth(folders)]
    prefixes = {folder[: n + 1] for folder in folders for n in range(len(folder))}
    # A wrapper may be called `train` as well, so look below the wrappers first.
    trains = [prefix for prefix in prefixes if split_names.of_folder(prefix[-1]) == "train"]
    trains.sort(key=lambda prefix: (len(prefix) <= len(shared), len(prefix), prefix))
    for train in trains:
        root = train[:-1]
        beside = {prefix[-1] for prefix in prefixes if prefix[:-1] == root}
        inside = [path[len(train) :] for path in paths if path[: len(train)] == train]
        is_vehicle = any(not split_names.of_folder(name) for name in beside) and not any(
            len(path) > 1 or _LABEL_IN_NAME.fullmatch(path[0]) for path in inside
        )
        if not is_vehicle or sum(bool(split_names.of_folder(name)) for name in beside) > 1:
            return root, {name: split for name in beside if (split := split_names.of_folder(name))}
    if shared and split_names.of_folder(shared[-1]) == "test":
        return shared[:-1], {shared[-1]: "test"}
    beside = {prefix[-1] for prefix in prefixes if prefix[:-1] == shared}
    return shared, {
        n: split for n in beside if (split := split_names.of_folder(n)) and split != "train"
    }


def _label_in_name(file_name: str) -> str | None:
    match = _LABEL_IN_NAME.fullmatch(file_name)
    return class_name(match[1] or match[2]) if match else None


def _labels_from_paths(paths: dict[str, Parts]) -> dict[str, str]:
    """By class folders, or by names such as `cat.0.jpg` where there are none."""
    nested = {name: path for name, path in paths.items() if len(path) > 1}
    depth = _shared_depth([path[:-1] for path in nested.values()])
    if not any(len(path) > depth + 1 for path in nested.values()):
        depth = max(0, depth - 1)  # one folder alone: a single class, or a wrapper
    by_folder = {n: class_name(path[depth]) for n, path in nested.items() if len(path) > depth + 1}
    by_name = {n: label for n, path in paths.items() if (label := _label_in_name(path[-1]))}
    folders = set(by_folder.values())
    if len(folders) < 2:
        return by_name if len(set(by_name.values())) > 1 or not by_folder else by_folder
    # Folders such as part1/ and part2/, each with cats and dogs, are not classes.
    pairs = {(by_folder[name], label) for name, label in by_name.items() if name in by_folder}
    kaggle_names = len(by_name) == len(paths) and set(by_name.values()) == {"cat", "dog"}
    mixed = len(pairs) == 2 * len(folders) and not folders & {"cat", "dog"}
    return by_name if kaggle_names and mixed else by_folder


def _labels_from_wrapper(names: Iterable[str]) -> dict[str, str]:
    """Images that all lie in one folder are of the one class that it names."""
    folders = {name: ["", *name.split("/")][-2] for name in names}
    return {
        name: class_name(f) for name, f in folders.items() if f and not split_names.of_folder(f)
    }


def _held_out_labels(paths: dict[str, Parts], classes: set[str], is_test: bool) -> dict[str, str]:
    if not classes:
        own = _labels_from_paths(paths)
        return own if len(set(own.values())) > 1 or not is_test else {}
    labels = {}
    for name, path in paths.items():
        candidates = [*map(class_name, path[:-1]), _label_in_name(path[-1])]
        if known := next((label for label in candidates if label in classes), None):
            labels[name] = known
        elif len(path) > 1 and not is_test:
            labels[name] = class_name(path[-2])  # reported as a class with no training images
    return labels


def _renamed(labels: dict[str, str], classes: tuple[str, ...] | None) -> dict[str, str]:
    found = set(labels.values())
    if not classes or found <= set(map(class_name, classes)):
        return labels
    if not all(re.fullmatch(r"-?[0-9]{1,18}", label) for label in found):
        raise UserError(
            f"data.classes lists {some(classes)}, but the source's classes are "
            f"{some(sorted(found))}. It only names labels that are numbers; remove it."
        )
    names = name_numbers(Counter(map(int, labels.values())), classes, None)
    return {name: names[int(label)] for name, label in labels.items()}


def _with_distinct_names(listing: Listing) -> Listing:
    """`train/train/a.jpg` beside `train/a.jpg` is a second unpacking if its size is the same."""
    kept: dict[str, Item] = {}
    for item in listing.items:
        while item.name in kept and kept[item.name].size != item.size:
            item = replace(item, name=f"{item.name.partition('/')[0]}/{item.name}")
        kept.setdefault(item.name, item)
    listing.items = list(kept.values())
    return listing
