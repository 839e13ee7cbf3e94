"""From a listing of images to shuffled shards and their manifest."""

import hashlib
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from dogs_cats.base import files, messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.parallel import parallel_map
from dogs_cats.base.text import have_fractions, natural_key, some
from dogs_cats.config import Data
from dogs_cats.convert import cleaning, leaks
from dogs_cats.convert.cleaning import Cleaned
from dogs_cats.data import index, records
from dogs_cats.data.manifest import Manifest, StoredSplit
from dogs_cats.data.records import SPLITS
from dogs_cats.evaluation import splits
from dogs_cats.sources import checks, label_sets, renaming
from dogs_cats.sources.examples import UNLABELLED_HEADING, Example, ExampleTable, lacks_label
from dogs_cats.sources.label_sets import Measurement
from dogs_cats.sources.spool import Spool
from dogs_cats.tasks.task import Task


def write_records(
    listing: ExampleTable, data: Data, spool: Spool, folder: Path, for_training: bool
) -> Manifest:
    """Writes the shards into `folder`, and returns their manifest."""
    outcome = cleaning.clean_all(listing.examples, data.pixel_range or listing.pixel_range, spool)
    cleaned, skipped = outcome.cleaned, outcome.skipped
    _check_skipped(listing.examples, skipped, data.max_skipped_fraction)
    given = {each.example.label for each in cleaned if each.example.label is not None}
    labels, task = sorted(given, key=natural_key), label_sets.task_of(given)
    classes = sorted(set(label_sets.all_names(labels)), key=natural_key)
    features = _label_features(labels, task)
    scaling, notes = cleaning.describe_range(outcome)
    notes += cleaning.omission_notes(cleaned) + listing.warnings
    notes += _skip_notes(skipped, listing.left_out)
    related = leaks.KeptTogether()
    if for_training:
        checks.check_classes([each.example for each in cleaned])
        cleaning.check_not_blank(cleaned)
        related = leaks.separate(cleaned, data)
        notes += related.warnings
        if data.target == "grade" or not have_fractions(classes):
            notes += _class_notes(listing.examples, cleaned)
    stored, digest = _write_shards(cleaned, task, features, data, folder)
    if data.shards and "train" in stored and (count := stored["train"].count) < data.shards:
        notes.append(
            f"data.shards is {data.shards:,}, but there are only {count:,} training images, so "
            "each image has a shard of its own."
        )
    label_lists = [features[label]["image/class/label"] for label in labels]
    return Manifest(
        classes=classes,
        label_sets=label_lists if task.multi_label else None,
        numbers=[label for label in labels if isinstance(label, Measurement)] or None,
        label_separator=listing.label_separator if task.multi_label else None,
        classes_named=listing.classes_named,
        label_numbers=listing.label_numbers,
        class_order=renaming.class_order(listing),
        rename=data.rename,
        pixel_range=outcome.pixel_range,
        layout=listing.layout,
        own_validation=any(example.split == "validation" for example in listing.examples),
        reading=listing.summary() + scaling,
        splits=stored,
        digest=digest,
        skipped=skipped + listing.left_out,
        reviewed=sorted(each.example.name for each in cleaned if each.example.reviewed),
        duplicates=related.duplicates,
        groups=related.groups,
        alike=related.alike,
        warnings=notes,
        template=listing.template,
        ids_made_up=listing.ids_made_up,
    )


def _label_features(labels: list[str], task: Task) -> dict[str | None, dict[str, Any]]:
    """What a record says of each label that an image may have, or of its having none."""
    text, number = "image/class/text", "image/class/label"
    places = {name: place for place, name in enumerate(task.classes)}
    no_label = {task.record_key: records.UNLABELLED}
    features: dict[str | None, dict[str, Any]] = {
        None: no_label if task.multi_label else {text: "", **no_label}
    }
    for place, label in enumerate(labels):
        if task.multi_label:
            names = list(label_sets.names_in(label))
            features[label] = {text: names, number: [places[name] for name in names]}
        elif isinstance(label, Measurement):
            features[label] = {text: label, "image/value": float(label)}
        else:
            features[label] = {text: label}
        features[label][task.record_key] = place
    return features


def _first_few(entries: list[dict[str, str]]) -> str:
    return some((f"{entry['file']} ({entry['reason']})" for entry in entries), 3)


def _check_skipped(examples: list[Example], skipped: list[dict[str, str]], most: float) -> None:
    for split, total in Counter(example.split for example in examples).items():
        bad = [entry for entry in skipped if entry["split"] == split]
        if len(bad) > most * total:
            raise UserError(
                f"{len(bad):,} of {total:,} {split} images are unreadable, more than "
                f"{most * 100:g}%: {_first_few(bad)}. Mend the source, or raise "
                "data.max_skipped_fraction to go on without them."
            )


def _skip_notes(skipped: list[dict[str, str]], left_out: list[dict[str, str]]) -> list[str]:
    """The notes are saved with the records, so they must hold with a teacher and without one."""
    kinds = (
        ("Skipped as unreadable", skipped),
        ("Left out", [entry for entry in left_out if not lacks_label(entry)]),
        (UNLABELLED_HEADING, [entry for entry in left_out if lacks_label(entry)]),
    )
    return [
        f"{what} ({len(entries):,}, listed in {files.RECORDS_MARKER}): {_first_few(entries)}."
        for what, entries in kinds
        if entries
    ]


def _class_notes(examples: list[Example], cleaned: list[Cleaned]) -> list[str]:
    counts = Counter(label_sets.all_names(e.example.label for e in cleaned if e.split == "train"))
    labels = sorted(set(label_sets.all_names(example.label for example in examples)))
    kinds = {
        "has no readable training images, so it will never be predicted": range(1),
        "has under 5 training images, too few to learn it well": range(1, 5),
    }
    return [
        f"The class {some(own, 20)} {fault}."
        for fault, sizes in kinds.items()
        if (own := [label for label in labels if counts[label] in sizes])
    ]


def _write_shards(
    cleaned: list[Cleaned],
    task: Task,
    features: dict[str | None, dict[str, Any]],
    data: Data,
    folder: Path,
) -> tuple[dict[str, StoredSplit], str]:
    """What the manifest says of each split, and the digest of them all."""
    described, listed, jobs = {}, {}, list[tuple[Path, list[Cleaned]]]()
    for split in SPLITS:
        members = [each for each in cleaned if each.split == split]
        if not members:
            continue
        members.sort(
            key=lambda each: splits.shuffle_key(data.split_seed, "order", each.example.name)
        )
        parts = records.shard_slices(split, len(members), data.shards if split == "train" else None)
        jobs += [(folder / name, members[part]) for name, part in parts.items()]
        digest = hashlib.sha256(b"".join(each.digest for each in members)).hexdigest()
        described[split] = StoredSplit(
            count=len(members),
            files=list(parts),
            digest=digest,
            groups={
                each.example.name: each.example.group for each in members if each.example.group
            },
            accepted=[each.example.name for each in members if each.example.accepted],
        )
        listed[split] = [(each.digest, each.example.name, each.example.label) for each in members]

    def record(each: Cleaned) -> index.Record:
        name, label = each.example.name, features[each.example.label]
        framed = records.record(each.read(), each.format, each.size, name, label)
        return index.Record(name, label[task.record_key], each.digest, framed, each.look)

    def write(job: tuple[Path, list[Cleaned]]) -> index.Shard:
        return index.write_shard(job[0], map(record, job[1]))

    written = {}
    with (
        messages.progress("Writing records", len(cleaned)) as advance,
        closing(parallel_map(write, jobs, chunk_size=1)) as shards,
    ):
        for (path, members), shard in zip(jobs, shards, strict=True):
            written[path.name] = shard
            advance(len(members))
    digest = records.digest_of(task, listed)
    index.write(folder, digest, written)
    return described, digest
