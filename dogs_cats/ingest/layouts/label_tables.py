"""Labels from a CSV file that lies among the images, however it was saved."""

import codecs
import csv
import io
import re
import unicodedata
from collections import defaultdict

from dogs_cats.base.errors import UserError
from dogs_cats.data import images
from dogs_cats.ingest import split_names
from dogs_cats.ingest.items import Listing, class_name
from dogs_cats.ingest.sources.archives import Member

_NOT_LABELS = re.compile(r"submission|suspects|predictions", re.IGNORECASE)
_LABEL_HEADING = re.compile(
    r"(labels?|class|category|target|breed|species|animal|is_?dog|y|标签|类别)([-_ ]?(name|id))?",
    re.IGNORECASE,
)
_FILE_HEADING = re.compile(r"id|.*(file|image|img|name|path|photo|文件|图片).*", re.IGNORECASE)
Row = tuple[int, list[str]]


def labels(
    others: list[Member], pictures: list[Member], column: str | None, listing: Listing
) -> dict[str, str]:
    """The label of each picture that a table names. Rows with no file go to `listing.left_out`."""
    tables = [
        member
        for member in others
        if member.name.lower().endswith((".csv", ".tsv"))
        and not _NOT_LABELS.search(member.name.rpartition("/")[2])
    ]
    found: dict[str, str] = {}
    if tables:
        index = _index(pictures)
        for table in tables:
            _read_table(table, index, column, found, listing)
    if column and not found:
        raise UserError(f"data.label_column: no CSV file of images has a column named {column!r}.")
    return found


def _parts(path: str) -> list[str]:
    """As Windows, macOS and a typist all would have it."""
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")


def _index(pictures: list[Member]) -> dict[str, list[str]]:
    """Pictures by every ending of their path, with and without the extension."""
    index = defaultdict(list)
    for member in pictures:
        parts = _parts(member.name)
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            for key in {ending, images.SUFFIXES.sub("", ending)}:
                index[key].append(member.name)
    return dict(index)


def _matches(cell: str, index: dict[str, list[str]]) -> list[str]:
    parts = _parts(cell)
    endings = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((index[ending] for ending in endings if ending in index), [])


def read_rows(table: Member) -> list[Row]:
    """(line, cells) of each row that is not blank."""
    data = table.read()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if wide else ("utf-8-sig", "gbk", "cp1252"):
        try:
            text = data.decode(encoding)
            break
        except UnicodeError:
            continue
    else:
        raise UserError(f"{table.name} is not UTF-8 or GBK text. Save it as CSV UTF-8.")
    lines = text.splitlines()[:50]
    delimiter = max("\t;,|", key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise UserError(
            f"{table.name}, line {reader.line_num}: {error}. Check its quotes."
        ) from None
    rows = [(line, row) for line, row in rows if any(row)]
    width = max((len(row) for _, row in rows), default=0)
    return [(line, row + [""] * (width - len(row))) for line, row in rows]


def _read_table(
    table: Member,
    index: dict[str, list[str]],
    wanted: str | None,
    found: dict[str, str],
    listing: Listing,
) -> None:
    rows = read_rows(table)
    columns = _columns(table.name, rows, index, wanted)
    if columns is None:
        return
    file_column, label_column, body = columns
    for line, row in body:
        place, cell = f"{table.name}, line {line}", row[file_column]
        label = class_name(re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", row[label_column]))
        names = _in_own_split(_matches(cell, index), table.name)
        if len(names) > 1:
            raise UserError(
                f"{place}: {cell} could be {names[0]} or {names[1]}. Give the folder in the table."
            )
        if not names:
            listing.left_out.append({"file": cell, "reason": f"{place} names no existing file"})
        elif label and found.setdefault(names[0], label) != label:
            raise UserError(
                f"{place}: {cell} is {label} here, but {found[names[0]]} before. Keep one row."
            )


def _in_own_split(names: list[str], table_name: str) -> list[str]:
    """Of train/1.jpg and test/1.jpg, a table means the first unless its own path says test."""
    if len(names) < 2:
        return names
    own = split_names.of_path(table_name)
    return [n for n in names if split_names.of_path(n.rpartition("/")[0]) == own] or names


def _columns(
    name: str, rows: list[Row], index: dict[str, list[str]], wanted: str | None
) -> tuple[int, int, list[Row]] | None:
    """The file column, the label column and the rows below the heading, if this holds labels."""
    width = len(rows[0][1]) if rows else 0
    hits = [{row[n] for _, row in rows if _matches(row[n], index)} for n in range(width)]
    if width < 2 or not any(hits):
        return None
    # A column of row numbers or labels can match files such as 1.jpg by chance.
    top = next(row for _, row in rows if sum(map(bool, row)) > 1 or row is rows[-1][1])
    file_column = max(
        range(width),
        key=lambda n: (
            any(images.SUFFIXES.search(cell) for cell in hits[n]),
            bool(hits[n] and _FILE_HEADING.fullmatch(top[n])),
            len(hits[n]),
        ),
    )
    first = next(n for n, (_, row) in enumerate(rows) if row[file_column] in hits[file_column])
    above = [n for n in range(first) if not images.SUFFIXES.search(rows[n][1][file_column])]
    above = [n for n in above if sum(map(bool, rows[n][1])) > 1]
    named = [n for n in above if any(map(_LABEL_HEADING.fullmatch, rows[n][1]))]
    heading_row = next(iter(named or above), None)
    heading = [""] * width if heading_row is None else rows[heading_row][1]
    body = rows if heading_row is None else rows[heading_row + 1 :]
    body = [(line, row) for line, row in body if row != heading and sum(map(bool, row)) > 1]

    values = [{row[n] for _, row in body} - {""} for n in range(width)]
    choices = [n for n in range(width) if n != file_column and values[n]]
    if wanted:
        choices = [n for n in choices if heading[n].casefold() == wanted.casefold()]
    else:
        if any(values[n] <= set(heading) for n in choices):
            return None  # `predict` wrote it: a label, then a column for each class
        choices = [n for n in choices if not any(map(_is_fraction, values[n]))]
        titled = [n for n in choices if _LABEL_HEADING.fullmatch(heading[n])]
        if not titled and _has_class_folders(hits[file_column], index) and width > 2:
            return None  # other facts about images that are already sorted
        choices = titled or [n for n in choices if len(values[n]) < len(body) or width == 2]
    if len(choices) > 1:
        listed = " or ".join(heading[n] or f"column {n + 1}" for n in choices)
        raise UserError(
            f"{name}: the labels could be {listed}. Name the column in data.label_column."
        )
    return (file_column, choices[0], body) if choices else None


def _is_fraction(cell: str) -> bool:
    return bool(re.fullmatch(r"[0-9]*[.,][0-9]*[1-9][0-9]*|[0-9.]+[eE]-[0-9]+", cell))


def _has_class_folders(cells: set[str], index: dict[str, list[str]]) -> bool:
    return len({name.rpartition("/")[0] for cell in cells for name in _matches(cell, index)}) > 1


def template(others: list[Member]) -> dict[str, str] | None:
    """The download's sample submission, as `Listing.template` holds it."""
    found = [
        m for m in others if re.search(r"(^|/)sample_?submission\.csv$", m.name, re.IGNORECASE)
    ]
    rows = [row for _, row in read_rows(found[0])] if found else []
    if len(rows) < 2:
        return None
    name, ids = found[0].name.rpartition("/")[2], (row[0] for row in rows[1:])
    return {"file": name, "columns": "\n".join(rows[0]), "ids": "\n".join(ids)}
