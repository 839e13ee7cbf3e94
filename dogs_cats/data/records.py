"""A records folder: shards with TF-slim's keys, and the manifest that describes them."""

import hashlib
import itertools
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dogs_cats.base import cache, signals
from dogs_cats.base.errors import UserError
from dogs_cats.base.parallel import parallel_map
from dogs_cats.base.text import joined_labels
from dogs_cats.data import identities, images, index, tfrecord
from dogs_cats.data.manifest import Manifest, StoredSplit
from dogs_cats.tasks.task import Task

SPLITS = ("train", "validation", "test")
UNLABELLED = -1
IMAGES_PER_SHARD, MAX_SHARDS = 256, 1024


class Row(NamedTuple):
    """A record, and where it lies."""

    name: str
    digest: bytes
    """The hash of the image's content."""
    label_number: int
    shard: Path
    place: int
    """The record's number in its shard, from 1."""
    offset: int
    look: bytes
    group: str | None
    """The name of the group that the source puts it in, such as its patient."""
    accepted: bool
    """Whether its label is a model's suggestion."""


@dataclass(frozen=True, eq=False)
class Split:
    """A list of rows, in the order in which they are trained on."""

    rows: Sequence[Row]
    label_table: np.ndarray
    shards: Mapping[Path, index.Shard] | None
    """The files that hold just these rows. None for a fold, whose rows lie among others."""

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(row.name for row in self.rows)

    @cached_property
    def subjects(self) -> np.ndarray:
        """Each image's stated group, such as its patient. One that has none goes by its own name."""
        return np.array([row.group or row.name for row in self.rows], str)

    @cached_property
    def digests(self) -> list[bytes]:
        return [row.digest for row in self.rows]

    @cached_property
    def labels(self) -> np.ndarray:
        """The labels in the task's form. They mean nothing where `labelled` is false."""
        return self.label_table[[row.label_number for row in self.rows]]

    @cached_property
    def labelled(self) -> np.ndarray:
        return np.array([row.label_number != UNLABELLED for row in self.rows], bool)

    @property
    def files(self) -> tuple[str, ...]:
        assert self.shards is not None, "a fold has files only inside `Records.in_shards`"
        return tuple(map(str, self.shards))

    def take(self, places: Sequence[int]) -> "Split":
        return Split([self.rows[n] for n in places], self.label_table, None)

    def read(self, place: int) -> bytes:
        """One encoded image. Raises UserError, naming the shard, if it is damaged."""
        return _read(self.rows[place])[1]


def _read(row: Row) -> tuple[bytes, bytes]:
    """The record, and the image in it."""
    try:
        with row.shard.open("rb") as file:
            file.seek(row.offset)
            payload = next(tfrecord.plain_payloads(file), None)
        if payload is None:
            raise tfrecord.DamageError("is missing, as the file is cut short")
        encoded = tfrecord.parse(payload).get("image/encoded", [b""])[0]
        if not isinstance(encoded, bytes) or index.image_digest(encoded) != row.digest:
            raise tfrecord.DamageError("is not the one that was written")
    except tfrecord.DamageError as error:
        raise index.damaged(row.shard, f"record {row.place} {error}") from None
    return payload, encoded


def _split(shards: dict[Path, index.Shard], label_table: np.ndarray, stored: StoredSplit) -> Split:
    rows: list[Row] = []
    groups, accepted = stored.groups, set(stored.accepted)
    for path, shard in shards.items():
        digests, numbers, sizes = (shard.rows[key] for key in ("digest", "label", "size"))
        columns = (shard.names, digests.tolist(), numbers.tolist())
        places = (itertools.repeat(path), itertools.count(1), (sizes.cumsum() - sizes).tolist())
        stated = (map(groups.get, shard.names), (name in accepted for name in shard.names))
        rows += map(Row, *columns, *places, shard.looks, *stated)
    return Split(rows, label_table, shards)


def _look(row: Row) -> bytes:
    return row.look or identities.look(images.clean(_read(row)[1]))


def shard_slices(split: str, count: int, wanted: int | None = None) -> dict[str, slice]:
    """The file names for a split of `count` images, and the part of them that each holds.

    There are as many as `wanted`, unless that would leave some empty.
    """
    shards = min(wanted, count) if wanted else min(MAX_SHARDS, -(-count // IMAGES_PER_SHARD))
    return {
        f"{split}-{n:05}-of-{shards:05}.tfrecord": slice(
            count * n // shards, count * (n + 1) // shards
        )
        for n in range(shards)
    }


def digest_of(task: Task, splits: Mapping[str, Sequence[tuple[bytes, str, str | None]]]) -> str:
    """What a run knows its records by. Each split lists its images' digests, names and labels."""
    identity: list[object] = ["several labels"] if task.multi_label else []
    for split, own in splits.items():
        if own:
            contents = hashlib.sha256(b"".join(digest for digest, *_ in own)).hexdigest()
            identity.append((split, contents, [each[1:] for each in own]))
    return cache.key(identity)


@dataclass(frozen=True)
class Related:
    """The altered copies and bursts that a run found. Its places are in `Records.labelled`."""

    records_digest: str
    """The digest of the records that were searched."""
    groups: list[int] = field(default_factory=list)
    """For each image, the place of the first of its group. Empty if nothing was found."""
    validation: list[int] | None = None
    """The images to hold out, if the records' own split would part a group."""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Records:
    folder: Path
    manifest: Manifest = field(repr=False)
    task: Task
    splits: dict[str, Split] = field(repr=False)
    """All three, though some may be empty."""
    digest: str
    notes: tuple[str, ...] = ()
    """Sentences on how the images were held out, for any score of the training or validation ones."""
    doubts: tuple[str, ...] = ()
    """Why such a score may still be too good."""
    related: Related | None = field(default=None, repr=False)
    found_groups: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The groups of `related`, by image name. They contain those of the manifest."""
    labels_are_logits: bool = False
    """Whether the training images have a teacher's logits as their labels, for distillation."""

    def __deepcopy__(self, memo: object) -> "Records":
        return self  # an Estimator copies its params again and again

    def with_task(self, task: Task) -> "Records":
        table = task.label_table(self.manifest.labels)
        splits = {name: replace(split, label_table=table) for name, split in self.splits.items()}
        return replace(self, task=task, splits=splits)

    @property
    def labelled(self) -> Split:
        """The training images, and then the validation images."""
        train, validation = self.splits["train"], self.splits["validation"]
        return Split([*train.rows, *validation.rows], train.label_table, None)

    def with_related(self, related: Related | None) -> "Records":
        """With the groups and the split of `related`, unless that was found in other records."""
        if not related or related.records_digest != self.digest:
            return self
        names = self.labelled.names
        found = replace(
            self,
            notes=tuple(related.notes),
            doubts=tuple(related.doubts),
            related=related,
            found_groups={names[n]: names[first] for n, first in enumerate(related.groups)},
        )
        return found if related.validation is None else found.holding_out(set(related.validation))

    def holding_out(self, places: set[int]) -> "Records":
        """The records, with these `places` among the `labelled` images as the validation split."""
        labelled = self.labelled
        splits = self.splits | {
            "train": labelled.take([n for n in range(len(labelled)) if n not in places]),
            "validation": labelled.take(sorted(places)),
        }
        texts = [*map(joined_labels, self.manifest.labels), None]
        listed = {
            name: [(row.digest, row.name, texts[row.label_number]) for row in split.rows]
            for name, split in splits.items()
        }
        return replace(self, splits=splits, digest=digest_of(self.task, listed))

    @contextmanager
    def in_shards(self, owner: object, wanted: int | None = None) -> Iterator["Records"]:
        """The records, with the training images in checked shards of their own, for `input_fn`.

        A fold's are copies, in `wanted` shards, that last for the block. They replace any that
        `owner` left when killed.
        """
        train = self.splits["train"]
        if train.shards is not None:
            for path, shard in train.shards.items():
                signals.check()
                index.verify(path, shard, self.task.record_key)
            yield self
            return
        folder = cache.folder() / "records" / cache.key(self.digest, owner)
        cache.hold(folder)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            shards = {}
            for name, part in shard_slices("train", len(train), wanted).items():
                signals.check()
                copies = map(self._copy, train.rows[part])
                shards[folder / name] = index.write_shard(folder / name, copies)
            copied = _split(shards, train.label_table, StoredSplit())
            yield replace(self, splits=self.splits | {"train": copied})
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _copy(self, row: Row) -> index.Record:
        payload = _read(row)[0]
        if self.labels_are_logits:  # then its label's number is not the one that was stored
            features: dict[str, Any] = tfrecord.parse(payload)
            payload = tfrecord.serialize(features | {self.task.record_key: row.label_number})
        return index.Record(row.name, row.label_number, row.digest, tfrecord.frame(payload))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    @property
    def has_labels(self) -> bool:
        """False for the photos of a run from its classes' names alone."""
        return bool(self.splits["train"].labelled.all())

    def class_counts(self) -> np.ndarray:
        return self.task.counts(self.splits["train"].labels)

    @property
    def pixel_range(self) -> tuple[float, float] | None:
        """The values that became black and white, if the source had more than 8 bits."""
        return self.manifest.pixel_range

    @property
    def label_numbers(self) -> dict[str, int]:
        """The source's own number for each class, if its labels were numbers that got names."""
        return self.manifest.label_numbers or {}

    @cached_property
    def reviewed(self) -> frozenset[str]:
        """The images whose labels a person has confirmed on the label page. None is a suspect."""
        return frozenset(self.manifest.reviewed)

    def groups(self, split: str) -> list[str]:
        """For each image, a name that it shares with its copies and the rest of its group or burst."""
        together = self.manifest.groups or self.manifest.alike or self.manifest.duplicates
        first = {name: names[0] for names in together for name in names}
        first |= self.found_groups
        return [first.get(name, name) for name in self.splits[split].names]

    def identities(self, split: str) -> np.ndarray:
        """An `IDENTITY` for each image. Where the index lacks their looks, it reads the images."""
        own = self.splits[split]
        looks: Iterable[bytes] = [row.look for row in own.rows]
        if not all(looks):
            looks = parallel_map(_look, own.rows, chunk_size=32)
        found = np.zeros(len(own), identities.IDENTITY)
        found["look"] = np.frombuffer(b"".join(looks), identities.LOOK)
        found["digest"] = np.frombuffer(b"".join(digest[:8] for digest in own.digests), "<u8")
        stated = [identities.of_group(row.group) if row.group else 0 for row in own.rows]
        found["stated_group"] = np.array(stated, np.uint64)
        typed = [identities.hashed(row.group) if row.group else 0 for row in own.rows]
        found["group_as_typed"] = np.array(typed, np.uint64)
        found["accepted"] = [row.accepted for row in own.rows]
        found["file_type"] = identities.file_types(own.names)
        together = np.array(list(map(identities.hashed, self.groups(split))), np.uint64)
        if split == "test":  # no copies were sought among these
            together = np.where(found["stated_group"], found["stated_group"], found["digest"])
        found["together"] = together
        return found

    @property
    def groups_key(self) -> str | None:
        """Changes with the groups that the source states, and with whose labels these are."""
        rows = (row for split in self.splits.values() for row in split.rows)
        stated = [(row.name, row.group or "", row.accepted) for row in rows]
        stated = sorted(each for each in stated if any(each[1:]))
        return cache.key(stated) if stated else None

    def images(self, names: set[str]) -> dict[str, bytes]:
        """The encoded images of these labelled examples."""
        return {
            name: split.read(row)
            for split in (self.splits["validation"], self.splits["train"])
            for row, name in enumerate(split.names)
            if name in names
        }

    @property
    def submission_key(self) -> str:
        """Changes with what shapes a submission, other than the images that the digest covers."""
        return cache.key(self.manifest.template, self.unreadable("test"))

    def unreadable(self, split: str) -> list[str]:
        skipped = self.manifest.skipped
        return [
            entry.get("name", entry["file"]) for entry in skipped if entry.get("split") == split
        ]


def open_records(folder: Path) -> Records:
    """Opens the records from their index. A shard that is changed or not indexed is read whole."""
    cache.hold(folder)
    manifest = Manifest.read(folder)
    if manifest is None:
        raise UserError(f"{folder} holds no records. Write them with `dogs-cats convert`.")
    indexed, splits, task = index.read(folder, manifest.digest), {}, manifest.task
    label_table = task.label_table(manifest.labels)
    for name in SPLITS:
        stored = manifest.splits.get(name, StoredSplit())
        shards = {folder / f: _shard(folder / f, indexed.get(f), task) for f in stored.files}
        split = splits[name] = _split(shards, label_table, stored)
        if len(split) != stored.count:
            raise UserError(
                f"{folder}: the {name} shards hold {len(split):,} good records, but the manifest "
                f"lists {stored.count:,}. One is cut short or replaced; convert again."
            )
    return Records(folder, manifest, task, splits, manifest.digest)


def _shard(path: Path, indexed: index.Shard | None, task: Task) -> index.Shard:
    signals.check()
    if not path.is_file():
        raise UserError(f"The shard {path} is missing. Copy it back, or convert again.")
    if indexed is None:
        return index.scan(path, task.record_key)
    if not index.looks_unchanged(path, indexed):
        index.verify(path, indexed, task.record_key)
    return indexed


def record(
    encoded: bytes, kind: str, size: tuple[int, int], name: str, label: dict[str, Any]
) -> bytes:
    """One framed record. `size` is (height, width), and `label` holds the features for that."""
    features: dict[str, Any] = {
        "image/encoded": encoded,
        "image/format": kind,
        "image/height": size[0],
        "image/width": size[1],
        "image/filename": name,
    }
    return tfrecord.frame(tfrecord.serialize(features | label))
