"""Atomic writes, and the marks by which this program knows its own folders."""

import glob
import json
import lzma
import os
import shutil
import tarfile
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

PARTIAL = ".partial"
PRIVATE_MODE = 0o600
RUN_MARKER = "run.json"
RECORDS_MARKER = "manifest.json"
MAPS_MARKER = ".heat_maps.json"
READ_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)
"""What reading from a damaged archive raises."""


def read_marker(path: Path) -> dict[str, Any] | None:
    """The contents of a marker such as `run.json`, or None unless this program wrote it."""
    try:
        return parse_marker(path.read_bytes())
    except (OSError, ValueError):
        return None


def parse_marker(text: bytes) -> dict[str, Any] | None:
    try:
        content = json.loads(text)
    except ValueError:
        return None
    return content if isinstance(content, dict) and content.get("made_by") == "dogs_cats" else None


@contextmanager
def atomic(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on disk.

    It keeps the permissions of the file that it replaces, unless it is `private`: for its owner alone.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        if private:
            partial.touch(PRIVATE_MODE)
        with partial.open("wb") as file:
            if not private:
                with suppress(OSError):  # no such file yet, or a disk without permissions
                    shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path, name: str = "") -> None:
    """What killed writers left of the file `name`, or of any file. No writer may be at work."""
    for path in folder.glob(f".{glob.escape(name) or '*'}.{'?' * 8}{PARTIAL}"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
