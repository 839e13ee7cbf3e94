"""How a source would be read, without converting it."""

import warnings
from collections import Counter, defaultdict
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from dogs_cats.base import messages, signals, tables, yaml_text
from dogs_cats.base.errors import UserError
from dogs_cats.base.parallel import parallel_map
from dogs_cats.base.text import are_numbers, have_fractions, natural_key, number_text
from dogs_cats.config import Data
from dogs_cats.convert import cleaning, contact_sheet, image_table
from dogs_cats.evaluation import splits
from dogs_cats.sources import checks, contents, label_sets, unlabelled
from dogs_cats.sources.examples import UNLABELLED_HEADING, ExampleTable, lacks_label
from dogs_cats.sources.files import locations
from dogs_cats.sources.files.archives import Explorer
from dogs_cats.sources.layouts import offers
from dogs_cats.sources.spool import Spool
from dogs_cats.sources.tfrecords import foreign

_UNLABELLED = "(unlabelled)"
_MOST_CLASSES, _MOST_FILES = 50, 10
_LEAKS = "copies of a photo, and leaks between splits; `convert` and `train` check these"


@dataclass
class Inspection:
    count: int
    reading: list[str]
    layout: list[dict[str, Any]]
    class_counts: dict[str, int]
    unlabelled: int
    splits: dict[str, dict[str, int]]
    """For each split, the count of each class."""
    sizes: dict[str, int]
    """The number of images in each split. With several labels, it is not the sum of those counts."""
    left_out: list[dict[str, str]]
    """`file` and `reason`, of images and of tables' rows."""
    unused: list[str]
    """The files that are neither images nor tables of the layout."""
    warnings: list[str]
    problems: list[str] = field(default_factory=list)
    label_range: tuple[float, float] | None = None
    """The least and the greatest label, if they are measurements."""
    not_checked: tuple[str, ...] = ("whether each image can be read", _LEAKS)
    # The rest is for TFRecords, whose labels are counted as the records have them.
    class_names: dict[str, str] = field(default_factory=dict)
    shards: list[dict[str, Any]] = field(default_factory=list)
    keys: dict[str, str] = field(default_factory=dict)
    schema: dict[str, Any] = field(default_factory=dict)
    image_sizes: dict[str, int] = field(default_factory=dict)
    """The commonest, as WIDTHxHEIGHT."""

    def as_text(self) -> str:
        labels = sorted({label for own in self.splits.values() for label in own}, key=natural_key)
        title = "Classes"
        if self.label_range:
            count, (low, high) = self.count - self.unlabelled, self.label_range
            ends = " to ".join(number_text(end, high - low or None) for end in (low, high))
            title, labels = f"{count:,} numbers, from {ends}", []
        rows = [
            [label, *(f"{own.get(label, 0):,}" for own in self.splits.values())] for label in labels
        ]
        totals = ["(all)", *(f"{size:,}" for size in self.sizes.values())]
        rows = [["", *self.splits], *rows[:_MOST_CLASSES], totals]
        sections = {
            title: tables.aligned(rows) + _more(len(labels), _MOST_CLASSES),
            "Class names": _pairs(self.class_names),
            "Shards": _pairs({shard["file"]: shard["count"] for shard in self.shards}),
            "Keys": _pairs(self.keys),
            "Commonest image sizes": _pairs(self.image_sizes),
            "Left out": _reasons([entry for entry in self.left_out if not lacks_label(entry)]),
            UNLABELLED_HEADING: _reasons([entry for entry in self.left_out if lacks_label(entry)]),
            "Unused files": _some_lines(self.unused),
            "Warnings": self.warnings,
            "Not checked": self.not_checked,
        }
        lines = [f"{self.count:,} images", *self.reading]
        for title, own in sections.items():
            lines += ["", f"{title}:", *(f"  {line}" for line in own)] if own else []
        if self.layout:
            lines += ["", "# The layout, to paste into a config", offers.as_yaml(self.layout)]
        if self.schema:
            settings = yaml_text.dump({"data": {"schema": self.schema}})
            lines += ["", "# The detected schema, to paste into a config", settings]
        return "\n".join(lines).rstrip()


def _more(count: int, shown: int) -> list[str]:
    return [f"and {count - shown:,} more; --json lists all"] if count > shown else []


def _some_lines(lines: list[str]) -> list[str]:
    return lines[:_MOST_FILES] + _more(len(lines), _MOST_FILES)


def _reasons(entries: list[dict[str, str]]) -> list[str]:
    return _some_lines([f"{entry['file']} {entry['reason']}" for entry in entries])


def _pairs(values: dict[str, Any]) -> list[str]:
    return _some_lines([f"{key}: {value}" for key, value in values.items()])


def inspect(data: Data, sheet: Path | None, table: Path | None = None) -> Inspection:
    """Raises UserError if the source can be read in several ways, unless `table` is to be written.
    Image files are not decoded, but for those drawn in `sheet`."""
    with (
        signals.interruptible(),
        Explorer() as explorer,
        warnings.catch_warnings(action="ignore"),  # Pillow's, about metadata and size
    ):
        found = contents.find(locations.locate(data), data, explorer)
        if table and (found.shards or found.parquet_files):
            raise UserError("--table lists image files, but the source holds TFRecords or Parquet.")
        if found.shards:
            return _of_records(found, data, explorer.spool, sheet)
        listing, problems = ExampleTable(), []
        try:
            listing = contents.examples(found, data, explorer.spool)
            if unlabelled.is_for_names(listing, found, data):
                listing.reading = unlabelled.reading_lines(listing, data)
            else:
                checks.for_training(listing, data)
                unlabelled.descriptions(data, sorted(listing.classes()))
        except UserError as error:
            if not listing.examples and not (table and found.images):
                raise
            problems.append(str(error))
        inspection = replace(_of_listing(listing, data), problems=problems)
        if sheet and listing.examples:
            _draw(listing, data, explorer.spool, sheet, inspection)
        if table:
            image_table.write(table, found.images, listing.examples)
    return inspection


class _Silence:
    def message(self, kind: messages.Kind, text: str) -> None:
        pass

    def task(
        self, title: str, total: int | None, unit: str, done: int
    ) -> AbstractContextManager[messages.Advance]:
        return nullcontext(lambda amount: None)


def _of_records(
    found: contents.Contents, data: Data, spool: Spool, sheet: Path | None
) -> Inspection:
    """Reads on past damage, to name all of it, and counts the labels as the records have them."""
    problems, read = list(found.problems), foreign.RawRecords()
    named, finished = ExampleTable(), ExampleTable()
    # Whatever else these two say or raise, `contents.examples` does too, if it matters to `train`.
    with suppress(UserError), messages.listening(_Silence()):
        read = foreign.read_all(found.shards, data, spool, problems.append)
        named = foreign.list_records(read, found.others, data)
    try:
        if not problems:
            finished = contents.examples(found, data, spool)
            checks.for_training(finished, data)
    except UserError as error:
        problems.append(str(error))
    labels = [None if label is None else str(label) for label in read.labels]
    examples = [
        replace(example, label=label) for example, label in zip(read.examples, labels, strict=True)
    ]
    sizes = Counter[str]()
    images = parallel_map(partial(cleaning.try_example, pixel_range=None), examples, 8)
    for example, image in zip(examples, images, strict=True):
        if isinstance(image, str):
            problems.append(f"{example.place}: {image}")
        else:
            sizes[f"{image.width}x{image.height}"] += 1
    shards = Counter((example.place.rpartition(",")[0], example.split) for example in examples)
    names = dict(zip(labels, (example.label for example in named.examples), strict=False))
    shown = ExampleTable(examples, reading=named.reading)
    # A record's label number would misstate a measurement, an image's several labels, or a correction.
    is_edited = finished.examples and (data.rename or data.corrections or data.exclude)
    if is_edited or _are_measured(finished, data) or label_sets.any_sets(finished.labels()):
        shown, names = finished, {}
    counted = _of_listing(shown, data)
    inspection = replace(
        counted,
        problems=list(dict.fromkeys(problems)),
        not_checked=(_LEAKS,),
        left_out=finished.left_out,
        warnings=finished.warnings,
        class_names={n: str(names[n]) for n in counted.class_counts if names.get(n, n) != n},
        shards=[{"file": file, "split": split, "count": n} for (file, split), n in shards.items()],
        keys=read.keys,
        schema=read.schema,
        image_sizes=dict(sizes.most_common(8)),
    )
    if sheet and shown.examples:
        _draw(shown, data, spool, sheet, inspection)
    return inspection


def _are_measured(listing: ExampleTable, data: Data) -> bool:
    """Whether to show the labels as a range of numbers, and not as classes."""
    labels = listing.labels()
    may_be_numbers = "target" not in data.model_fields_set and have_fractions(labels)
    is_meant = may_be_numbers or data.target == "number" or not listing.classes()
    return bool(labels) and is_meant and are_numbers(labels)


def _of_listing(listing: ExampleTable, data: Data) -> Inspection:
    counts, values = listing.counts(), []
    if _are_measured(listing, data):
        values = [float(each.label) for each in listing.examples if each.label is not None]
    by_class = sum(counts.values(), Counter[str | None]())
    without_label = by_class.pop(None, 0)

    def ordered(own: Counter[str | None]) -> dict[str, int]:
        named = {label or _UNLABELLED: count for label, count in own.items()}
        return {label: named[label] for label in sorted(named, key=natural_key)}

    return Inspection(
        count=len(listing.examples),
        reading=listing.summary(),
        layout=listing.layout,
        class_counts=ordered(by_class),
        unlabelled=without_label,
        splits={split: ordered(own) for split, own in counts.items()},
        sizes=listing.sizes(),
        left_out=listing.left_out + listing.ignored,
        unused=listing.unused,
        warnings=listing.warnings,
        label_range=(min(values), max(values)) if values else None,
    )


def _draw(
    listing: ExampleTable, data: Data, spool: Spool, path: Path, inspection: Inspection
) -> None:
    by_label = defaultdict(list)
    for example in sorted(
        listing.examples, key=lambda example: splits.shuffle_key(0, "sheet", example.name)
    ):
        for label in label_sets.names_in(example.label) or [example.label or _UNLABELLED]:
            by_label[label].append(replace(example, label=label))
    labels = sorted(by_label, key=natural_key)[: contact_sheet.ROWS]
    chosen = [example for label in labels for example in by_label[label][: contact_sheet.COLUMNS]]
    outcome = cleaning.clean_all(chosen, data.pixel_range, spool)
    inspection.warnings += [f"{entry['file']}: {entry['reason']}" for entry in outcome.skipped]
    rows: dict[str, list[Any]] = {label: [] for label in labels}
    for each in outcome.cleaned:
        rows[each.example.label or _UNLABELLED].append(contact_sheet.tile(each.read()))
    names = inspection.class_names
    contact_sheet.draw({f"{label}  {names.get(label, '')}": rows[label] for label in rows}, path)
