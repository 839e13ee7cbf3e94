"""The columns of a source's tables that could be the labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from dogs_cats.base.text import some
from dogs_cats.config import Data
from dogs_cats.config.values import listed
from dogs_cats.data.names import class_name, is_number
from dogs_cats.sources.layouts import table_splits
from dogs_cats.sources.layouts.reading import NO, YES
from dogs_cats.sources.layouts.table_splits import RuleKeys
from dogs_cats.sources.tables import headings, json_cells
from dogs_cats.sources.tables.cell_checks import FEW_ROWS, are_mostly_unique
from dogs_cats.sources.tables.table import Table

_NUMBER = re.compile(r"-?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
_AMOUNT = re.compile(r"\W{0,3}[0-9][-+0-9.,eE ]*\D{0,3}")  # also $1,011 and 12 kg
_GEOMETRY = re.compile(r"(.*[-_ ])?(width|height|size|bytes|[whx]|[xy][-_ ]?(min|max|[012]))", re.I)
_IDENTIFIER = re.compile(r"(?i)[-0-9a-f]+|[-0-9/.]+[t ][-0-9:.+z]+|\w+://\S+|.*\.[a-z]{3,4}")
"""A hash, a time, an address or a file's name has no label within it."""
_EXPLAINED = (
    headings.DESCRIPTION,
    headings.NOT_A_LABEL,
    headings.LICENCE,
    headings.CREDIT,
    headings.GROUP,
)


@dataclass(frozen=True, eq=False)
class Column:
    """A candidate for the labels: one column, a set of 0/1 columns, or the sheets' names."""

    name: str
    keys: RuleKeys
    """The keys of the layout's rule that would read the labels from it."""
    labels: dict[str, str]
    """Each image's label, by the image's name."""
    heading: str = ""
    is_submitted: bool = False
    """Whether it is the one column that the sample submission asks for."""
    is_inner: bool = False
    """Whether it was taken out of JSON cells, which hold much besides labels."""

    @cached_property
    def classes(self) -> set[str]:
        return {name for label in set(self.labels.values()) for name in label.split("|")}

    @cached_property
    def is_numeric(self) -> bool:
        return all(map(_NUMBER.fullmatch, self.classes))

    @cached_property
    def is_measurement(self) -> bool:
        """Whether it has too many fractions for grades, or whole numbers that never recur, and are
        neither ids nor a count of the rows."""
        count, rows = len(self.classes), len(self.labels)
        if not all(map(is_number, self.classes)):
            return self.is_numeric and count > rows / 2
        if not self.heading or headings.NOT_A_LABEL.fullmatch(self.heading):
            return False
        return FEW_ROWS < rows == count <= max(map(int, self.classes)) - min(map(int, self.classes))

    @cached_property
    def has_amounts(self) -> bool:
        """Whether most cells are meant as numbers, though some may not read as one."""
        return sum(bool(_AMOUNT.fullmatch(c)) for c in self.labels.values()) > len(self.labels) / 2

    @cached_property
    def is_json(self) -> bool:
        return any(map(json_cells.is_json, set(self.labels.values())))

    @cached_property
    def seldom_recurs(self) -> bool:
        """Whether most images have a text that no other has, as with captions. In a short list of
        labels, such as `rust;scab`, each label counts."""
        if self.has_amounts or not are_mostly_unique(self.labels.values()):
            return False
        if any("=" in cell or ":" in cell for cell in self.classes):  # pairs of key and value
            return True
        parts = [re.split(r" *[|;,] *", cell) for cell in self.labels.values()]
        counts = Counter(part for own in parts for part in own)
        return sum(min(map(counts.__getitem__, own)) == 1 for own in parts) > len(parts) / 2

    @cached_property
    def is_titled(self) -> bool:
        """Whether its heading says that it is the label, as `label` and `class` do."""
        return self.is_submitted or bool(headings.LABEL.fullmatch(self.heading))

    @cached_property
    def is_suggestive(self) -> bool:
        """Whether its heading only hints at a label, as `diagnosis` does."""
        return bool(headings.MAYBE_LABEL.search(self.heading)) and not self.is_titled


def sort_alike(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """Whether two sets of labels agree on the images that they share, under any names."""
    pairs = {(label, other[name]) for name, label in one.items() if name in other}
    is_one_to_one = 1 < len(pairs) == len(dict(pairs)) == len({b for _, b in pairs})
    return is_one_to_one or (bool(pairs) and all(a == b for a, b in pairs))


class TableSet:
    """Tables with the same columns, such as train.txt and val.txt, which are read the same way."""

    def __init__(self, tables: list[Table], data: Data, submitted: Sequence[str]) -> None:
        """`submitted` has the headings of the sample submission's answers."""
        self.tables, first = tables, tables[0]
        self.images = {name for table in tables for name in table.images}
        self.name = some((table.name for table in tables), 2)
        self.columns, self._wants_numbers = [], data.target == "number"
        self._lists_labels = bool(data.label_separator)
        shared = {headings.position(first.heading, each) for each in submitted} - {None}
        for n, heading in enumerate(first.heading):
            labels = {name: class_name(cell) for table in tables for name, cell in table.cells(n)}
            if labels and n not in _columns_in_other_use(first, data):
                name, key = heading or f"column {n + 1}", first.called(n)
                is_inner = heading in first.sheet.inner_headings
                column = Column(
                    name, {"label_column": key}, labels, heading, shared == {n}, is_inner
                )
                self.columns.append(column)
        own = [c for c in self.columns if first.find(c.heading) in shared] or self.columns
        own = [column for column in own if not column.is_json]
        self._eligible = [c for c in own if self._wants_numbers and c.has_amounts] or own
        self.titled = [column for column in self._eligible if column.is_titled]

    def stated(self, wanted: str | tuple[str, ...]) -> Column | None:
        table = self.tables[0]
        names = [table.called(table.column(each)) for each in listed(wanted) if table.has(wanted)]
        own = [column for column in self.columns if column.keys["label_column"] in names]
        labels = (
            _labels_of_flags(own) if isinstance(wanted, tuple) else own[0].labels if own else {}
        )
        return Column("", {"label_column": wanted}, labels) if names else None

    def candidates(self, classes: set[str]) -> list[Column]:
        """Every reading that could be the labels. `classes` are those known from elsewhere."""
        if self.titled:
            return self.titled + list(filter(self._rivals_title, self._eligible))
        flags = [
            c for c in self._eligible if c.heading and {v.lower() for v in c.classes} <= {*YES, *NO}
        ]
        flags = [column for column in flags if not column.is_inner] or flags
        keys = {"label_column": tuple(column.keys["label_column"] for column in flags)}
        together = Column(
            f"the columns of 0 and 1 ({some(c.name for c in flags)})", keys, _labels_of_flags(flags)
        )
        are_flags = len(together.classes) > 1 and not self._wants_numbers
        others = [
            _first_word(c, classes) for c in self._eligible if not are_flags or c not in flags
        ]
        others = [column for column in others if self._could_be(column, classes)]
        # A column such as `choice` outranks a measurement such as `lead_time`.
        if not self._wants_numbers and any(column.is_suggestive for column in others):
            others = [c for c in others if c.is_suggestive or not c.is_measurement]
        if are_flags:
            others.insert(0, together)
        return self._of_sheets() + others

    def with_labels_inside_cells(self, candidates: list[Column]) -> list[Column]:
        """The columns that cannot be classes as they stand, yet may have labels within their cells."""
        taken = [column.keys["label_column"] for column in candidates]
        return [
            column
            for column in self.columns
            if column.keys["label_column"] not in taken and not column.is_inner
            if (column.is_json and len(column.classes) > 1) or _is_unexplained_text(column)
        ]

    def _could_be(self, column: Column, classes: set[str]) -> bool:
        count, rows = len(set(column.labels.values())), len(column.labels)
        if column.is_numeric and _GEOMETRY.fullmatch(column.heading):
            # Those of an image or a box come in pairs. A lone height may be what is measured.
            others = (c for c in self.columns if c is not column)
            return self._wants_numbers and not any(_GEOMETRY.fullmatch(c.heading) for c in others)
        if self._wants_numbers:
            is_id = headings.NOT_A_LABEL.fullmatch(column.heading)
            return column.has_amounts and count > 1 and not is_id
        is_only = len(self.columns) == 1 and rows <= FEW_ROWS and not classes
        is_extra_label = rows < len(self.images) and not column.heading
        is_known = column.classes <= classes and (count > 1 or not column.is_numeric)
        recurs = 1 < count < rows and (self._lists_labels or not column.seldom_recurs)
        return recurs or is_only or is_extra_label or is_known or column.is_measurement

    def _rivals_title(self, column: Column) -> bool:
        """Whether the column competes with the one headed as the label.

        `disease` does so beside `species`, and `true_label` beside `label`.
        """
        title = self.titled[0]
        is_plain = (
            re.match(r"(?i)label|target", title.heading) and "label" not in column.name.lower()
        )
        is_likely = self._wants_numbers or (column.is_suggestive and not column.is_measurement)
        if is_plain or column.is_titled or not is_likely:
            return False
        return self._could_be(column, set()) and not sort_alike(column.labels, title.labels)

    def _of_sheets(self) -> list[Column]:
        """Each sheet's name, if a workbook may have a sheet for each class."""
        titles = [table.sheet.title or "" for table in self.tables if not table.split]
        are_apart = sum(len(table.images) for table in self.tables) == len(self.images)
        are_named = not any(re.fullmatch(r"(?i)(sheet ?[0-9]+)?", title) for title in titles)
        if not (len(titles) == len(self.tables) > 1 and are_apart and are_named):
            return []
        labels = {name: table.sheet.title or "" for table in self.tables for name in table.images}
        return [Column("the sheets' names", {"label": None}, labels)]


def table_sets(tables: list[Table], data: Data, submitted: Sequence[str]) -> list[TableSet]:
    alike = defaultdict(list)
    for table in tables:
        filled = tuple(any(table.cells(n)) for n in range(len(table.heading)))
        alike[tuple(table.heading), filled, _columns_in_other_use(table, data)].append(table)
    return [TableSet(own, data, submitted) for own in alike.values()]


def _is_unexplained_text(column: Column) -> bool:
    if column.is_numeric or any(known.fullmatch(column.heading) for known in _EXPLAINED):
        return False
    are_identifiers = all(map(_IDENTIFIER.fullmatch, column.classes))
    return are_mostly_unique(column.labels.values()) and not are_identifiers


def _columns_in_other_use(table: Table, data: Data) -> tuple[int | None, ...]:
    """The columns of files, splits and groups, which cannot be the labels."""
    groups = map(table.find, (data.group_column or "", headings.TAKEN_TOGETHER))
    return table.file_column, table_splits.split_column(table), *groups


def _first_word(column: Column, classes: set[str]) -> Column:
    """The column cut to its first words, if its cells are a class and a box: `oak 0 3 40 44`."""
    words = {name: label.partition(" ")[0] for name, label in column.labels.items()}
    firsts = set(words.values())
    if column.classes <= classes or len(firsts) < 2 or not firsts <= classes:
        return column
    return Column(column.name, column.keys | {"label_pattern": r"^(\S+)"}, words, column.heading)


def _labels_of_flags(flags: list[Column]) -> dict[str, str]:
    """The labels that these columns of 0 and 1 give."""
    marked = defaultdict(list)
    for column in flags:
        for name in (name for name, cell in column.labels.items() if cell.lower() in YES):
            marked[name].append(class_name(column.heading))
    return {name: "|".join(own) for name, own in marked.items()}
