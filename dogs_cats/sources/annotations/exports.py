"""Finds the exports among a source's files, each by its signature."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from dogs_cats.base import decoding
from dogs_cats.base.errors import UserError
from dogs_cats.base.files import READ_ERRORS
from dogs_cats.config import Data
from dogs_cats.sources.annotations import entries, formats
from dogs_cats.sources.annotations.entries import Annotation
from dogs_cats.sources.files.archives import Member
from dogs_cats.sources.tables import sheets, table
from dogs_cats.sources.tables.image_index import ImageIndex
from dogs_cats.sources.tables.sheets import Export, Row, Sheet

_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, SyntaxError, RecursionError)


def recognised(pictures: list[Member], others: list[Member], data: Data) -> list[Member]:
    """`others`, with each export as a table. Files that label one image each become one table."""
    paths = {picture.name for picture in pictures}
    found, beside_images = [], defaultdict(list)
    samples = defaultdict(list)
    for path in sorted(paths) if any(m.name.endswith(".cls") for m in others) else ():
        samples[formats.sample_key(path)].append(path)
    stems = {posixpath.splitext(path)[0]: path for path in paths}
    for member in others:
        stem, suffix = posixpath.splitext(member.name)
        suffix = suffix.lower()
        if suffix in (".json", ".xml") and member.size > sheets.MAX_BYTES:
            member = Export(member.name, member.size, member.open)  # refused when it is read
        elif suffix in (".json", ".xml", ".cls"):
            # What has no signature is read, or reported, as any other file is.
            with suppress(OSError, *READ_ERRORS, *_MALFORMED):
                content: Any = decoding.text(member.read(), data.encoding)
                content = (
                    json.loads(content, object_hook=_slimmed) if suffix == ".json" else content
                )
                if suffix == ".cls":
                    files = [stems[stem]] if stem in stems else samples[formats.sample_key(stem)]
                    beside_images[suffix].append((member, formats.webdataset(content, files)))
                    continue
                if _has(content, "imagePath", "shapes"):
                    entry = formats.labelme(content, stems.get(stem))
                    beside_images[suffix].append((member, [entry]))
                    continue
                if own := _entries(content, member.name, paths):
                    member = _export(member.name, member, own, data, paths)
        found.append(member)
    for suffix, pairs in beside_images.items():
        folder = posixpath.commonpath([posixpath.dirname(member.name) for member, _ in pairs])
        own = [entry for _, some_entries in pairs for entry in some_entries]
        found.append(
            _export(posixpath.join(folder, f"IMAGE{suffix}"), pairs[0][0], own, data, paths)
        )
    return found


def _slimmed(record: dict[str, Any]) -> dict[str, Any]:
    """Drops, while parsing, the outlines and notes that are most of a large COCO file."""
    if _has(record, "image_id", "category_id") and "image" not in record:
        is_box = bool(record.get("bbox") or record.get("segmentation"))
        return {
            "image_id": record["image_id"],
            "category_id": record["category_id"],
            "bbox": is_box,
        }
    if _has(record, "id", "file_name", "width"):
        kept = ("id", "file_name", "location", "seq_id", "extra")
        return {key: record[key] for key in kept if key in record}
    return record


def _has(record: Any, *keys: str) -> bool:
    return isinstance(record, dict) and all(key in record for key in keys)


def _entries(content: Any, name: str, paths: set[str]) -> Iterable[Annotation] | None:
    """None, or an exception, if `content` has no tool's signature."""
    if isinstance(content, str):
        is_export = "<annotations>" in content and ("<image " in content or "<track " in content)
        return formats.cvat(content, name, paths) if is_export else None
    if isinstance(content, list):
        is_export = _has(content[0], "data", "annotations")
        return formats.label_studio(content, name, paths) if is_export else None
    if content.keys() <= {"classes", "labels"} and isinstance(content["labels"], dict):
        return formats.fiftyone_labels(content)
    if "samples" in content and _has(content["samples"][0], "filepath", "tags"):
        return formats.fiftyone_samples(content["samples"])
    return formats.coco(content, paths) if _has(content["images"][0], "id", "file_name") else None


def _names_images(own: list[Annotation], paths: set[str]) -> bool:
    files = set(map(posixpath.basename, paths))
    if any(posixpath.basename(entry.file) in files for entry in own):
        return True
    sheet = Sheet("", [Row(line, (entry.file,)) for line, entry in enumerate(own)])
    return bool(table.of_sheet(sheet, ImageIndex({path: path for path in paths})))


def _export(
    name: str, member: Member, own: Iterable[Annotation], data: Data, paths: set[str]
) -> Export:
    """A fault is kept until the table is read, since the layout may leave the file out."""
    try:
        own = list(own)
        # To ask about the boxes would be no help where the export names none of the images.
        allows_several = bool(data.label_separator) or not _names_images(own, paths)
        rows = entries.rows(own, name, allows_several)
        return Export(name, member.size, member.open, rows=rows)
    except UserError as error:
        fault = str(error)
    except _MALFORMED as error:
        fault = f"{name} is damaged or incomplete ({error!r}). Export it again."
    return Export(name, member.size, member.open, fault=fault)
