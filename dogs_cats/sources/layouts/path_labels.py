"""How folders and file names may give the labels. Each possibility is a `PathLabelling`."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dogs_cats.base.text import some
from dogs_cats.config import Data, Rule
from dogs_cats.data.names import class_name
from dogs_cats.sources import spelling, split_names
from dogs_cats.sources.layouts import patterns
from dogs_cats.sources.layouts.companions import IMAGE_FOLDER
from dogs_cats.sources.layouts.naming import Parts, shared_folders
from dogs_cats.sources.layouts.source import Source
from dogs_cats.sources.layouts.split_folders import SplitPart, SplitParts, Tree

PETS = {"cat", "dog"}
_STORAGE = r"(.*[-_ ])?(part|batch|shard|chunk|fold|images|imgs|folder|volume)[-_ ]?[0-9]+"
_OCCASION = (
    r"(.*[-_ ])?(set|data|week|day|month|session|delivery|upload|site|cam|camera|run|patient|"
    r"subject|case|video|clip)[-_ ]?[0-9]+|[0-9]{4}[-_]?[0-9]{2}[-_]?[0-9]{2}"
)
_NO_CLASS = re.compile(
    r"data(set)?|(jpeg)?images|imgs|annotations|(.*[-_ ])?pred(ict(ions?)?)?|inference|"
    r"(un|no|not|to)[-_ ]?(label|tag|sort|classif|categori|annotat)\w*|eval(uation)?|hold[-_ ]?out",
    re.IGNORECASE,
)
_CAT_OR_DOG = r"(?i)^(cats?|dogs?)(?![a-z])"
_SURE_PATTERNS = (_CAT_OR_DOG, r"^([^\W\d][^.]*)\.[0-9]+\.\w+$")  # bird.7.jpg
# These fit IMG_7.jpg too, so a list or the user must confirm them.
_LOOSE_PATTERNS = (
    r"^(.*?[^\W\d_])[\W_]*[0-9]+\)?\.\w+$",  # before the last number
    r"^(\D*[^\W\d_])[\W_]+[0-9]",  # before the first number
    r"^(.*?[^\W_])[\W_]{2,}[^\W_]",  # before a run of marks, as in no_mask--ann.jpg
    r"^(.*[^\W_])-[^-]+$",
    r"^(.*[^\W_])_[^_]+$",
    r"^([^-]+)-",
    r"^([^_]+)_",
    r"^([^-_]+)[-_]",
    r"^([^.]+)\..+\.",
)
_WHOLE_PATH = "**{label}/*"


@dataclass(frozen=True)
class PathLabelling:
    """One way to read labels from paths, such as "the first folder below `train/`"."""

    title: str
    """What a question to the user calls it."""
    below: str = "**"
    """The pattern for what lies below a split's folder."""
    classes: frozenset[str] = frozenset()
    name_pattern: str | None = None
    """The regular expression that captures the label in a file's name."""
    is_above: bool = False
    """Whether the label is the folder around the split's, as in cat/train."""
    first_rules: tuple[Rule, ...] = ()
    """Rules that go before all others."""

    def rule(self, part: SplitPart) -> Rule:
        folders = (*part.folder[:-2], "{label}", part.folder[-1]) if self.is_above else part.folder
        start = "".join(f"{f if f == '{label}' else patterns.literal(f)}/" for f in folders)
        split = part.split or ("train" if patterns.split_named(start + self.below) else None)
        return Rule(files=start + self.below, label_pattern=self.name_pattern, split=split)


NO_LABELS = PathLabelling("No labels")


def are_batches(names: frozenset[str] | set[str]) -> bool:
    """Whether these folders seem to say where or when images were stored, as part_1 and week2 do."""
    return all(re.fullmatch(f"{_STORAGE}|{_OCCASION}", name, re.IGNORECASE) for name in names)


def is_generic(folder: str) -> bool:
    """Whether the name only says that images are inside, as `train` and `images` do."""
    return any(
        (split_names.of_name(folder), *(p.fullmatch(folder) for p in (IMAGE_FOLDER, _NO_CLASS)))
    )


def labellings(
    split_parts: SplitParts, several_sources: bool
) -> tuple[list[PathLabelling], str | None]:
    """The possible labellings of the main images, and any doubt. With no doubt, the first is right."""
    tree: Tree = defaultdict(list)
    for part in split_parts.main:
        for folder, names in part.tree.items():
            tree[folder] += names
    found, doubt = _by_folders(tree, several_sources and not split_parts.main[0].folder)
    named = _by_names(split_parts.main_names)
    if named and (not found or _names_cross_folders(tree, named[0], found[0])):
        is_sure = not found or named[0].classes == PETS
        doubt = None if is_sure else "The labels could be the folders, or the file names."
        found = named[:1] if is_sure else found + named[:1]
    parents = {class_name(part.folder[-2]) for part in split_parts.main if len(part.folder) > 1}
    if not found and len(parents) > 1 and not are_batches(parents):
        found = [
            PathLabelling(
                "Labels from around the splits", classes=frozenset(parents), is_above=True
            )
        ]
    return found, doubt


def _levels(tree: Tree) -> list[tuple[PathLabelling, bool]]:
    """A labelling for each level of folders that tells images apart, the outermost first.

    With each comes whether its folders' names recur under several parents, as `cat` does in
    `2023/cat/` and `2024/cat/`. Names that recur are likely to be the classes.
    """
    nested = [folder for folder in tree if folder]
    shared, depths = shared_folders(nested), set(map(len, nested))
    patterns_by_depth = {
        n: "*/" * (n - len(shared)) + "{label}/**"
        for n in range(len(shared), max(depths, default=0))
    }
    if len(depths) > 1:
        patterns_by_depth[-1] = "**/{label}/*"
    found = []
    for depth, below in patterns_by_depth.items():
        parents, sizes = defaultdict(set), Counter[str]()
        for folder in (folder for folder in nested if depth < len(folder)):
            parents[folder[depth]].add(folder[:depth])
            sizes[folder[depth]] += len(tree[folder])
        repeated = sum(size for name, size in sizes.items() if len(parents[name]) > 1)
        pattern, classes = patterns.of_folders(shared) + below, frozenset(map(class_name, sizes))
        if len(classes) > 1:
            labelling = PathLabelling(f"Labels from the folders {pattern}", pattern, classes)
            found.append((labelling, repeated > sizes.total() / 3))
    return found


def _whole_paths(tree: Tree) -> PathLabelling:
    """Every innermost folder is a class, named by its path: hangar/indoor, hangar/outdoor."""
    nested = [folder for folder in tree if folder]
    shared = shared_folders(nested)
    pattern = patterns.of_folders(shared) + _WHOLE_PATH
    classes = frozenset(class_name("/".join(folder[len(shared) :])) for folder in nested)
    return PathLabelling(f"A class for each folder, as {pattern}", pattern, classes)


def _has_subclasses(tree: Tree) -> bool:
    """Whether images lie only in innermost folders, and some classes alone are divided by name, as
    in abbey/ beside hangar/indoor/ and hangar/outdoor/."""
    nested = [folder for folder in tree if folder]
    children = defaultdict(set)
    for folder in nested:
        for depth in range(1, len(folder)):
            children[folder[:depth]].add(folder[depth])
    depths = {sum(not is_generic(name) for name in folder) for folder in nested}
    if len(depths) < 2 or not children.keys().isdisjoint(nested):
        return False
    shared = len(shared_folders(nested))
    inner = [own for parent, own in children.items() if len(parent) > shared and len(own) > 1]
    return any(not _are_details(own) and not any(map(is_generic, own)) for own in inner)


def _at_several_depths(
    tree: Tree, whole: PathLabelling, levels: list[tuple[PathLabelling, bool]]
) -> list[PathLabelling]:
    """Besides `whole`, only the levels that do not join some classes and leave others apart."""
    (outer, _), (inner, _), *_ = levels
    innermost = Counter(folder[-1] for folder in tree if folder)
    are_all_apart, do_all_recur = max(innermost.values()) == 1, min(innermost.values()) > 1
    found = [levels[-1][0], whole] if are_all_apart or do_all_recur else [whole]
    if _are_initials(outer, inner):
        return found
    depth = min(len(folder) for folder in tree if folder) - len(shared_folders(filter(None, tree)))
    return [*found, outer, *(labelling for labelling, repeats in levels[1:depth] if repeats)]


def _are_details(names: frozenset[str] | set[str]) -> bool:
    """Whether these folders are years, patients' numbers and the like."""
    are_numbers = all(re.fullmatch(r"[0-9][-0-9_. ]*", name) for name in names)
    return (are_numbers and names != {"0", "1"}) or are_batches(names)


def _are_initials(outer: PathLabelling, inner: PathLabelling) -> bool:
    """Whether the outer folders only file the inner ones by letter, as in a/abbey/."""
    return all(name[:3].isalpha() and name[0] in outer.classes for name in inner.classes)


def _by_folders(tree: Tree, several_sources: bool) -> tuple[list[PathLabelling], str | None]:
    """The outermost level that tells images apart, unless there is a reason to doubt it."""
    if not (levels := _levels(tree)):
        return [], None
    names = levels[0][0].classes
    is_storage = all(re.fullmatch(_STORAGE, name, re.IGNORECASE) for name in names)
    are_parts = is_storage or (several_sources and names != PETS and len(levels) > 1)
    if are_parts and len(levels) > 1 and levels[1][1] and not _are_details(levels[1][0].classes):
        levels, are_parts = levels[1:], False
    found, outer = [labelling for labelling, _ in levels], levels[0][0]
    names, listed = outer.classes, some(sorted(outer.classes), 3)
    if odd := sorted(filter(_NO_CLASS.fullmatch, names)):
        folders = tuple(f"**/{patterns.literal(name)}/**" for name in odd)
        as_test = tuple(Rule(files=folder, split="test") for folder in folders)
        without = replace(outer, title=f"Without {some(odd)}", first_rules=(Rule(ignore=folders),))
        tested = replace(outer, title=f"{some(odd)} as the test split", first_rules=as_test)
        return [without, tested, *found], f"{some(odd)} may not be a class, as the others are."
    if names != PETS and _has_subclasses(tree):
        whole = _whole_paths(tree)
        doubt = f"The classes lie at several depths, as in {some(sorted(whole.classes), 3)}."
        return _at_several_depths(tree, whole, levels), doubt
    for labelling, repeats in levels[1:] if names != PETS else ():
        is_telling = _are_details(names) or not _are_details(labelling.classes)
        is_rival = repeats and is_telling and not labelling.classes <= names
        if is_rival or _are_initials(outer, labelling):
            doubt = f"The classes could be {listed}, or {some(sorted(labelling.classes), 3)}."
            if not is_rival:
                return [labelling], doubt
            return found if _are_details(names) else [*found, _whole_paths(tree)], doubt
    if are_parts:
        return found, f"The folders {listed} may only be parts of the data, and no classes."
    inside = {name for folder in tree for name in folder[1:] if name != folder[0]}
    if twice := sorted(inside & names & {folder[0] for folder in tree if folder}):
        return found, f"{some(twice)} are both outer and inner folders."
    if 2 * len(tree.get((), ())) > sum(map(len, tree.values())):
        return found, f"Most images lie beside the folders {listed}, and would be left out."
    return found, None


def _label_in_name(pattern: str, name: str) -> str | None:
    match = re.search(pattern, name.rpartition("/")[2])
    return class_name(match[1]) if match else None


def _by_names(names: set[str]) -> list[PathLabelling]:
    """The sure patterns that give two classes or more, those that label the most images first."""
    found: dict[PathLabelling, int] = {}
    for pattern in _SURE_PATTERNS:
        counts = Counter(_label_in_name(pattern, name) for name in names)
        if len(classes := frozenset(filter(None, counts))) > 1:
            found[PathLabelling("Labels from the file names", "**", classes, pattern)] = counts[
                None
            ]
            if not counts[None]:
                break
    return sorted(found, key=found.__getitem__)


def loose_labellings(split_parts: SplitParts) -> Iterator[PathLabelling]:
    """The patterns that give every image a class that recurs."""
    names = split_parts.main_names
    for pattern in _LOOSE_PATTERNS:
        labels = list(itertools.takewhile(bool, (_label_in_name(pattern, n) or "" for n in names)))
        if len(labels) == len(names) and 1 < len(set(labels)) <= len(names) / 2:
            yield PathLabelling("Labels from the file names", "**", frozenset(labels), pattern)


def labellings_to_offer(split_parts: SplitParts) -> list[PathLabelling]:
    """The `loose_labellings` that do not cut the names of another's classes short."""
    found: list[PathLabelling] = []
    for labelling in loose_labellings(split_parts):
        if not any(_cuts_short(labelling.classes, other.classes) for other in found):
            found.append(labelling)
    return found


def _cuts_short(starts: frozenset[str], names: frozenset[str]) -> bool:
    """Whether `starts` only cut `names` short, as `no` and `mask` cut no_mask, no_face and mask.

    They do not if each ending goes with several starts: oak_side, oak_top, yew_side and yew_top.
    """
    endings = Counter[str]()
    for name in names:
        if not (own := [name[:n] for n in range(1, len(name) + 1) if name[:n] in starts]):
            return False
        endings[name.removeprefix(own[-1])] += 1
    return "" in endings or min(endings.values()) == 1


def _names_cross_folders(tree: Tree, by_name: PathLabelling, by_folder: PathLabelling) -> bool:
    """Whether every file's name gives a label, and every outer folder holds several."""
    if by_name.classes & by_folder.classes:
        return False
    labels: dict[Parts, set[str | None]] = defaultdict(set)
    depth = len(shared_folders(tree))
    for folder, names in tree.items():
        labels[folder[: depth + 1]] |= {
            _label_in_name(by_name.name_pattern or "", name) for name in names
        }
    return all(len(own) > 1 and None not in own for own in labels.values())


def held_out_rules(
    part: SplitPart, labelling: PathLabelling, classes: frozenset[str], data: Data
) -> list[Rule]:
    """For a validation or test part: labels where its paths name `classes`, else just its split."""
    if not classes and (own := labellings(SplitParts([part], [], {}), False)[0]):
        return [own[0].rule(part)]
    is_class = spelling.is_among(classes, data)
    if labelling.below.endswith(_WHOLE_PATH):
        starts = (n for own in part.tree for n in range(len(own)) if is_class("/".join(own[n:])))
        if (start := min(starts, default=None)) is not None:
            return [PathLabelling("", "*/" * start + _WHOLE_PATH).rule(part)]
    depths = {next((n for n, name in enumerate(own) if is_class(name)), -1) for own in part.tree}
    is_around = depths == {-1} and any(map(is_class, part.folder[-2:-1]))
    if len(part.folder) > 1 and (labelling.is_above or is_around):
        return [PathLabelling("", is_above=True).rule(part)]
    found = [
        PathLabelling("", "*/" * n + "{label}/**") for n in sorted(depths - {-1}, reverse=True)
    ]
    if -1 in depths:
        tried = filter(None, (labelling.name_pattern, *_SURE_PATTERNS))
        fitting = (
            p for p in tried if any(_label_in_name(p, name) in classes for name in part.names)
        )
        found.append(PathLabelling("", name_pattern=next(fitting, None)))
    return [each.rule(part) for each in found]


def doubt_about_one_training_class(split_parts: SplitParts) -> str | None:
    """A doubt, if training has one class folder and the other splits have more."""
    trained, others = (
        {class_name(name) for part in own for folder in part.tree for name in folder}
        for own in (split_parts.main, split_parts.held_out)
    )
    doubt = (
        f"Training has only {some(trained)}; other splits have {some(sorted(others - trained))}."
    )
    return doubt if len(trained) == 1 and trained < others and not is_generic(*trained) else None


def one_class(split_parts: SplitParts, source: Source) -> PathLabelling:
    """Images that all lie in one folder, or are all named alike, are of that one class."""
    if all(_label_in_name(_CAT_OR_DOG, name) for name in split_parts.main_names):
        return PathLabelling("One class", name_pattern=_CAT_OR_DOG)
    folder, *others = {
        ["", *source.index.paths[name].split("/")][-2] for name in split_parts.main_names
    }
    if others or not folder or is_generic(folder) or split_parts.main[0].split == "test":
        return NO_LABELS
    return PathLabelling("One class", "**/{label}/*", frozenset([class_name(folder)]))
