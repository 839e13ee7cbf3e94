"""When a source has no labels, so that the names in `data.classes` alone make the run.

Labels that were merely not found must never pass for none, so any sign of them is a reason to stop.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key, some
from dogs_cats.config import Data, Rule
from dogs_cats.data.names import class_name, plain
from dogs_cats.evaluation.splits import shuffle_key
from dogs_cats.sources.annotations import exports
from dogs_cats.sources.contents import Contents
from dogs_cats.sources.examples import Example, ExampleTable, lacks_label
from dogs_cats.sources.layouts import unread
from dogs_cats.sources.layouts.offers import WITHOUT_LABELS
from dogs_cats.sources.layouts.source import Source
from dogs_cats.sources.layouts.survey import survey
from dogs_cats.sources.tables import headings
from dogs_cats.sources.tables.table import Table

MOST_PHOTOS = 100
"""The photos only say what is usual and familiar, and a sample of this size is enough for that."""
_WORD = re.compile(r"[^\W\d_]+")
_TELLING_WORD = re.compile(r"[^\W\d_]{2}|[^\x00-\x7f]")  # one Chinese character is a word


def classes(data: Data) -> list[str]:
    """The classes in `data.classes`, in the order that a run with labels would have them."""
    return sorted(map(class_name, data.classes or ()), key=natural_key)


def is_for_names(listing: ExampleTable, found: Contents, data: Data) -> bool:
    """Whether the source has no labels, so that the run goes by the names in `data.classes`.

    Raises UserError if the source may have labels that were not found, or the names cannot serve.
    """
    are_files = bool(found.images) and not (found.shards or found.parquet_files)
    has_labels = any(each.label is not None for each in listing.examples + listing.spare)
    if not data.classes or not are_files or has_labels or data.corrections or not listing.examples:
        return False
    if data.layout != (Rule(files="**"),) and (signs := list(_signs(listing, found, data))):
        lines = ["Found no labels, but the source may have some.", *signs[:5], WITHOUT_LABELS]
        advice = [line for line in listing.label_advice.splitlines() if line not in lines]
        raise UserError("\n".join(lines + advice))
    check_settings(data)
    return True


def _signs(listing: ExampleTable, found: Contents, data: Data) -> Iterator[str]:
    """A sentence for each thing that suggests labels."""
    others = exports.recognised(found.images, found.others, data)
    ignored = tuple(pattern for rule in data.layout or () for pattern in rule.ignore)
    source = Source(found.images, others, data.encoding).ignoring(ignored)
    tables = survey(source)
    yield from unread.reasons(listing, source, tables).values()
    for table in tables.tables:
        if columns := _unexplained_columns(table, data):
            yield f"{table.name} has {some(columns)}. Name the labels with data.label_column."
    for sheet in tables.sheets_without_images:
        if sheet.is_csv or len(sheet.rows) > max(len(classes(data)), len(listing.examples) / 2):
            yield source.mismatch([sheet])
    named = [each.name for each in listing.examples if _names_a_class(each.name, data)]
    if listing.has_offers or len(named) > len(listing.examples) / 4:
        yield f"Names such as {(named or [listing.examples[0].name])[0]} may hold the class."
    if listing.template or len(listing.sizes()) > 1:
        yield "It has splits or a sample submission, as a labelled data set does."


def _unexplained_columns(table: Table, data: Data) -> list[str]:
    """The columns with values, other than the images' names and groups."""
    return [
        f"the column {table.called(column)}"
        for column, heading in enumerate(table.heading)
        if column != table.file_column
        and heading not in ("split", "group", data.group_column)
        and not headings.GROUP.fullmatch(heading)
        and any(row.cells[column] for row in table.rows)
    ]


def _names_a_class(path: str, data: Data) -> bool:
    words = _WORD.findall(path.rpartition(".")[0])
    runs = ("".join(words[n : n + length]) for n in range(len(words)) for length in (1, 2, 3))
    return not set(map(plain, classes(data))).isdisjoint(map(plain, runs))


def check_settings(data: Data) -> None:
    """Raises UserError unless the names can make a run."""
    needing_labels = {
        f"data.target={data.target}": data.target != "class",
        "data.label_separator": data.label_separator not in (None, "none"),
        "data.label_column": data.label_column,
        "data.rename": data.rename,
        "data.fold": data.fold is not None,
    }
    if stated := [setting for setting, is_stated in needing_labels.items() if is_stated]:
        raise UserError(
            f"Found no labels, and {stated[0]} needs them. The names in data.classes alone can only "
            "give each photo one class: no grades, numbers, several labels or folds. Remove that "
            "setting, or label the photos."
        )
    phrases = {name: name for name in classes(data)} | descriptions(data, classes(data))
    if silent := [name for name, phrase in phrases.items() if not _TELLING_WORD.search(phrase)]:
        raise UserError(
            f"Found no labels, and names such as {some(silent, 3)} do not say what a class looks "
            "like. Use words in data.classes, or give each class a phrase in data.descriptions."
        )
    phrase, count = Counter(plain(phrases[name]) for name in classes(data)).most_common(1)[0]
    if count > 1:
        alike = [name for name in classes(data) if plain(phrases[name]) == phrase]
        raise UserError(
            f"Found no labels, and the classes {some(alike)} have the same words, so nothing "
            "tells them apart. Give each its own phrase in data.descriptions."
        )


def descriptions(data: Data, known: list[str] | tuple[str, ...]) -> dict[str, str]:
    """`data.descriptions`, by the `known` classes. Raises UserError if it names another."""
    found = {class_name(name): phrase for name, phrase in (data.descriptions or {}).items()}
    if unknown := [name for name in found if name not in known]:
        raise UserError(
            f"data.descriptions: there is no class {some(unknown)}. The classes are "
            f"{some(known, 20)}."
        )
    return found


def reading_lines(listing: ExampleTable, data: Data) -> list[str]:
    """The lines on labels and splits to show for a source with no labels."""
    count, used = len(listing.examples), len(sample(listing, data))
    photos = f"the {count:,} photos" if used == count else f"{used:,} of the {count:,} photos"
    return [
        f"Labels: none. The classes are known by their names alone: {some(classes(data), 10)}.",
        f"Splits: none, so there is no score. It looks at {photos}, to learn what is usual.",
    ]


def among_labelled(listing: ExampleTable, data: Data) -> list[Example]:
    """A sample of the training photos that have no label, in a source where others have one."""
    names = {entry["file"] for entry in listing.left_out if lacks_label(entry)}
    names -= {entry["file"] for entry in listing.left_out if not lacks_label(entry)}
    photos = [each for each in listing.spare if each.name in names and each.split == "train"]
    return sample(ExampleTable(photos), data)


def sample(listing: ExampleTable, data: Data) -> list[Example]:
    """The photos that the run looks at, as its training split."""
    order = sorted(listing.examples, key=lambda e: shuffle_key(data.split_seed, "sample", e.name))
    return [replace(each, split="train") for each in order[: data.max_images or MOST_PHOTOS]]
