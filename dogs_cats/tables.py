"""CSV files that a spreadsheet opens as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from dogs_cats import files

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
