"""Which folders are splits, as `train/` and `test_set/` are, and which only have such a name."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from dogs_cats.base.text import some
from dogs_cats.config.layout import SplitName
from dogs_cats.data.names import class_name, image_id
from dogs_cats.sources import split_names
from dogs_cats.sources.layouts.naming import LABEL_IN_NAME, Parts
from dogs_cats.sources.layouts.questions import Questions

Tree = dict[Parts, list[str]]
"""Images' names, by their folder."""


@dataclass(frozen=True, eq=False)
class SplitPart:
    """The images below one split's folder. With no `folder`, the images outside all such folders."""

    folder: Parts
    split: SplitName | None
    tree: Tree
    """The images, by their folder's path below `folder`."""

    @property
    def names(self) -> list[str]:
        return [name for names in self.tree.values() for name in names]


@dataclass(frozen=True)
class TableHints:
    """What the source's tables say that helps to tell a split's folder from a class's."""

    in_tables: set[str]
    """The images that a table names."""
    labelled: set[str]
    """The images in a table with a column headed as the label."""
    template_ids: set[str]
    """The ids in the sample submission."""


@dataclass(frozen=True)
class SplitParts:
    """A source's images, divided by the folders of its splits."""

    main: list[SplitPart]
    """The training images, or else those of the first split."""
    held_out: list[SplitPart]
    outside: Tree
    """The images that lie beside the folders of the splits."""

    @cached_property
    def main_names(self) -> set[str]:
        return {name for part in self.main for name in part.names}


def subfolders(tree: Tree) -> dict[str, Tree]:
    found: dict[str, Tree] = defaultdict(dict)
    for folder, names in tree.items():
        if folder:
            found[folder[0]][folder[1:]] = names
    return found


def split_parts(images: list[str], hints: TableHints, questions: Questions) -> SplitParts:
    by_folder = defaultdict(list)
    for name in images:
        by_folder[name.rpartition("/")[0]].append(name)
    tree = {tuple(folder.split("/")) if folder else (): own for folder, own in by_folder.items()}
    found = list(_below((), tree, hints, questions))
    taken = {part.folder + folder for part in found for folder in part.tree}
    rest = {folder: names for folder, names in tree.items() if folder not in taken}
    if hints.template_ids and not any(part.split == "test" for part in found):
        asked_for = [
            folder
            for folder, names in rest.items()
            if set(map(image_id, names)) == hints.template_ids and hints.labelled.isdisjoint(names)
        ]
        if len(asked_for) == 1 < len(tree) and asked_for[0]:
            found.append(SplitPart(asked_for[0], "test", {(): rest.pop(asked_for[0])}))
    main = [part for part in found if part.split == "train"]
    if not main and rest:
        main, rest = [SplitPart((), None, rest)], {}
    main = main or [part for part in found if part.split == found[0].split]
    return SplitParts(main, [part for part in found if part not in main], rest)


def _below(
    parent: Parts, tree: Tree, hints: TableHints, questions: Questions
) -> Iterator[SplitPart]:
    children = subfolders(tree)
    splits = _named_splits(list(children))
    if splits and _are_classes(splits, children, hints, questions):
        splits = {}
    for name, child in children.items():
        is_wrapper = splits == {name: "train"} and set(
            _named_splits(list(subfolders(child))).values()
        ) - {"train"}
        if name in splits and not is_wrapper:
            yield SplitPart((*parent, name), splits[name], child)
        else:
            yield from _below((*parent, name), child, hints, questions)


def _named_splits(names: list[str]) -> dict[str, SplitName]:
    """The split that each of these neighbouring folders names, if it names one.

    `test_set` always names a split. `cars_test` needs a neighbour such as `cars_train`, since
    otherwise the class `test_tube` would pass for a split too.
    """
    plain = {name: split for name in names if (split := split_names.of_folder(name))}
    if "invalid" in map(str.lower, names):  # then `valid` is the other class
        return {}
    longer = {
        name: split
        for name in names
        if (split := split_names.of_name(name)) and split not in plain.values()
    }
    splits_by_stem = defaultdict(set)
    for name, split in longer.items():
        splits_by_stem[split_names.without_word(name)].add(split)
    counts = Counter(longer.values())
    with_training = "train" in plain.values() or (
        len(plain) + len(longer) == len(names) > 1 and "train" in counts
    )
    return plain | {
        name: split
        for name, split in longer.items()
        if len(splits_by_stem[split_names.without_word(name)]) > 1
        or (with_training and counts[split] == 1)
    }


def _are_classes(
    splits: dict[str, SplitName], children: dict[str, Tree], hints: TableHints, questions: Questions
) -> bool:
    """Whether folders such as `train` and `test` are classes like their neighbours."""
    others = [name for name in children if name not in splits]
    is_flat = {name: set(child) == {()} for name, child in children.items()}
    listed = some(f"{name}/" for name in splits)
    options = {f"{listed} as a class": True, f"{listed} as a split": False}
    is_train_alone = list(splits.values()) == ["train"]
    if is_train_alone and len(others) > 1 and not any(is_flat.values()):
        return questions.ask(f"{listed} could be a split, or a class like {others[0]}/.", options)
    if not others or not all(is_flat[name] for name in splits):
        return False
    images = [image for name in splits for image in children[name][()]]
    beside = [image for name in others for own in children[name].values() for image in own]
    if not hints.in_tables.isdisjoint(images) and hints.in_tables.isdisjoint(beside):
        return False
    files = (name.rpartition("/")[2] for name in images)
    # In a class called train, train.7.jpg is no other class's label.
    if any(LABEL_IN_NAME.fullmatch(f) and not f.lower().startswith("train") for f in files):
        return False
    if is_train_alone:  # as among cars and planes
        return True
    if _are_known_splits(splits, images, beside, hints) or _hold_all_classes(others, is_flat):
        return False
    doubt = f"{listed} could be a split with no labels, or a class like {others[0]}/."
    return questions.ask(doubt, options)


def _are_known_splits(
    splits: dict[str, SplitName], images: list[str], beside: list[str], hints: TableHints
) -> bool:
    """Whether the folders' names or a table show them to be splits. `images` lie in them, and
    `beside` in their neighbours."""
    if not any(name.lower() in split_names.SPLIT_WORDS for name in splits):
        return True  # no class is called test_set
    if not hints.template_ids.isdisjoint(map(image_id, images)):
        return True
    if len(splits) == 1 and not hints.labelled.isdisjoint(beside):
        return True
    return len(hints.labelled.intersection(images)) > len(images) / 2


def _hold_all_classes(folders: list[str], is_flat: dict[str, bool]) -> bool:
    """Whether no other class can exist: these are cat/ and dog/, or one folder of class folders."""
    is_wrapper = len(folders) == 1 and not is_flat[folders[0]]
    return is_wrapper or set(map(class_name, folders)) == {"cat", "dog"}
