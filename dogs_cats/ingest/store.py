"""Records for a source: found if they are up to date, else converted and published atomically."""

import os
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

from dogs_cats.base import cache, files, messages, signals, tables
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data
from dogs_cats.data import index, records
from dogs_cats.data.records import SPLITS, Records
from dogs_cats.ingest import converter
from dogs_cats.ingest.items import Item, Listing, check_ids, sample
from dogs_cats.ingest.layouts import label_tables
from dogs_cats.ingest.sources import archives, locations
from dogs_cats.ingest.sources.archives import Explorer
from dogs_cats.ingest.spool import Spool

Purpose = Literal["train", "evaluate", "submit"]
_CONVERTER_VERSION = 1  # raise it when the same source would give other records


def prepare_records(data: Data, out: Path | None = None, purpose: Purpose = "train") -> Records:
    """The records of `data.source`, in `out` or else in the cache.

    To `evaluate`, every labelled image is in the test split; to `submit`, the test images alone.
    """
    with signals.interruptible():
        paths = locations.locate(data)
        as_they_are = purpose == "train" and not out and not _chooses_images(data)
        own = records.open_records(paths[0]) if records.read_manifest(paths[0]) else None
        if own and len(paths) == 1 and as_they_are:
            found = own
        else:
            settings = data.model_dump(mode="json", exclude={"source", "sha256"})
            settings["exclude"] = sorted(_excluded(data))
            key = cache.key(_CONVERTER_VERSION, locations.fingerprint(paths), settings, purpose)
            folder = out.resolve() if out else cache.folder() / "records" / key
            cache.hold(folder)
            with cache.exclusive(folder):
                found = _reuse(folder, key) or _convert(paths, data, purpose, folder, key)
    for note in found.manifest["warnings"]:
        messages.warn(note)
    return found


def _chooses_images(data: Data) -> bool:
    return bool(data.max_images or data.classes or data.exclude or data.fold is not None)


def _excluded(data: Data) -> set[str]:
    if data.exclude is None:
        return set()
    path = Path(data.exclude).expanduser()
    if not path.is_file():
        raise UserError(
            f"data.exclude: {path} does not exist. Give a CSV file with a `file` column."
        )
    rows = [row for _, row in label_tables.read_rows(archives.file_member(path, str(path)))]
    headings = [[cell.lower() for cell in row] for row in rows]
    top = next((n for n, heading in enumerate(headings) if "file" in heading), -1)
    column = headings[top].index("file") if top >= 0 else 0
    return {tables.unescaped(row[column]) for row in rows[top + 1 :]} - {""}


def _exclude(listing: Listing, data: Data) -> None:
    names = _excluded(data)
    known = {item.name for item in listing.items if item.split != "test"}
    if unknown := sorted(names - known):
        problem = f"data.exclude lists files that the source lacks: {some(unknown)}."
        if not (names := names & known):
            raise UserError(f"{problem} Write them as suspects.csv does.")
        messages.warn(problem)
    if len(names) > len(known) / 2:
        raise UserError(
            f"data.exclude lists {len(names):,} of the {len(known):,} labelled images. suspects.csv "
            "ranks them all: keep only the rows of those that are wrong."
        )
    listing.items = [item for item in listing.items if item.name not in names]
    listing.left_out += [{"file": name, "reason": "is in data.exclude"} for name in sorted(names)]


def _reuse(folder: Path, key: str) -> Records | None:
    manifest = records.read_manifest(folder)
    if not manifest or manifest["source_key"] != key:
        return None
    try:
        found = records.open_records(folder)
    except UserError as error:
        messages.warn(f"Converting again, as the records are damaged: {error}")
        return None
    messages.say(f"Reusing the records in {folder}")
    return found


def _convert(paths: list[Path], data: Data, purpose: Purpose, folder: Path, key: str) -> Records:
    _check_replaceable(folder, paths)
    staging = folder.with_name(f".{folder.name}{files.PARTIAL}")
    replaced = folder.with_name(f".{folder.name}.old{files.PARTIAL}")
    shutil.rmtree(staging, ignore_errors=True)  # a killed conversion's
    staging.mkdir(parents=True)
    try:
        with Explorer(staging) as explorer, closing(Spool(staging)) as spool:
            listing = locations.listing(paths, data, explorer, spool)
            _exclude(listing, data)
            listed = len(listing.items)
            listing.items = _select(listing.items, data, purpose)
            manifest = converter.write_records(listing, data, spool, staging, purpose == "train")
        if data.max_images and len(listing.items) < listed:
            manifest["template"] = None
            manifest["warnings"].append(
                f"data.max_images keeps {len(listing.items):,} of {listed:,} images, test ones "
                "included. Remove it for a full run."
            )
        header = {"made_by": "dogs_cats", "format_version": records.FORMAT_VERSION}
        files.write_json(staging / files.RECORDS_MARKER, header | manifest | {"source_key": key})
        shutil.rmtree(replaced, ignore_errors=True)
        if folder.exists():
            folder.rename(replaced)
        staging.rename(folder)
        shutil.rmtree(replaced, ignore_errors=True)
    except OSError as error:
        error.filename = error.filename or str(folder)
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return records.open_records(folder)


def _check_replaceable(folder: Path, paths: list[Path]) -> None:
    if any(path.resolve().is_relative_to(folder) for path in paths):
        raise UserError(f"{folder} holds the source. Choose another folder for the records.")
    if folder.is_file() or folder == Path.cwd() or os.path.ismount(folder):
        raise UserError(f"{folder} cannot be replaced by a folder of records. Name a new folder.")
    manifest = records.read_manifest(folder)
    ours = {".DS_Store"}
    if manifest:
        ours |= {files.RECORDS_MARKER, index.FILE_NAME}
        ours |= {name for split in manifest["splits"].values() for name in split["files"]}
    others = sorted({path.name for path in folder.glob("*")} - ours)
    if others and folder.parent != (cache.folder() / "records"):
        raise UserError(
            f"{folder} already holds other files ({some(others, 3)}). Name a new or empty folder."
        )


def _select(items: list[Item], data: Data, purpose: Purpose) -> list[Item]:
    if purpose == "evaluate":
        chosen = [replace(item, split="test") for item in items if item.label is not None]
        if not chosen:
            raise UserError(
                "The source has no labelled images to score. Give a folder for each class, "
                "names like cat.0.jpg, or a CSV file of file and label."
            )
        return chosen
    if purpose == "submit":
        tests = [item for item in items if item.split == "test"] or items
        items = [replace(item, split="test", label=None) for item in tests]
    else:
        converter.check_classes(items)
    check_ids(item.name for item in items if item.split == "test" and item.label is None)
    return sample(items, data.max_images, data.split_seed) if data.max_images else items


def describe(found: Records) -> str:
    counts = ", ".join(f"{len(found.splits[name]):,} {name}" for name in SPLITS)
    return f"{counts} images; classes {some(found.classes, 10)}"
