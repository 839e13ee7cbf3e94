"""A sheet whose rows name images: its heading, its file column, and each row's image."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config.values import listed
from dogs_cats.data import images
from dogs_cats.sources import split_names
from dogs_cats.sources.tables import headings, json_cells
from dogs_cats.sources.tables.image_index import ImageIndex
from dogs_cats.sources.tables.sheets import Row, Sheet

# Tried where no cell names an image as it stands.
_FILE_PATTERNS = (
    r"\?(?:d|filepath)=([^&]+)",  # Label Studio's addresses
    r"^([^?]+)\?",  # an address with a query
    r"^(.+)\.\w+$",  # the images were converted to another format since
    r"[^/\\]*?[-_]([^/\\]+)$",  # an upload put something before each name
)
_FEWEST_TO_RIVAL = 8  # a few labels or counts can match the names of a few images by chance
_WHOLE_NUMBER = re.compile(r"(?![-+]?[1-9][0-9]{0,2}[.,]000$)(-?[0-9]+)[.,]0+")


@lru_cache(maxsize=4096, typed=True)
def plain_value(cell: str) -> str:
    """1.0 is 1, but 1,000 and 1.000 are not. A spreadsheet's error such as #N/A is nothing."""
    if match := json_cells.CHOICES.fullmatch(cell):
        return "|".join(re.split(r"""["'], ["']""", match[1]))
    if match := _WHOLE_NUMBER.fullmatch(cell):
        return match[1]
    return "" if re.fullmatch(r"#(N/A|[A-Z/0]+[!?])|NaN|[nN]/[aA]", cell) else cell


@dataclass(frozen=True, eq=False)
class Table:
    sheet: Sheet
    heading: Sequence[str]
    """The columns' headings, which are all empty if the table has no heading."""
    rows: list[Row]
    file_column: int
    file_pattern: str | None
    matches: list[list[str]]
    """For each row, the images that it may mean: one, if all is well."""

    @property
    def name(self) -> str:
        return self.sheet.name

    @cached_property
    def split(self) -> str | None:
        """The split that the table is named for, as `val.txt` and `test/labels.csv` are."""
        *_, folder, file = ["", *self.sheet.path.split("/")]
        named = split_names.of_name(self.sheet.title or "") or split_names.of_name(file)
        return named or (None if split_names.mentioned(file) else split_names.of_folder(folder))

    @cached_property
    def images(self) -> set[str]:
        return {names[0] for names in self.matches if names}

    def cells(self, column: int) -> Iterator[tuple[str, str]]:
        """(image, value) for each row that names an image and has a value in `column`."""
        for row, names in zip(self.rows, self.matches, strict=True):
            if names and (value := plain_value(row.cells[column])):
                yield names[0], value

    def find(self, wanted: str) -> int | None:
        """The column with that heading, or else with that number, counted from 1."""
        found = headings.position(self.heading, wanted)
        if found is None and wanted.isdecimal() and 1 <= int(wanted) <= len(self.heading):
            return int(wanted) - 1
        return found

    def has(self, wanted: str | tuple[str, ...]) -> bool:
        """Whether it has that column, or any of those."""
        return any(self.find(each) is not None for each in listed(wanted))

    def column(self, wanted: str) -> int:
        """As `find`, but raises UserError."""
        if (found := self.find(wanted)) is None:
            own = some(map(self.called, range(len(self.heading))), 12)
            raise UserError(f"{self.name} has no column {wanted!r}. Its columns are {own}.")
        return found

    def called(self, column: int) -> str:
        """What a layout or a message calls `column`: its heading if unique, or else its number."""
        heading = self.heading[column]
        return heading if heading and self.find(heading) == column else str(column + 1)


def of_sheet(
    sheet: Sheet, index: ImageIndex, file_column: str | None = None, file_pattern: str | None = None
) -> Table | None:
    """The sheet as a table, or None if it names no image. Arguments that are None are detected."""
    if not sheet.rows:
        return None
    columns = range(len(sheet.rows[0].cells))
    values = {n: {row.cells[n] for row in sheet.rows} for n in columns}
    if file_column:
        wanted = _stated_column(sheet, file_column)
        values = {wanted: values[wanted]}
    for pattern in (file_pattern,) if file_pattern else (None, *_FILE_PATTERNS):
        is_tried = pattern and not file_pattern
        hits = {}
        for n, cells in values.items():
            files = {c: captured(pattern, c) for c in cells if not is_tried or _looks_like_file(c)}
            found = index.column_matches(files.values())
            hits[n] = {cell: found[file] for cell, file in files.items() if found[file]}
        if any(len(hits[n]) > (len(values[n]) / 2 if is_tried else 0) for n in hits):
            return _table(sheet, hits, pattern, index)
    return None


def captured(pattern: str | None, text: str) -> str:
    """The first capture of `pattern` in `text`; all of `text` if there is no pattern."""
    if pattern is None:
        return text
    match = re.search(pattern, text)
    return (match[1] or "") if match else ""


def _looks_like_file(cell: str) -> bool:
    return bool(re.search(r"\.[A-Za-z]\w{1,3}($|\?)", cell))


def _stated_column(sheet: Sheet, wanted: str) -> int:
    for row in sheet.rows[:20]:
        if not wanted.isdecimal() and (found := headings.position(row.cells, wanted)) is not None:
            return found
    if wanted.isdecimal() and 1 <= int(wanted) <= len(sheet.rows[0].cells):
        return int(wanted) - 1
    raise UserError(f"{sheet.name} has no column {wanted!r}. Correct file_column in data.layout.")


def _filled(row: Row) -> int:
    return len(row.cells) - row.cells.count("")


def _table(
    sheet: Sheet, hits: dict[int, dict[str, list[str]]], pattern: str | None, index: ImageIndex
) -> Table:
    """`hits` has, for each column, the images that its cells name."""
    top = next((row for row in sheet.rows if _filled(row) > 1), sheet.rows[0]).cells
    # A column of row numbers or labels can match files such as 1.jpg by chance.
    column = max(
        hits,
        key=lambda n: (
            any(images.SUFFIXES.search(cell) for cell in hits[n]),
            bool(hits[n] and headings.FILE.fullmatch(top[n])),
            len(hits[n]),
        ),
    )
    named = hits[column]
    heading, below = _heading(sheet.rows, column, named)
    _check_one_file_column(sheet, heading, below, column, hits)
    is_list = max(map(_filled, below), default=0) == 1
    rows = [
        row
        for row in below
        if row.cells != heading and (is_list or _filled(row) > 1 or row.cells[column] in named)
    ]
    candidates = _prefer_own_folder(
        [named.get(row.cells[column], []) for row in rows], sheet, index
    )
    own_split = split_names.of_name(sheet.title or "") or split_names.of_name(
        sheet.path.rpartition("/")[2]
    )
    matches = [
        _narrowed_by_row(names, row, own_split, index)
        for names, row in zip(candidates, rows, strict=True)
    ]
    return Table(sheet, heading, rows, column, pattern, matches)


def _check_one_file_column(
    sheet: Sheet,
    heading: Sequence[str],
    rows: list[Row],
    column: int,
    hits: dict[int, dict[str, list[str]]],
) -> None:
    """Raises UserError if another column names the images as well as `column`, and differently."""

    def counts_rows(n: int) -> bool:
        cells = [row.cells[n] for row in rows]
        return all(map(str.isdecimal, cells)) and all(
            int(b) == int(a) + 1 for a, b in itertools.pairwise(cells)
        )

    named, is_headed = hits[column], headings.FILE.fullmatch(heading[column])
    is_sure = is_headed and heading[column].lower() != "id"
    if is_sure or len(named) < _FEWEST_TO_RIVAL or any(map(images.SUFFIXES.search, named)):
        return
    for rival, own in hits.items():
        if (
            len(own) >= 0.9 * len(named)
            and any(own.get(row.cells[rival]) != named.get(row.cells[column]) for row in rows)
            and not (is_headed and counts_rows(rival))
        ):
            raise UserError(
                f"{sheet.name}: columns {column + 1} and {rival + 1} could each name the images. "
                "State the table in data.layout, with the right one as `file_column`."
            )


def _heading(
    rows: list[Row], column: int, named: dict[str, list[str]]
) -> tuple[Sequence[str], list[Row]]:
    """The heading, which titles and notes may precede, and the rows below it."""
    first = next(n for n, row in enumerate(rows) if row.cells[column] in named)
    above = [n for n in range(first) if not images.SUFFIXES.search(rows[n].cells[column])]
    if _filled(rows[first]) > 1:
        above = [n for n in above if _filled(rows[n]) > 1]

    def likelihood(n: int) -> tuple[bool, bool]:
        cells = rows[n].cells
        return any(map(headings.LABEL.fullmatch, cells)), bool(
            headings.FILE.fullmatch(cells[column])
        )

    if above:
        best = max(above, key=likelihood)
        # Else it is a row like the others, whose image is missing.
        has_own_words = not any(
            cell and row.cells[n] == cell
            for n, cell in enumerate(rows[best].cells)
            for row in rows[first : first + 200]
        )
        if has_own_words or any(likelihood(best)):
            return rows[best].cells, rows[best + 1 :]
    return ("",) * len(rows[0].cells), rows


def _narrowed_by_row(
    names: list[str], row: Row, own_split: str | None, index: ImageIndex
) -> list[str]:
    """Chooses among namesakes, such as train/1.jpg and test/1.jpg.

    A row means the image in the table's own split, or in a folder that another of its cells names.
    Failing both, it means the training image.
    """
    if len(names) > 1:
        cells = set(row.cells)
        named = [own_split] if own_split else filter(None, map(split_names.of_folder, cells))
        splits = set[str](named) or {"train"}
        folders = {name: index.paths[name].rpartition("/")[0] for name in names}
        names = [name for name in names if split_names.of_path(folders[name]) in splits] or names
        names = [name for name in names if cells & set(folders[name].split("/"))] or names
    return names


def _prefer_own_folder(
    matches: list[list[str]], sheet: Sheet, index: ImageIndex
) -> list[list[str]]:
    """A table that lies with its images means those, and not their namesakes in other folders."""
    folder = sheet.path.rpartition("/")[0] + "/"
    if folder == "/":
        return matches
    near = [[name for name in names if index.paths[name].startswith(folder)] for names in matches]
    if split_names.of_folder(folder.split("/")[-2]) and sum(map(bool, near)) > len(matches) / 2:
        return near
    return [own or names for own, names in zip(near, matches, strict=True)]
