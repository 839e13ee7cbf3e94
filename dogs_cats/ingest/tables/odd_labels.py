"""Cells in a column of labels that are not simply one class each."""

import re
from collections.abc import Sequence

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.ingest.tables.table import Table, plain_value

_DITTO = re.compile(r"""["“”〃″]|''|ditto|同上""", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"[?.]+|-+|n\.?a\.?|tbd|todo|null", re.IGNORECASE)


def check(table: Table, column: int) -> list[str]:
    """Warnings about the column. Raises UserError if its cells stand for the one above them."""
    cells = [plain_value(row.cells[column]) for row in table.rows]
    values, place = set(cells) - {""}, f"{table.name}, column {table.called(column)}"
    if any(map(_DITTO.fullmatch, values)) or _heads_blocks(cells):
        raise UserError(
            f"{place}: a label seems to stand for the rows below it too, by merged cells, blanks or "
            "ditto marks. Write each row's label in its own cell."
        )
    warnings = []
    if "+" not in values and (unsure := sorted(filter(_PLACEHOLDER.fullmatch, values))):
        warnings.append(
            f"{place}: {some(map(repr, unsure))} each count as a class. If they mean that the label "
            "is not known, empty those cells."
        )
    return warnings


def _heads_blocks(cells: Sequence[str]) -> bool:
    """Whether each label is written once, from the first row on, and most rows have none."""
    written = list(filter(None, cells))
    return bool(cells and cells[0]) and 1 < len(set(written)) == len(written) <= len(cells) / 2
