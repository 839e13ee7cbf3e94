"""From a layout's rules to each image's label, split and group."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data, Rule
from dogs_cats.ingest import spelling, split_names
from dogs_cats.ingest.items import class_name
from dogs_cats.ingest.layouts import patterns
from dogs_cats.ingest.layouts.source import Matches, Source
from dogs_cats.ingest.tables import class_names, odd_labels
from dogs_cats.ingest.tables.sheets import Row
from dogs_cats.ingest.tables.table import Table, captured, plain_value

YES, NO = ("1", "true", "yes", "x"), ("0", "-1", "false", "no", "")
"""How a one-hot column's cells are spelled."""
SEVERAL_LABELS = "Several labels for one image are not supported yet."


@dataclass
class Facts:
    """What the rules say, by image name. The first rule to say something is heeded."""

    taken: set[str] = field(default_factory=set)
    labels: dict[str, str] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    label_tables: dict[str, Table] = field(default_factory=dict)
    """For the labels that come from a table."""
    label_numbers: dict[str, int] = field(default_factory=dict)
    lists_training_images: bool = False
    """If a table does, an image that is in no list is not one of them."""
    rows_without_file: list[dict[str, str]] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def facts_of(rules: Sequence[Rule], source: Source, data: Data) -> Facts:
    facts, left_out = Facts(), source.ignored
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
                    _add_table(facts, rule, table, matches, data)
            else:
                _add_paths(facts, rule, matches)
            if rule.class_names:
                _name_classes(facts, facts.labels.keys() - before, rule.class_names, source)
    _mend_slips(facts)
    _drop_false_labels(facts)
    return facts


def _add_paths(facts: Facts, rule: Rule, matches: Matches) -> None:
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


def _add_table(facts: Facts, rule: Rule, table: Table, matches: Matches, data: Data) -> None:
    facts.tables.append(table)
    facts.warnings += filter(None, [table.sheet.warning])
    wanted = rule.label_column or (
        None if rule.says_label else _if_present(table, data.label_column)
    )
    label_columns = [
        table.column(each) for each in ([wanted] if isinstance(wanted, str) else wanted or ())
    ]
    if isinstance(wanted, str) and not rule.label_pattern:
        facts.warnings += odd_labels.check(table, label_columns[0])
    group = rule.group_column or _if_present(table, data.group_column)
    group_column = table.column(group) if group else None
    split_column = table.column(rule.split_column) if rule.split_column else None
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
            if label_columns and (label := _label(table, row, label_columns, rule)):
                _set_label(facts, name, label, table, row)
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


def _label(table: Table, row: Row, columns: list[int], rule: Rule) -> str:
    if not isinstance(rule.label_column, tuple):
        return class_name(plain_value(captured(rule.label_pattern, row.cells[columns[0]])))
    cells = {table.called(n): plain_value(row.cells[n]).lower() for n in columns}
    if odd := [column for column, cell in cells.items() if cell not in YES + NO]:
        raise UserError(f"{_place(table, row)}: {odd[0]} is {cells[odd[0]]}. Write 0 or 1.")
    chosen = [column for column, cell in cells.items() if cell in YES]
    if len(chosen) > 1:
        raise UserError(
            f"{_place(table, row)} has the labels {some(chosen)}. {SEVERAL_LABELS} "
            "To learn one of them, name its column in data.label_column."
        )
    return class_name(chosen[0]) if chosen else ""


def _set_label(facts: Facts, name: str, label: str, table: Table, row: Row) -> None:
    if name not in facts.labels:
        facts.labels[name], facts.label_tables[name] = label, table
    elif name in facts.label_tables and facts.labels[name] != label:
        other = facts.label_tables[name]
        if other is table:
            remedy = f"before. Keep one row. {SEVERAL_LABELS}"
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


def _name_classes(facts: Facts, images: set[str], file: str, source: Source) -> None:
    sheet = source.stated_sheets(file)[0]
    facts.warnings += filter(None, [sheet.warning])
    names = class_names.read(sheet, {facts.labels[image] for image in images})
    facts.labels |= {image: names[facts.labels[image]] for image in images}
    facts.label_numbers |= {name: int(key) for key, name in names.items() if key.isdecimal()}


def _mend_slips(facts: Facts) -> None:
    """One `GOOD` among many `good` in a table is no class of its own."""
    slips = spelling.slips(Counter(facts.labels[name] for name in facts.label_tables))
    for name, table in facts.label_tables.items() if slips else ():
        if usual := slips.get(facts.labels[name]):
            facts.warnings.append(f"{table.name}: {facts.labels[name]!r} was read as {usual!r}.")
            facts.labels[name] = usual


def _drop_false_labels(facts: Facts) -> None:
    """Held-out images have no class just by lying in `unknown/`, or by an old submission's zeros."""
    by_split = defaultdict(list)
    for name in facts.labels:
        by_split[facts.splits.get(name, "train")].append(name)
    classes = {facts.labels[name] for name in by_split["train"]}
    if not classes:
        return
    any_known = any(facts.labels[name] in classes for name in by_split["test"])
    false = [
        name
        for name in by_split["test"]
        if facts.labels[name] not in classes and not (any_known and name in facts.label_tables)
    ]
    if false and (any_known or len({facts.labels[name] for name in false}) > 1):
        facts.warnings.append(
            f"{len(false):,} test images count as unlabelled, since no training image has their "
            f"labels: {some(sorted({facts.labels[name] for name in false}))}."
        )
    for name in false:
        del facts.labels[name]
    for name in by_split["validation"]:
        if facts.labels[name] not in classes and split_names.of_name(facts.labels[name]):
            del facts.labels[name]
