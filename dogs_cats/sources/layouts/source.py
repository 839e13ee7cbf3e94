"""The images and tables of a source, as a layout's patterns see them."""

import copy
import re
from collections.abc import Sequence
from functools import cached_property

from dogs_cats.base import decoding
from dogs_cats.base.errors import UserError
from dogs_cats.base.files import READ_ERRORS
from dogs_cats.base.text import some
from dogs_cats.config import Rule
from dogs_cats.sources.files.archives import Member
from dogs_cats.sources.layouts import naming, patterns
from dogs_cats.sources.tables import json_cells, photo_lists, sheets, table
from dogs_cats.sources.tables.image_index import ImageIndex
from dogs_cats.sources.tables.sheets import Sheet
from dogs_cats.sources.tables.table import Table

Matches = dict[str, re.Match[str]]
_START_BYTES = 8192


def _stem(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2].rsplit(".", 1)[0].casefold()


class Source:
    """Files are read once, however many layouts are tried."""

    def __init__(self, pictures: list[Member], others: list[Member], encoding: str | None) -> None:
        pictures, self.copied_folders = naming.without_copied_folders(pictures)
        self.images, self._wrappers = naming.named(pictures)
        self.index = ImageIndex({name: member.name for name, member in self.images.items()})
        self.others = others
        self.ignored: dict[str, str] = {}
        """For each image that is left out on purpose, the pattern that does so."""
        self.ignored_files: set[str] = set()
        """The files among the `others` that are left out on purpose."""
        self._encoding = encoding
        self._views: dict[tuple[str, ...], Source] = {(): self}
        self._matches: dict[str, Matches] = {}
        self._sheets: dict[str, list[Sheet]] = {}
        self._tables: dict[tuple[Sheet, str | None, str | None], Table | None] = {}

    def ignoring(self, ignores: tuple[str, ...]) -> "Source":
        """The same files, with those that these patterns match set aside."""
        if ignores not in self._views:
            view = self._views[ignores] = copy.copy(self)
            view.ignored = {name: each for each in ignores for name in self.ignored_images(each)}
            view.ignored_files = {m.name for each in ignores for m in self.other_files(each)}
            view.index, view._tables = ImageIndex(self.index.paths, view.ignored), {}
        return self._views[ignores]

    @property
    def examples(self) -> list[str]:
        """The names of the images that are not ignored."""
        return [name for name in self.images if name not in self.ignored]

    @property
    def others_not_ignored(self) -> list[Member]:
        return [member for member in self.others if member.name not in self.ignored_files]

    def matching(self, pattern: str) -> Matches:
        """The images, by name. A pattern may leave out the wrapping folders, or start with some."""
        if pattern not in self._matches:
            match = patterns.compiled(pattern).fullmatch
            found = {name: each for name in self.images if (each := match(name))}
            for depth in range(len(self._wrappers), -1, -1):
                if not found:
                    start = "".join(f"{folder}/" for folder in self._wrappers[:depth])
                    paths = ((n, m.name.removeprefix(start)) for n, m in self.images.items())
                    found = {name: each for name, path in paths if (each := match(path))}
            self._matches[pattern] = found
        return self._matches[pattern]

    def ignored_images(self, pattern: str) -> set[str]:
        """The images that `pattern` names, or whose folder it names."""
        inside = f"{pattern.rstrip('/')}/**" if "/" in pattern else f"**/{pattern}/**"
        return {*self.matching(pattern), *self.matching(inside)}

    def other_files(self, pattern: str) -> list[Member]:
        """The files that are no images, by their whole path or else by its ending."""
        pattern = pattern.replace("\\", "/").removeprefix("./").strip("/")
        for form in (f"/{pattern}", f"**/{pattern}", f"**/{pattern}/**"):
            match = patterns.compiled(form).fullmatch
            if found := [member for member in self.others if match(member.name)]:
                return found
        return []

    def pattern_for(self, path: str) -> str:
        """For `other_files` to find just this one, without the wrapping folders if possible."""
        shared = naming.shared_folders([self._wrappers, tuple(path.split("/")[:-1])])
        short = patterns.literal("/".join(path.split("/")[len(shared) :]))
        is_unique = [member.name for member in self.other_files(short)] == [path]
        return short if is_unique else patterns.literal(path)

    def sheets(self, member: Member) -> list[Sheet]:
        if member.name not in self._sheets:
            read = sheets.read(member, self._encoding, self._names_image)
            own = map(json_cells.with_keys_as_columns, read)
            self._sheets[member.name] = list(map(photo_lists.one_in_each_row, own))
        return self._sheets[member.name]

    def starts_like_table(self, member: Member) -> bool:
        """Whether it is a workbook, Parquet, or text whose first lines name an image. Not if it is
        named after an image, and so is about that one."""
        if _stem(member.name) in self._stems or _stem(_stem(member.name)) in self._stems:
            return False
        try:
            start = member.read(_START_BYTES)
        except (OSError, *READ_ERRORS):
            return False
        if not sheets.is_text(start):
            return sheets.is_binary_table(start)
        text = decoding.text(start, self._encoding)
        cells = {*re.split(r'[\t\r\n,;|"]', text), *text.split()}
        return not self._stems.isdisjoint(map(_stem, cells))

    @cached_property
    def _stems(self) -> set[str]:
        return set(map(_stem, self.images))

    def _names_image(self, cell: str) -> bool:
        """Whether an image in any folder has this name. That finds the file's cell in a line."""
        file = photo_lists.files_in(cell.strip(' "'))[-1]
        return bool(self.index.matches(re.split(r"[/\\]", file)[-1]))

    def table(
        self, sheet: Sheet, column: str | None = None, pattern: str | None = None
    ) -> Table | None:
        key = (sheet, column, pattern)
        if key not in self._tables:
            self._tables[key] = table.of_sheet(sheet, self.index, column, pattern)
        return self._tables[key]

    def stated_sheets(self, pattern: str) -> list[Sheet]:
        """Raises UserError if there is no such file."""
        if not (members := self.other_files(pattern)):
            names = [m.name for m in self.others if m.name.lower().endswith(sheets.SUFFIXES)]
            raise UserError(
                f"data.layout: the source has no file {pattern}. Its tables are: "
                f"{some(names) or 'none'}. To use one from elsewhere, add it to data.source."
            )
        return [sheet for member in members for sheet in self.sheets(member)]

    def tables(self, rule: Rule) -> list[Table]:
        """The tables that `rule` states. Raises UserError if none of them names an image."""
        found = self.stated_sheets(rule.table or "")
        if rule.sheet:
            titles = [sheet.title for sheet in found]
            found = [sheet for sheet in found if sheet.title in (rule.sheet, None)]
            if not found:
                raise UserError(f"{rule.table} has no sheet {rule.sheet}, only {some(titles)}.")
        tables = [self.table(sheet, rule.file_column, rule.file_pattern) for sheet in found]
        if not any(tables):
            raise UserError(self.mismatch(found) + " Correct the table, or set its `file_pattern`.")
        return list(filter(None, tables))

    def mismatch(self, found: Sequence[Sheet]) -> str:
        """A message that says that these sheets name no image."""
        said = []
        for sheet in found[:3]:
            if not sheet.rows:
                said.append(f"{sheet.name} is empty, or holds no table.")
                continue
            said.append(
                f"{sheet.name} names none of the images: its last row is "
                f"`{', '.join(sheet.rows[-1].cells)[:150]}`, and they have names such as "
                f"{next(iter(self.images))}."
            )
        return " ".join(said)
