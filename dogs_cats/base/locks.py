"""Locks on files, which a killed holder does not keep.

They are the operating system's. Some cluster file systems have none, and there a lock is a lease:
a file that its holder keeps refreshing, and that another takes once it has stood still for a while.
"""

import errno
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import filelock

from dogs_cats.base import messages, signals

Lock = filelock.BaseFileLock
LEASE_SECONDS = 30.0
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def take(path: Path) -> Lock:
    """Waits for as long as another process holds it."""
    if not _acquires(lock := _lock(path), 0):
        with signals.interruptible():
            lock.acquire()
    return lock


def take_if_free(path: Path) -> Lock | None:
    lock = _lock(path)
    if _acquires(lock, 0):
        return lock
    if not isinstance(lock, filelock.SoftFileLease):
        return None
    messages.say(
        f"This file system has no locks. Watching {path} for {LEASE_SECONDS:.0f} seconds, to see "
        "whether its holder still runs."
    )
    with signals.interruptible():
        return lock if _acquires(lock, 1.2 * LEASE_SECONDS) else None


def _acquires(lock: Lock, seconds: float) -> bool:
    try:
        lock.acquire(timeout=seconds)
    except filelock.Timeout:
        return False
    return True


def _lock(path: Path) -> Lock:
    if _has_locks(path.parent):
        return filelock.FileLock(path, thread_local=False)

    def lost(_: Any) -> None:
        # As a kill would, which saved work survives. An orderly stop would write once more.
        sys.stderr.write(f"Error: this process lost the lock {path}. Run the command again.\n")
        os._exit(1)

    return filelock.SoftFileLease(
        path, lease_duration=LEASE_SECONDS, on_compromise=lost, thread_local=False
    )


def _has_locks(folder: Path) -> bool:
    """Whether the file system has locks.

    Without them, filelock would fail, or take a lock that a killed holder keeps for good.
    """
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(prefix=".", dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _NO_LOCKS:
                return False
            raise
    return True
