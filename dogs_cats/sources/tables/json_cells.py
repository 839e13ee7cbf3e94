"""Cells that hold a JSON object, as VIA's and SageMaker's do. Each of its keys becomes a column."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dogs_cats.sources.tables import sheets
from dogs_cats.sources.tables.sheets import Row, Sheet

# Several choices, in Label Studio's CSV and JSON-MIN. These are read as a list of labels.
CHOICES = re.compile(r"""\{["']choices["']: \[["'](.*)["']\]\}""")
_STRUCTURE = re.compile(r"""\[?\s*\{\s*(["'].*)?\}\s*\]?|\[\s*\[.*\]\s*\]""", re.DOTALL)
_MOST_KEYS = 40  # an object with more is a mapping, and no record


def is_json(cell: str) -> bool:
    """Whether it is an object, or a list of objects or of lists. `["rust", "scab"]` is labels."""
    return bool(_STRUCTURE.fullmatch(cell)) and not CHOICES.fullmatch(cell)


def with_keys_as_columns(sheet: Sheet) -> Sheet:
    """`{"kind": "oak"}` under the heading `about` adds `about.kind`, after the sheet's own columns."""
    if len(sheet.rows) < 2:
        return sheet
    heading, *body = sheet.rows
    added: dict[str, list[str]] = {}
    for column, title in enumerate(heading.cells):
        if (
            not title
            or is_json(title)
            or not any(r.cells[column].startswith(("{", "[{")) for r in body)
        ):
            continue
        records = [_record(title, row.cells[column]) for row in body]
        keys = dict.fromkeys(key for record in records for key in record if key != title)
        if len(keys) <= _MOST_KEYS:
            added |= {key: [record.get(key, "") for record in records] for key in keys}
    if not added:
        return sheet
    rows = [Row(heading.line, (*heading.cells, *added))]
    for row, *cells in zip(body, *added.values(), strict=True):
        rows.append(Row(row.line, (*row.cells, *cells)))
    return replace(sheet, rows=rows, inner_headings=frozenset(added))


def _record(title: str, cell: str) -> dict[str, str]:
    """A list of objects, such as an image's boxes, gives each key's distinct values."""
    values = defaultdict(list)
    for key, text in _leaves(title, _parsed(cell)):
        values[key].append(text)
    return {
        key: own[0] if len(own) == 1 else "|".join(sorted(set(own))) for key, own in values.items()
    }


def _parsed(cell: str) -> Any:
    """The cell read as JSON, or as pandas writes a dictionary. None if it is neither."""
    for parse in (json.loads, ast.literal_eval) if is_json(cell) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell)
    return None


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{path}.{key}", inner)
    elif isinstance(value, list) and any(isinstance(each, dict) for each in value):
        for each in value:
            yield from _leaves(path, each)
    else:
        yield path, sheets.as_text(value)
