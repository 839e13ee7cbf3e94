"""The download's sample submission."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from dogs_cats.base.errors import UserError
from dogs_cats.data.names import image_id, is_number
from dogs_cats.data.records import Records

_REDUX = "dogs-vs-cats-redux-kernels-edition"
_NAME = re.compile(
    r"[^/]*(sample|example)[-_ ]?(submission|submit|solution)[^/]*\.csv$|"
    r"submission[-_ ]?(sample|example|format|template)\.csv$",
    re.IGNORECASE,
)
_MOST_CELLS = 20


def find(names: Iterable[str]) -> str | None:
    found = filter(_NAME.search, names)
    return min(found, key=lambda name: len(name.rpartition("/")[2]), default=None)


def described(
    name: str, rows: Sequence[Sequence[str]], test_names: Iterable[str], id_heading: re.Pattern[str]
) -> dict[str, Any] | None:
    """As the manifest holds it: its `file`, its `columns` and `ids` one a line, the `id_column`'s
    position, and some of the other `cells`. None if it has no rows."""
    if len(rows) < 2:
        return None
    width = max(n for n, cell in enumerate(rows[0], 1) if cell)
    heading, body, ids = rows[0][:width], rows[1:], set(map(image_id, test_names))
    id_column = max(
        range(width),
        key=lambda n: (
            len({image_id(row[n]) for row in body[:100]} & ids),
            bool(id_heading.fullmatch(heading[n])),
        ),
    )
    cells = {cell for row in body[:1000] for n, cell in enumerate(row[:width]) if n != id_column}
    return {
        "file": name.rpartition("/")[2],
        "columns": "\n".join(heading),
        "ids": "\n".join(row[id_column] for row in body),
        "id_column": id_column,
        "cells": sorted(cells - {""})[:_MOST_CELLS],
    }


def is_competition(records: Records) -> bool:
    """Whether the source has a sample submission, or test images without labels."""
    return bool(records.manifest.template) or not records.splits["test"].labelled.all()


def redux_competition(records: Records, classes: Sequence[str], sources: Sequence[str]) -> str:
    """The Redux competition's name. Raises UserError unless this is a run of its download."""
    sample = records.manifest.template or {}
    if not (
        list(classes) == ["cat", "dog"]
        and (sample.get("file"), sample.get("columns")) == ("sample_submission.csv", "id\nlabel")
        and all(map(is_number, sample["ids"].split("\n")))
        and all(_REDUX in source for source in sources if source.startswith("kaggle:"))
    ):
        raise UserError(
            "Nothing was sent, as this is not a run of the Redux download. Say where the file "
            "goes with --competition SLUG."
        )
    return _REDUX
