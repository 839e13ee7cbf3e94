"""The splits that tables give: in a column, or by being the list of one."""

import itertools
import re
from collections import defaultdict
from typing import Any

from dogs_cats.base.text import some
from dogs_cats.data.records import SPLITS
from dogs_cats.ingest import split_names
from dogs_cats.ingest.layouts.questions import Questions
from dogs_cats.ingest.layouts.reading import NO, YES
from dogs_cats.ingest.tables import headings
from dogs_cats.ingest.tables.table import Table, plain_value

Choice = dict[str, Any]
"""The keys of a rule that say where a table gives the split, or the label."""
_MOST_VALUES = 5
_CODE = re.compile(r"[0-9]+|tr|trn|va|te|tst", re.IGNORECASE)
_HELD_OUT = re.compile(r"test|val|valid|validation|(is[-_ ]?)?h[oe]ld[-_ ]?out", re.IGNORECASE)


def _values(table: Table, column: int) -> set[str]:
    return {plain_value(row.cells[column]) for row in table.rows} - {""}


def split_column(table: Table) -> int | None:
    """The column whose values are splits, or whose heading says so, as `split` or `is_test` do."""
    file = _own_name(table).lower()
    is_only_splits = (
        len(table.heading) == 2 and re.search("split|partition", file) and "label" not in file
    )
    for column, heading in enumerate(table.heading):
        if column == table.file_column or headings.LABEL.fullmatch(heading):
            continue
        if len(values := _values(table, column)) > _MOST_VALUES or not values:
            continue
        named = {value: split_names.of_name(value) for value in values}
        splits = set(filter(None, named.values()))
        is_flag = {value.lower() for value in values} <= {*YES, *NO}
        is_announced = headings.SPLIT.fullmatch(heading) or (is_only_splits and not table.split)
        if (
            (len(splits) > 1 and "train" in splits)
            or (all(map(split_names.of_folder, values)) and (table.split or heading))
            or (is_announced and (splits or all(map(_CODE.fullmatch, values))))
            or (is_flag and _HELD_OUT.fullmatch(heading))
            or (is_flag and re.match(r"(?i)is[-_ ]?", heading) and split_names.of_name(heading))
        ):
            return column
    return None


def _by_column(table: Table, column: int, questions: Questions) -> Choice:
    choice: Choice = {"split_column": table.called(column)}
    unknown = sorted(value for value in _values(table, column) if not split_names.of_name(value))
    flagged = split_names.of_name(table.heading[column])
    if not unknown:
        return choice if set(map(split_names.of_name, _values(table, column))) != {"train"} else {}
    if flagged and {value.lower() for value in unknown} <= {*YES, *NO}:
        other = "test" if flagged == "train" else "train"
        return choice | {
            "split_values": {v: flagged if v.lower() in YES else other for v in unknown}
        }
    if len(unknown) == len(_values(table, column)):  # all are codes: the commonest trains
        cells = [plain_value(row.cells[column]) for row in table.rows]
        unknown.sort(key=cells.count, reverse=True)
        orders = [("train", "validation", "test"), ("train", "test", "validation")]
        meanings = [
            dict(zip(unknown, (*order, "train", "train"), strict=False)) for order in orders
        ]
    else:
        meanings = [dict.fromkeys(unknown, split) for split in ("train", "validation", "test")]
    options = {
        ", ".join(f"{value} as {split}" for value, split in own.items()): choice
        | {"split_values": own}
        for own in meanings
    }
    return questions.ask(
        f"{table.name}: the column {table.called(column)} seems to give splits, but not which "
        f"{some(unknown)} means.",
        options | {f"Without the column {table.called(column)}": {}},
    )


def choices(tables: list[Table], training: set[str], questions: Questions) -> dict[Table, Choice]:
    """For the tables that hold out some of the `training` images, and those that go with them."""
    columns = {table: n for table in tables if (n := split_column(table)) is not None}
    found = {table: own for table, n in columns.items() if (own := _by_column(table, n, questions))}
    lists = [t for t in tables if t.split and t not in columns and t.images & training]
    if any(split_names.mentioned(_own_name(t)) == {"train"} and not _is_trainval(t) for t in lists):
        lists = [table for table in lists if not _is_trainval(table)]
    held_out = {name for table in lists if table.split != "train" for name in table.images}
    unnamed = _beside_lists(tables, lists, training, questions)
    if unnamed is None:
        return found
    found |= unnamed
    held_out |= {name for t, own in unnamed.items() if own["split"] != "train" for name in t.images}
    if not held_out or (training <= held_out and not any(t.split == "train" for t in lists)):
        return found
    lists = _without_overlap(lists, questions)
    lists.sort(key=lambda table: table.split == "train")  # the first rule wins
    return found | {table: {"split": table.split} for table in lists}


def _beside_lists(
    tables: list[Table], lists: list[Table], training: set[str], questions: Questions
) -> dict[Table, Choice] | None:
    """Asks about a table such as query.txt, of images that train.txt and its fellows leave out.

    None if the answer is to use no lists.
    """
    listed, found = {name for table in lists for name in table.images}, dict[Table, Choice]()
    splits = {table.split for table in lists}
    for table in tables if "train" in splits else []:
        is_more_labels = table.sheet.is_csv and splits == {"train"}  # as extra.csv beside train.csv
        is_rest = table.images & training and table.images.isdisjoint(listed)
        if is_rest and not (table.split or is_more_labels or split_column(table) is not None):
            options: dict[str, str | None] = {
                f"{table.name} as {s} images": s for s in SPLITS[::-1]
            }
            doubt = f"{table.name} lists images that the lists of splits leave out."
            if not (split := questions.ask(doubt, options | {"Without the lists of splits": None})):
                return None
            found[table] = {"split": split}
    return found


def _own_name(table: Table) -> str:
    return table.sheet.title or table.sheet.path.rpartition("/")[2]


def _is_trainval(table: Table) -> bool:
    return bool(re.search(r"(?i)train(ing)?[-_ +]?(and[-_ ]?)?val", _own_name(table)))


def _without_overlap(lists: list[Table], questions: Questions) -> list[Table]:
    clashes = [
        (one, other)
        for one, other in itertools.combinations(lists, 2)
        if one.split != other.split and one.images & other.images
    ]
    sets = defaultdict(list)  # train1.txt goes with val1.txt
    for table in lists:
        sets[split_names.without_word(table.name)].append(table)
    whole = [own for own in sets.values() if len({table.split for table in own}) > 1]

    def is_taken_from(one: Table, other: Table) -> bool:
        return (one.split, other.split) == ("validation", "train") and one.images < other.images

    if not clashes or (
        len(whole) < 2 and all(is_taken_from(a, b) or is_taken_from(b, a) for a, b in clashes)
    ):
        return lists
    options = {f"Splits from {some(table.name for table in own)}": own for own in whole}
    if len(whole) < 2:
        options = {"Images in two lists are held out": lists}
    one, other = clashes[0]
    return questions.ask(
        f"{one.name} and {other.name} are of different splits, yet share "
        f"{len(one.images & other.images):,} images.",
        dict(list(options.items())[:5]) | {"Without the lists of splits": []},
    )
