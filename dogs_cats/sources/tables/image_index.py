"""Which images a table's cell may mean."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Container
from functools import cached_property

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.data import images
from dogs_cats.sources import split_names

_FROM_ELSEWHERE = re.compile(r"[/\\~]|\.\.|\w+:[/\\]")  # an absolute path, or an address


def _parts(path: str) -> list[str]:
    """The path's parts, without differences of case, Unicode form or the kind of slash."""
    parts = unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")
    return parts[1:] if parts[0] == "." and parts[1:] else parts


def _split_of(parts: list[str]) -> str | None:
    """The split that the innermost such folder names, if any folder names one."""
    return next(filter(None, map(split_names.of_folder, reversed(parts[:-1]))), None)


class ImageIndex:
    def __init__(self, paths: dict[str, str], ignored: Container[str] = ()) -> None:
        """`paths` has each image's whole path in the source, by its name."""
        self.paths, self._ignored = paths, ignored

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """Names by every ending of the name or the path, with and without the extension."""
        index: dict[str, list[str]] = {}
        for name, path in self.paths.items():
            alone = [name]  # shared by its keys, since a list for each would take much memory
            endings = {
                "/".join(parts[start:]).strip()  # as a table's cells are
                for parts in map(_parts, {name, path})
                for start in range(len(parts))
            }
            for key in endings | {images.SUFFIXES.sub("", ending) for ending in endings}:
                if len(names := index.setdefault(key, alone)) > 1:
                    names.append(name)
                elif names is not alone:
                    index[key] = [*names, name]
        return index

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        """A spreadsheet turns the id 0007 into 7, or into 7.0."""
        index = defaultdict(list)
        for name in self.paths:
            if match := re.search(r"(?:^|/)0*([0-9]+)\.\w+$", name):
                index[match[1]].append(name)
        return dict(index)

    @cached_property
    def _folders(self) -> set[tuple[str, ...]]:
        return {tuple(_parts(path)[:-1]) for path in (*self.paths, *self.paths.values())}

    def matches(self, cell: str) -> list[str]:
        """The images that `cell` may mean, but not an ignored one, such as a mask, if another fits.

        `cat/1.jpg` may be written `1`, `1.jpg` or `/home/ann/cat/1.jpg`, but never `dog/1.jpg`.
        """
        found = self._all_matches(cell)
        if len(found) > 1:  # `A/1.jpg` beside `a/1.jpg`, or beside `old/A/1.jpg`
            found = [name for name in found if "/" in cell and self.paths[name] == cell] or found
        return [name for name in found if name not in self._ignored] or found

    def only_match(self, cell: str, place: str) -> str | None:
        """Raises UserError if `cell` fits several images, and is the whole name of none."""
        if cell in self.paths:
            return cell
        found = self.matches(cell)
        found = [name for name in found if name.strip() == cell] or found
        if len(found) > 1:
            raise UserError(f"{place}: {cell} could be {some(found, 2)}. Give its folder too.")
        return found[0] if found else None

    def column_matches(self, cells: Collection[str]) -> dict[str, list[str]]:
        """The images that each cell of a column may mean.

        If any cell agrees with an image's whole path, all cells must. If none does, the table may
        have been written before the images were moved, so folders are compared loosely.
        """
        found = {cell: self.matches(cell) for cell in cells}
        agreeing = {c: [n for n in names if self._agrees(c, n)] for c, names in found.items()}
        if any(agreeing.values()):
            return agreeing
        if not any(found.values()):
            known = {name for folder in self._folders for name in folder}
            for cell in filter(_FROM_ELSEWHERE.match, cells):
                *folders, file = _parts(cell)
                found[cell] = self.matches("/".join([*(f for f in folders if f in known), file]))
        return {c: [n for n in names if self._may_have_moved(c, n)] for c, names in found.items()}

    def _agrees(self, cell: str, name: str) -> bool:
        """Whether their folders are the same, as far up as both go."""
        folders = (reversed(_parts(path)[:-1]) for path in (cell, self.paths[name]))
        return all(one.strip() == other.strip() for one, other in zip(*folders, strict=False))

    def _may_have_moved(self, cell: str, name: str) -> bool:
        """A row for `val/1.jpg` is not about `images/1.jpg`, nor is `/data/val/1.jpg` in `train/`."""
        own, found = _split_of(_parts(cell)), _split_of(_parts(self.paths[name]))
        is_harmless = own == "train" or _FROM_ELSEWHERE.match(cell)
        return own in (None, found) or bool(is_harmless and not found)

    def _all_matches(self, cell: str) -> list[str]:
        parts = _parts(cell)
        for start in range(len(parts)):
            ending = parts[start:]
            found = self._by_ending.get("/".join(ending), [])
            if start:  # what the cell has before this ending must lie outside the source
                found = [name for name in found if name.count("/") < len(ending)]
            if found or (len(ending) > 1 and tuple(ending[:-1]) in self._folders):
                return found
        number = re.fullmatch(r"0*([0-9]+)(?:[.,]00?)?", cell)
        return self._by_number.get(number[1], []) if number else []
