"""`predict --sort-into`: copies of images, in a folder for each label."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from dogs_cats.base import files
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some

NO_LABEL = "no_label"
_OWN_FOLDERS = ("unsure", "unfamiliar", NO_LABEL)
_LONGEST_NAME = 200  # bytes; file systems allow 255, and a copy's name may grow
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def plain_name(text: str) -> str:
    """One visible name that any file system takes, and that leads to no other folder."""
    name = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]|^\.|[. ]$', "_", text) or "_"
    stem, suffix = Path(name).stem, Path(name).suffix[:10]
    while len(os.fsencode(name)) > _LONGEST_NAME:
        stem = stem[:-1]
        name = stem + suffix
    return f"_{name}" if _WINDOWS_DEVICE.match(name) else name


def numbered(stem: str, suffix: str = "") -> Iterable[str]:
    return itertools.chain([stem + suffix], (f"{stem} ({n}){suffix}" for n in itertools.count(2)))


class Sorter:
    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        if folder.exists() and not folder.is_dir():
            raise UserError(f"--sort-into: {folder} is a file. Name a folder.")
        self.folder, self.new_copies, self._claimed = folder, 0, set[Path]()
        self._folders: dict[str, str] = {}
        self._earlier = defaultdict(list)  # by size
        for path in filter(Path.is_file, folder.glob("*/*")):
            self._earlier[path.stat().st_size].append(path)
        taken = set(_OWN_FOLDERS)
        # A class whose name is plain already keeps it.
        for name in sorted(classes, key=lambda name: plain_name(name) != name):
            own = next(n for n in numbered(plain_name(name)) if n.casefold() not in taken)
            self._folders[name] = own
            taken.add(own.casefold())

    def add(
        self,
        file: str,
        content: bytes,
        labels: Sequence[str],
        reason: str,
        group: str | None = None,
    ) -> None:
        """An image with a `reason`, `unsure` or `unfamiliar`, goes into that folder alone.

        The copy's name starts with any `group`, since each group may have its own `front.jpg`.
        """
        name = Path(file).name
        if group and not name.startswith(group):
            name = f"{group}_{name}"
        folders = [reason] if reason else [self._folders.get(n, n) for n in labels] or [NO_LABEL]
        for path in self._earlier.get(len(content), ()):
            if path.parent.name not in folders and path.read_bytes() == content:
                raise UserError(
                    f"--sort-into: {file} is already there as {path}, but would now go into "
                    f"{some(folders)}. Name a new folder, so that no image is under two answers."
                )
        for folder in folders:
            self._copy(Path(plain_name(name)), content, self.folder / folder)

    def _copy(self, name: Path, content: bytes, folder: Path) -> None:
        if folder.is_symlink() or folder.is_file():
            raise UserError(f"--sort-into: {folder} is a link or a file. Name a new folder.")
        for path in (folder / each for each in numbered(name.stem, name.suffix)):
            if path in self._claimed:
                continue
            if not os.path.lexists(path):
                with files.atomic(path) as copy:
                    copy.write(content)
                self.new_copies += 1
            elif not (path.is_file() and path.read_bytes() == content):  # else an earlier copy
                continue
            self._claimed.add(path)
            return
