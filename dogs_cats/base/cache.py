"""The cache that runs share: where it is, who is making or using an entry, and pruning it.

An entry is a folder, `KIND/KEY`. A killed process keeps none of its locks.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from dogs_cats.base import locks, messages

KINDS = ("records", "features", "backbones", "downloads", "drawn")
UNSENT = ".unsent"
"""An entry with a file of this name may hold the only copy of some work, and is never pruned."""
# DOGS_CATS_CACHE may name a folder that also holds the user's files, so only these are ours.
_OUR_NAME = re.compile(r"\.?(?P<key>[0-9a-f]{24})(\.old)?(\.partial)?|cartoons-\d+-\d+\.zip")
_held_until_exit: dict[Path, locks.Lock] = {}
_held: ContextVar[dict[Path, locks.Lock]] = ContextVar("held", default=_held_until_exit)


def folder() -> Path:
    """The cache's folder. It holds photos, so it is made private unless the user made it."""
    chosen = os.environ.get("DOGS_CATS_CACHE")
    path = Path(chosen or platformdirs.user_cache_dir("dogs_cats", False)).expanduser().absolute()
    if not chosen or not os.path.exists(path):  # noqa: PTH110 (this one never raises)
        _make_private(path)
    return path


def _make_private(path: Path) -> None:
    with suppress(OSError):  # not every command needs a cache, and a write names the cause
        path.mkdir(0o700, parents=True, exist_ok=True)
        if path.stat().st_mode & 0o077:
            path.chmod(0o700)


def subfolder(name: str) -> Path:
    """A private place to write in, even if others can read the folder that the user gave."""
    _make_private(path := folder() / name)
    return path


def key(*parts: object) -> str:
    """A short name that changes when any of the JSON-like `parts` does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def _lock_path(path: Path) -> Path:
    place = subfolder("locks")
    place.mkdir(parents=True, exist_ok=True)  # raises, if the cache cannot be written
    # By its name within the cache, since hosts may mount that anywhere.
    return place / key(str(path.relative_to(folder()) if path.is_relative_to(folder()) else path))


def _is_read_only() -> bool:
    """Such a cache takes no locks, and serves as long as it has all that is needed."""
    return not os.access(folder(), os.W_OK) and not os.access(folder() / "locks", os.W_OK)


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Wait until no other process is making or pruning `path`."""
    if _is_read_only():
        yield
        return
    lock_path = _lock_path(path)
    if not (lock := locks.take_if_free(lock_path)):
        messages.say(f"Waiting for another process, which is making {path} and holds {lock_path}")
        lock = locks.take(lock_path)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def holding() -> Iterator[None]:
    """What is held inside the block is let go at its end. Outside one, it is held until exit."""
    leases: dict[Path, locks.Lock] = {}
    before = _held.set(leases)
    try:
        yield
    finally:
        _held.reset(before)
        for lease in leases.values():
            lease.release()
            Path(lease.lock_file).unlink(missing_ok=True)


def hold(entry: Path) -> None:
    """Keep `entry` from being pruned, and count it as used now. Call it before looking inside."""
    if entry.parent.parent == folder() and entry not in _held.get() and not _is_read_only():
        with exclusive(entry):  # so that no pruning is half done
            lease = locks.take(Path(f"{_lock_path(entry)}.{uuid.uuid4().hex}"))
        _held.get()[entry] = lease
        if entry.parent.name in KINDS:
            subfolder(entry.parent.name)
        mark_used(entry)


def mark_used(path: Path) -> None:
    with suppress(OSError):  # it may be not made yet, or another user's
        os.utime(path)


@contextmanager
def _claimed(entry: Path) -> Iterator[bool]:
    """Whether nobody is making or holding `entry`. If so, nobody can start to inside the block."""
    path = _lock_path(entry)
    if not (lock := locks.take_if_free(path)):
        yield False
        return
    try:
        yield all(map(_is_abandoned, path.parent.glob(f"{path.name}.{'?' * 32}")))
    finally:
        lock.release()


def _is_abandoned(lease: Path) -> bool:
    """Whether the lease's holder was killed. Such a lease is deleted."""
    if lock := locks.take_if_free(lease):
        lock.release()
        lease.unlink(missing_ok=True)
    return bool(lock)


@dataclass(frozen=True)
class Piece:
    """What is pruned at one go: an entry, or a file of features, as many data sets share those."""

    kind: str
    entry: Path
    path: Path
    size_bytes: int
    used_at: float
    """In seconds since 1970."""


def pieces() -> list[Piece]:
    """All that the cache holds, the longest unused first."""
    found = []
    for kind in KINDS:
        for path in (folder() / kind).glob("*"):
            if name := _OUR_NAME.fullmatch(path.name):
                entry = path.with_name(name["key"] or path.name)  # the owner of a half-made one
                for part in list(path.glob("*")) if kind == "features" else [path]:
                    with suppress(FileNotFoundError):  # a run has just renamed it
                        found.append(Piece(kind, entry, part, _size(part), part.stat().st_mtime))
    return sorted(found, key=lambda piece: piece.used_at)


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def in_use(entry: Path) -> bool:
    with _claimed(entry) as free:
        return not free


def prune(used_before: float, max_bytes: float) -> list[Piece]:
    """Delete what was last used before that time, then the longest unused until the rest fits.

    What a running command uses is spared, and so is unsent work. Returns what was deleted.
    """
    found, deleted = pieces(), []
    size = sum(piece.size_bytes for piece in found)
    for piece in found:
        if piece.used_at >= used_before and size <= max_bytes:
            break
        with _claimed(piece.entry) as free:
            if free and not (piece.entry / UNSENT).exists():
                _delete(piece)
                deleted.append(piece)
                size -= piece.size_bytes
    return deleted


def _delete(piece: Piece) -> None:
    if piece.path.is_dir():
        # Renamed first, so that a kill cannot leave half an entry that looks whole.
        doomed = piece.entry.with_name(f".{piece.entry.name}.old.partial")
        if doomed != piece.path:
            shutil.rmtree(doomed, ignore_errors=True)
            piece.path.rename(doomed)
        shutil.rmtree(doomed)
    else:
        piece.path.unlink(missing_ok=True)
        with suppress(OSError):
            piece.entry.rmdir()  # if that was its last file
