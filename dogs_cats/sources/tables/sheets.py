"""From a file in any table format to rows of text cells."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from dogs_cats.base import decoding
from dogs_cats.base.errors import UserError
from dogs_cats.base.files import READ_ERRORS
from dogs_cats.data import images
from dogs_cats.sources import split_names
from dogs_cats.sources.files.archives import Member
from dogs_cats.sources.tables import parquet_rows

MAX_BYTES = 256 * 2**20
CSV = (".csv", ".tsv")
NOT_READ = (".xls", ".xlsb", ".ods", ".numbers", ".mat")
_EXCEL, _JSON = (".xlsx", ".xlsm"), (".json", ".jsonl", ".ndjson", ".manifest")
SUFFIXES = (*CSV, *_EXCEL, *_JSON, ".parquet", ".txt", ".lst", ".list", ".tab")
"""The usual ones. A table under any other is known by its content."""
_ZIP, _PARQUET = b"PK\x03\x04", b"PAR1"
_LINES_OR_JSON = re.compile(r"(?!\s*<)(\s*[\[{]|.*[\r\n])")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')
_LINES_TO_TRY = 200
_FILE_THEN_REST = re.compile(rf"(.*?{images.SUFFIXES.pattern[:-1]})\s+(?P<rest>.*)", re.IGNORECASE)
_STATED_SEPARATOR = re.compile(r'\A"?sep=[\t;,|].*', re.IGNORECASE)  # a first line for Excel
_LABELS_FILE = re.compile(r"\W*(sep=\W+)?file\W+label\W+decision\b", re.IGNORECASE)
NamesImage = Callable[[str], object]


class StoredNumber(str):
    """A cell that the file stores as a number, so the point in `1.234` is a decimal point."""

    __slots__ = ()


class Row(NamedTuple):
    line: int
    cells: Sequence[str]


@dataclass(frozen=True, eq=False)
class Sheet:
    path: str
    rows: list[Row]
    """No row is blank, and all have the same width."""
    title: str | None = None
    """The sheet's title, in a workbook that has several sheets."""
    is_csv: bool = False
    inner_headings: frozenset[str] = frozenset()
    """The headings of the columns that were taken out of JSON cells."""
    separator: str = ""
    """The mark between its cells, if it is text that has one."""

    @property
    def name(self) -> str:
        return f"{self.path}, sheet {self.title}" if self.title else self.path


@dataclass(frozen=True, slots=True, eq=False)
class Export(Member):
    """An annotation tool's file, with the rows that it gives, or why it gives none."""

    rows: Sequence[Row] = ()
    fault: str = ""
    separator: str = ""
    is_source: bool = False
    """Whether the user gave it as the source. It then counts as a CSV file does, and not as a list."""


def read(
    member: Member,
    encoding: str | None,
    names_image: NamesImage = lambda cell: False,
    may_be_ours: bool = False,
) -> list[Sheet]:
    """`names_image` helps to find the columns of a list that only spaces separate."""
    name, lower = member.name, member.name.lower()
    _check_size(name, member.size)
    if isinstance(member, Export):
        if member.fault:
            raise UserError(f"{member.fault} To go without it, name it in data.layout.ignore.")
        return [
            Sheet(name, _tidy(member.rows), is_csv=member.is_source, separator=member.separator)
        ]
    try:
        data = member.read()
    except (OSError, *READ_ERRORS) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{name} cannot be read ({cause}). Check it and its permissions.") from None
    if _is_workbook(data) or lower.endswith(_EXCEL):
        return _workbook(name, data)
    if lower.endswith(NOT_READ) and not is_text(data[:1000]):
        raise UserError(f"{name} is in a format that is not read. Save it as CSV or .xlsx.")
    if data.startswith(_PARQUET) or lower.endswith(".parquet"):
        file = parquet_rows.open_file(member)
        _check_size(name, parquet_rows.inflated_size(file))
        return [Sheet(name, _of_records(enumerate(parquet_rows.rows(file, name), 1)))]
    has_decisions = _LABELS_FILE.match(decoding.text(data[:200]))
    if has_decisions and not decoding.is_utf8(data):
        raise UserError(
            f"{name} is not UTF-8, as a labels file must be. Open it in the spreadsheet that saved "
            "it, and save it as `CSV UTF-8`."
        )
    # We write UTF-8, whatever the source's encoding; a spreadsheet may save it in another.
    is_ours = has_decisions or (may_be_ours and decoding.is_utf8(data))
    text = decoding.text(data, None if is_ours else encoding)
    if lower.endswith(_JSON) or _JSON_START.match(text):
        return [Sheet(name, _of_json(name, text))]
    rows, separator = _of_text(name, _STATED_SEPARATOR.sub("", text), names_image)
    is_list = lower.endswith(SUFFIXES) and not lower.endswith(CSV)
    return [Sheet(name, rows, is_csv=bool(separator) and not is_list, separator=separator)]


def is_text(start: bytes) -> bool:
    """Whether a file that starts so is lines of text or JSON, and no markup."""
    text = decoding.text(start)
    return "\0" not in text and bool(_LINES_OR_JSON.match(text))


def is_binary_table(start: bytes) -> bool:
    """Whether a file that starts so is a workbook or Parquet."""
    return start.startswith(_PARQUET) or (start.startswith(_ZIP) and b"xl/" in start)


def _is_workbook(data: bytes) -> bool:
    return data.startswith(_ZIP) and b"xl/workbook.xml" in data


def is_labels_file(path: Path) -> bool:
    """Whether `label` wrote it, however it was saved since."""
    with suppress(OSError), path.open("rb") as file:
        return bool(_LABELS_FILE.match(decoding.text(file.read(200))))
    return False


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(
            f"{name} holds {size / 2**20:,.0f} MiB, over the limit of 256 MiB for a table. Keep "
            "only its columns of files and labels; or, if it has no labels, leave it out with "
            "`ignore` in data.layout."
        )


def _tidy(rows: Iterable[tuple[int, Iterable[str]]]) -> list[Row]:
    stripped = (Row(line, tuple(map(_stripped, cells))) for line, cells in rows)
    kept = [row for row in stripped if any(row.cells)]
    width = max((len(row.cells) for row in kept), default=0)
    for n, (line, cells) in enumerate(kept):
        if len(cells) < width:
            kept[n] = Row(line, (*cells, *[""] * (width - len(cells))))
    return kept


def _stripped(cell: str) -> str:
    return cell if isinstance(cell, StoredNumber) else cell.strip()


def as_text(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(each, dict) for each in value):
        return "|".join(map(as_text, value))
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    if isinstance(value, float) and value.is_integer():
        return StoredNumber(int(value))
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return StoredNumber(value)
    return "" if value is None else str(value)


def _of_text(name: str, text: str, names_image: NamesImage) -> tuple[list[Row], str]:
    """The rows, and the mark, such as the comma, that separates their cells; empty for spaces."""
    top = [line.strip(" ") for line in text[:100_000].splitlines() if line.strip()][:_LINES_TO_TRY]
    counts = {mark: sum(mark in line for line in top[:50]) for mark in "\t;,|"}
    mark = max(counts, key=counts.__getitem__)

    def fit(split: Callable[[str], Sequence[str]]) -> tuple[int, int]:
        """How many lines name an image when so split, and how many of those have one width."""
        rows = [cells for cells in map(split, top) if any(map(names_image, cells))]
        return len(rows), max(Counter(map(len, rows)).values(), default=0)

    if counts[mark] <= len(top[:50]) / 2 or not fit(lambda line: line.split(mark))[0]:
        by_spaces = max(_SPACED_FORMS, key=fit)
        if fit(by_spaces)[0] > counts[mark] / 2:
            split = ((n, by_spaces(line.strip())) for n, line in enumerate(text.splitlines(), 1))
            return _tidy((n, (cell.strip('"') for cell in cells)) for n, cells in split), ""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True)
    try:
        return _tidy((reader.line_num, cells) for cells in reader), mark
    except csv.Error as error:
        raise UserError(f"{name}, line {reader.line_num}: {error}. Check its quotes.") from None


def _file_then_rest(line: str) -> Sequence[str]:
    match = _FILE_THEN_REST.fullmatch(line)
    return (match[1], match["rest"]) if match else line.split(None, 1)


# Names and labels may hold spaces themselves, so each of these is tried.
_SPACED_FORMS: tuple[Callable[[str], Sequence[str]], ...] = (
    str.split,
    re.compile(r"\s{2,}|\t").split,
    _file_then_rest,
    lambda line: line.rsplit(None, 1),
    lambda line: [line],
)


def _of_records(records: Iterable[tuple[int, dict[str, Any]]]) -> list[Row]:
    """A heading of all the keys, then a row for each record."""
    numbered = list(records)
    keys = list(dict.fromkeys(key for _, record in numbered for key in record))
    body = ((line, [as_text(record.get(key)) for key in keys]) for line, record in numbered)
    return _tidy([(0, keys), *body])


def _of_json(name: str, text: str) -> list[Row]:
    """JSON Lines, a list of records or of names, `{file: label}`, or `{label: [files]}`."""
    first, _, rest = text.strip().partition("\n")
    has_lines = name.lower().endswith((".jsonl", ".ndjson")) or bool(rest and _is_json(first))
    lines = enumerate(text.split("\n"), 1) if has_lines else [(1, text)]
    values = []
    for line, piece in lines:
        try:
            values += [(line, json.loads(piece))] if piece.strip() else []
        except (ValueError, RecursionError) as error:
            place = f"{name}, line {line + getattr(error, 'lineno', 1) - 1}"
            raise UserError(f"{place} is not valid JSON. Correct it.") from None
    if values and not has_lines:
        content = values[0][1]
        if isinstance(content, dict):
            by_split = len(content) > 1 and all(map(split_names.of_folder, content))
            return _tidy(enumerate(_below_splits(content) if by_split else _pairs(content), 1))
        values = list(enumerate(content, 1)) if isinstance(content, list) else []
    if all(isinstance(value, dict) for _, value in values):
        return _of_records(values)
    listed = ((line, value if isinstance(value, list) else [value]) for line, value in values)
    return _tidy((line, map(as_text, cells)) for line, cells in listed)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _below_splits(content: Any, keys: tuple[str, ...] = ()) -> Iterable[Sequence[str]]:
    """Rows from `{split: [[file, label]]}` or `{split: {label: [files]}}`."""
    if isinstance(content, dict):
        for key, value in content.items():
            yield from _below_splits(value, (*keys, key))
        return
    for each in content if isinstance(content, list) else [content]:
        cells = (
            each.values() if isinstance(each, dict) else each if isinstance(each, list) else [each]
        )
        yield *keys, *map(as_text, cells)


def _pairs(content: dict[str, Any]) -> Iterable[tuple[str, str]]:
    for key, value in content.items():
        for each in value if isinstance(value, list) else [value]:
            if not isinstance(each, dict | list):
                yield key, as_text(each)


def _workbook(name: str, data: bytes) -> list[Sheet]:
    import openpyxl

    found = {}
    try:
        _check_size(name, sum(i.file_size for i in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write wrong ones
                values = enumerate(sheet.iter_rows(values_only=True), 1)
                if rows := _tidy((line, map(as_text, cells)) for line, cells in values):
                    found[sheet.title] = rows
    except (UserError, MemoryError):
        raise
    except Exception as error:  # the library raises many types on damaged input
        raise UserError(
            f"{name} is damaged or has a password ({error}). Save it again, or as CSV."
        ) from None
    return [Sheet(name, rows, title if len(found) > 1 else None) for title, rows in found.items()]
