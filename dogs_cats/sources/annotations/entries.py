"""What every tool's export comes down to, and the table that it makes."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.sources import split_names
from dogs_cats.sources.tables import headings
from dogs_cats.sources.tables.sheets import Row


class Annotation(NamedTuple):
    """All that an export says of one image."""

    file: str
    answers: Mapping[str, Collection[str]]
    """The whole image's labels, by the tool's field. Empty if nobody has labelled it."""
    boxes: Collection[str] = ()
    """The classes of its boxes and other shapes."""
    split: str = ""
    group: str = ""
    notes: Mapping[str, str] = {}
    """Further columns, the same for every image."""


def rows(entries: Iterable[Annotation], name: str, allows_several: bool) -> list[Row]:
    """A heading, then a row for each image. Boxes count only if no whole image has a label."""
    entries = list(entries)
    fields = sorted({key for entry in entries for key, own in entry.answers.items() if own})
    heading = ["label"] if len(fields) == 1 else fields
    if not fields and any(entry.boxes for entry in entries):
        # Not headed `label`, which would win over class folders without a question.
        heading = fields = ["box label"]
        entries = [e._replace(answers={"box label": e.boxes} if e.boxes else {}) for e in entries]
        mixed = next((entry for entry in entries if len(set(entry.boxes)) > 1), None)
        if mixed and not allows_several:
            raise UserError(
                f"{name} labels boxes or shapes, not whole images, and {mixed.file} has both "
                f"{some(sorted(set(mixed.boxes)), 2)}. To give an image the labels of all its "
                "boxes, set data.label_separator='|'."
            )
    has_splits = any(split_names.of_name(e.split) not in (None, "train") for e in entries)
    has_groups = any(entry.group for entry in entries)
    if has_splits:
        heading = [*heading, "split"]
    if has_groups:
        heading = [*heading, headings.TAKEN_TOGETHER]
    found = [Row(0, ("file", *heading, *entries[0].notes))]
    for number, entry in enumerate(entries, 1):
        # An empty cell would say that an image has none of several labels, so it gets no row.
        if entry.answers or not fields or split_names.of_name(entry.split) == "test":
            cells = ["|".join(sorted(set(entry.answers.get(key, ())))) for key in fields]
            if has_splits:
                cells.append(entry.split or "train")
            if has_groups:
                cells.append(entry.group)
            found.append(Row(number, (entry.file, *cells, *entry.notes.values())))
    return found
