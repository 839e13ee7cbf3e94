"""The photos that paths stand for: files, folders, archives, patterns, and tables that name photos."""

import errno
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from dogs_cats.base import tables
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key
from dogs_cats.data import images
from dogs_cats.sources import contents, table_source
from dogs_cats.sources.files import archives, locations
from dogs_cats.sources.files.archives import Explorer, Member
from dogs_cats.sources.tables import table
from dogs_cats.sources.tables.image_index import ImageIndex


@dataclass(frozen=True, slots=True)
class Photo:
    file: Member
    """Named as the user would type it, or as their table has it."""
    cells: Mapping[str, str] = field(default_factory=dict)
    """Of its row in that table, by heading."""

    def read(self) -> bytes:
        return images.read_limited(self.file.size, self.file.read)


@dataclass
class Inputs:
    photos: list[Photo] = field(default_factory=list)
    """A file that was given by name is among them, even if it proves to be no image."""
    tables: list[Member] = field(default_factory=list)
    """The tables that were given with photos, and that have no paths: their cells may be ids."""
    others: list[Member] = field(default_factory=list)
    """What else lies in the folders and archives."""


def find(
    paths: Sequence[str], explorer: Explorer, encoding: str | None, sorted_into: Path | None = None
) -> Inputs:
    """A table adds the photos that no other path gives. Copies in `sorted_into` are passed over."""
    found, listed = Inputs(), list[Photo]()
    texts = [text for path in paths for text in _expanded(path)]
    are_all_tables = all(map(_is_table, texts))
    for text in texts:
        path = _absolute(text)
        if not path.is_file() or archives.is_archive(path.name):
            _add_contents(found, text, explorer, encoding, sorted_into)
            continue
        file = archives.file_member(path, text)
        if _is_table(text):
            try:
                folder = Path(text).parent if len(texts) > 1 else None
                listed += list(_listed_in(path, folder, explorer, encoding))
                continue
            except UserError:
                if are_all_tables:
                    raise
                found.tables.append(file)
        found.photos.append(Photo(file))
    given = {photo.file.address for photo in found.photos}
    cells = {photo.file.address: photo.cells for photo in listed}
    found.photos = [Photo(each.file, cells.get(each.file.address, {})) for each in found.photos]
    found.photos += [photo for photo in listed if photo.file.address not in given]
    return found


def _absolute(text: str) -> Path:
    return Path(locations.absolute(text))


def _expanded(text: str) -> list[str]:
    return [text] if Path(text).expanduser().exists() else list(map(str, locations.matching(text)))


def _is_table(text: str) -> bool:
    return not images.SUFFIXES.search(text) and table_source.are_all_tables([_absolute(text)])


def _add_contents(
    found: Inputs, text: str, explorer: Explorer, encoding: str | None, sorted_into: Path | None
) -> None:
    """Of a folder or an archive."""
    given, root = Path(text).expanduser(), _absolute(text)
    members = explorer.members(given, encoding, every_link=True)
    if sorted_into and given.resolve() in sorted_into.resolve().parents:
        inside = sorted_into.resolve().relative_to(given.resolve()).as_posix()
        members = [member for member in members if not member.name.startswith(f"{inside}/")]
    for member in sorted(members, key=lambda each: natural_key(each.name)):
        name, address = str(Path(text) / member.name), (root / member.name).as_posix()
        file = replace(member, name=name, address=address)
        if contents.is_image(member) or contents.IMAGES_NOT_READ.search(member.name):
            found.photos.append(Photo(file))
        else:
            found.others.append(file)


def _listed_in(
    path: Path, folder: Path | None, explorer: Explorer, encoding: str | None
) -> Iterator[Photo]:
    """A photo for each row, named by its cell, after any `folder`. A missing one is unreadable."""
    command = "dogs-cats predict RUN"
    for sheet, column, files in table_source.named_files(path, encoding, explorer, command):
        index = ImageIndex({cell: cell for cell in files})
        if not (own := table.of_sheet(sheet, index, str(column + 1))):
            raise UserError(f"{sheet.name} names no photos. Head the column of paths `file`.")
        for line, cells in own.rows:
            file = files.get(cells[column]) or Member("", 0, _missing)
            name = tables.unescaped(cells[column])
            name = str(folder / name) if folder and name else name or f"{sheet.name}, line {line}"
            row = dict(zip(own.heading, map(tables.unescaped, cells), strict=True))
            yield Photo(replace(file, name=name), row)


def _missing() -> IO[bytes]:
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
