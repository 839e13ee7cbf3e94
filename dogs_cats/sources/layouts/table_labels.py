"""Which tables give the labels. Each column that could is read, agrees, or is asked about."""

from dataclasses import dataclass, field

from dogs_cats.base.text import some
from dogs_cats.config import Data
from dogs_cats.data.names import is_number
from dogs_cats.sources.layouts import path_labels
from dogs_cats.sources.layouts.columns import Column, TableSet, sort_alike
from dogs_cats.sources.layouts.questions import Questions
from dogs_cats.sources.layouts.source import Source
from dogs_cats.sources.layouts.table_splits import RuleKeys
from dogs_cats.sources.tables import class_names, headings
from dogs_cats.sources.tables.sheets import Sheet
from dogs_cats.sources.tables.table import Table

Options = dict[str, Column | None]


@dataclass
class TableLabels:
    by_path: dict[str, str]
    """The labels that folders and file names give."""
    training: set[str]
    tests: set[str]
    data: Data
    asked: Questions
    choices: dict[Table, RuleKeys] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    """The labels that the `choices` give, by image."""
    warnings: list[str] = field(default_factory=list)

    @property
    def classes(self) -> set[str]:
        """The training images' classes: by the tables, or else by the paths."""
        labels = self.by_path if self.training.isdisjoint(self.labels) else self.labels
        return {c for name in self.training & labels.keys() for c in labels[name].split("|")}

    def choose(self, table_sets: list[TableSet]) -> None:
        """The main table goes first: of training images, with a column headed as the label, large."""
        for table_set in sorted(
            table_sets,
            key=lambda f: (self.training.isdisjoint(f.images), not f.titled, -len(f.images)),
        ):
            wanted = self.data.label_column
            if column := table_set.stated(wanted) if wanted else self._column(table_set):
                tables = [table for table in table_set.tables if self._adds_to_paths(table, column)]
                self.choices |= dict.fromkeys(tables, column.keys)
                own = {n: column.labels[n] for t in tables for n in t.images & column.labels.keys()}
                self.labels = own | self.labels

    def name_numbers(self, sheets: list[Sheet], source: Source) -> None:
        """Names a list's label numbers, if one of the `sheets` has a name for each number."""
        classes = self.classes
        if self.data.classes or not self.labels or not all(map(is_number, classes)):
            return
        fitting = {
            frozenset(class_names.read(sheet, classes).items()): source.pattern_for(sheet.path)
            for sheet in sheets
            if class_names.FILE_NAME.search(sheet.path.rpartition("/")[2])
            and class_names.is_certain(sheet, classes)
        }
        file = next(iter(fitting.values()), None)
        # A CSV file's numbers stay as they are: a competition wants them back.
        if len(fitting) == 1 and not any(table.sheet.is_csv for table in self.choices):
            self.choices = {t: own | {"class_names": file} for t, own in self.choices.items()}
        elif file:
            self.warnings.append(
                f"The classes are numbers. To name them by {file}, add `class_names: {file}` "
                "to the layout that `dogs-cats inspect` shows, or set data.classes."
            )

    def _adds_to_paths(self, table: Table, column: Column) -> bool:
        """False if the table only repeats the paths' labels, or is a submission or its sample."""
        labels = {name: column.labels[name] for name in table.images & column.labels.keys()}
        if labels.items() <= self.by_path.items() and not self.data.label_column:
            return not labels and not table.images <= self.tests
        if not table.images <= self.tests or not self.training.isdisjoint(table.images):
            return True
        if self.training.isdisjoint(column.labels) and not self.by_path.keys().isdisjoint(labels):
            return False
        is_template = len(set(labels.values())) == 1 < len(labels)
        known = self.classes | {column.labels[n] for n in self.training & column.labels.keys()}
        is_known = not known.isdisjoint("|".join(labels.values()).split("|"))
        return not is_template and (is_known or self.data.target == "number")

    def _is_readable(self, column: Column) -> bool:
        return column.is_titled or self.data.target == "number" or not column.is_measurement

    def _column(self, table_set: TableSet) -> Column | None:
        known, classes = self.by_path | self.labels, self.classes
        columns = table_set.candidates(classes)
        if self.training & table_set.images and self._are_labelled(table_set, known):
            return self._column_beside_known_labels(table_set, columns, known)
        fitting = [column for column in columns if column.classes <= classes]
        columns = fitting if fitting and not table_set.titled else columns
        is_held_out = self.training.isdisjoint(table_set.images)
        if not columns or (is_held_out and not fitting and not table_set.titled):
            return None
        is_foreign = self.labels and not fitting and not table_set.titled
        is_plain = self._is_readable(columns[0]) and not columns[0].is_inner
        if len(columns) == 1 and is_plain and not is_foreign:
            return columns[0]
        return self.asked.ask(_doubt(table_set, columns), self._options(table_set, columns))

    def _are_labelled(self, table_set: TableSet, known: dict[str, str]) -> bool:
        """Whether most of its images have a class already, and do not just lie in `images/`."""
        labels = [known[name] for name in table_set.images & known.keys()]
        if len(labels) <= len(table_set.images) / 2:
            return False
        is_bulk = path_labels.is_generic(labels[0]) or len(labels) > 0.75 * len(known)
        return len(set(labels)) > 1 or not is_bulk

    def _column_beside_known_labels(
        self, table_set: TableSet, columns: list[Column], known: dict[str, str]
    ) -> Column | None:
        """The column to read, if any, where the paths or another table label the images already."""
        is_csv, by_paths = (
            table_set.tables[0].sheet.is_csv,
            table_set.images.isdisjoint(self.labels),
        )
        agreeing = [column for column in columns if sort_alike(column.labels, known)]
        differing = [
            c
            for c in columns
            if c not in agreeing and not _is_side_information(c, table_set, known)
        ]
        if (
            not differing
            and not agreeing
            and by_paths
            and (obscure := table_set.with_labels_inside_cells(columns))
        ):
            self.asked.ask(about_cells(table_set, obscure[0]), {"Labels from the paths": None})
        if not differing:
            # The same classes either way, but a table may spell them better or cover more images.
            is_main = is_csv and by_paths and (table_set.titled or len(table_set.columns) == 1)
            is_better = (
                is_main and table_set.images >= self.training
            ) or table_set.images - known.keys()
            return agreeing[0] if agreeing and is_better else None
        is_most = len(table_set.images & self.training) > len(self.training) / 2
        if len(columns) == len(table_set.titled) == 1 and (
            is_most or columns[0].classes <= self.classes
        ):
            if by_paths:
                self.warnings.append(
                    f"The column {columns[0].name} of {table_set.name} gives the labels, and "
                    "wins over the folders and file names. To use those, state data.layout."
                )
            return columns[0]
        earlier = "the paths" if by_paths else some((table.name for table in self.choices), 2)
        # No offer passes over the main table.
        is_main = by_paths and bool(table_set.titled)
        kept: Options = {} if is_main else {f"Labels from {earlier}": None}
        options = kept | (self._options(table_set, differing) if is_most or is_main else {})
        column = self.asked.ask(
            _doubt(table_set, differing, f", or else {earlier} give them"), options
        )
        if column:
            self.choices, self.labels = {}, {}
        return column

    def _options(self, table_set: TableSet, columns: list[Column]) -> Options:
        """The columns to offer the user.

        Columns that share their classes, as those of several annotators do, are not offered:
        reading one of them would lose the labels in the others.
        """
        named = [column for column in columns if not column.is_numeric]

        def is_shared(column: Column) -> bool:
            others = (other.classes for other in named if other is not column)
            own = column.classes
            return any(len(own & other) > min(len(own), len(other)) / 2 for other in others)

        offered = (c for c in columns if self._is_readable(c) and not is_shared(c))
        return {f"Labels from {column.name} of {table_set.name}": column for column in offered}


def about_cells(table_set: TableSet, column: Column) -> str:
    """Says that labels may lie within the cells of a column that cannot be classes as it stands."""
    cell = max(list(column.labels.values())[:20], key=len)
    return (
        f"{table_set.name} names the images, but the cells of {column.name}, such as `{cell[:80]}`, "
        f"{'are JSON' if column.is_json else 'seldom recur'}, so they are no classes. If the "
        "label is a part of each cell, capture it with `label_pattern` in data.layout."
    )


def _doubt(table_set: TableSet, columns: list[Column], otherwise: str = "") -> str:
    listed = " or ".join(column.name for column in columns[:12])
    doubt = (
        f"{table_set.name}: the labels could be {listed}{otherwise}. For a column, data.label_column "
        "is enough; data.layout.ignore leaves a table out."
    )
    if any(column.is_measurement for column in columns):
        doubt += " A measurement needs data.target=number."
    return doubt


def _is_side_information(column: Column, table_set: TableSet, known: dict[str, str]) -> bool:
    """Whether the column is of a kind that commonly goes with labels: groups, credits,
    a box's four numbers, or the number of a wider class in a list that numbers the classes."""
    numbers = [each for each in table_set.columns if each.is_numeric]
    if column in numbers and not table_set.tables[0].sheet.is_csv:
        pairs = {(known[name], cell) for name, cell in column.labels.items() if name in known}
        if len(pairs) == len(dict(pairs)) and any(sort_alike(c.labels, known) for c in numbers):
            return True
    is_box = column in numbers and len(numbers) >= 4 and not column.heading
    licences = [each for each in table_set.columns if headings.LICENCE.fullmatch(each.heading)]
    is_credit = column in licences or (licences and headings.CREDIT.fullmatch(column.heading))
    is_group = headings.GROUP.fullmatch(column.heading)
    return not column.is_titled and bool(is_box or is_credit or is_group)
