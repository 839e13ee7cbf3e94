"""The rows of the tables that amend a source: `data.exclude`, corrections and the labels file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, cast, get_args

from dogs_cats.base import decoding, tables
from dogs_cats.base.errors import UserError
from dogs_cats.base.tables import HELD_OUT_HEADING
from dogs_cats.base.text import some
from dogs_cats.config import Data
from dogs_cats.data import images
from dogs_cats.data.names import class_name
from dogs_cats.sources.files import archives
from dogs_cats.sources.tables import headings, sheets
from dogs_cats.sources.tables.sheets import Row
from dogs_cats.sources.tables.table import plain_value

Kind = Literal["labelled", "accepted", "reviewed", "renamed", "skipped", "dropped"]
WITHOUT_LABEL = ("skipped", "dropped")
LABELS_FILE_HEADING = ("file", "label", "decision", "digest", "was")


class Decision(NamedTuple):
    label: str
    """Empty for a photo that was skipped or dropped."""
    kind: Kind


class Entry(NamedTuple):
    """A row, as the table has it. One with no file is about a class."""

    file: str
    label: str
    kind: str
    """A `Kind`; or `class`, which adds one; or `copy`, for an exact copy with no decision."""
    digest: str = ""
    """The hash of the photo's content. Without it, the row goes by the file's name."""
    was: str = ""
    """The source's class that this row renames or drops."""
    line: int = 0

    @property
    def decision(self) -> Decision:
        return Decision(self.label, cast(Kind, self.kind))


def label_in(cell: str) -> str:
    return class_name(plain_value(cell.strip()))


@dataclass(frozen=True)
class UserTable:
    path: Path
    rows: list[Row]
    """In a workbook, only the first sheet is read."""

    @classmethod
    def read(cls, path: Path, encoding: str | None = None) -> "UserTable":
        found = sheets.read(archives.file_member(path, str(path)), encoding, may_be_ours=True)
        return cls(path, found[0].rows if found else [])

    @classmethod
    def named(cls, data: Data, key: str) -> "UserTable":
        """Empty, if the setting `key` is not set."""
        if getattr(data, key) is None:
            return cls(Path(), [])
        if not (path := Path(getattr(data, key)).expanduser()).is_file():
            raise UserError(
                f"data.{key}: {path} does not exist. Give a table with a `file` column."
            )
        table = cls.read(path, data.encoding)
        starts = (tuple(row.cells[: len(HELD_OUT_HEADING)]) for row in table.rows)
        if key == "corrections" and HELD_OUT_HEADING in starts:
            raise UserError(
                f"data.corrections: {path} is a run's held_out.csv, whose `label` column holds the "
                "model's answers. Give a table of file,label with the labels that you have checked."
            )
        return table

    @cached_property
    def _heading(self) -> Row | None:
        """The heading may be any row, since a sort can put others above it."""
        tests = (_has_file_and_label, _is_like_file_and_label, _has_file)
        return next((row for test in tests for row in self.rows if test(row)), None)

    @cached_property
    def _columns(self) -> dict[str, int]:
        """The position of each known column. With no heading, file and label are the first two."""
        heading = self._heading.cells if self._heading else ()
        found = {name: headings.position(heading, name) for name in LABELS_FILE_HEADING}
        if found["file"] is None:
            has_two = bool(self.rows) and len(self.rows[0].cells) > 1
            found |= {"file": 0, "label": 1 if has_two else None}
        elif found["label"] is None and self._heading and _is_like_file_and_label(self._heading):
            found["label"] = 1
        if found["decision"] is None and found["digest"] is None:  # then `was` may mean anything
            found["was"] = None
        return {name: place for name, place in found.items() if place is not None}

    @property
    def has_decisions(self) -> bool:
        return {"label", "decision"} <= self._columns.keys()

    @property
    def has_rows_above_heading(self) -> bool:
        return self._heading is not None and self._heading is not self.rows[0]

    @property
    def has_digests(self) -> bool:
        return "digest" in self._columns

    @property
    def is_only_a_labels_file(self) -> bool:
        """Whether it has the labels file's columns, and nothing in any other."""
        own = set(self._columns.values())
        return self.has_decisions and not any(
            cell for row in self.rows for n, cell in enumerate(row.cells) if n not in own
        )

    def files(self) -> list[Entry]:
        """The rows that name a file, whatever else they say."""
        listed = (row for row in self._body() if row.file and row.kind.lower() != "class")
        return [
            row._replace(label="", kind="copy" if row.kind.lower() == "copy" else "dropped")
            for row in listed
        ]

    def entries(self) -> list[Entry]:
        """The rows that say something. One of a plain `file,label` table counts as `labelled`."""
        if self.rows and "label" not in self._columns:
            raise UserError(f"{self.path} should have the columns `file,label`.")
        return list(filter(None, map(self._understood, self._body())))

    def _understood(self, row: Entry) -> Entry | None:
        """A person may have edited the row, so a label counts unless the photo is dropped."""
        kind, has_label = row.kind.lower(), bool(label_in(row.label))
        if kind not in ("", "class", "copy", *get_args(Kind)):
            raise UserError(
                f"{self.path}, line {row.line}: the decision {kind} should be one of "
                f"{some(get_args(Kind), 9)}."
            )
        if not row.file and not row.was:
            if kind in ("renamed", "dropped"):
                raise UserError(
                    f"{self.path}, line {row.line}: nothing says what is {kind}. Name a photo in "
                    "the column `file`, or one of the source's classes in the column `was`."
                )
            return row._replace(kind="class") if has_label else None
        if kind == "dropped" or (row.file and kind in ("skipped", "copy") and not has_label):
            return row._replace(label="", kind=kind)
        if not has_label:
            return None
        if not row.file:
            return row._replace(kind="renamed")
        return row._replace(
            kind=kind if kind in ("accepted", "reviewed", "renamed") else "labelled"
        )

    def _body(self) -> list[Entry]:
        heading = self._heading and self._heading.cells
        rows = [row for row in self.rows if row.cells != heading]
        places = [self._columns.get(name) for name in LABELS_FILE_HEADING]
        decoding.require(
            (row.cells[n] for row in rows for n in self._columns.values()), f"{self.path}: the cell"
        )
        return [
            Entry._make([*("" if n is None else tables.unescaped(cells[n]) for n in places), line])
            for line, cells in rows
        ]


def _has_file(row: Row) -> bool:
    return headings.position(row.cells, "file") is not None


def _has_file_and_label(row: Row) -> bool:
    return _has_file(row) and headings.position(row.cells, "label") is not None


def _is_like_file_and_label(row: Row) -> bool:
    """As `image,class` is, but not `image7.jpg,target`."""
    if len(row.cells) < 2 or not headings.LABEL.fullmatch(row.cells[1]):
        return False
    first = row.cells[0]
    is_a_name = images.SUFFIXES.search(first) or any(map(str.isdigit, first))
    return bool(headings.FILE.fullmatch(first)) and not is_a_name
