"""Which photo a row of a user's table is about: by its content if it has a digest, else by name."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from dogs_cats.base.errors import UserError
from dogs_cats.base.files import READ_ERRORS
from dogs_cats.base.text import some
from dogs_cats.data import images
from dogs_cats.sources.examples import Example
from dogs_cats.sources.tables.image_index import ImageIndex
from dogs_cats.sources.user_tables import Entry

# It starts with letters, so a spreadsheet sees no number or date in it. It ends with the file's
# size, so a search for a moved photo reads only the files of that size.
_DIGEST = re.compile(r"sha256-[0-9a-f]{20}-(?P<size>[0-9]+)b")
_MANY_ROWS = 10


@dataclass
class Located:
    rows: list[tuple[str, Entry]] = field(default_factory=list)
    """Each row that applies, after its photo's name in the source."""
    moved: dict[str, str] = field(default_factory=dict)
    """For a photo that was found under another name, the name in its row."""
    stale: list[Entry] = field(default_factory=list)
    """The rows whose photo the source lacks."""
    replaced: list[str] = field(default_factory=list)
    """The names in stale rows that other photos have."""
    notes: list[str] = field(default_factory=list)

    def follow(self, row: Entry, names: Iterable[str]) -> None:
        for name in names:
            if row.kind != "copy":
                self.rows.append((name, row))
                self.moved[name] = row.file


class PhotoFinder:
    """Finds the photos of a table's rows. It reads a photo only if needed, and at most once."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self.examples = {example.name: example for example in examples}
        self._index = ImageIndex({name: name for name in self.examples})
        self._digests: dict[str, str] = {}
        self._copies_by_size: dict[int, dict[str, list[str]]] = {}

    def among(self, examples: Iterable[Example]) -> "PhotoFinder":
        """A finder for some of these photos, which reads none of them again."""
        finder = PhotoFinder(examples)
        finder._digests = self._digests
        return finder

    def digest(self, name: str) -> str:
        """The photo's digest. It is empty for an unreadable file, and for a record's cleaned image."""
        if name not in self._digests:
            self._digests[name] = _digest_of(self.examples[name])
        return self._digests[name]

    def with_digest(self, digest: str) -> list[str]:
        """The exact copies of a photo, less the test images that await a prediction."""
        if (size := _size(digest)) not in self._copies_by_size:
            copies = defaultdict(list)
            for name in self._by_size.get(size, []):
                copies[self.digest(name)].append(name)
            self._copies_by_size[size] = copies
        return self._copies_by_size[size].get(digest, [])

    @cached_property
    def _findable(self) -> list[Example]:
        return [i for i in self.examples.values() if i.split != "test" or i.label is not None]

    @cached_property
    def _by_size(self) -> dict[int, list[str]]:
        found = defaultdict(list)
        for example in self._findable:
            found[example.size].append(example.name)
        return found

    @cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for example in self._findable:
            found[_path(example.name).name].append(example.name)
        return found

    def locate(self, rows: Sequence[Entry], table: str) -> Located:
        """Raises UserError if a row could be about several photos, or none ever fitted."""
        found, taken = Located(), set[str]()
        lost, unmatched = defaultdict[str, list[Entry]](list), list[Entry]()
        for row in (_with_checked_digest(row, table) for row in rows):
            if name := self._in_place(row, table):
                taken.add(name)
                if row.kind != "copy":
                    found.rows.append((name, row))
            else:
                (lost[row.digest] if row.digest else unmatched).append(row)
        for digest, own in lost.items():
            copies = [name for name in self.with_digest(digest) if name not in taken]
            _follow_content(own, copies, found, table)
        taken.update(found.moved)
        wanted = Counter(_path(file).name for file in {row.file for row in unmatched})
        for row in unmatched:
            is_alone = wanted[_path(row.file).name] == 1
            if is_alone and (name := self._moved_namesake(row, taken, table)):
                found.follow(row, [name])
            else:
                found.stale.append(row)
        found.stale = [row for row in found.stale if row.kind != "copy"]
        found.replaced = [row.file for row in found.stale if row.file in self.examples]
        found.notes = _notes(found, table)
        return found

    def _in_place(self, row: Entry, table: str) -> str | None:
        if not row.digest:
            return self._index.only_match(row.file, table)
        if not (example := self.examples.get(row.file)):
            names = self._index.matches(row.file)
            if len(names) != 1 or (example := self.examples[names[0]]).size:
                return None  # its content finds it
        if example.size not in (0, _size(row.digest)):
            return None
        return example.name if self.digest(example.name) in ("", row.digest) else None

    def _moved_namesake(self, row: Entry, taken: set[str], table: str) -> str | None:
        """A file's name finds it in another folder only if no name in the source recurs.

        A bare number does not: each folder may count from 1.
        """
        path = _path(row.file)
        namesakes = [name for name in self._by_file_name.get(path.name, []) if name not in taken]
        if len(self._by_file_name) == len(self._findable):
            if path.stem.isdecimal() and path.parent.name:
                namesakes = [n for n in namesakes if path.parent.name in _path(n).parent.parts]
            return next(iter(namesakes), None)
        folders = set(path.parent.parts)
        if deeper := [name for name in namesakes if folders < set(_path(name).parent.parts)]:
            raise UserError(
                f"{table}, line {row.line}: {row.file} is gone, and may have moved to "
                f"{some(deeper, 2)}. If so, put that name in the row. Otherwise remove the row."
            )
        return None

    def require_fit(self, found: Located, table: str, remedy: str) -> None:
        """For a table of which nothing applies. Raises UserError unless its photos are just gone."""
        if len(found.replaced) >= _MANY_ROWS:
            raise UserError(
                f"{table} is about other photos of the same names: {some(found.replaced)}. If they "
                "are the same photos, resized or saved again, empty its `digest` column."
            )
        if not found.stale or any(row.digest for row in found.stale):
            return
        forms = {_form(each) for name in self.examples for each in (name, _path(name).name)}
        if forms.isdisjoint(_form(row.file) for row in found.stale):
            files = some(row.file for row in found.stale)
            raise UserError(f"{table} lists files that the source lacks: {files}. {remedy}")


def _digest_of(example: Example) -> str:
    if not example.size:
        return ""
    try:
        content = images.read_limited(example.size, example.read)
    except (OSError, images.UnreadableImageError, *READ_ERRORS):
        return ""
    return f"sha256-{hashlib.sha256(content).hexdigest()[:20]}-{example.size}b"


def _size(digest: str) -> int:
    return int(digest.rpartition("-")[2].removesuffix("b"))


def _with_checked_digest(row: Entry, table: str) -> Entry:
    digest = row.digest.lower()
    if digest and not _DIGEST.fullmatch(digest):
        raise UserError(
            f"{table}, line {row.line}: {row.digest} is not a digest that `dogs-cats label` wrote. "
            "Empty the cell, or rename the column, and the row goes by the file's name."
        )
    return row._replace(digest=digest)


def _path(file: str) -> PurePosixPath:
    return PurePosixPath(file.replace("\\", "/"))


def _form(file: str) -> str:
    """What a file shares with its neighbours: its folder, or else its name without the numbers."""
    if folders := _path(file).parent.parts:
        return "/".join(folders) + "/"
    return re.sub(r"[0-9a-f]*[0-9][0-9a-f]*", "0", images.SUFFIXES.sub("", file.lower()))


def _follow_content(rows: list[Entry], copies: list[str], found: Located, table: str) -> None:
    """`rows` have one digest. `copies` are the photos with that digest and no row of their own."""
    while copies and len({(row.label, row.kind) for row in rows}) > 1:
        # The copies were told apart, so each row needs its own: the one of the most similar path.
        likeness = {(row, name): _shared_parts(row.file, name) for row in rows for name in copies}
        most = max(likeness.values())
        best = [pair for pair in likeness if likeness[pair] == most]
        row, name = best[0]
        if any((other == row) != (other_name == name) for other, other_name in best):
            raise UserError(
                f"{table} decides differently on {some(row.file for row in rows)}, which were "
                f"copies of one photo and have moved. Which is {some(copies)}? Put the new names "
                "in their rows."
            )
        found.follow(row, [name])
        rows.remove(row)
        copies.remove(name)
    if copies:
        found.follow(rows[0], copies)
    else:
        found.stale += rows


def _shared_parts(one: str, other: str) -> tuple[bool, int]:
    first, second = _path(one), _path(other)
    return first.name == second.name, len(set(first.parts) & set(second.parts))


def _notes(found: Located, table: str) -> list[str]:
    notes = []
    if found.moved:
        moves = (f"{old} to {new}" for new, old in found.moved.items())
        notes.append(f"{table} follows files that have moved: {some(moves, 3)}.")
    replaced = set(found.replaced)
    if gone := [row.file for row in found.stale if row.file not in replaced]:
        notes.append(f"{table} lists files that the source lacks: {some(gone)}.")
    if undecided := sorted(replaced - {name for name, _ in found.rows}):
        notes.append(
            f"{table} does not apply to {some(undecided)}: the file holds another photo than the "
            "row is about. If it was only edited or saved again, empty the row's `digest`."
        )
    return notes
