"""Each image once, by its name in the records: its path below the folders that wrap the source.

Names do not depend on the layout, so `suspects.csv` and the validation split outlast a change to it.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

from dogs_cats.base.files import READ_ERRORS
from dogs_cats.sources import split_names
from dogs_cats.sources.files.archives import Member

Parts = tuple[str, ...]
LABEL_IN_NAME = re.compile(r"(cats?|dogs?)(?![a-z]).*|[^\W\d][^.]*\.[0-9]+\.\w+", re.I | re.DOTALL)
_COPY_ENDING = re.compile(r"( ?\([0-9]+\)|[-_ ]+copy( [0-9]+)?)$")


def shared_folders(folders: Iterable[Parts]) -> Parts:
    levels = zip(*folders, strict=False)
    return tuple(names[0] for names in itertools.takewhile(lambda n: len(set(n)) == 1, levels))


def _by_folder(pictures: list[Member]) -> dict[Parts, dict[str, Member]]:
    found: dict[str, dict[str, Member]] = defaultdict(dict)
    for member in pictures:
        folder, _, file = member.name.rpartition("/")
        found[folder][file] = member
    return {tuple(folder.split("/")) if folder else (): files for folder, files in found.items()}


def without_copied_folders(pictures: list[Member]) -> tuple[list[Member], list[str]]:
    """The images outside folders that only repeat others byte for byte, and those folders' paths.

    Such a folder repeats its parent (`cells/cells/`), or a neighbour of nearly its name (`Data (1)/`).
    """
    files = _by_folder(pictures)
    below = defaultdict(list)
    for folder in files:
        for depth in range(1, len(folder) + 1):
            below[folder[:depth]].append(folder)

    def repeats(copy: Parts, original: Parts) -> bool:
        pairs = []
        for folder in below[copy]:
            originals = files.get(original + folder[len(copy) :], {})
            for file, member in files[folder].items():
                if file not in originals or originals[file].size != member.size:
                    return False
                pairs.append((member, originals[file]))
        try:
            return all(one.read() == other.read() for one, other in pairs)
        except (OSError, *READ_ERRORS):
            return False

    copies: list[Parts] = []
    first_spelling: dict[Parts, Parts] = {}
    for folder in sorted(below, key=lambda each: (len(each), len(each[-1]), each)):
        if any(folder[: len(copy)] == copy for copy in copies):
            continue
        plain = (*folder[:-1], _COPY_ENDING.sub("", folder[-1].casefold()))
        twin = first_spelling.setdefault(plain, folder)
        # A split or a class that repeats other images is a leak, which the user must hear of.
        may_repeat_parent = folder[-2:-1] == folder[-1:] or (
            folder not in files and not split_names.of_name(folder[-1])
        )
        if (twin != folder and repeats(folder, twin)) or (
            may_repeat_parent and repeats(folder, folder[:-1])
        ):
            copies.append(folder)
    prefixes = tuple("/".join(copy) + "/" for copy in copies)
    return [member for member in pictures if not member.name.startswith(prefixes)], list(prefixes)


def named(pictures: list[Member]) -> tuple[dict[str, Member], Parts]:
    """The images by name, and the wrapping folders."""
    files = _by_folder(pictures)
    folders, root = set(files), _root(files)
    starts = {
        "/".join(folder): "".join(f"{n}/" for n in _shown(folder, root, folders))
        for folder in folders
    }
    found: dict[str, Member] = {}
    for member in pictures:
        folder, _, file = member.name.rpartition("/")
        name = starts[folder] + file
        # `train/train/a.jpg` beside `train/a.jpg` is a second unpacking if its size is the same.
        while name in found and found[name].size != member.size:
            name = f"{name.partition('/')[0]}/{name}"
        found.setdefault(name, member)
    return found, root


def _root(folders: dict[Parts, dict[str, Member]]) -> Parts:
    """The folder that holds the training folder, or else the innermost that holds every image."""
    shared = shared_folders(folders)
    prefixes = {folder[: n + 1] for folder in folders for n in range(len(folder))}
    trains = [prefix for prefix in prefixes if split_names.of_folder(prefix[-1]) == "train"]
    # A wrapper may be called `train` as well, so look below the wrappers first.
    trains.sort(key=lambda prefix: (len(prefix) <= len(shared), len(prefix), prefix))
    for train in trains:
        beside = {prefix[-1] for prefix in prefixes if prefix[:-1] == train[:-1]}
        splits = [name for name in beside if split_names.of_folder(name)]
        is_flat = not any(prefix[:-1] == train for prefix in prefixes)
        is_bare = is_flat and not any(map(LABEL_IN_NAME.fullmatch, folders[train]))
        if is_bare and len(splits) == 1 < len(beside):
            continue  # a class, as among cars and planes
        parents = {other[:-1] for other in trains if len(other) > len(shared)}
        elsewhere = [parent for parent in parents if parent[: len(train) - 1] != train[:-1]]
        return shared if elsewhere else train[:-1]
    return shared[:-1] if shared and split_names.of_folder(shared[-1]) == "test" else shared


def _shown(folder: Parts, root: Parts, folders: set[Parts]) -> Parts:
    if folder[: len(root)] != root:
        return folder
    rest = folder[len(root) :]
    if len(rest) > 1 and rest[0] == rest[1]:
        outer = (*root, rest[0])
        beside = {each[len(outer)] for each in folders if each[: len(outer)] == outer != each}
        if beside - {rest[0]} and not beside & set(rest[2:3]):
            return rest  # a class: train/train/ beside train/car/
    while len(rest) > 1 and rest[0] == rest[1] and split_names.of_folder(rest[0]):
        rest = rest[1:]  # training_set/training_set/
    return rest
