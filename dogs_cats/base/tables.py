"""Rows as CSV that a spreadsheet opens as text, or as aligned lines."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from rich.cells import cell_len

from dogs_cats.base import files
from dogs_cats.base.text import printable

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    is_formula = (
        isinstance(value, str) and _FORMULA.match(value) and not re.fullmatch(r"-\d+", value)
    )
    return f"'{value}" if is_formula else value


def unescaped(cell: str) -> str:
    """The text that `write` was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write(stream: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """Text that would run as a formula gets a leading apostrophe."""
    csv.writer(stream, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def write_file(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with files.atomic(path) as file:
        stream = io.TextIOWrapper(file, "utf-8", "backslashreplace", "", write_through=True)
        try:
            write(stream, rows)
        finally:
            stream.detach()


def padded(cells: Sequence[str], widths: Sequence[int]) -> str:
    texts = map(printable, (cell.replace("\n", "\\n") for cell in cells))
    return "  ".join(
        t + " " * (w - cell_len(t)) for t, w in zip(texts, widths, strict=True)
    ).rstrip()


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [padded(row, widths) for row in rows]
