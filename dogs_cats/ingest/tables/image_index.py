"""Which images a table's cell may mean."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container
from functools import cached_property

from dogs_cats.data import images


def _parts(path: str) -> list[str]:
    """As Windows, macOS and a typist all would have it."""
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")


class ImageIndex:
    def __init__(self, paths: dict[str, str], ignored: Container[str] = ()) -> None:
        """`paths` has each image's whole path in the source, by its name."""
        self.paths, self._ignored = paths, ignored

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """Names by every ending of their path, with and without the extension."""
        index = defaultdict(list)
        for name, path in self.paths.items():
            parts = _parts(path)
            for start in range(len(parts)):
                ending = "/".join(parts[start:]).strip()  # as a table's cells are
                for key in {ending, images.SUFFIXES.sub("", ending)}:
                    index[key].append(name)
        return dict(index)

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        """A spreadsheet turns the id 0007 into 7, or into 7.0."""
        index = defaultdict(list)
        for name in self.paths:
            if match := re.search(r"(?:^|/)0*([0-9]+)\.\w+$", name):
                index[match[1]].append(name)
        return dict(index)

    def matches(self, cell: str) -> list[str]:
        """The images whose path shares the longest ending with `cell`; not a mask, if another fits."""
        found = self._all_matches(cell)
        if len(found) > 1 and self._ignored:
            return [name for name in found if name not in self._ignored] or found
        return found

    def _all_matches(self, cell: str) -> list[str]:
        parts = _parts(cell)
        for start in range(len(parts)):
            if found := self._by_ending.get("/".join(parts[start:])):
                return found
        number = re.fullmatch(r"0*([0-9]+)(?:[.,]0+)?", cell)
        return self._by_number.get(number[1], []) if number else []
