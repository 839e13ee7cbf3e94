"""Cells that list several labels: what separates them, or that they cannot be told from one."""

import itertools
import re
from collections.abc import Collection

from dogs_cats.base.errors import UserError
from dogs_cats.data.names import class_name
from dogs_cats.sources.label_sets import LabelSet
from dogs_cats.sources.tables.table import plain_value

_WORDS = {"space": " ", "none": None}
_CLEAR_MARKS, _DOUBTFUL_MARKS = "|;,\n", "+/ "  # the last three are common within one name
_SPELLED = {" ": "space", "\n": '"\\n"'}
_THOUSANDS = re.compile(r"[0-9]{1,3}([, ]0[0-9]{2})+")
_BRACKETED = re.compile(r"\[.*\]")


def separator(stated: str | None, cells: Collection[str], heading: str, place: str) -> str | None:
    """The mark between labels, or None if each cell is one class. Raises UserError if in doubt."""
    mark = _WORDS.get(stated, stated) if stated else _detected(cells, heading, place)
    names = {name for cell in cells for name in parsed(cell, mark).names} if mark else set()
    for name, other in itertools.product(sorted(names), _CLEAR_MARKS):
        if not stated and other in name and names >= set(parsed(name, other).names):
            raise UserError(
                f"{place}: labels are separated by {mark!r}, but in `{name}` by {other!r}. Use one "
                f"separator; or, if that is one label, set data.label_separator={_spelled(mark)}."
            )
    return mark


def _spelled(mark: str | None) -> str:
    return _SPELLED.get(mark or "", f"'{mark}'")


def _detected(cells: Collection[str], heading: str, place: str) -> str | None:
    if all(map(_BRACKETED.fullmatch, cells)) and any("," in cell for cell in cells):
        return ","
    cells = [cell for cell in cells if not _THOUSANDS.fullmatch(cell)]
    for mark in _CLEAR_MARKS + _DOUBTFUL_MARKS:
        lists = {cell: parsed(cell, mark).names for cell in cells if mark in cell}
        lists = {cell: names for cell, names in lists.items() if len(names) > 1}
        parts = {name for names in lists.values() for name in names}
        alone = parts & set(map(class_name, cells))
        whole = [cell for cell, names in lists.items() if alone >= set(names)]
        is_headed_so = heading.lower() in ("tags", "labels") and len(lists) >= len(parts) > 0
        is_clear = mark in _CLEAR_MARKS
        if is_clear and (whole or (alone and mark == "|") or is_headed_so):
            return mark
        # Unlike words, numbers with spaces between them do not make up one name.
        is_uneven = len(set(map(len, lists.values()))) > 1
        if mark == " " and all(map(str.isdecimal, parts)) and (whole or is_uneven):
            return mark
        if whole or is_headed_so or (lists and mark == "|") or (len(alone) > 1 and is_clear):
            example, word = min(whole or lists), _spelled(mark)
            raise UserError(
                f"{place}: a cell such as `{example}` could be one label or {len(lists[example])}. "
                f"Say which, with data.label_separator={word} or data.label_separator=none.\n\n"
                f"# Several labels for an image\ndata:\n  label_separator: {word}\n\n"
                "# One class for each cell\ndata:\n  label_separator: none"
            )
    return None


def parsed(cell: str, mark: str) -> LabelSet:
    """A cell may also be a list as Python writes it: `['rust', 'scab']`."""
    if is_list := _BRACKETED.fullmatch(cell):
        cell = cell[1:-1]
    names = (name.strip("'\"") if is_list else name for name in LabelSet.parsed(cell, mark).names)
    return LabelSet(filter(None, (class_name(plain_value(name)) for name in names)))
