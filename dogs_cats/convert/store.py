"""Records for a source: found if they are up to date, else converted and published atomically."""

import os
import shutil
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from dogs_cats import tasks
from dogs_cats.base import cache, files, messages, signals
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data
from dogs_cats.convert import cleaning, converter, leaks
from dogs_cats.data import index, records
from dogs_cats.data.manifest import Manifest
from dogs_cats.data.records import SPLITS, Records, Related
from dogs_cats.sources import checks, contents, corrections, label_sets, table_source, unlabelled
from dogs_cats.sources.examples import Example, ExampleTable, lacks_label, sample
from dogs_cats.sources.files import locations
from dogs_cats.sources.files.archives import Explorer
from dogs_cats.sources.spool import Spool

Purpose = Literal["train", "evaluate", "submit", "distill"]
_CONVERTER_VERSION = 11  # raise it when the same source would give other records
_KEYS_THAT_DO_NOT_SHAPE_RECORDS = {"source", "sha256", "positive_class", "descriptions"}


def training_records(data: Data, related: Related | None = None) -> Records:
    """As `prepare_records`, but for `data.target`; and every fold shares one conversion.

    Of a source with no labels, they hold a sample of the photos, and the classes of `data.classes`.
    """
    whole = data.model_copy(update={"fold": "all"}) if isinstance(data.fold, int) else data
    return for_training(prepare_records(whole, needs_labels=False), data, related)


def for_training(stored: Records, data: Data, related: Related | None) -> Records:
    """`stored`, with the run's task, its fold, and the groups of the `related` photos it found."""
    found = for_target(stored, data).with_related(related)
    if isinstance(data.fold, int) and not found.splits["validation"]:
        return fold_of(found, data)
    return found


def for_target(stored: Records, data: Data) -> Records:
    labels = np.concatenate([stored.splits[name].labels for name in ("train", "validation")])
    numbers = stored.label_numbers
    order = stored.manifest.class_order or sorted(numbers, key=numbers.__getitem__)
    return stored.with_task(tasks.for_target(stored.task, labels, data, order))


def fold_of(records: Records, data: Data) -> Records:
    """`records`, which hold nothing out, with `data.fold` as their validation split."""
    names, labels = records.splits["train"].names, label_sets.of_records(records, "train")
    return records.holding_out(leaks.hold_out(names, labels, records.groups("train"), data))


def unlabelled_records(labelled: Records, data: Data, most: int) -> Records | None:
    """Records of the unlabelled training photos that `labelled` left out, as their test split."""
    if not any(map(lacks_label, labelled.manifest.skipped)):
        return None
    settings = {
        "fold": None,
        "max_images": most,
        "max_skipped_fraction": 1.0,
        "pixel_range": labelled.pixel_range,
    }
    found = prepare_records(data.model_copy(update=settings), purpose="distill")
    return found if found.splits["test"] else None


def prepare_records(
    data: Data, out: Path | None = None, purpose: Purpose = "train", needs_labels: bool = True
) -> Records:
    """The records of `data.source`, in `out` or else in the cache.

    To `evaluate`, every labelled image is in the test split; to `submit`, the test images alone;
    to `distill`, the unlabelled training images.
    """
    with signals.interruptible():
        paths = locations.locate(data)
        own = records.open_records(paths[0]) if Manifest.read(paths[0]) else None
        if own and own.pixel_range and data.pixel_range not in (None, own.pixel_range):
            raise UserError(
                f"data.pixel_range: the records in {own.folder} are scaled already, by "
                f"{list(own.pixel_range)}. Convert their source again, or remove the setting."
            )
        if (
            own
            and len(paths) == 1
            and purpose == "train"
            and not out
            and _can_train_as_they_are(own, data)
        ):
            found = own
        else:
            settings = data.model_dump(mode="json", exclude=_KEYS_THAT_DO_NOT_SHAPE_RECORDS)
            if data.shards is None:  # so that records that were written without the key are found
                del settings["shards"]
            if data.answer_per == "image":  # likewise
                del settings["answer_per"]
            # The tables' paths stay in the key too, since the records' notes name them.
            settings["tables"] = corrections.cache_key(data)
            state = locations.fingerprint(paths + table_source.files(paths, data.encoding))
            key = cache.key(_CONVERTER_VERSION, state, settings, purpose)
            folder = out.resolve() if out else cache.folder() / "records" / key
            cache.hold(folder)
            job = _Job(paths, data, purpose, folder, key, needs_labels)
            with cache.exclusive(folder):
                found = _reuse(job) or _convert(job)
    for line in found.manifest.reading:
        messages.say(line)
    for line in found.manifest.warnings:
        messages.warn(line)
    return found


@dataclass(frozen=True)
class _Job:
    paths: list[Path]
    data: Data
    purpose: Purpose
    folder: Path
    key: str
    needs_labels: bool

    def listing(self, explorer: Explorer) -> tuple[ExampleTable, bool]:
        """The source's examples, and whether the run must go by the classes' names alone."""
        found = contents.find(self.paths, self.data, explorer)
        for_training = self.purpose in ("train", "distill")
        listed = contents.examples(found, self.data, explorer.spool, for_training)
        return listed, not self.needs_labels and unlabelled.is_for_names(listed, found, self.data)


def _can_train_as_they_are(own: Records, data: Data) -> bool:
    """Whether records of our own can be trained on as they are."""
    needs_split = data.validation_fraction and not own.splits["validation"]
    chooses = needs_split or data.max_images or data.exclude or data.fold is not None
    edits = data.classes or data.corrections or data.group_pattern or data.group_column
    renames = data.rename not in (None, own.manifest.rename)
    retypes = own.manifest.numbers and data.target != "number"
    reshards = data.shards not in (None, len(own.splits["train"].files))
    checks_groups = data.answer_per == "group"
    return not (chooses or edits or renames or retypes or reshards or checks_groups)


def _reuse(job: _Job) -> Records | None:
    manifest = Manifest.read(job.folder)
    if not manifest or manifest.source_key != job.key:
        return None
    if _fault_has_passed(job, manifest):
        messages.say("Converting again, as files that were skipped can be read now.")
        return None
    try:
        found = records.open_records(job.folder)
    except UserError as error:
        messages.warn(f"Converting again, as the records are damaged: {error}")
        return None
    if job.needs_labels and not found.has_labels:
        return None  # converting says what is missing
    messages.say(f"Reusing the records in {job.folder}")
    return found


def _fault_has_passed(job: _Job, manifest: Manifest) -> bool:
    """Tries again what was skipped for a read error, a missing permission or a missing extra."""
    names = {e.get("name", e["file"]) for e in manifest.skipped if e.get("may_pass")}
    if not names:
        return False
    with Explorer() as explorer:
        listing, _ = job.listing(explorer)
        tries = (
            cleaning.try_example(example, None)
            for example in listing.examples
            if example.name in names
        )
        return any(not isinstance(result, str) for result in tries)


def _convert(job: _Job) -> Records:
    folder = job.folder
    _check_replaceable(folder, job.paths)
    staging = folder.with_name(f".{folder.name}{files.PARTIAL}")
    replaced = folder.with_name(f".{folder.name}.old{files.PARTIAL}")
    shutil.rmtree(staging, ignore_errors=True)  # a killed conversion's
    staging.mkdir(parents=True)
    try:
        with Explorer(staging) as explorer, closing(Spool(staging)) as spool:
            listing, is_for_names = job.listing(explorer)
            write = _write_unlabelled if is_for_names else _write_selected
            manifest = write(listing, job, spool, staging)
        replace(manifest, source_key=job.key).write(staging)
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


def _write_selected(listing: ExampleTable, job: _Job, spool: Spool, folder: Path) -> Manifest:
    data, listed = job.data, len(listing.examples)
    if job.purpose == "distill":
        photos = [replace(each, split="test") for each in unlabelled.among_labelled(listing, data)]
        manifest = converter.write_records(ExampleTable(photos), data, spool, folder, False)
        return replace(manifest, reading=[])
    listing.examples = _select(listing, data, job.purpose)
    if job.purpose != "train":
        listing.unused_columns = []  # the advice on them is about training's held_out.csv
    manifest = converter.write_records(listing, data, spool, folder, job.purpose == "train")
    if data.max_images and len(listing.examples) < listed:
        note = (
            f"data.max_images keeps {len(listing.examples):,} of {listed:,} images, test ones "
            "included. Remove it for a full run."
        )
        return replace(manifest, template=None, warnings=[*manifest.warnings, note])
    return manifest


def _write_unlabelled(listing: ExampleTable, job: _Job, spool: Spool, folder: Path) -> Manifest:
    listing.reading = unlabelled.reading_lines(listing, job.data)
    listing.examples = unlabelled.sample(listing, job.data)
    manifest = converter.write_records(listing, job.data, spool, folder, for_training=False)
    if not manifest.splits:
        raise UserError(f"None of the photos can be read, such as {listing.examples[0].name}.")
    return replace(manifest, classes=unlabelled.classes(job.data), template=None)


def _check_replaceable(folder: Path, paths: list[Path]) -> None:
    if any(path.resolve().is_relative_to(folder) for path in paths):
        raise UserError(f"{folder} holds the source. Choose another folder for the records.")
    if folder.is_file() or folder == Path.cwd() or os.path.ismount(folder):
        raise UserError(f"{folder} cannot be replaced by a folder of records. Name a new folder.")
    manifest = Manifest.read(folder)
    ours = {".DS_Store"}
    if manifest:
        ours |= {files.RECORDS_MARKER, index.FILE_NAME}
        ours |= {name for split in manifest.splits.values() for name in split.files}
    others = sorted({path.name for path in folder.glob("*")} - ours)
    if others and folder.parent != (cache.folder() / "records"):
        raise UserError(
            f"{folder} already holds other files ({some(others, 3)}). Name a new or empty folder."
        )


def _select(listing: ExampleTable, data: Data, purpose: Purpose) -> list[Example]:
    examples = listing.examples
    if purpose == "evaluate":
        chosen = [
            replace(example, split="test") for example in examples if example.label is not None
        ]
        if not chosen:
            raise UserError(
                "The source has no labelled images to score. Give a folder for each class, "
                f"names like cat.0.jpg, or a table of file and label.\n{listing.label_advice}".strip()
            )
        checks.for_scoring(replace(listing, examples=chosen), data)
        return chosen
    if purpose == "submit":
        tests = [example for example in examples if example.split == "test"] or examples
        examples = [replace(example, split="test", label=None) for example in tests]
        checks.check_ids(examples, data)
    else:
        checks.for_converting(listing, data)
    return sample(examples, data.max_images, data) if data.max_images else examples


def describe(found: Records) -> str:
    counts = ", ".join(f"{len(found.splits[name]):,} {name}" for name in SPLITS)
    names = some(found.classes, 10) if found.task.has_confidence else "to predict"
    return f"{counts} images; {found.task.noun} {names}"
