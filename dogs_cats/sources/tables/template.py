"""Reading the download's sample submission."""

from collections.abc import Iterable
from typing import Any

from dogs_cats.base import decoding
from dogs_cats.kaggle import sample
from dogs_cats.sources.files.archives import Member
from dogs_cats.sources.tables import headings, sheets


def find(others: list[Member]) -> Member | None:
    name = sample.find(member.name for member in others)
    return next((member for member in others if member.name == name), None)


def read(member: Member, encoding: str | None, test_names: Iterable[str]) -> dict[str, Any] | None:
    rows = [row.cells for row in sheets.read(member, encoding)[0].rows]
    decoding.require((cell for cells in rows for cell in cells), f"{member.name}: the cell")
    return sample.described(member.name, rows, test_names, headings.FILE)


def answer_headings(described: dict[str, Any] | None) -> list[str]:
    """The headings of the sample's answers: all but those of its ids, files and groups."""
    if not described:
        return []
    own = [h for n, h in enumerate(described["columns"].split("\n")) if n != described["id_column"]]
    return [h for h in own if not headings.FILE.fullmatch(h) and not headings.GROUP.fullmatch(h)]
