"""The splits that tables give: in a column, or by being the list of one, as `val.txt` is."""

import itertools
import re
from collections import Counter, defaultdict
from typing import Any

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.sources import split_names
from dogs_cats.sources.layouts.questions import Questions
from dogs_cats.sources.layouts.reading import NO, YES
from dogs_cats.sources.tables import headings
from dogs_cats.sources.tables.table import Table, plain_value

RuleKeys = dict[str, Any]
"""The keys of a rule that say where a table gives the split, or the label."""
_MOST_VALUES = 5
_MOST_FOLDS_OFFERED = 3
_CODE = re.compile(r"[0-9]+|tr|trn|va|te|tst", re.IGNORECASE)
_HELD_OUT = re.compile(r"test|val|valid|validation|(is[-_ ]?)?h[oe]ld[-_ ]?out", re.IGNORECASE)
_TRAINVAL = re.compile(r"train(ing)?[-_ +]?(and[-_ ]?)?val", re.IGNORECASE)


def split_column(table: Table) -> int | None:
    """The column whose values are splits, or whose heading says so, as `split` or `is_test` do."""
    file = _own_name(table).lower()
    is_only_splits = (
        len(table.heading) == 2 and re.search("split|partition", file) and "label" not in file
    )
    for column, heading in enumerate(table.heading):
        if column == table.file_column or headings.LABEL.fullmatch(heading):
            continue
        values = {plain_value(row.cells[column]) for row in table.rows} - {""}
        if not 0 < len(values) <= _MOST_VALUES:
            continue
        splits = set(filter(None, map(split_names.of_name, values)))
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


def _by_column(table: Table, column: int, questions: Questions) -> RuleKeys:
    """The rule keys for a column of splits. It asks what values such as 0, 1 and 2 mean."""
    choice: RuleKeys = {"split_column": table.called(column)}
    counts = Counter(filter(None, (plain_value(row.cells[column]) for row in table.rows)))
    unknown = [value for value, _ in counts.most_common() if not split_names.of_name(value)]
    flagged = split_names.of_name(table.heading[column])
    if not unknown:
        return choice if set(map(split_names.of_name, counts)) != {"train"} else {}
    if flagged and {value.lower() for value in unknown} <= {*YES, *NO}:
        other = "test" if flagged == "train" else "train"
        values = {value: flagged if value.lower() in YES else other for value in unknown}
        return choice | {"split_values": values}
    options = {}
    for order in (("validation", "test"), ("test", "validation")):
        splits = ("train", *order) if len(unknown) == len(counts) else order  # the commonest trains
        own = dict(zip(unknown, itertools.chain(splits, itertools.repeat("train")), strict=False))
        options[", ".join(map(" as ".join, own.items()))] = choice | {"split_values": own}
    doubt = f"the column {table.called(column)} seems to give splits, but not which {some(unknown)} means."
    return questions.ask(f"{table.name}: {doubt}", options)


def choices(tables: list[Table], training: set[str], questions: Questions) -> dict[Table, RuleKeys]:
    """The rule keys of each table that holds out some `training` images, and of its sibling lists."""
    columns = {table: n for table in tables if (n := split_column(table)) is not None}
    found = {table: own for table, n in columns.items() if (own := _by_column(table, n, questions))}
    others = [table for table in tables if table not in columns and table.images & training]
    lists = [table for table in others if table.split]
    if any(table.split == "train" and not _TRAINVAL.search(_own_name(table)) for table in lists):
        lists = [table for table in lists if not _TRAINVAL.search(_own_name(table))]
    splits, listed = {t.split for t in lists}, {name for t in lists for name in t.images}
    for table in others if "train" in splits else ():
        is_more_labels = table.sheet.is_csv and splits == {"train"}  # as extra.csv beside train.csv
        if table.images.isdisjoint(listed) and not is_more_labels:
            raise UserError(f"{table.name} lists images that the lists of splits leave out.")
    if splits <= {"train"} or ("train" not in splits and training <= listed):
        return found
    for one, other in itertools.permutations(lists, 2):
        is_validation_and_train = one.split == "validation" and other.split == "train"
        is_carved_out = is_validation_and_train and one.images < other.images
        is_clash = one.split not in ("train", other.split) and one.images & other.images
        if is_clash and not is_carved_out:
            raise UserError(
                f"{one.name} and {other.name} are named for different splits, yet share "
                f"{len(one.images & other.images):,} images."
            )
    lists.sort(key=lambda table: table.split == "train")  # the first rule wins
    return found | {table: {"split": table.split} for table in lists}


def _own_name(table: Table) -> str:
    return table.sheet.title or table.sheet.path.rpartition("/")[2]


def one_fold_at_most(tables: list[Table], questions: Questions) -> list[Table]:
    """The tables to read, where lists come in numbered folds, as train_0.csv to test_4.csv do.

    Each fold puts an image in a different split, so the user is asked to choose one fold or none.
    """
    by_number = defaultdict(list)
    for table in tables:
        if table.split and (numbers := re.findall("[0-9]+", table.name)):
            by_number[tuple(map(int, numbers))].append(table)
    folds = [by_number[numbers] for numbers in sorted(by_number)]
    if not any(itertools.starmap(_folds_clash, itertools.combinations(folds, 2))):
        return tables
    rest = [table for table in tables if not any(table in fold for fold in folds)]
    options = {"Without the folds' lists": rest}
    for fold in folds[:_MOST_FOLDS_OFFERED]:
        options[f"The splits of {some((table.name for table in fold), 3)}"] = rest + fold
    firsts = some((fold[0].name for fold in folds), 2)
    return questions.ask(f"{firsts} belong to folds that split the images differently.", options)


def _folds_clash(fold: list[Table], other: list[Table]) -> bool:
    pairs = itertools.product(fold, other)
    return any(a.split != b.split and not a.images.isdisjoint(b.images) for a, b in pairs)
