"""Bytes set aside on disk, so that memory does not grow with the number of images."""

import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path


class Spool:
    """One nameless file, which any thread may add to and read back in any order."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock, self._size = threading.Lock(), 0

    def add(self, data: bytes) -> Callable[[], bytes]:
        """Returns the function that reads `data` back."""
        with self._lock:
            self._file.seek(self._size)
            self._size += self._file.write(data)
            return partial(self._read, self._size - len(data), len(data))

    def _read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def close(self) -> None:
        self._file.close()
