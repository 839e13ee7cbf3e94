"""From a layout's rules to each image's label, split and group."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data, Rule
from dogs_cats.data.names import class_name
from dogs_cats.sources import label_sets, measurements, spelling, split_names
from dogs_cats.sources.label_sets import LabelSet
from dogs_cats.sources.layouts import patterns
from dogs_cats.sources.layouts.source import Matches, Source
from dogs_cats.sources.tables import cell_checks, class_names, separators
from dogs_cats.sources.tables.sheets import Row, Sheet
from dogs_cats.sources.tables.table import Table, captured, plain_value

YES, NO = ("1", "true", "yes", "x", "✓", "✔"), ("0", "-1", "false", "no", "")
"""How the cells of a column for one label are spelled."""


@dataclass
class ImageFacts:
    """What the rules say, by image name. The first rule to say something is heeded."""

    taken: set[str] = field(default_factory=set)
    labels: dict[str, str] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    label_tables: dict[str, Table] = field(default_factory=dict)
    """For the labels that come from a table."""
    blanks: set[str] = field(default_factory=set)
    """Images whose label cells are empty. Among images with several labels, they have none."""
    separator: str | None = None
    decimal_mark: str | None = None
    label_numbers: dict[str, int] = field(default_factory=dict)
    lists_training_images: bool = False
    """Whether a table lists the training images. An image that is in no list is then left out."""
    rows_without_file: list[dict[str, str]] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    used_columns: set[tuple[Sheet, int | None]] = field(default_factory=set)
    """The columns that give labels, splits or groups."""
    warnings: list[str] = field(default_factory=list)


def facts_of(rules: Sequence[Rule], source: Source, data: Data) -> ImageFacts:
    separator = _separator(rules, source, data)
    facts, left_out = ImageFacts(separator=separator), source.ignored
    for rule in rules:
        if rule.files or rule.table:
            matches = source.matching(rule.files or "**")
            if not matches:
                raise UserError(
                    f"data.layout: no image matches {rule.files}. "
                    f"The images have paths such as {some(list(source.images)[::97], 3)}."
                )
            if left_out:
                matches = {name: each for name, each in matches.items() if name not in left_out}
            before = set(facts.labels) if rule.class_names else set()
            if rule.table:
                for table in source.tables(rule):
                    _add_table(facts, rule, table, matches, data, separator)
            else:
                _add_paths(facts, rule, matches)
            if rule.class_names:
                _name_classes(facts, facts.labels.keys() - before, rule.class_names, source)
    if label_sets.any_sets(facts.labels.values()):
        _settle_sets(facts, is_stated=bool(data.label_separator))
    if data.target == "number":
        _read_measurements(facts, data)
    if not label_sets.any_sets(facts.labels.values()):
        _drop_false_labels(facts, data)
    return facts


def _label_columns(rule: Rule, table: Table, data: Data) -> str | tuple[str, ...] | None:
    if rule.says_label:
        return rule.label_column
    return data.label_column if data.label_column and table.has(data.label_column) else None


def _separator(rules: Sequence[Rule], source: Source, data: Data) -> str | None:
    """What separates the labels in a cell, if cells list several.

    All the tables are judged together, since a small one may not show that its cells are lists.
    """
    cells: set[str] = set()
    heading = place = ""
    for rule in rules:
        for table in source.tables(rule) if rule.table and not rule.label_pattern else ():
            if isinstance(wanted := _label_columns(rule, table, data), str):
                cells |= {value for _, value in table.cells(table.column(wanted))}
                heading, place = heading or wanted, place or f"{table.name}, column {wanted}"
    may_list = place and data.target != "number"  # 1,5 is then one and a half
    return separators.separator(data.label_separator, cells, heading, place) if may_list else None


def _read_measurements(facts: ImageFacts, data: Data) -> None:
    """Reads all the tables' numbers together, as a small table may not show its decimal mark."""
    cells, tables = facts.labels.values(), set(facts.label_tables.values())
    usual: str | None = data.decimal_mark
    # Where the comma marks decimals, it does not separate cells as well.
    if not usual and all(table.sheet.separator == "," for table in tables):
        usual = measurements.POINT if measurements.have_fixed_decimals(cells) else None
    place = some(sorted(table.name for table in tables), 2) or "The images' paths"
    facts.decimal_mark = measurements.decimal_mark(cells, place, usual)
    facts.labels = measurements.typed(facts.labels, facts.decimal_mark)


def _settle_sets(facts: ImageFacts, is_stated: bool) -> None:
    """Decides whether images have several labels, and what blank cells then mean."""
    tests = {name for name in facts.labels if facts.splits.get(name) == "test"}
    labels = label_sets.uniform(facts.labels)
    if is_stated or label_sets.any_sets(labels.values()):
        has_test_labels = not tests.isdisjoint(labels)
        blanks = {n for n in facts.blanks if has_test_labels or facts.splits.get(n) != "test"}
        labels = label_sets.uniform(dict.fromkeys(blanks, LabelSet(())) | labels)
    facts.labels = labels
    facts.label_tables = {n: table for n, table in facts.label_tables.items() if n in labels}


def _add_paths(facts: ImageFacts, rule: Rule, matches: Matches) -> None:
    facts.taken.update(matches)
    parts = patterns.compiled(rule.files or "**").groupindex
    split = rule.split or patterns.split_named(rule.files or "")
    for name, match in matches.items():
        if own := split_names.of_name(match["split"]) if "split" in parts else split:
            facts.splits.setdefault(name, own)
    if rule.says_label and not rule.label_column:
        for name, match in matches.items():
            label = match["label"] if "label" in parts else rule.label
            if label := label or captured(rule.label_pattern, name.rpartition("/")[2]):
                facts.labels.setdefault(name, class_name(label))
    if "group" in parts:
        for name, match in matches.items():
            facts.groups.setdefault(name, match["group"])


def _add_table(
    facts: ImageFacts, rule: Rule, table: Table, matches: Matches, data: Data, separator: str | None
) -> None:
    facts.tables.append(table)
    wanted = _label_columns(rule, table, data)
    label_columns = [
        table.column(each) for each in ([wanted] if isinstance(wanted, str) else wanted or ())
    ]
    if isinstance(wanted, str) and not rule.label_pattern:
        cell_checks.check(table, label_columns[0], separator)
    writes_no = False
    if isinstance(wanted, tuple):
        writes_no = any(cell.lower() in NO for n in label_columns for _, cell in table.cells(n))
        cell_checks.check_flags(table, label_columns)
    group = rule.group_column or _if_present(table, data.group_column)
    group_column = table.column(group) if group else None
    split_column = table.column(rule.split_column) if rule.split_column else None
    facts.used_columns |= {(table.sheet, n) for n in (*label_columns, group_column, split_column)}
    whole_split = rule.split or patterns.split_named(rule.files or "") or table.split
    named = {}
    for row, candidates in zip(table.rows, table.matches, strict=True):
        names, cell = [name for name in candidates if name in matches], row.cells[table.file_column]
        if len(names) > 1:
            raise UserError(
                f"{_place(table, row)}: {cell} could be {names[0]} or {names[1]}. Give the folder "
                "in the table, or in `files` of data.layout."
            )
        if not candidates:
            reason = f"{_place(table, row)} names no existing file"
            facts.rows_without_file.append({"file": cell, "reason": reason})
        for name in names:
            named[name] = matches[name]
            if label := label_columns and _label(table, row, wanted, rule, separator, data):
                _set_label(
                    facts, name, label, table, row, join=bool(data.label_separator and separator)
                )
            # A table that writes its zeros leaves a row blank only if it is not yet labelled.
            elif label_columns and not writes_no and not any(row.cells[n] for n in label_columns):
                facts.blanks.add(name)
            split = whole_split if split_column is None else _split(table, row, split_column, rule)
            if split and "{split}" not in (rule.files or ""):
                facts.splits.setdefault(name, split)
                facts.lists_training_images |= split == "train"
            if group_column is not None and (value := plain_value(row.cells[group_column])):
                facts.groups.setdefault(name, value)
    _add_paths(facts, rule, named)


def _if_present(table: Table, column: str | None) -> str | None:
    return column if column and table.find(column) is not None else None


def _place(table: Table, row: Row) -> str:
    return f"{table.name}, line {row.line}"


def _label(
    table: Table,
    row: Row,
    wanted: str | tuple[str, ...] | None,
    rule: Rule,
    separator: str | None,
    data: Data,
) -> str:
    """The row's label, or empty text if its label cells are empty."""
    if not isinstance(wanted, tuple):
        written = captured(rule.label_pattern, row.cells[table.column(wanted or "")])
        if (cell := plain_value(written)) and data.target == "number":
            return written  # 950.0 shows that its column has a decimal point
        return separators.parsed(cell, separator) if cell and separator else class_name(cell)
    cells = {table.called(n): cell_checks.flag(row.cells[n]) for n in map(table.column, wanted)}
    if odd := [column for column, cell in cells.items() if cell not in YES + NO]:
        raise UserError(f"{_place(table, row)}: {odd[0]} is {cells[odd[0]]}. Write 0 or 1.")
    chosen = LabelSet(class_name(column) for column, cell in cells.items() if cell in YES)
    return chosen if any(cells.values()) else ""


def _set_label(
    facts: ImageFacts, name: str, label: str, table: Table, row: Row, join: bool
) -> None:
    """`join` adds the label to those of the image's earlier rows in the table."""
    if name not in facts.labels:
        facts.labels[name], facts.label_tables[name] = label, table
    elif join and facts.label_tables.get(name) is table:
        facts.labels[name] = LabelSet(label_sets.all_names([facts.labels[name], label]))
    elif name in facts.label_tables and plain_value(facts.labels[name]) != plain_value(label):
        other = facts.label_tables[name]
        if other is table:
            remedy = (
                "before. Keep one row; or, if it has both labels, set data.label_separator='|'."
            )
        else:
            remedy = f"in {other.name}. Correct one, or name the table to use in data.layout."
        raise UserError(
            f"{_place(table, row)}: {row.cells[table.file_column]} is {label} here, "
            f"but {facts.labels[name]} {remedy}"
        )


def _split(table: Table, row: Row, column: int, rule: Rule) -> str | None:
    cell = plain_value(row.cells[column])
    meanings = {value.casefold(): split for value, split in (rule.split_values or {}).items()}
    split = meanings.get(cell.casefold()) or split_names.of_name(cell)
    if cell and not split:
        raise UserError(
            f"{_place(table, row)}: {cell} is not train, validation or test. Say what it means in "
            f"data.layout, as in `split_values: {{{cell}: train}}`."
        )
    return split


def _name_classes(facts: ImageFacts, images: set[str], file: str, source: Source) -> None:
    sheet = source.stated_sheets(file)[0]
    names = class_names.read(sheet, set(label_sets.all_names(facts.labels[i] for i in images)))
    facts.labels |= {i: label_sets.renamed(facts.labels[i], names.__getitem__) for i in images}
    facts.label_numbers |= {name: int(key) for key, name in names.items() if key.isdecimal()}


def _drop_false_labels(facts: ImageFacts, data: Data) -> None:
    """Drops labels that are only a folder's name, such as `unknown` for `test/unknown/1.jpg`."""
    trained = {v for name, v in facts.labels.items() if facts.splits.get(name, "train") == "train"}
    classes = set(label_sets.all_names(facts.labels.values()))
    untrained = set(itertools.filterfalse(spelling.is_among(trained, data), classes))
    false = {
        name: label
        for name, label in facts.labels.items()
        if trained and label in untrained and name not in facts.label_tables
        if facts.splits[name] == "test" or split_names.of_name(label)
    }
    facts.labels = {name: label for name, label in facts.labels.items() if name not in false}
    tested = {label for name, label in facts.labels.items() if facts.splits.get(name) == "test"}
    if false and len(tested | set(false.values())) > 1:
        facts.warnings.append(
            f"{len(false):,} test images count as unlabelled, since no training image has their "
            f"labels: {some(sorted(set(false.values())))}."
        )
