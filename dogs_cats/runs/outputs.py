"""A run's result files: whether each is whole, and keeping one that is about to be replaced."""

import filecmp
import itertools
import shutil
import zlib
from pathlib import Path

from dogs_cats.base import files, messages, tensor_files
from dogs_cats.base.errors import UserError
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.summary import Summary
from dogs_cats.runs.folder import RunFolder


def faulty(run: RunFolder, summary: Summary) -> list[Path]:
    """The files that `summary` lists and that are missing, cut short or damaged."""
    sizes = summary.get("file_sizes", {})
    paths = [run.path / name for name in [*summary["files"], run.metrics.name]]
    return [path for path in paths if not _is_whole(run, path, sizes.get(path.name))]


def _is_whole(run: RunFolder, path: Path, size: int | None) -> bool:
    try:
        if path in (run.model, run.small_model, run.familiar, run.memory):
            return bool(tensor_files.read(path)[1])
        if path == run.held_out:
            HeldOut.load(path)  # it is empty in a run that had no labels
            return True
        if size is not None:
            return path.stat().st_size >= size
        return path.read_bytes().endswith((b"\n", b"</html>"))
    except (FileNotFoundError, tensor_files.DamagedFileError, UserError):
        return False


def keep(run: RunFolder, path: Path) -> None:
    """Copy `path` to the run's `kept/` folder, unless it is absent or already there."""
    copies = run.kept.glob(f"{path.stem}-*")
    if path.exists() and not any(filecmp.cmp(path, copy, shallow=False) for copy in copies):
        names = (run.kept / f"{path.stem}-{n}{path.suffix}" for n in itertools.count(1))
        kept = next(name for name in names if not name.exists())
        with path.open("rb") as old, files.atomic(kept) as copy:
            shutil.copyfileobj(old, copy)
        messages.say(f"The earlier {path.name} is kept as {kept}")


def listing(run: RunFolder, summary: Summary, written: list[Path]) -> Summary:
    """`summary`, with what shows a cut file, or a table that a person has edited."""
    return summary | {
        "files": [path.name for path in written],
        "file_sizes": {path.name: path.stat().st_size for path in [*written, run.metrics]},
        "table_checksums": {
            p.name: zlib.crc32(p.read_bytes()) for p in written if p.suffix == ".csv"
        },
    }


def prepare_to_replace(run: RunFolder) -> None:
    """Name the results that will be rebuilt, and keep the tables that may have been edited."""
    try:
        summary = run.read_summary()
        checksums, found = summary.get("table_checksums", {}), faulty(run, summary)
    except UserError:
        checksums, found = {}, [run.summary] if run.summary.exists() else []
    for path in found:
        if path != run.metrics:  # its own reader says what is lost
            messages.say(f"{path} is missing, cut short or damaged, and will be rebuilt")
    for table in (run.suspects, run.submission, run.held_out_table):
        if table.exists() and zlib.crc32(table.read_bytes()) != checksums.get(table.name):
            keep(run, table)
