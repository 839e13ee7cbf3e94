"""Every file in a folder or an archive, nested archives included, with nothing unpacked."""

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from dogs_cats.base import cache, files, messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.files import READ_ERRORS

MAX_NESTING = 3


_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz)$", re.IGNORECASE)
_JUNK = {"__macosx", "_ds_store", "thumbs.db", "desktop.ini", "__pycache__", "@eadir"}
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    """The path below the source, with forward slashes."""
    size: int
    open: Callable[[], IO[bytes]]

    def read(self, most: int = -1) -> bytes:
        with self.open() as file:
            return file.read(most)


def file_member(path: Path, name: str) -> Member:
    size = path.stat().st_size if path.exists() else 0  # a broken link fails when it is read
    return Member(name, size, lambda: path.open("rb"))


def is_archive(name: str) -> bool:
    return bool(_ARCHIVE_SUFFIX.search(name))


def unpacked_name(name: str) -> str:
    return _ARCHIVE_SUFFIX.sub("", name)


def _is_junk(name: str) -> bool:
    return name.startswith(".") or name.lower() in _JUNK or ".tfevents." in name


def walk(root: Path) -> list[tuple[str, Path]]:
    """(name, path) of each file below `root`, once each however links lead to it."""
    found: list[tuple[str, Path]] = []
    seen: set[str] = set()
    direct, linked = [("", root)], list[tuple[str, Path]]()
    while direct or linked:  # links come last, so that a file is known by its own path
        name, path = (direct or linked).pop()
        real = os.path.realpath(path)
        if real in seen:
            continue
        seen.add(real)
        if not os.path.isdir(real):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
            if path.is_file() or not path.exists():
                found.append((name, path))
        elif not name or not _is_ours(path):
            above = name and root.resolve().is_relative_to(real)  # a link out to a parent
            for entry in [] if above else sorted(path.iterdir(), reverse=True):
                if not _is_junk(entry.name):
                    text = os.fsencode(entry.name).decode(errors="backslashreplace")
                    queue = linked if entry.is_symlink() else direct
                    queue.append((f"{name}/{text}".lstrip("/"), entry))
    return sorted(found)


def _is_ours(folder: Path) -> bool:
    """Whether `folder` is this program's output, or a Python environment."""
    markers = (files.RUN_MARKER, files.RECORDS_MARKER)
    return (
        any(files.read_marker(folder / marker) for marker in markers)
        or (folder / "pyvenv.cfg").exists()
        or folder.absolute() == cache.folder()
    )


class Explorer(ExitStack):
    """Lists members, which stay readable until it is closed. Inner archives spool to `scratch`."""

    def __init__(self, scratch: Path | None = None) -> None:
        super().__init__()
        self._scratch = scratch or cache.folder()

    def members(self, source: Path) -> list[Member]:
        if source.is_dir():
            return self._expand([file_member(path, name) for name, path in walk(source)], 0)
        return self._expand(self._contents(file_member(source, str(source)), 0), 1)

    def _expand(self, members: list[Member], depth: int) -> list[Member]:
        known = {m.name: m for m in members if not is_archive(m.name)}
        archives = [m for m in members if m.name not in known]
        # The larger first: it may be the download that the others were unpacked from.
        for archive in sorted(archives, key=lambda m: (-m.size, m.name)):
            if depth >= MAX_NESTING:
                raise UserError(
                    f"{archive.name} lies in archives nested more than {MAX_NESTING} deep. "
                    "Unpack the outer ones first."
                )
            inner = self._expand(self._contents(archive, depth), depth + 1)
            _merge(known, inner, unpacked_name(archive.name))
        return sorted(known.values(), key=lambda member: member.name)

    def _contents(self, archive: Member, depth: int) -> list[Member]:
        try:
            file = self.enter_context(archive.open())
            start = file.read(512)
            file.seek(0)
            if start[:2] in _DECOMPRESSORS:
                found = _tar_members(self._spool(_DECOMPRESSORS[start[:2]](file), archive.name))
            elif start[257:262] == b"ustar":
                found = _tar_members(self._spool(file, archive.name) if depth else file)
            elif start.startswith(b"PK"):
                found = _zip_members(self._spool(file, archive.name) if depth else file)
            else:
                raise UserError(f"{archive.name} {_not_an_archive(start)}")
            named = [(re.split(r"[/\\]+", member.name), member) for member in found]
        except (*READ_ERRORS, gzip.BadGzipFile) as error:
            raise UserError(
                f"{archive.name} is damaged or only partly downloaded ({error}). Download it again."
            ) from None
        except (RuntimeError, NotImplementedError) as error:
            raise UserError(f"{archive.name} cannot be read: {error}. Unpack it first.") from None
        named = [([part for part in parts if part.strip(".")], member) for parts, member in named]
        return [
            replace(member, name="/".join(parts))
            for parts, member in named
            if parts and not any(map(_is_junk, parts))
        ]

    def _spool(self, stream: IO[bytes], name: str) -> IO[bytes]:
        """A plain copy, since every backward seek in a compressed stream starts from its top."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        copy = self.enter_context(tempfile.TemporaryFile(dir=self._scratch))  # noqa: SIM115
        with messages.progress(f"Opening {Path(name).name}", None, "bytes") as advance:
            while block := stream.read(2**20):
                advance(copy.write(block))
        copy.seek(0)
        return copy


def _merge(known: dict[str, Member], inner: list[Member], stem: str) -> None:
    """Add an archive's members as if unpacked, less those that already have been."""
    parent, _, own_name = stem.rpartition("/")
    beside, within = f"{parent}/".lstrip("/"), f"{stem}/"

    def plain(name: str) -> str:
        return re.sub(r"(?<![^/])([^/]+/)\1+", r"\1", name)  # train/train/ is train/

    present = {plain(name) for name in known}
    unpacked_beside = any(
        "/" in m.name and getattr(known.get(beside + m.name), "size", None) == m.size for m in inner
    )
    has_own_folder = all(member.name.startswith(f"{own_name}/") for member in inner)
    prefix = beside if unpacked_beside or has_own_folder else within
    for member in inner:
        if plain(prefix + member.name) not in present:
            known[prefix + member.name] = replace(member, name=prefix + member.name)


def _not_an_archive(start: bytes) -> str:
    if not start:
        return "is empty (0 bytes). Download or write it again."
    if re.search(rb"<(!doctype|html|head|body)", start, re.IGNORECASE):
        return (
            "is a web page (HTML), not an archive: most likely a login page. "
            "Sign in, accept the competition's rules, and download it again."
        )
    return "is not a zip, a tar or a TFRecord file. Give one of those, or a folder of images."


def _zip_members(file: IO[bytes]) -> Iterator[Member]:
    archive = zipfile.ZipFile(file)
    for info in archive.infolist():
        if info.flag_bits & 1:
            raise NotImplementedError("it is protected by a password")
        is_link = info.external_attr >> 28 == 0o12
        if not info.filename.endswith(("/", "\\")) and not is_link:
            yield Member(_zip_name(info), info.file_size, partial(archive.open, info))


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Names without the UTF-8 flag are UTF-8 all the same from macOS, and GBK from China."""
    if not info.flag_bits & 0x800 and not info.filename.isascii():
        for encoding in ("utf-8", "gbk"):
            try:
                return info.filename.encode("cp437").decode(encoding)
            except UnicodeError:
                continue
    return info.filename


def _tar_members(file: IO[bytes]) -> Iterator[Member]:
    archive = tarfile.open(fileobj=file, mode="r:", errors="backslashreplace")  # noqa: SIM115
    lock = threading.Lock()

    def read(info: tarfile.TarInfo) -> IO[bytes]:
        stream = archive.extractfile(info)
        assert stream is not None
        return io.BufferedReader(_Locked(stream, lock))

    for info in archive:
        if info.isfile():
            yield Member(info.name, info.size, partial(read, info))


class _Locked(io.RawIOBase):
    """One tar member. All share a file, whose position threads must not move under each other."""

    def __init__(self, stream: Any, lock: Any) -> None:
        self._stream, self._lock = stream, lock

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        with self._lock:
            return self._stream.readinto(buffer)
