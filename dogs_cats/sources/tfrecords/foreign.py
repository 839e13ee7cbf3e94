"""Another tool's TFRecords, as examples for the converter."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dogs_cats.base import decoding, messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data, Schema
from dogs_cats.data import images
from dogs_cats.data.names import class_name
from dogs_cats.data.records import UNLABELLED
from dogs_cats.data.tfrecord import Features
from dogs_cats.sources.examples import (
    Example,
    ExampleTable,
    name_numbers,
    numbers_unless_cat_and_dog,
    without_placeholders,
)
from dogs_cats.sources.files.archives import Member
from dogs_cats.sources.spool import Spool
from dogs_cats.sources.tables.class_names import of_lines
from dogs_cats.sources.tfrecords import pixels, schemas, shards

Label = int | str | None
Texts = set[tuple[Label, str]]


@dataclass
class RawRecords:
    """A set of records as it is, before its labels get names."""

    keys: dict[str, str] = field(default_factory=dict)
    schema: dict[str, Any] = field(default_factory=dict)
    """As it would stand in a config."""
    examples: list[Example] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    texts: Texts = field(default_factory=set)


def _read(record: Features, schema: Schema, texts: Texts) -> tuple[bytes | np.ndarray, Label]:
    """An encoded file or uint8 pixels, and the label. Adds the label's name, if any, to `texts`."""
    value = record.get(schema.image_key or "", [b""])[0]
    picture: bytes | np.ndarray = value if isinstance(value, bytes) else b""
    if schema.range and schema.image_key in record:
        picture = pixels.decode(record, schema)
    if not (values := record.get(schema.label_key or "")):
        return picture, None
    if (label := schemas.read_label(values, schema.label_dtype)) is None:
        raise UserError(
            f"`{schema.label_key}` is {some(values)}, but a number or a one-hot "
            "was expected. Correct the record, or set data.schema.label_key."
        )
    if label != UNLABELLED and (text := _text(record, schemas.TEXT_KEY)):
        texts.add((label, class_name(text)))
    return picture, None if label == UNLABELLED else label


def _text(record: Features, key: str | None) -> str:
    value = record[key][0] if key and key in record else b""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def read_all(
    files: list[Member], data: Data, spool: Spool, report: Callable[[str], None] = shards.refuse
) -> RawRecords:
    """A damaged shard, or a record that does not fit the schema, is `report`ed."""
    survey = schemas.FeatureSample()
    for _, _, record in shards.examples(files, report):
        survey.add(record)
    schema = schemas.detect(survey, data.record_schema, data.target)
    settings = schema.model_dump(mode="json", exclude_defaults=True, warnings=False)
    shown = json.dumps(settings).replace('"', "")
    messages.say(f"Reading {survey.count:,} records as data.schema: {shown}")

    found, splits = RawRecords(survey.keys(), settings), shards.splits(files)
    for shard, number, record in shards.examples(files, report):
        place = f"{shard.name}, record {number}"
        try:
            picture, label = _read(record, schema, found.texts)
        except UserError as error:
            report(f"{place}: {error}")
            continue
        if isinstance(picture, bytes):
            size, stored = len(picture), spool.add(picture)
        else:
            size, stored = picture.size, partial(_png, spool.add(picture.tobytes()), picture.shape)
        name = _text(record, schema.name_key)
        found.examples.append(Example(name, splits[shard.name], None, size, stored, place))
        found.labels.append(label)
    return found


def list_records(found: RawRecords, others: list[Member], data: Data) -> ExampleTable:
    examples, labels = list(found.examples), found.labels
    _check_labelled(examples, labels)
    numbers = Counter(label for label in labels if isinstance(label, int))
    names = _class_names(numbers, found.texts, others, data) if numbers else {}
    for index, label in enumerate(labels):
        if label is not None:
            name = names.get(label, str(label)) if isinstance(label, int) else class_name(label)
            examples[index] = replace(examples[index], label=name)
    return ExampleTable(
        without_placeholders(_with_names(examples)),
        ids_made_up=any(each.split == "test" and not each.name for each in examples),
        classes_named=bool(names or not numbers or data.target == "grade"),
        label_numbers=numbers_unless_cat_and_dog({name: number for number, name in names.items()}),
        reading=[
            f"Labels: the feature {found.schema.get('label_key', '(none)')} of the records.",
            f"Splits: {', '.join(dict.fromkeys(example.split for example in examples))}, by the shards' names.",
        ],
    )


def _png(read: Callable[[], bytes], shape: tuple[int, ...]) -> bytes:
    return images.from_pixels(np.frombuffer(read(), np.uint8).reshape(shape))


def _check_labelled(examples: list[Example], labels: list[Label]) -> None:
    pairs = [(i, label) for i, label in zip(examples, labels, strict=True) if i.split != "test"]
    bare = [example for example, label in pairs if label is None]
    if 0 < len(bare) < len(pairs):
        raise UserError(
            f"{bare[0].place}: found no label, or the label -1, but expected a class number from 0. "
            f"{len(bare):,} records are so. Unlabelled ones belong in shards named `test`."
        )


def _class_names(
    numbers: Counter[int], texts: Texts, others: list[Member], data: Data
) -> dict[int, str]:
    """Each label number's name, from `data.classes`, the records or a labels.txt; else nothing."""
    first = data.record_schema.first_label
    own = {label: text for label, text in texts if isinstance(label, int)}
    if len(own) < len(texts) or len(set(own.values())) < len(own):
        pairs = some(sorted(f"{label} is {text}" for label, text in texts), 8)
        raise UserError(f"The records' labels and class names disagree: {pairs}. Correct them.")
    if set(own) != set(numbers) or all(text == str(label) for label, text in own.items()):
        own = {} if data.classes else _names_from_file(numbers, others, first, data.encoding)
    if not data.classes:
        if not own:
            _check_gaps(numbers)
        return own
    given = name_numbers(numbers, data.classes, first)
    if own and given != own and set(given.values()) == set(own.values()):
        order = ", ".join(own[number] for number in sorted(own))
        raise UserError(f"data.classes contradicts the records, whose order is {order}. Remove it.")
    return given


def _names_from_file(
    numbers: Counter[int], others: list[Member], first: int | None, encoding: str | None
) -> dict[int, str]:
    file = next((member for member in others if member.name.endswith("labels.txt")), None)
    text = decoding.text(file.read(), encoding) if file else ""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    names = of_lines(lines, set(map(str, numbers)), file.name, first) if file and lines else {}
    return {int(label): name for label, name in names.items()}


def _check_gaps(numbers: Counter[int]) -> None:
    """With no list of classes, a label is out of range if it is rare and far from all the rest."""
    first = last = 0 if 0 in numbers else 1
    while last + 1 in numbers:
        last += 1
    strays = sum(count for number, count in numbers.items() if not first <= number <= last)
    if min(numbers) < 0 or (last > first and strays < numbers.total() / 10):
        name_numbers(numbers, tuple(map(str, range(first, last + 1))), first)


def _with_names(examples: list[Example]) -> list[Example]:
    """Records with no name, or with another's, go by their place. Test ones are numbered."""
    uses = Counter(example.name for example in examples)
    named, position = [], 0
    for example in examples:
        name = example.name
        if example.split == "test":
            position += 1
            name = name or str(position)
        elif not name or uses[name] > 1:
            name = f"{example.place}: {name}" if name else example.place
        named.append(replace(example, name=name))
    return named
