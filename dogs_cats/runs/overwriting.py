"""An output never replaces an input: the one check for every file that a command is told to write."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dogs_cats.base import cache, files, yaml_text
from dogs_cats.base.errors import UserError
from dogs_cats.config import Config, Data
from dogs_cats.data import images
from dogs_cats.runs.folder import RunFolder
from dogs_cats.sources import table_source
from dogs_cats.sources.files import archives, locations
from dogs_cats.sources.tables import sheets


@contextmanager
def guarded(
    out: Path | None,
    runs: Sequence[RunFolder] = (),
    inputs: Iterable[str | None] = (),
    is_submission: bool = False,
    is_for_editing: bool = False,
) -> Iterator[None]:
    """Around the writing of `out`. Raises UserError if that would replace what any command reads.

    `inputs` are the files, folders and patterns that the command reads besides `runs` and what
    those read. A file in one of the folders may be replaced only if it is our own earlier output.
    So may any file, if the output `is_for_editing`.
    """
    if out is None:
        yield
        return
    given = _local_paths([*inputs, *(text for run in runs for text in _read_by(run))])
    folders = [path for path in given if path.is_dir()]
    fixed = [path for path in given if path not in folders]
    if out.is_file() and images.SUFFIXES.search(out.name):  # perhaps a photo that a table lists
        for path in given:
            with suppress(UserError):
                fixed += table_source.files([path], None)
    fixed += [cache.folder() / kind for kind in cache.KINDS]
    if any(out.resolve().is_relative_to(path.resolve()) for path in fixed):
        raise _refusal(out, "is read by this command or by its run")
    if out.exists() and not (out.is_file() or out.is_dir()):
        raise _refusal(out, "is not an ordinary file")
    target = out.resolve()
    is_own_submission = is_submission and any(target == run.submission.resolve() for run in runs)
    if (owner := _run_with(target)) and not is_own_submission:
        raise _refusal(out, f"belongs to the run {owner}")
    if out.is_file() and (kind := _kind_of_input(out)):
        raise _refusal(out, f"is {kind}")
    if files.read_marker(target.parent / files.RECORDS_MARKER):
        folders.append(target.parent)
    holder = _holder(out, folders)
    if holder and not _receipt(out).exists():
        raise _refusal(out, f"is one of the files of {holder}, which is a source")
    if is_for_editing and out.is_file() and out.stat().st_size and not _receipt(out).exists():
        raise _refusal(out, "exists, and may hold your work")
    yield
    if is_for_editing or _holder(out, folders):
        files.write_text(_receipt(out), "")


def read_for(data: Data) -> list[str | None]:
    """The paths that these settings name."""
    return [*data.sources, data.exclude, data.corrections]


def _read_by(run: RunFolder) -> list[str | None]:
    found = [(run.marker() or {})["records"]]
    with suppress(UserError):  # an export needs no config
        config = run.read_config()
        found += [*read_for(config.data), *(option.weights for option in config.model.options)]
    return found


def _local_paths(texts: Iterable[str | None]) -> list[Path]:
    paths = []
    for text in filter(None, texts):
        with suppress(UserError):  # it is elsewhere, or gone
            paths += locations.matching(text)
    return paths + locations.label_files(paths)


def _run_with(path: Path) -> RunFolder | None:
    """The nearest run around `path`, if it keeps that name for a file of its own."""
    for folder in path.parents:
        if files.read_marker(folder / files.RUN_MARKER):
            run = RunFolder(folder)
            return run if any(map(path.is_relative_to, run.contents)) else None
    return None


def _kind_of_input(path: Path) -> str | None:
    """For a file that a person has made for this program. Its name does not matter."""
    if sheets.is_labels_file(path):
        return "a labels file of `dogs-cats label`"
    with suppress(UserError):  # it is not YAML
        content, _ = yaml_text.read(path)
        if isinstance(content, dict) and content.keys() & Config.model_fields.keys():
            return "a config"
    return None


def _holder(out: Path, folders: Sequence[Path]) -> Path | None:
    """The folder in which a reader would come upon the file `out`, by whatever links."""
    for folder in folders if out.is_file() else ():
        if any(path.exists() and path.samefile(out) for _, path in archives.walk(folder)):
            return folder
    return None


def _receipt(path: Path) -> Path:
    """A file in the cache that exists if this program wrote `path`, and nobody has edited it."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return cache.subfolder("outputs") / cache.key(str(path.resolve()), digest)


def _refusal(out: Path, reason: str) -> UserError:
    return UserError(f"{out} {reason}, so it is not replaced. Give the output another name.")
