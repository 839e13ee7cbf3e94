"""A file that gives names to labels: one name a line, or pairs of label and name."""

import re
from collections import Counter
from collections.abc import Collection

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.data.names import class_name, is_number
from dogs_cats.sources.examples import name_numbers
from dogs_cats.sources.tables import headings
from dogs_cats.sources.tables.sheets import Sheet

FILE_NAME = re.compile(r"class|label|categor|synset|names|map", re.IGNORECASE)
_KEY_FIRST = re.compile(r"(?P<key>[^\s:=]+?)[\s:=.]+(?P<name>.+)")
_NUMBER_LAST = re.compile(r"(?P<name>.+?)[\s:=]+(?P<key>[0-9]+)")


def read(sheet: Sheet, labels: Collection[str]) -> dict[str, str]:
    return of_lines(_lines(sheet, labels), labels, sheet.name)


def of_lines(
    lines: list[str], labels: Collection[str], file: str, first: int | None = None
) -> dict[str, str]:
    """The name of each of `labels`. Raises UserError if the lines do not name them all.

    `first` is the label of the first line, if that is known.
    """
    names = _by_pairs(lines, labels) or _by_order(lines, labels, first)
    if not names:
        raise UserError(
            f"{file} does not give each of the labels {some(sorted(labels))} a name of its "
            "own. Write a name a line, in order, or lines such as `0 cat`."
        )
    return names


def is_certain(sheet: Sheet, labels: Collection[str]) -> bool:
    """Whether `sheet` names the labels, with no doubt whether they count from 0 or from 1."""
    lines = _lines(sheet, labels)
    has_ends = "0" in labels or len(lines) == len(labels)
    return bool(_by_pairs(lines, labels) or (has_ends and _by_order(lines, labels, None)))


def _lines(sheet: Sheet, labels: Collection[str]) -> list[str]:
    lines = [" ".join(filter(None, row.cells)) for row in sheet.rows]
    has_heading = len(lines) > len(labels) and headings.LABEL.fullmatch(lines[0])
    return lines[1:] if has_heading else lines


def _by_pairs(lines: list[str], labels: Collection[str]) -> dict[str, str]:
    for form in (_KEY_FIRST, _NUMBER_LAST):
        matches = filter(None, map(form.fullmatch, lines))
        names = {m["key"]: class_name(m["name"]) for m in matches if m["key"] in labels}
        if len(set(names.values())) == len(labels):
            return names
    return {}


def _by_order(lines: list[str], labels: Collection[str], first: int | None) -> dict[str, str]:
    if not labels or not all(map(is_number, labels)) or len(set(lines)) < len(lines):
        return {}
    if all(re.match(r"[0-9]+\s*:", line) for line in lines):  # pairs, but for other labels
        return {}
    try:
        by_number = name_numbers(Counter(map(int, labels)), tuple(lines), first)
    except UserError:
        return {}
    return {label: by_number[int(label)] for label in labels}
