"""From a listing of images to shuffled shards and their manifest."""

import hashlib
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from dogs_cats.base import cache, files, messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.parallel import parallel_map
from dogs_cats.base.text import natural_key, some
from dogs_cats.config import Data
from dogs_cats.data import images, index, records, splits
from dogs_cats.data.records import SPLITS
from dogs_cats.ingest import duplicates
from dogs_cats.ingest.items import Item, Listing
from dogs_cats.ingest.spool import Spool

IMAGES_PER_SHARD = 256
MAX_SHARDS = 1024


@dataclass(slots=True)
class _Cleaned:
    """What stays in memory of an image while its bytes wait in the spool."""

    item: Item
    split: str
    read: Callable[[], bytes]
    format: str
    size: tuple[int, int]
    digest: bytes
    thumbnail: bytes


def write_records(
    listing: Listing, data: Data, spool: Spool, folder: Path, for_training: bool
) -> dict[str, Any]:
    """Writes the shards into `folder`, and returns their manifest."""
    cleaned, skipped = _clean_all(listing.items, spool)
    _check_skipped(listing.items, skipped, data.max_skipped_fraction)
    labels = {each.item.label for each in cleaned if each.item.label is not None}
    classes = sorted(labels, key=natural_key)
    notes = _skip_notes(skipped, listing.left_out)
    copies: list[list[str]] = []
    if for_training:
        labelled = [each for each in cleaned if each.split != "test"]
        check_classes([each.item for each in labelled])
        groups = duplicates.groups(
            [each.digest for each in labelled],
            [each.thumbnail for each in labelled],
            [each.item.label for each in labelled],
        ).tolist()
        notes += _hold_out(labelled, groups, data)
        copies, copy_notes = _copies(labelled, groups)
        notes += copy_notes + _class_notes(listing.items, cleaned) + _spelling_notes(classes)
    return {
        "classes": classes,
        "classes_named": listing.classes_named,
        **_write_shards(cleaned, classes, data.split_seed, folder),
        "skipped": skipped + listing.left_out,
        "duplicates": copies,
        "warnings": notes,
        "template": listing.template,
    }


def check_classes(items: list[Item]) -> None:
    """Raises UserError unless `items` can train a classifier."""
    training = [item for item in items if item.split == "train"]
    classes = {item.label for item in training}
    if not training:
        raise UserError(
            "The source has no training images, only validation or test ones. "
            "Give the folder or archive that holds them all."
        )
    remedy = (
        "Put the images in a folder for each class, name them like cat.0.jpg, or add a CSV file "
        "of file and label. For TFRecords, check data.schema.label_key."
    )
    for item in items:
        if item.label is None and item.split != "test":
            raise UserError(f"Found no labels for images such as {item.name}. {remedy}")
    if len(classes) < 2:
        raise UserError(f"Found only one class, {training[0].label}; training needs two. {remedy}")


def _clean(spool: Spool, item: Item) -> _Cleaned | str:
    """The image, set aside in the spool, or the reason why it is unreadable."""
    image = images.try_clean(partial(images.read_limited, item.size, item.read))
    if isinstance(image, str):
        return image
    digest = index.image_digest(image.encoded)
    size, read = (image.height, image.width), spool.add(image.encoded)
    return _Cleaned(item, item.split, read, image.format, size, digest, image.thumbnail)


def _clean_all(items: list[Item], spool: Spool) -> tuple[list[_Cleaned], list[dict[str, str]]]:
    cleaned, skipped = [], []
    with (
        warnings.catch_warnings(action="ignore"),  # Pillow's, about metadata and size
        messages.progress("Checking images", len(items)) as advance,
        closing(parallel_map(partial(_clean, spool), items, chunk_size=32)) as results,
    ):
        for item, result in zip(items, results, strict=True):
            if isinstance(result, _Cleaned):
                cleaned.append(result)
            else:
                entry = {"file": item.place or item.name, "reason": result, "split": item.split}
                skipped.append(entry | ({"name": item.name} if item.place else {}))
            advance(1)
    return cleaned, skipped


def _examples(entries: list[dict[str, str]]) -> str:
    return some((f"{entry['file']} ({entry['reason']})" for entry in entries), 3)


def _check_skipped(items: list[Item], skipped: list[dict[str, str]], most: float) -> None:
    for split, total in Counter(item.split for item in items).items():
        bad = [entry for entry in skipped if entry["split"] == split]
        if len(bad) > most * total:
            raise UserError(
                f"{len(bad):,} of {total:,} {split} images are unreadable, more than "
                f"{most * 100:g}%: {_examples(bad)}. Mend the source, or raise "
                "data.max_skipped_fraction to go on without them."
            )


def _skip_notes(skipped: list[dict[str, str]], left_out: list[dict[str, str]]) -> list[str]:
    kinds = (("Skipped as unreadable", skipped), ("Left out", left_out))
    return [
        f"{what} ({len(entries):,}, listed in {files.RECORDS_MARKER}): {_examples(entries)}."
        for what, entries in kinds
        if entries
    ]


def _hold_out(labelled: list[_Cleaned], groups: list[int], data: Data) -> list[str]:
    """Makes the validation split, or checks the source's own."""
    pairs = list(zip(labelled, groups, strict=True))
    own = [group for each, group in pairs if each.split == "validation"]
    if not own:
        names, labels = zip(*((each.item.name, each.item.label) for each in labelled), strict=True)
        if data.fold is None:
            chosen = splits.validation(
                names, labels, groups, data.validation_fraction, data.split_seed
            )
        else:
            folds = splits.folds(names, labels, groups, data.folds, data.split_seed)
            chosen = {row for row, fold in enumerate(folds) if fold == data.fold}
        for row in chosen:
            labelled[row].split = "validation"
        return []
    if data.fold is not None:
        raise UserError(
            "data.fold: the source has a validation split of its own, which is always kept. "
            "Give its training folder alone as data.source, or remove data.fold."
        )
    trained = {group for each, group in pairs if each.split == "train"}
    shared = sum(group in trained for group in own)
    if shared == len(own):
        raise UserError(
            f"All {shared:,} validation images are the same as training images, so their score "
            "would mean nothing. Leave the validation split out, and one is made for you."
        )
    note = f"{shared:,} of {len(own):,} validation images are also training images"
    return [f"{note}, so the validation score is too good."] if shared else []


def _copies(labelled: list[_Cleaned], groups: list[int]) -> tuple[list[list[str]], list[str]]:
    members = defaultdict(list)
    for each, group in zip(labelled, groups, strict=True):
        members[group].append(each.item)
    repeated = [items for items in members.values() if len(items) > 1]
    disputed = [items for items in repeated if len({item.label for item in items}) > 1]
    notes = [
        f"{what} ({len(found):,}, listed in {files.RECORDS_MARKER}): "
        + some((" = ".join(item.name for item in items[:2]) for items in found), 3)
        + "."
        for what, found in (
            ("Duplicate photos", repeated),
            ("Duplicates whose labels differ", disputed),
        )
        if found
    ]
    return sorted(sorted(item.name for item in items) for items in repeated), notes


def _class_notes(items: list[Item], cleaned: list[_Cleaned]) -> list[str]:
    counts = Counter(each.item.label for each in cleaned if each.split == "train")
    labels = sorted({item.label for item in items if item.label is not None})
    return [
        f"The class {label} has only {counts[label]} training images, too few to learn it well."
        if counts[label]
        else f"The class {label} has no readable training images, so it will never be predicted."
        for label in labels
        if counts[label] < 5
    ]


def _spelling_notes(classes: list[str]) -> list[str]:
    spellings = defaultdict(list)
    for name in classes:
        plain = unicodedata.normalize("NFKC", name).casefold()
        spellings[re.sub(r"(?<=\w)[\s_.\x00-]+", "", plain)].append(name)
    return [
        f"{some(map(repr, names))} are separate classes. If they are one, spell it one way."
        for names in spellings.values()
        if len(names) > 1
    ]


def _write_shards(
    cleaned: list[_Cleaned], classes: list[str], seed: int, folder: Path
) -> dict[str, Any]:
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    described, jobs, identity = {}, [], []
    for split in SPLITS:
        members = [each for each in cleaned if each.split == split]
        if not members:
            continue
        members.sort(key=lambda each: splits.shuffle_key(seed, "order", each.item.name))
        count, total = min(MAX_SHARDS, -(-len(members) // IMAGES_PER_SHARD)), len(members)
        names = [f"{split}-{n:05}-of-{count:05}.tfrecord" for n in range(count)]
        for n, name in enumerate(names):
            jobs.append((folder / name, members[total * n // count : total * (n + 1) // count]))
        digest = hashlib.sha256(b"".join(each.digest for each in members)).hexdigest()
        described[split] = {"count": total, "files": names, "digest": digest}
        identity.append((split, digest, [(each.item.name, each.item.label) for each in members]))

    def record(each: _Cleaned) -> index.Record:
        name, label = each.item.name, each.item.label
        number = numbers.get(label, records.UNLABELLED)
        framed = records.record(each.read(), each.format, each.size, name, label or "", number)
        return index.Record(name, number, each.digest, framed)

    def write(job: tuple[Path, list[_Cleaned]]) -> index.Shard:
        return index.write_shard(job[0], map(record, job[1]))

    written = {}
    with (
        messages.progress("Writing records", len(cleaned)) as advance,
        closing(parallel_map(write, jobs, chunk_size=1)) as shards,
    ):
        for (path, members), shard in zip(jobs, shards, strict=True):
            written[path.name] = shard
            advance(len(members))
    index.write(folder, cache.key(identity), written)
    return {"splits": described, "digest": cache.key(identity)}
