"""A source's images as a layout reads them, with an account of what it leaves out."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data, Rule
from dogs_cats.sources import label_sets, spelling
from dogs_cats.sources.examples import Example, ExampleTable
from dogs_cats.sources.layouts import columns, patterns, reading
from dogs_cats.sources.layouts.reading import ImageFacts
from dogs_cats.sources.layouts.source import Source
from dogs_cats.sources.tables import json_cells
from dogs_cats.sources.tables.table import Table

_SENTENCE = re.compile(r"^\W*(\w+\W+){3}\w|=")  # four words, or a key and its value


def of_layout(rules: Sequence[Rule], source: Source, data: Data) -> ExampleTable:
    """The examples by the `rules`. An unlabelled training image is left out if others have labels."""
    ignores = tuple(pattern for rule in rules for pattern in rule.ignore)
    source = source.ignoring(ignores)
    _check_not_json(rules, source, data)
    facts, ignored = reading.facts_of(rules, source, data), source.ignored
    _check_columns(facts, data)
    _check_not_sentences(facts, data)
    listing = ExampleTable(
        label_separator=facts.separator,
        label_numbers=facts.label_numbers,
        decimal_mark=facts.decimal_mark,
        warnings=list(dict.fromkeys(facts.warnings)),
    )
    listing.layout = [rule.as_settings() for rule in rules]
    labelled_splits = {facts.splits.get(name, "train") for name in facts.labels}
    tables = some(sorted({table.name for table in facts.label_tables.values()}), 2)
    no_label = f"has no label in {tables}" if tables else "is in no class"
    for name, member in source.images.items():
        split, label = facts.splits.get(name, "train"), facts.labels.get(name)
        example = Example(
            name, split, label, member.size, member.read, group=facts.groups.get(name)
        )
        if name in ignored:
            listing.ignored.append({"file": name, "reason": f"matches {ignored[name]}"})
        elif name not in facts.taken:
            listing.leave_out(example, no_label if tables else "is outside the layout's folders")
        elif label is None and split != "test" and split in labelled_splits:
            listing.leave_out(example, no_label)
        elif name not in facts.splits and facts.lists_training_images:
            listing.leave_out(example, "is in no list of the splits")
        else:
            listing.examples.append(example)
    listing.left_out += facts.rows_without_file
    _check_validation(listing.examples, data)
    used = {table.sheet.path for table in facts.tables}
    used |= {
        m.name for rule in rules if rule.class_names for m in source.other_files(rule.class_names)
    }
    listing.unused = [member.name for member in source.others if member.name not in used]
    listing.unused_columns = [
        heading
        for table in facts.tables
        for column, heading in other_columns(table).items()
        if (table.sheet, column) not in facts.used_columns
    ]
    listing.ignored_files = source.ignored_files
    listing.reading = [_labels_line(rules, data), _splits_line(rules, source, listing.examples)]
    listing.omissions = [f"{folder}, a second copy" for folder in source.copied_folders]
    listing.omissions += [
        f"{n:,} images that match {p}" for p, n in Counter(ignored.values()).items()
    ]
    listing.warnings += [
        f"data.layout: `ignore: {pattern}` matches no file."
        for pattern in ignores
        if not source.ignored_images(pattern) and not source.other_files(pattern)
    ]
    return listing


def other_columns(table: Table) -> dict[int, str]:
    """The headings of the filled columns that a person put beside the files, by their place."""
    if table.has("decision") and table.has("digest"):  # the label page wrote it
        return {}
    return {
        column: heading
        for column, heading in enumerate(table.heading)
        if heading and column != table.file_column and any(table.cells(column))
    }


def _check_columns(facts: ImageFacts, data: Data) -> None:
    if data.label_column and not facts.label_tables:
        raise missing_column("label_column", data.label_column, facts.tables)
    if data.group_column and not facts.groups:
        raise missing_column("group_column", data.group_column, facts.tables)


def _check_not_sentences(facts: ImageFacts, data: Data) -> None:
    """Short names may be classes though none recurs, as in a test set of one image for each."""
    if data.target == "number" or data.classes or label_sets.any_sets(facts.labels.values()):
        return
    labels = [facts.labels[name] for name in facts.label_tables if name in facts.labels]
    long = (label for label in labels if _SENTENCE.search(label))
    if columns.are_mostly_unique(labels) and sum(1 for _ in long) > len(labels) / 2:
        raise UserError(
            f"{next(iter(facts.label_tables.values())).name}: labels such as `{labels[0][:80]}` "
            "seldom recur, so they are no classes. Name another column with data.label_column, or "
            "capture the label within each cell with `label_pattern` in data.layout."
        )


def _check_not_json(rules: Sequence[Rule], source: Source, data: Data) -> None:
    for rule in rules:
        wanted = rule.label_column if rule.says_label else data.label_column
        if not rule.table or rule.label_pattern or not isinstance(wanted, str):
            continue
        for table in (table for table in source.tables(rule) if table.has(wanted)):
            column = table.column(wanted)
            if any(map(json_cells.is_json, {row.cells[column] for row in table.rows})):
                inner = [
                    key for key in table.heading if key.startswith(f"{table.heading[column]}.")
                ]
                keys = f"Name one of its keys as the column ({some(inner)}), or capture"
                raise UserError(
                    f"{table.name}: the cells of column {wanted} are JSON, so they are no classes. "
                    f"{keys if inner else 'Capture'} the label with `label_pattern` in data.layout."
                )


def missing_column(key: str, wanted: object, tables: Sequence[Table]) -> UserError:
    own = [f"{t.name} has {some(map(t.called, range(len(t.heading))), 12)}" for t in tables[:3]]
    return UserError(
        f"data.{key}: no table of images has values in a column named {wanted!r}. "
        f"{'; '.join(own) or 'No table names the images'}."
    )


def _check_validation(examples: list[Example], data: Data) -> None:
    trained, held_out = (
        set(label_sets.all_names(example.label for example in examples if example.split == split))
        for split in ("train", "validation")
    )
    if trained and held_out and not any(map(spelling.is_among(trained, data), held_out)):
        raise UserError(
            f"The validation images have the labels {some(sorted(held_out))}, but the training "
            f"images have {some(sorted(trained))}. Spell them alike, or say where the labels are "
            "in data.layout."
        )


def _labels_line(rules: Sequence[Rule], data: Data) -> str:
    places = defaultdict(list)  # by the kind of origin
    for rule in rules:
        column = rule.label_column or (rule.table and not rule.says_label and data.label_column)
        if isinstance(column, tuple):
            places[f"the columns {some(column, 6)} of"].append(rule.table)
        elif column:
            places[f"column {column} of"].append(rule.table)
        elif rule.label_pattern:
            places["the file names in"].append(_place(rule))
        elif rule.says_label:
            places["the paths"].append(rule.files or rule.table)
        if rule.class_names:
            places["named by"].append(rule.class_names)
    origins = (f"{kind} {some(dict.fromkeys(own), 3)}" for kind, own in places.items())
    return f"Labels: {'; '.join(origins) or 'none'}."


def _place(rule: Rule) -> str:
    """The table, or the folder, that the rule is about."""
    folder = re.sub(r"((\*\*)?\{label\}/)?\*+(/\*)?$", "", rule.files or "")
    return rule.table or folder or "the source"


def _splits_line(rules: Sequence[Rule], source: Source, examples: list[Example]) -> str:
    if all(example.split == "train" for example in examples):
        return "Splits: the source has none of its own."
    places = defaultdict(list)
    for rule in rules:
        if rule.split_column:
            places[f"column {rule.split_column} of"].append(rule.table)
        elif "{split}" in (rule.files or ""):
            places["the paths"].append(rule.files)
        elif split := rule.split or patterns.split_named(rule.files or ""):
            places[f"{split} from"].append(_place(rule))
        elif rule.table and (split := source.tables(rule)[0].split):
            places[f"{split} from"].append(rule.table)
    origins = (f"{kind} {some(dict.fromkeys(own), 3)}" for kind, own in sorted(places.items()))
    return f"Splits: {'; '.join(origins)}."
