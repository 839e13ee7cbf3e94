"""Atomic writes, locks and the cache folder."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import platformdirs

from dogs_cats.base import signals, terminal

PARTIAL = ".partial"
RUN_MARKER = "run.json"
RECORDS_MARKER = "manifest.json"


def cache_folder() -> Path:
    chosen = os.environ.get("DOGS_CATS_CACHE") or platformdirs.user_cache_dir("dogs_cats", False)
    return Path(chosen).expanduser().absolute()


def cache_key(*parts: object) -> str:
    """A short name that changes when any of the JSON-like `parts` does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def read_marker(path: Path) -> dict[str, Any] | None:
    """The contents of `run.json` or `manifest.json`, or None unless this program wrote it."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) and content.get("made_by") == "dogs_cats" else None


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        with partial.open("wb") as file:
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


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Wait until no other process is making `path`. A killed holder releases the lock."""
    locks = cache_folder() / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    name = path.relative_to(cache_folder()) if path.is_relative_to(cache_folder()) else path
    lock = filelock.FileLock(locks / cache_key(str(name)))  # hosts may mount the cache anywhere
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        terminal.say(f"Waiting for another process, which is making {path}")
        with signals.interruptible():
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
