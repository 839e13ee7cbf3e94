"""The index of a records folder: what each record is and where, so that opening reads no shard."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import numpy as np

from dogs_cats.base import tensor_files
from dogs_cats.base.errors import UserError
from dogs_cats.data import tfrecord
from dogs_cats.data.identities import LOOK, LOOK_WITHOUT_SKETCH, with_blank_sketches

FILE_NAME = "index.safetensors"
_ROW = np.dtype([("digest", "V20"), ("label", "<i4"), ("size", "<i8")])


def image_digest(encoded: bytes) -> bytes:
    """An image's identity, whatever its name, label and split."""
    return hashlib.sha1(encoded, usedforsecurity=False).digest()


@dataclass(frozen=True)
class Record:
    name: str
    label: int
    digest: bytes
    framed: bytes
    """The record's bytes, as they stand in the shard."""
    look: bytes = b""


@dataclass(frozen=True)
class Shard:
    names: list[str]
    rows: np.ndarray
    """For each record: its image's `digest`, its `label`, and its `size` in the file."""
    checksum: int
    """The CRC-32C of the whole file."""
    looks: list[bytes]
    """Each one's `LOOK`. They are empty where the index does not have them."""


def _indexed(records: Iterable[Record]) -> Shard:
    names, rows, looks, checksum = [], [], [], 0
    for record in records:
        names.append(record.name)
        looks.append(record.look)
        rows.append((record.digest, record.label, len(record.framed)))
        checksum = google_crc32c.extend(checksum, record.framed)
    return Shard(names, np.array(rows, _ROW), checksum, looks)


def write_shard(path: Path, records: Iterable[Record]) -> Shard:
    with path.open("wb", buffering=2**20) as file:
        shard = _indexed(record for record in records if file.write(record.framed))
        file.flush()
        os.fsync(file.fileno())
    return shard


def damaged(path: Path, problem: str) -> UserError:
    return UserError(
        f"{path}: {problem}. Restore the file, or delete {path.parent} and convert again."
    )


def scan(path: Path, label_key: str) -> Shard:
    """A shard's index, by reading all of it. Raises UserError, naming the record, for damage."""

    def records() -> Iterator[Record]:
        good = 0
        try:
            with path.open("rb") as file:
                for payload in tfrecord.payloads(file):
                    example = tfrecord.parse(payload)
                    match [example.get(k) for k in ("image/filename", label_key, "image/encoded")]:
                        case [[bytes(name)], [int(label)], [bytes(encoded)]]:
                            digest, framed = image_digest(encoded), tfrecord.frame(payload)
                            yield Record(name.decode(), label, digest, framed)
                        case _:
                            raise tfrecord.DamageError("was not written by this program")
                    good += 1
        except tfrecord.DamageError as error:
            problem = f"record {good + 1} {error}; {good} records before it are good"
            raise damaged(path, problem) from None

    return _indexed(records())


def verify(path: Path, shard: Shard, label_key: str) -> None:
    """Raises UserError unless the file is as it was indexed. It reads all, but parses nothing."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = google_crc32c.extend(checksum, block)
    if checksum != shard.checksum:
        found = len(scan(path, label_key).names)
        raise damaged(
            path,
            f"its {found:,} records are not the {len(shard.names):,} that were written, "
            "so it is cut short or replaced",
        )


def write(folder: Path, records_digest: str, shards: dict[str, Shard]) -> None:
    """`shards` is by file name. Call it last: a shard newer than the index counts as changed."""
    names = json.dumps([name for shard in shards.values() for name in shard.names]).encode()
    arrays = {
        "names": np.frombuffer(names, np.uint8),
        "rows": np.frombuffer(b"".join(s.rows.tobytes() for s in shards.values()), np.uint8),
        "looks": np.frombuffer(b"".join(b"".join(s.looks) for s in shards.values()), np.uint8),
    }
    listed = [[file, len(shard.names), shard.checksum] for file, shard in shards.items()]
    tensor_files.write(folder / FILE_NAME, arrays, {"digest": records_digest, "shards": listed})


def read(folder: Path, records_digest: str) -> dict[str, Shard]:
    """Each shard by its file name; none where the index is absent, damaged or another's."""
    try:
        arrays, description = tensor_files.read(folder / FILE_NAME)
    except (FileNotFoundError, tensor_files.DamagedFileError):
        return {}
    if description.get("digest") != records_digest:
        return {}
    names, rows = json.loads(arrays["names"].tobytes()), arrays["rows"].view(_ROW)
    looks, stored = [b""] * len(names), arrays.get("looks", np.zeros(0, np.uint8))
    if len(stored) == len(names) * LOOK_WITHOUT_SKETCH.itemsize:
        stored = with_blank_sketches(stored.view(LOOK_WITHOUT_SKETCH)).view(np.uint8)
    if len(stored) == len(names) * LOOK.itemsize:
        looks = stored.view(f"V{LOOK.itemsize}").tolist()
    shards, start = {}, 0
    for file, count, checksum in description["shards"]:
        own = slice(start, start + count)
        shards[file] = Shard(names[own], rows[own], checksum, looks[own])
        start += count
    return shards


def looks_unchanged(path: Path, shard: Shard) -> bool:
    found, indexed = path.stat(), path.with_name(FILE_NAME).stat()
    return found.st_size == shard.rows["size"].sum() and found.st_mtime_ns < indexed.st_mtime_ns
