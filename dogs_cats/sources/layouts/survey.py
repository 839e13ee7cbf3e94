"""The tables of a source, sorted into those that name its images and those that do not."""

import re
from dataclasses import dataclass, field

from dogs_cats.base.errors import UserError
from dogs_cats.base.tables import HELD_OUT_HEADING
from dogs_cats.data import images
from dogs_cats.sources import split_names
from dogs_cats.sources.files.archives import Member
from dogs_cats.sources.layouts.source import Source
from dogs_cats.sources.tables import headings, sheets, template
from dogs_cats.sources.tables.sheets import Sheet
from dogs_cats.sources.tables.table import Table

RESULTS = re.compile(r"submission|suspects|predictions", re.IGNORECASE)
PROSE = re.compile(r"readme|licen[sc]e|changelog|requirements|citation", re.IGNORECASE)
NO_LABELS = re.compile(
    r"\.(py|ipynb|sh|pdf|aae|mov|mp4|avi|mkv|wav|mp3|dcm|cr[23]|nef|arw|dng|raf|orf|rw2|psd)$|"
    rf"md5|sha[0-9]|checksum|^~\$|{RESULTS.pattern}",  # ~$ is the lock of an open workbook
    re.IGNORECASE,
)
_MARKUP = (".xml", ".html", ".htm", ".yaml", ".yml", ".toml", ".md", ".rst")
_TABLE_SUFFIXES = sheets.SUFFIXES + sheets.NOT_READ
_ABOUT_LABELS = re.compile(r"label|class|anno|split|meta|truth", re.IGNORECASE)


@dataclass
class Survey:
    tables: list[Table] = field(default_factory=list)
    """The sheets that name images."""
    sheets_without_images: list[Sheet] = field(default_factory=list)
    results: set[str] = field(default_factory=set)
    """The paths of the tables that `predict` wrote."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why, by the path of each file that might have held labels."""


def survey(source: Source) -> Survey:
    found, sample = Survey(), template.find(source.others_not_ignored)
    for member in source.others_not_ignored:
        if member is sample or not _may_be_table(member, source):
            continue
        lower = member.name.lower()
        try:
            own = source.sheets(member)
        except UserError as error:
            if lower.endswith(sheets.CSV) or isinstance(member, sheets.Export):
                raise
            is_plain = lower.endswith((".txt", ".json", ".mat"))  # such files have many uses
            is_plain |= not lower.endswith(_TABLE_SUFFIXES)
            if not is_plain or _ABOUT_LABELS.search(lower) or split_names.mentioned(lower):
                found.unreadable[member.name] = str(error)
            continue
        for sheet in own:
            table = source.table(sheet)
            if not table or _matches_by_chance(table, source):
                if lower.endswith(_TABLE_SUFFIXES) or isinstance(member, sheets.Export):
                    found.sheets_without_images.append(sheet)
            elif _is_predictions(table):
                found.results.add(member.name)
            else:
                found.tables.append(table)
    return found


def _may_be_table(member: Member, source: Source) -> bool:
    if isinstance(member, sheets.Export):
        return True
    file = member.name.rpartition("/")[2]
    lower, stem = file.lower(), file.rpartition(".")[0]
    if RESULTS.search(file) or PROSE.search(file) or file.startswith("~$"):
        return False
    if not lower.endswith(_TABLE_SUFFIXES):
        is_excluded = lower.endswith(_MARKUP) or NO_LABELS.search(file)
        return not is_excluded and source.starts_like_table(member)
    if lower.endswith(sheets.CSV) or split_names.of_folder(stem) or headings.LABEL.fullmatch(stem):
        return True
    return not source.index.matches(stem)  # else it is about that one image


def _is_predictions(table: Table) -> bool:
    """Whether the table holds a model's answers: `predict`'s output, or a run's `held_out.csv`."""
    if tuple(table.heading[: len(HELD_OUT_HEADING)]) == HELD_OUT_HEADING:
        return True
    if tuple(table.heading[:2]) != ("file", "label") or len(table.heading) < 4:
        return False
    labels = {name for _, cell in table.cells(1) for name in cell.split("|")}
    return labels <= {*table.heading, "unsure", "(none)"} and any(
        "." in c for _, c in table.cells(3)
    )


def _matches_by_chance(table: Table, source: Source) -> bool:
    """Whether its rows only happen to name images, as `1 cat` in a list of classes names 1.jpg."""
    cells = [row.cells[table.file_column] for row in table.rows]
    if sum(bool(images.SUFFIXES.search(cell)) for cell in cells) > len(cells) / 2:
        return False
    are_numbers = all(
        cell.isdecimal() for cell, names in zip(cells, table.matches, strict=True) if names
    )
    outer_folders = {name.partition("/")[0] for name in table.images}
    in_training_folder = set(map(split_names.of_folder, outer_folders)) == {"train"}
    if are_numbers and table.split == "test" and in_training_folder:
        return True  # its own images are not there
    has_label = any(map(headings.LABEL.fullmatch, table.heading))
    if not table.sheet.is_csv and not has_label and sum(map(bool, table.matches)) <= len(cells) / 2:
        return True
    others = [n for n in range(len(table.heading)) if n != table.file_column]
    recurs = any(len({row.cells[n] for row in table.rows}) < len(cells) for n in others)
    is_small = len(table.images) < len(source.images) / 2
    is_list = split_names.of_name(table.sheet.title or table.sheet.path.rpartition("/")[2])
    has_no_use = not recurs or not (table.sheet.is_csv or has_label or table.split)
    return are_numbers and is_small and has_no_use and not is_list
