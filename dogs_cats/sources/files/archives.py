"""Every file in a folder or an archive, nested archives included, with nothing unpacked."""

import bz2
import gzip
import io
import lzma
import os
import posixpath
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, cast

from dogs_cats.base import cache, decoding, files, messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.files import READ_ERRORS
from dogs_cats.sources.spool import Spool, Window

MAX_NESTING = 3
OTHER_ARCHIVES = re.compile(r"\.(7z|rar|zst|z01|(zip|7z|tar|gz)\.0+1)$", re.IGNORECASE)
UNPACK_FIRST = "Only zip and tar archives are read, so unpack it first, as with 7-Zip."

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz)$", re.IGNORECASE)
_JUNK = {"__macosx", "_ds_store", "thumbs.db", "desktop.ini", "__pycache__", "@eadir"}
_MOST_OPEN_FILES = 32
_LONGEST_PATH = 4096
_UTF8_FLAG, _UNIX = 0x800, 3  # in a zip's headers
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    """The path below the source, with forward slashes."""
    size: int
    open: Callable[[], IO[bytes]]
    address: str = ""
    """Its whole path on this machine, through any archives: `/data/photos.zip/cat/1.jpg`."""

    def read(self, most: int = -1) -> bytes:
        with self.open() as file:
            return file.read(most)


@dataclass(frozen=True, slots=True)
class _Link:
    """A link in an archive. Both paths start at the archive's top."""

    name: str
    target: str


def file_member(path: Path, name: str) -> Member:
    size = path.stat().st_size if path.exists() else 0  # a broken link fails when it is read
    return Member(name, size, lambda: path.open("rb"), path.as_posix())


def is_archive(name: str) -> bool:
    return bool(_ARCHIVE_SUFFIX.search(name))


def unpacked_name(name: str) -> str:
    return _ARCHIVE_SUFFIX.sub("", name)


def _is_junk(name: str) -> bool:
    return name.startswith(".") or name.lower() in _JUNK or ".tfevents." in name


def walk(root: Path, every_link: bool = False) -> list[tuple[str, Path]]:
    """(name, path) of each file below `root`: once, or with `every_link` under each of its names."""
    found: list[tuple[str, Path]] = []
    seen: set[str] = set()
    direct, linked = [("", root)], list[tuple[str, Path]]()
    while direct or linked:  # links come last, so that a file is known by its own path
        name, path = (direct or linked).pop()
        real = os.path.realpath(path)
        if real in seen and (not every_link or _could_loop(root, path)):
            continue
        seen.add(real)
        if not os.path.isdir(real):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
            if path.is_file() or not path.exists():
                found.append((name, path))
        elif not name or not _is_ours(path):
            above = name and root.resolve().is_relative_to(real)  # a link out to a parent
            for entry in [] if above else sorted(path.iterdir(), reverse=True):
                if not _is_junk(entry.name):
                    text = os.fsencode(entry.name).decode(errors=decoding.KEEP_BYTES)
                    queue = linked if entry.is_symlink() else direct
                    queue.append((f"{name}/{text}".lstrip("/"), entry))
    return sorted(found)


def _could_loop(root: Path, path: Path) -> bool:
    """Whether `path` links to a folder that holds it, or is a second link to a folder on its way."""
    if not (path.is_symlink() and os.path.isdir(path)):  # noqa: PTH112
        return False
    above = (root / folder for folder in path.relative_to(root).parents[:-1])
    return path.parent.resolve().is_relative_to(path.resolve()) or any(map(Path.is_symlink, above))


def _is_ours(folder: Path) -> bool:
    """Whether `folder` is this program's output, or a Python environment."""
    markers = (files.RUN_MARKER, files.RECORDS_MARKER, files.MAPS_MARKER)
    return (
        any(files.read_marker(folder / marker) for marker in markers)
        or (folder / "pyvenv.cfg").exists()
        or folder.absolute() == cache.folder()
    )


class Explorer(ExitStack):
    """Lists members, which stay readable until it is closed. Inner archives spool to `scratch`.

    It keeps few files open, however many archives there are: ImageNet has a tar for each class.
    """

    def __init__(self, scratch: Path | None = None) -> None:
        super().__init__()
        self._scratch = scratch or cache.folder()
        self._files_left = _MOST_OPEN_FILES

    def members(
        self, source: Path, encoding: str | None = None, every_link: bool = False
    ) -> list[Member]:
        """`encoding` is that of the names in zips that do not state theirs.

        A file is listed once, or with `every_link` also under the name of each link to it.
        """
        self._encoding, self._every_link = encoding, every_link
        if source.is_dir():
            found = walk(source, every_link)
            return self._expand([file_member(path, name) for name, path in found], 0)
        return self._expand(self._contents(file_member(source, str(source)), 0), 1)

    def _expand(self, members: list[Member], depth: int) -> list[Member]:
        known = {m.name: m for m in members if not is_archive(m.name)}
        archives = [m for m in members if m.name not in known]
        present = {_without_doubled_folders(name) for name in known} if archives else set()
        # The larger first: it may be the download that the others were unpacked from.
        for archive in sorted(archives, key=lambda m: (-m.size, m.name)):
            if depth >= MAX_NESTING:
                raise UserError(
                    f"{archive.name} lies in archives nested more than {MAX_NESTING} deep. "
                    "Unpack the outer ones first."
                )
            inner = self._expand(self._contents(archive, depth), depth + 1)
            _merge(known, present, inner, unpacked_name(archive.name))
        return sorted(known.values(), key=lambda member: member.name)

    def _contents(self, archive: Member, depth: int) -> list[Member]:
        try:
            start = archive.read(512)
            if start[:2] in _DECOMPRESSORS:
                with archive.open() as file:
                    inflated = self._copy(_DECOMPRESSORS[start[:2]](file), archive.name)
                found = _tar_members(inflated)
            elif start[257:262] == b"ustar":
                found = _tar_members(self._window(archive, depth))
            elif start.startswith(b"PK"):
                found = _zip_members(self._window(archive, depth), self._encoding)
            else:
                raise UserError(f"{archive.name} {_not_an_archive(start)}")
            entries = list(found)
            members = [each for each in entries if isinstance(each, Member)]
            if self._every_link:
                members += _followed([each for each in entries if isinstance(each, _Link)], members)
            named = [(re.split(r"[/\\]+", member.name), member) for member in members]
        except (*READ_ERRORS, gzip.BadGzipFile) as error:
            raise UserError(
                f"{archive.name} is damaged or only partly downloaded ({error}). Download it again."
            ) from None
        except (RuntimeError, NotImplementedError) as error:
            raise UserError(f"{archive.name} cannot be read: {error}. Unpack it first.") from None
        named = [([part for part in parts if part.strip(".")], member) for parts, member in named]
        return [
            Member("/".join(parts), member.size, member.open, "/".join([archive.address, *parts]))
            for parts, member in named
            if parts and not any(map(_is_junk, parts))
        ]

    def _window(self, archive: Member, depth: int) -> Window:
        """The archive's bytes, to be read in any order."""
        if depth == 0 and self._files_left:
            self._files_left -= 1
            return Window.of_file(self.enter_context(archive.open()), archive.size)
        if depth == 0:
            return Window(partial(_open_and_read, archive), 0, archive.size)
        file = archive.open()
        if isinstance(file, io.BufferedReader) and isinstance(file.raw, Window):
            return cast(Window, file.detach())  # it lies in a tar, so it is plain already
        with file:
            return self._copy(file, archive.name)

    def _copy(self, stream: IO[bytes], name: str) -> Window:
        """A plain copy, since every backward seek in a compressed stream starts from its top."""
        with messages.progress(f"Opening {Path(name).name}", None, "bytes") as advance:
            return self.spool.add_stream(stream, advance)

    @cached_property
    def spool(self) -> Spool:
        """Scratch space that lasts as long as the members do."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        return self.enter_context(closing(Spool(self._scratch)))


def _followed(links: list[_Link], members: list[Member]) -> Iterator[Member]:
    """Each link that leads to one of `members`, as that file under the link's name."""
    by_name = {posixpath.normpath(member.name): member for member in members}
    targets = {posixpath.normpath(link.name): posixpath.normpath(link.target) for link in links}
    for link in links:
        name, passed = posixpath.normpath(link.name), set[str]()
        while name in targets and name not in passed:
            passed.add(name)
            name = targets[name]
        if name in by_name:
            yield replace(by_name[name], name=link.name)


def _open_and_read(member: Member, offset: int, size: int) -> bytes:
    with member.open() as file:
        file.seek(offset)
        return file.read(size)


def _without_doubled_folders(name: str) -> str:
    return re.sub(r"(?<![^/])([^/]+/)\1+", r"\1", name)  # train/train/ is train/


def _merge(known: dict[str, Member], present: set[str], inner: list[Member], stem: str) -> None:
    """Adds an archive's members as if unpacked, less those that are `present` already."""
    parent, _, own_name = stem.rpartition("/")
    beside, within = f"{parent}/".lstrip("/"), f"{stem}/"
    unpacked_beside = any(
        "/" in m.name and getattr(known.get(beside + m.name), "size", None) == m.size for m in inner
    )
    has_own_folder = all(member.name.startswith(f"{own_name}/") for member in inner)
    prefix = beside if unpacked_beside or has_own_folder else within
    plain_names = [_without_doubled_folders(prefix + member.name) for member in inner]
    for member, plain in zip(inner, plain_names, strict=True):
        if plain not in present:
            known[prefix + member.name] = replace(member, name=prefix + member.name)
    present.update(plain_names)


def _not_an_archive(start: bytes) -> str:
    if not start:
        return "is empty (0 bytes). Download or write it again."
    if re.search(rb"<(!doctype|html|head|body)", start, re.IGNORECASE):
        return (
            "is a web page (HTML), not an archive: most likely a login page. "
            "Sign in, accept the competition's rules, and download it again."
        )
    if start.startswith((b"7z\xbc\xaf", b"Rar!")):
        return f"is a 7z or RAR archive. {UNPACK_FIRST}"
    return "is not a zip, a tar or a TFRecord file. Give one of those, or a folder of images."


def _zip_members(file: Window, encoding: str | None) -> Iterator[Member | _Link]:
    archive = zipfile.ZipFile(file)
    # Its `metadata_encoding` would refuse the whole zip for one name, even of a file not used.
    raw_names = {
        info: info.orig_filename.encode("cp437")
        for info in archive.infolist()
        if not info.flag_bits & _UTF8_FLAG and not info.filename.isascii()
    }
    if all(i.create_system == _UNIX and decoding.is_utf8(raw) for i, raw in raw_names.items()):
        encoding = None  # macOS writes UTF-8 without the flag; the setting is for a table
    for info in archive.infolist():
        if info.flag_bits & 1:
            raise NotImplementedError("it is protected by a password")
        name = decoding.text(raw_names[info], encoding) if info in raw_names else info.filename
        if info.external_attr >> 28 == 0o12:
            with archive.open(info) as link:
                target = decoding.text(link.read(_LONGEST_PATH), encoding)
            yield _Link(name, posixpath.join(posixpath.dirname(name), target))
        elif not name.endswith(("/", "\\")):
            yield Member(name, info.file_size, partial(archive.open, info))


def _tar_members(file: Window) -> Iterator[Member | _Link]:
    def read(offset: int, size: int) -> IO[bytes]:
        return io.BufferedReader(file.part(offset, size))

    with tarfile.open(fileobj=file, mode="r:", errors=decoding.KEEP_BYTES) as archive:
        for info in archive:
            if info.issparse():
                raise NotImplementedError(f"{info.name} is stored as a sparse file")
            if info.isfile():
                yield Member(info.name, info.size, partial(read, info.offset_data, info.size))
            elif info.islnk():
                yield _Link(info.name, info.linkname)
            elif info.issym():
                yield _Link(info.name, posixpath.join(posixpath.dirname(info.name), info.linkname))
