"""What a table of corrections decides about a source. `train` and the label page both read it here."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import are_numbers, some
from dogs_cats.config import Data
from dogs_cats.data.names import class_name
from dogs_cats.sources import label_sets, measurements, renaming, spelling
from dogs_cats.sources.examples import ExampleTable
from dogs_cats.sources.label_sets import LabelSet
from dogs_cats.sources.photo_finder import Located, PhotoFinder
from dogs_cats.sources.tables import separators
from dogs_cats.sources.tables.table import plain_value
from dogs_cats.sources.user_tables import WITHOUT_LABEL, Decision, Entry, UserTable, label_in


@dataclass(frozen=True)
class Decisions:
    by_photo: Mapping[str, Decision] = field(default_factory=dict)
    """Each photo's decision, by its name in the source. Its label is the class after renaming."""
    by_class: Mapping[str, Decision] = field(default_factory=dict)
    """For a class of the source, `renamed` or `dropped`. They apply at once, so two may swap."""
    added_classes: Sequence[str] = ()
    stale: Sequence[Entry] = ()
    """The rows whose photo the source lacks."""

    def of(self, name: str, source_label: str | None) -> Decision | None:
        """A photo's own decision, or else its class's."""
        own = self.by_photo.get(name)
        if (own and own.kind != "skipped") or source_label is None:
            return own
        return self.by_class.get(source_label, own)


class Reader:
    """Reads tables against one listing, whose labels must still be the source's own."""

    def __init__(self, listing: ExampleTable, data: Data) -> None:
        self._listing, self._data, self.classes = listing, data, listing.classes()
        unlabelled = [example for example in listing.spare if example.label is None]
        self.photos = PhotoFinder(listing.examples + unlabelled)

    def labels(self, cells: Sequence[str]) -> list[str]:
        """What each cell means. Give the whole column: it shows how numbers are written."""
        numbered = {str(n): cell for n, cell in enumerate(cells)}
        parsed = _labels_in_cells(numbered, self._listing, self._data)
        if self._data.target == "number":
            return [parsed[n] for n in numbered]
        return [label_sets.renamed(parsed[n], self._class_name) for n in numbered]

    def _class_name(self, name: str) -> str:
        return name if name in self.classes else label_in(name)

    def read(
        self,
        table: UserTable,
        remedy: str = "Write them as suspects.csv does.",
        beside: Decisions | None = None,
        check: bool = True,
    ) -> tuple[Decisions, Located]:
        """The table's decisions, and the photos that its rows are about.

        `remedy` ends the error for a table that fits no photo. The table may also use the classes
        that the decisions `beside` it add or rename.
        """
        entries, path = table.entries(), str(table.path)
        found = self.photos.locate([row for row in entries if row.file], path)
        by_photo = self._by_photo(found, path)
        by_class = self._by_class([row for row in entries if row.was and not row.file], path)
        self._find_renamed_classes(by_photo, by_class)
        gone = sorted(by_class.keys() - self.classes)
        if gone:
            found.notes.append(f"{path} changes classes that the source lacks: {some(gone)}.")
        if check and not by_photo and len(gone) == len(by_class):
            self.photos.require_fit(found, path, remedy)
        if self._data.target == "number":
            return Decisions(by_photo, stale=found.stale), found
        added = self.labels([row.label for row in entries if row.kind == "class"])
        beside = beside or Decisions()
        changed = {**beside.by_class, **by_class}
        known = {*added, *beside.added_classes, *(each.label for each in changed.values())}
        known |= self.classes - changed.keys()
        # The page of earlier releases wrote no row for a class that it added.
        lists_no_classes = table.has_decisions and not table.has_digests
        if not lists_no_classes:
            new_names = {old: new for old, (new, _) in changed.items() if new and old not in known}
            by_photo = {name: _renamed(each, new_names) for name, each in by_photo.items()}
        if check:
            known |= spelling.in_settings(self._data) | self._listing.label_numbers.keys()
            may_add = lists_no_classes or not self.classes
            _require_known(by_photo, known - {""}, may_add, path)
        return Decisions(by_photo, by_class, added, found.stale), found

    def _by_photo(self, found: Located, path: str) -> dict[str, Decision]:
        decided: dict[str, Decision] = {}
        decisions = self._decisions([row for _, row in found.rows])
        for (name, row), decision in zip(found.rows, decisions, strict=True):
            _add(decided, name, decision, f"{path}, line {row.line}")
        return decided

    def _by_class(self, rows: list[Entry], path: str) -> dict[str, Decision]:
        decided: dict[str, Decision] = {}
        olds, stated = self.labels([row.was for row in rows]), renaming.stated(self._data)
        for row, old, decision in zip(rows, olds, self._decisions(rows), strict=True):
            place, was = f"{path}, line {row.line}", label_in(row.was)
            if was in stated and was not in self.classes:
                if (stated[was] or "") != decision.label:
                    raise UserError(
                        f"{place} changes the class {was}, and data.rename changes it in another "
                        "way. Remove one of the two."
                    )
            elif decision.label != old:
                _add(decided, old, decision, place)
        return decided

    def _decisions(self, rows: list[Entry]) -> list[Decision]:
        labels = iter(self.labels([row.label for row in rows if row.kind not in WITHOUT_LABEL]))
        return [
            row.decision._replace(label="" if row.kind in WITHOUT_LABEL else next(labels))
            for row in rows
        ]

    def _find_renamed_classes(
        self, by_photo: dict[str, Decision], by_class: dict[str, Decision]
    ) -> None:
        """Earlier releases recorded a renamed class as a `renamed` row for each of its photos."""
        examples, renamed = self.photos.examples, defaultdict(list)
        for name, decision in by_photo.items():
            if decision.kind == "renamed" and examples[name].label in self.classes:
                renamed[str(examples[name].label)].append(name)
        sizes = Counter(example.label for example in examples.values())
        for old, names in renamed.items():
            # A table may have given a few of them another class since; a folder cannot have.
            in_folder = all(spelling.plain(old) in spelling.plain(name) for name in names)
            usual = Counter(by_photo[name] for name in names).most_common(1)[0][0]
            if usual.label != old and (in_folder or len(names) > sizes[old] / 2):
                by_class.setdefault(old, usual)
            for name in names:
                if by_photo[name] == by_class.get(old):
                    del by_photo[name]


def _renamed(decision: Decision, new_names: Mapping[str, str]) -> Decision:
    label = label_sets.renamed(decision.label, lambda name: new_names.get(name, name))
    return decision._replace(label=label)


def _add(decided: dict[str, Decision], name: str, decision: Decision, place: str) -> None:
    if (before := decided.setdefault(name, decision)) != decision:
        here, there = (d.kind if d.kind in WITHOUT_LABEL else d.label for d in (decision, before))
        raise UserError(f"{place}: {name} is {here} here, but {there} before. Keep one row.")


def _require_known(
    by_photo: Mapping[str, Decision], known: set[str], may_add: bool, path: str
) -> None:
    """A table that `may_add` classes is asked only about a lone label that is nearly another."""
    labels = {name: each.label for name, each in by_photo.items() if each.label}
    counts = Counter(label_sets.all_names(labels.values()))
    unknown = sorted(counts.keys() - known)
    if may_add:
        known = known | {name for name in counts if counts[name] > 2}
        unknown = [name for name in unknown if counts[name] == 1 and _likely_meant(name, known)]
    if not unknown:
        return
    first = unknown[0]
    file = next(name for name, label in labels.items() if first in label_sets.names_in(label))
    near = _likely_meant(first, known)
    hint = f"Did you mean {near[0]}?" if near else f"The classes are {some(sorted(known), 20)}."
    others = f" Nor does it have {some(unknown[1:])}." if unknown[1:] else ""
    raise UserError(
        f"{path} gives {file} the class {first}, which the source does not have.{others} {hint} "
        f"Correct the spelling. If the class is new, add a row with the label {first} and no file, "
        "or list every class in data.classes."
    )


def _likely_meant(name: str, classes: Collection[str]) -> list[str]:
    """The classes that a slip of the hand could have turned into `name`."""

    def is_near(other: str) -> bool:
        if min(len(name), len(other)) < 2 or _numbers(name) != _numbers(other):
            return False
        pairs = zip(name, other, strict=False)
        one_differs = len(name) == len(other) > 2 and sum(a != b for a, b in pairs) == 1
        is_similar = difflib.SequenceMatcher(None, name, other).ratio() >= 0.8
        return one_differs or is_similar or sorted(name) == sorted(other)

    return sorted(filter(is_near, classes))


def _numbers(name: str) -> list[str]:
    return re.findall(r"[0-9]+", name)


def _labels_in_cells(cells: Mapping[str, str], listing: ExampleTable, data: Data) -> dict[str, str]:
    """The label that each cell means, by the rules that read the source's own cells."""
    if data.target == "number":
        usual = data.decimal_mark or listing.decimal_mark
        mark = measurements.decimal_mark(cells.values(), str(data.corrections), usual)
        return measurements.typed(cells, mark)
    read = _class_reader(listing, data)
    several = label_sets.any_sets(listing.labels())
    labels, classes = {}, listing.classes()
    for name, cell in cells.items():
        label = class_name(plain_value(cell))
        if several:
            label = _as_set(label, listing, classes)
        labels[name] = label_sets.renamed(label, read)
    return labels


def _as_set(cell: str, listing: ExampleTable, classes: set[str]) -> LabelSet:
    """The cell split at the source's separator; or at another, if that gives known labels."""
    own = "|" if "|" in cell else listing.label_separator or "|"
    readings = [separators.parsed(cell, mark) for mark in (own, ";", ",")]
    return next((each for each in readings if classes >= set(each.names)), readings[0])


def _class_reader(listing: ExampleTable, data: Data) -> Callable[[str], str]:
    """The class that a correction means by a number, another spelling, or a name since changed."""
    by_number = {str(number): name for name, number in listing.label_numbers.items()}
    classes, new_names = listing.classes(), renaming.stated(data)
    by_value = {float(n): n for n in sorted(classes) if are_numbers([n])}  # 0.50, saved as 0.5

    @cache
    def read(label: str) -> str:
        if label not in classes and are_numbers([label]):
            label = by_value.get(float(label), label)
        if label not in classes:
            label = spelling.as_in(classes | new_names.keys(), by_number.get(label, label))
        return label if label in classes else new_names.get(label) or label

    return read
