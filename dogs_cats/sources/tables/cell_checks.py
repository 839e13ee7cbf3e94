"""Cells in a column of labels that are not simply one class each."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from dogs_cats.base.errors import UserError
from dogs_cats.sources.tables.table import Table, plain_value

FEW_ROWS = 5  # a table this short may hold each class only once
_DITTO = re.compile(r"""["“”〃″]|''|ditto|同上""", re.IGNORECASE)


def check(table: Table, column: int, separator: str | None) -> None:
    """Raises UserError if a label is not in its own cell."""
    cells = [plain_value(row.cells[column]) for row in table.rows]
    values, place = set(cells) - {""}, f"{table.name}, column {table.called(column)}"
    if any(map(_DITTO.fullmatch, values)) or (_heads_blocks(cells) and not separator):
        raise UserError(
            f"{place}: a label seems to stand for the rows below it too, by merged cells, blanks or "
            "ditto marks. Write each row's label in its own cell."
        )
    _check_overflow(table, column, values)


def _check_overflow(table: Table, column: int, values: Collection[str]) -> None:
    """`a.jpg,rust,scab` under the heading `file,labels` would lose `scab`."""
    if not table.heading[column] or table.heading[column + 1 : column + 2] != ("",):
        return
    for row in table.rows:
        own, beside = row.cells[column : column + 2]
        if beside in values and beside != own:
            raise UserError(
                f"{table.name}, line {row.line}: the label {beside} stands in a column with no "
                f'heading. Put all of an image\'s labels in one cell, as "{own},{beside}" with the '
                "quotes; or, if that column holds something else, give it a heading."
            )


def are_mostly_unique(cells: Collection[str]) -> bool:
    return len(cells) > FEW_ROWS and list(Counter(cells).values()).count(1) > len(cells) / 2


def flag(cell: str) -> str:
    """A cell of a 0/1 column, in lower case. There, 1.000 is one and not a thousand."""
    return plain_value(cell).lower().removesuffix(".000")


def check_flags(table: Table, columns: Sequence[int]) -> None:
    """Raises UserError if these columns of 0 and 1 can be read in two ways."""
    headings = [table.heading[n] for n in columns]
    if twice := [heading for heading in headings if heading and headings.count(heading) > 1]:
        raise UserError(f"{table.name} has two columns headed {twice[0]}. Rename or remove one.")
    rows = [[flag(row.cells[n]) for n in columns] for row in table.rows]
    spellings = {cell for row in rows for cell in row}
    if {"0", "-1"} <= spellings:
        line = next(row.line for row, own in zip(table.rows, rows, strict=True) if "-1" in own)
        raise UserError(
            f"{table.name}, line {line}: -1 among 0 and 1 may mean unsure, and not no. "
            "Write 0 or 1 in such cells, or delete their rows."
        )
    gaps = [
        (row, own) for row, own in zip(table.rows, rows, strict=True) if any(own) and not all(own)
    ]
    if gaps and spellings & {"0", "-1", "false", "no"}:
        row, own = gaps[0]
        raise UserError(
            f"{table.name}, line {row.line}: {table.called(columns[own.index('')])} is empty, where "
            f"other cells say no, so it may mean that nobody looked. {len(gaps):,} rows are so. "
            "Write 0 in such cells; or empty or delete their rows, to leave those images out."
        )


def _heads_blocks(cells: Sequence[str]) -> bool:
    """Whether each label is written once, from the first row on, and most rows have none."""
    written = list(filter(None, cells))
    return bool(cells and cells[0]) and 1 < len(set(written)) == len(written) <= len(cells) / 2
