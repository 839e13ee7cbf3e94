"""Rows as CSV that a spreadsheet opens as text, or as aligned lines."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from rich.cells import cell_len

from dogs_cats.base import files
from dogs_cats.base.text import printable, without_exponent

HELD_OUT_HEADING = ("file", "group", "fold", "truth", "label")
"""How a run's `held_out.csv` begins. Its `label` is the model's answer, so it is never read as labels."""
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")
# Python's csv module leaves out a lone carriage return, and the separators of other countries.
_NEEDS_QUOTES = re.compile(r'[,;\t"\r\n]')


class Verbatim(str):
    """Text that another program must get back exactly, such as an id in a submission."""


def _cell(value: object) -> str:
    if isinstance(value, float):  # six digits suit a probability, but not a price
        return without_exponent(f"{value:.6g}" if abs(value) < 1 else f"{value:.15g}")
    if not isinstance(value, str):
        return str(value)
    # A minus before a plain word can call nothing: a spreadsheet shows at worst #NAME?.
    harmless = r"-[\w.-]+" if isinstance(value, Verbatim) else r"-\d+(\.\d+)?"
    if _FORMULA.match(value) and not re.fullmatch(harmless, value):
        value = f"'{value}"
    return '"' + value.replace('"', '""') + '"' if _NEEDS_QUOTES.search(value) else value


def unescaped(cell: str) -> str:
    """The text that `write` was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write(stream: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """Any text stays one cell. Text that would run as a formula gets a leading apostrophe."""
    for row in rows:
        stream.write(",".join(map(_cell, row)) + "\n")


def write_file(path: Path, rows: Iterable[Sequence[object]], encoding: str = "utf-8") -> None:
    with files.atomic(path) as file:
        stream = io.TextIOWrapper(file, encoding, "backslashreplace", "", write_through=True)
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
