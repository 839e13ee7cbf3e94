"""A records folder: shards with TF-slim's keys, and the manifest that describes them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dogs_cats.base import files
from dogs_cats.base.errors import UserError
from dogs_cats.data import tfrecord
from dogs_cats.ingest.items import SPLITS
from dogs_cats.ingest.sources import archives
from dogs_cats.ingest.tfrecords import shards

FORMAT_VERSION = 1
UNLABELLED = -1


@dataclass(frozen=True)
class Split:
    """One split, with names and labels in the order of its shards."""

    files: tuple[str, ...]
    names: tuple[str, ...] = field(repr=False)
    labels: np.ndarray = field(repr=False)
    digest: str
    """Of the images and their order, not of the labels."""

    def __len__(self) -> int:
        return len(self.names)

    def __deepcopy__(self, memo: object) -> "Split":
        return self  # an Estimator copies its params again and again


@dataclass(frozen=True)
class Records:
    folder: Path
    manifest: dict[str, Any] = field(repr=False)
    splits: dict[str, Split] = field(repr=False)
    """All three, though some may be empty."""

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.manifest["classes"])

    def class_counts(self) -> np.ndarray:
        return np.bincount(self.splits["train"].labels, minlength=len(self.classes))

    def balanced_weights(self) -> np.ndarray:
        """For each class, the weight that makes all count equally and leaves the mean at 1."""
        counts = self.class_counts()
        return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))

    def groups(self, split: str) -> list[str]:
        """For each image, a name that it shares with its copies."""
        first = {name: names[0] for names in self.manifest["duplicates"] for name in names}
        return [first.get(name, name) for name in self.splits[split].names]

    def images(self, names: set[str]) -> dict[str, bytes]:
        """The encoded images of these labelled examples."""
        found = {}
        for split in (self.splits["validation"], self.splits["train"]):
            if names & set(split.names):
                members = [archives.file_member(Path(file), file) for file in split.files]
                for name, (_, _, example) in zip(
                    split.names, shards.examples(members), strict=True
                ):
                    if name in names and isinstance(encoded := example["image/encoded"][0], bytes):
                        found[name] = encoded
        return found

    def unreadable(self, split: str) -> list[str]:
        skipped = self.manifest["skipped"]
        return [
            entry.get("name", entry["file"]) for entry in skipped if entry.get("split") == split
        ]


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None unless `folder` holds this program's records."""
    manifest = files.read_marker(folder / files.RECORDS_MARKER)
    if manifest and manifest["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{folder} has format_version {manifest['format_version']}, and this release reads up "
            f"to {FORMAT_VERSION}. Upgrade dogs-cats."
        )
    return manifest


def open_records(folder: Path) -> Records:
    """Reads every record once, so that damage shows now and not in the middle of training."""
    manifest = read_manifest(folder)
    if manifest is None:
        raise UserError(f"{folder} holds no records. Write them with `dogs-cats convert`.")
    splits = {}
    for name in SPLITS:
        described = manifest["splits"].get(name, {"count": 0, "files": [], "digest": ""})
        paths = [folder / file for file in described["files"]]
        rows = list(_names_and_labels(paths))
        if len(rows) != described["count"]:
            raise UserError(
                f"{folder}: the {name} shards hold {len(rows):,} good records, but the manifest "
                f"lists {described['count']:,}. One is cut short or replaced; convert again."
            )
        labels = np.array([label for _, label in rows], np.int32)
        names = tuple(name for name, _ in rows)
        splits[name] = Split(tuple(map(str, paths)), names, labels, described["digest"])
    return Records(folder, manifest, splits)


def _names_and_labels(paths: list[Path]) -> Iterator[tuple[str, int]]:
    for path in paths:
        if not path.is_file():
            raise UserError(f"The shard {path} is missing. Copy it back, or convert again.")
    members = [archives.file_member(path, str(path)) for path in paths]
    for _, _, example in shards.examples(members):
        (name,), (label,) = example["image/filename"], example["image/class/label"]
        assert isinstance(name, bytes) and isinstance(label, int)
        yield name.decode(), label


def record(
    encoded: bytes, kind: str, size: tuple[int, int], name: str, text: str, label: int
) -> bytes:
    """One framed record. `size` is (height, width)."""
    features: dict[str, bytes | str | int] = {
        "image/encoded": encoded,
        "image/format": kind,
        "image/height": size[0],
        "image/width": size[1],
        "image/filename": name,
        "image/class/text": text,
        "image/class/label": label,
    }
    return tfrecord.frame(tfrecord.serialize(features))
