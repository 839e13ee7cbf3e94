"""A run's result files: whether each is whole, and keeping one that is about to be replaced."""

import itertools
import shutil
from pathlib import Path
from typing import Any

from dogs_cats.base import files, messages, tensor_files
from dogs_cats.base.errors import UserError
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runs.held_out import HeldOut


def faulty(run: RunFolder, summary: dict[str, Any]) -> list[Path]:
    """The files that `summary` lists and that are missing, cut short or damaged."""
    sizes = summary.get("file_sizes", {})
    paths = [run.path / name for name in [*summary["files"], run.metrics.name]]
    return [path for path in paths if not _is_whole(run, path, sizes.get(path.name))]


def _is_whole(run: RunFolder, path: Path, size: int | None) -> bool:
    try:
        if path == run.model:
            return bool(tensor_files.read(path)[1])
        if path == run.held_out:
            return bool(HeldOut.load(path))
        if size is not None:
            return path.stat().st_size >= size
        return path.read_bytes().endswith((b"\n", b"</html>"))
    except (FileNotFoundError, tensor_files.DamagedFileError, UserError):
        return False


def keep(run: RunFolder, path: Path) -> None:
    """Copy `path`, if it is there, to the run's `kept/` folder, under a name that is still free."""
    if path.exists():
        names = (run.kept / f"{path.stem}-{n}{path.suffix}" for n in itertools.count(1))
        kept = next(name for name in names if not name.exists())
        with path.open("rb") as old, files.atomic(kept) as copy:
            shutil.copyfileobj(old, copy)
        messages.say(f"The earlier {path.name} is kept as {kept}")


def keep_faulty(run: RunFolder) -> None:
    """Name the results that are about to be rebuilt, and keep those that a person may have edited."""
    try:
        found = faulty(run, run.read_summary())
    except UserError:
        found = [run.summary] if run.summary.exists() else []
    for path in found:
        if path != run.metrics:  # its own reader says what is lost
            messages.say(f"{path} is missing, cut short or damaged, and will be rebuilt")
        if path.suffix == ".csv":
            keep(run, path)
