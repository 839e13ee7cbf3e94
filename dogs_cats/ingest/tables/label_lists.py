"""Cells that list several labels: what separates them, or that they cannot be told from one."""

import re
from collections.abc import Collection

from dogs_cats.base.errors import UserError
from dogs_cats.ingest.items import class_name
from dogs_cats.ingest.label_sets import LabelSet
from dogs_cats.ingest.tables.table import plain_value

_WORDS = {"space": " ", "none": None}
_BRACKETED = re.compile(r"\[.*\]")


def separator(stated: str | None, cells: Collection[str], heading: str, place: str) -> str | None:
    """None if each of the distinct `cells` is one class. Raises UserError if that is in doubt."""
    if stated:
        return _WORDS.get(stated, stated)
    if all(map(_BRACKETED.fullmatch, cells)) and any("," in cell for cell in cells):
        return ","
    for mark in "|;, ":
        lists = {cell: parsed(cell, mark).names for cell in cells if mark in cell}
        lists = {cell: names for cell, names in lists.items() if len(names) > 1}
        parts = {name for names in lists.values() for name in names}
        alone = parts & set(map(class_name, cells))
        whole = [cell for cell, names in lists.items() if alone >= set(names)]
        is_headed_so = heading.lower() in ("tags", "labels") and len(lists) >= len(parts) > 0
        if mark != " " and (whole or (alone and mark == "|") or is_headed_so):
            return mark
        if whole or is_headed_so or (lists and mark == "|") or (len(alone) > 1 and mark != " "):
            example, word = min(whole or lists), "space" if mark == " " else f"'{mark}'"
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
