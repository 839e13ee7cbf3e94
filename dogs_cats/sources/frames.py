"""A data frame, of pandas or Polars or a dict of columns, as a source.

A run must be able to read its source again, so the frame is saved whole, as JSON Lines, where a
number stays a number. From there on it is a table like any other.
"""

import json
import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

from dogs_cats.base import cache, files
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import joined_labels, some
from dogs_cats.data import images
from dogs_cats.sources.files import locations
from dogs_cats.sources.tables import headings

_MISSING = ("None", "<NA>", "NaT")


def as_source(frame: Any) -> Any:
    """A table in the cache, named for its content. Anything but a frame is given back as it is."""
    if not (hasattr(frame, "columns") or isinstance(frame, Mapping)):
        return frame
    # pandas keeps a column such as `patient_id` apart, once it is the index.
    if named := [n for n in getattr(getattr(frame, "index", None), "names", ()) if n is not None]:
        frame = frame.reset_index([name for name in named if name not in frame.columns])
    columns = {str(n): list(map(_cell, frame[n])) for n in getattr(frame, "columns", frame)}
    if len(set(map(len, columns.values()))) > 1:
        raise UserError(f"The columns {some(columns, 12)} should all be of one length.")
    for name in _file_columns(columns):
        columns[name] = [cell and locations.absolute(str(cell)) for cell in columns[name]]
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    text = "".join(json.dumps(row) + "\n" for row in rows)
    key = cache.key(text)
    folder = cache.subfolder("downloads") / key
    cache.hold(folder)
    if not (path := folder / f"frame-{key[:8]}.jsonl").exists():
        folder.mkdir(exist_ok=True)
        files.write_text(path, text)
    return path


def _file_columns(columns: dict[str, list[Any]]) -> list[str]:
    """The columns of paths. They must be made absolute, since the table is saved elsewhere."""
    names = list(columns)
    if (place := headings.position(names, "file")) is not None:
        return [names[place]]
    found = [name for name in names if any(images.SUFFIXES.search(str(c)) for c in columns[name])]
    if not found:
        raise UserError(f"The data frame needs the columns file and label; it has {some(names)}.")
    return found


def _cell(value: Any) -> str | int | float | None:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return None if math.isnan(value) else float(str(value))  # a float32's own few digits
    if not hasattr(value, "__len__"):
        return None if str(value) in _MISSING else str(value)
    # A list may be of labels. Pixels and embeddings are not.
    if isinstance(value, bytes) or not all(isinstance(n, str | numbers.Integral) for n in value):
        return None
    return joined_labels([str(each) for each in value])
