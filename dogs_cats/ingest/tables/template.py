"""The download's sample submission."""

import re
from collections.abc import Iterable
from typing import Any

from dogs_cats.ingest.items import image_id
from dogs_cats.ingest.sources.archives import Member
from dogs_cats.ingest.tables import headings, sheets

_NAME = re.compile(
    r"[^/]*(sample|example)[-_ ]?(submission|submit|solution)[^/]*\.csv$|"
    r"submission[-_ ]?(sample|example|format|template)\.csv$",
    re.IGNORECASE,
)
_MOST_CELLS = 20


def find(others: list[Member]) -> Member | None:
    found = [member for member in others if _NAME.search(member.name)]
    return min(found, key=lambda member: len(member.name.rpartition("/")[2]), default=None)


def read(member: Member, encoding: str | None, test_names: Iterable[str]) -> dict[str, Any] | None:
    """As the manifest holds it: its `file`, its `columns` and `ids` one a line, the `id_column`'s
    position, and some of the other `cells`. None if it has no rows."""
    rows = [row.cells for row in sheets.read(member, encoding)[0].rows]
    if len(rows) < 2:
        return None
    width = max(n for n, cell in enumerate(rows[0], 1) if cell)
    heading, body, ids = rows[0][:width], rows[1:], set(map(image_id, test_names))
    id_column = max(
        range(width),
        key=lambda n: (
            len({image_id(row[n]) for row in body[:100]} & ids),
            bool(headings.FILE.fullmatch(heading[n])),
        ),
    )
    cells = {cell for row in body[:1000] for n, cell in enumerate(row[:width]) if n != id_column}
    return {
        "file": member.name.rpartition("/")[2],
        "columns": "\n".join(heading),
        "ids": "\n".join(row[id_column] for row in body),
        "id_column": id_column,
        "cells": sorted(cells - {""})[:_MOST_CELLS],
    }
