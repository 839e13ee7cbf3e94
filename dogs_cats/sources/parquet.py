"""Parquet files that hold the images themselves, as Hugging Face's data sets do."""

import json
import math
import re
from collections import Counter
from dataclasses import replace
from typing import Any

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data
from dogs_cats.data import images
from dogs_cats.data.names import class_name
from dogs_cats.sources import label_sets, split_names
from dogs_cats.sources.examples import (
    Example,
    ExampleTable,
    numbers_unless_cat_and_dog,
    without_placeholders,
)
from dogs_cats.sources.files.archives import Member
from dogs_cats.sources.label_sets import LabelSet, Measurement
from dogs_cats.sources.spool import Spool
from dogs_cats.sources.tables import headings
from dogs_cats.sources.tables.parquet_rows import open_file, rows
from dogs_cats.sources.tables.table import plain_value
from dogs_cats.sources.tfrecords import shards


def is_parquet(member: Member) -> bool:
    return member.name.lower().endswith(".parquet")


def _image_columns(member: Member) -> list[str]:
    first = next(rows(open_file(member), member.name), {})
    return [key for key, cell in first.items() if images.looks_encoded(_picture(cell)[0])]


def holds_images(member: Member) -> bool:
    return is_parquet(member) and bool(_image_columns(member))


def _picture(cell: Any) -> tuple[bytes, str]:
    """The encoded image in a cell and its file name; either may be empty."""
    data, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, "")
    name = str(path or "").replace("\\", "/").rpartition("/")[2]
    return data if isinstance(data, bytes) else b"", name


def _class_names(file: Any) -> dict[str, list[str]]:
    """Each column's class names, from the description that Hugging Face's library stores."""
    try:
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        kinds = {
            k: v[0] if isinstance(v, list) else v.get("feature", v) for k, v in features.items()
        }
        return {key: kind["names"] for key, kind in kinds.items() if "names" in kind}
    except (LookupError, AttributeError, TypeError, ValueError):
        return {}


def _label_column(name: str, file: Any, data: Data) -> str | None:
    columns = file.schema_arrow.names
    if isinstance(data.label_column, tuple):
        raise UserError(
            f"data.label_column: the labels of {name} must be in one column. A cell may be a list."
        )
    if data.label_column:
        found = headings.position(columns, data.label_column)
        return None if found is None else columns[found]
    named = [key for key in _class_names(file) if key in columns]
    choices = named or [column for column in columns if headings.LABEL.fullmatch(column)]
    if not choices and data.target == "number":
        numeric = [f.name for f in file.schema_arrow if re.match("u?int|float|double", str(f.type))]
        choices = [each for each in numeric if not headings.NOT_A_LABEL.fullmatch(each)]
    if len(choices) > 1:
        raise UserError(
            f"{name}: the labels could be {' or '.join(choices)}. "
            f"Name the column, as in data.label_column={choices[0]}."
        )
    return choices[0] if choices else None


def list_images(members: list[Member], data: Data, spool: Spool) -> ExampleTable:
    splits, listing = shards.splits(members), ExampleTable()
    _check_one_data_set(members, data)
    label_columns = set()
    with messages.progress("Reading Parquet", sum(m.size for m in members), "bytes") as advance:
        for member in members:
            label_columns.add(_add_file(listing, member, splits[member.name], data, spool))
            advance(member.size)
    uses = Counter(example.name for example in listing.examples)
    for n, example in enumerate(listing.examples):
        if not example.name or uses[example.name] > 1:
            listing.ids_made_up |= example.split == "test"
            file, _, row = example.place.rpartition(", row ")
            stem = file.rpartition("/")[2].rpartition(".")[0]
            listing.examples[n] = replace(example, name=f"{file}/{stem}-{row}")
    listing.examples = without_placeholders(listing.examples)
    labels = label_sets.uniform({i.name: i.label for i in listing.examples if i.label is not None})
    listing.examples = [
        replace(example, label=labels.get(example.name)) for example in listing.examples
    ]
    listing.label_numbers = numbers_unless_cat_and_dog(listing.label_numbers)
    listing.reading = [
        f"Labels: the column {some(sorted(filter(None, label_columns))) or '(none)'} of "
        f"{len(members):,} Parquet files.",
        f"Splits: {', '.join(dict.fromkeys(splits.values()))}, by the files' names.",
    ]
    return listing


def _check_one_data_set(members: list[Member], data: Data) -> None:
    """A repository may hold several versions of its data, each in a folder."""
    folders = {split_names.without_word(m.name.rpartition("/")[0]) for m in members}
    if len(folders) > 1 and len(data.sources) == 1:
        raise UserError(
            f"The Parquet files lie in several folders, {some(sorted(folders))}, which may be "
            "versions of one data set. Give the folder, or the list of folders, to read."
        )


def _add_file(
    listing: ExampleTable, member: Member, split: str, data: Data, spool: Spool
) -> str | None:
    """Returns the column of labels."""
    image, *other_images = _image_columns(member)
    if other_images and image != "image":
        raise UserError(
            f"{member.name} has images in the columns {image} and {some(other_images)}. "
            "Keep one, or put the one to train on first and name it `image`."
        )
    file = open_file(member)
    columns, names = file.schema_arrow.names, _class_names(file)
    label_column = _label_column(member.name, file, data)
    group = headings.position(columns, data.group_column) if data.group_column else None
    if split != "test" and (label_column is None or (data.group_column and group is None)):
        key = "label_column" if label_column is None else "group_column"
        raise UserError(
            f"{member.name} has the columns {some(columns, 12)}. Name one in data.{key}."
        )
    group_column = None if group is None else columns[group]
    suggestive = [key for key in columns if headings.GROUP.fullmatch(key) and key != label_column]
    wanted = list(dict.fromkeys(filter(None, (image, label_column, group_column, *suggestive))))
    listing.unused_columns += [
        key for key in columns if key not in (image, label_column, group_column)
    ]
    are_measurements = data.target == "number" or _has_fractions(member, label_column)
    for number, row in enumerate(rows(file, member.name, wanted), 1):
        place, (encoded, name) = f"{member.name}, row {number}", _picture(row[image])
        cell = row.get(label_column or "")
        if are_measurements and isinstance(cell, int | float):
            cell = None if math.isnan(cell) else str(cell).removesuffix(".0")  # so -1 is a label
        label = _label(cell, names.get(label_column or ""), place, listing)
        if data.target == "number" and isinstance(row.get(label_column or ""), int | float):
            label = label and Measurement(label)
        for key in suggestive:
            if own := _group(row[key]):
                listing.group_columns.setdefault(key, {})[place] = own
        in_group = _group(row.get(group_column or ""))
        example = Example(name, split, label, len(encoded), spool.add(encoded), place, in_group)
        listing.examples.append(example)
    return label_column


def _group(cell: Any) -> str | None:
    is_empty = cell is None or (isinstance(cell, float) and math.isnan(cell))
    return None if is_empty else plain_value(str(cell).strip()) or None


def _has_fractions(member: Member, column: str | None) -> bool:
    cells = (
        (row[column] for row in rows(open_file(member), member.name, [column])) if column else ()
    )
    return any(isinstance(cell, float) and cell % 1 > 0 for cell in cells)


def _label(cell: Any, names: list[str] | None, place: str, listing: ExampleTable) -> str | None:
    if isinstance(cell, list):
        return LabelSet(filter(None, (_label(each, names, place, listing) for each in cell)))
    if cell is None or cell == -1:
        return None
    if not names or not isinstance(cell, int):
        return class_name(str(cell))
    if not 0 <= cell < len(names):
        raise UserError(
            f"{place} has the label {cell}, but names {len(names)} classes. Correct it."
        )
    listing.label_numbers[class_name(names[cell])] = cell
    return class_name(names[cell])
