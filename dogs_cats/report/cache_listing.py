"""What the cache holds, as `dogs-cats cache` shows it."""

import math
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import ByteSize, TypeAdapter

from dogs_cats.base import cache, files, tables
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.data.manifest import Manifest
from dogs_cats.predictors import feature_cache
from dogs_cats.sources.files import downloads

_SECONDS_A_DAY = 24 * 3600


@dataclass(frozen=True)
class Entry:
    kind: str
    path: str
    about: str
    size_bytes: int
    last_used: str
    in_use: bool


def entries() -> list[Entry]:
    """The longest unused first."""
    by_entry = defaultdict(list)
    for piece in cache.pieces():
        by_entry[piece.entry].append(piece)
    return [
        Entry(
            pieces[-1].kind,
            str(entry),
            _about(pieces[-1].kind, pieces[-1].path),
            sum(piece.size_bytes for piece in pieces),
            datetime.fromtimestamp(pieces[-1].used_at).isoformat(" ", "minutes"),
            cache.in_use(entry),
        )
        for entry, pieces in sorted(by_entry.items(), key=lambda pair: pair[1][-1].used_at)
    ]


def _about(kind: str, path: Path) -> str:
    if path.suffix == files.PARTIAL:
        return "half written"
    if kind == "features":
        return feature_cache.about(path)
    if kind == "backbones":
        return feature_cache.about(next(path.glob("*.safetensors"), path))
    if note := files.read_marker(path / downloads.NOTE):
        return f"which file {note['source']} gave"
    with suppress(UserError):  # damaged, or of a later release
        if manifest := Manifest.read(path):
            counts = ", ".join(f"{own.count:,} {name}" for name, own in manifest.splits.items())
            labels = "numbers" if manifest.numbers else some(manifest.classes, 3) or "no class"
            return f"{counts} images of {labels}"
    return some((file.name for file in path.glob("*")), 1) or path.name


def prune(older_than_days: float | None, max_size: str | None) -> str:
    """Prunes by either limit or both, and says what that did."""
    age = math.inf if older_than_days is None else older_than_days * _SECONDS_A_DAY
    if math.isnan(age):
        raise UserError("--older-than: give a number of days, such as 30.")
    max_bytes, used_before = math.inf if max_size is None else _bytes(max_size), time.time() - age
    freed = sum(piece.size_bytes for piece in cache.prune(used_before, max_bytes))
    left = cache.pieces()
    spared = sum(piece.size_bytes for piece in left) > max_bytes or any(
        piece.used_at < used_before for piece in left
    )
    if spared:
        return f"Freed {_size(freed)}. What a running command uses was kept."
    return f"Freed {_size(freed)}."


def _bytes(size: str) -> int:
    if re.fullmatch(r"0|[0-9]+(\.[0-9]+)? ?([kmgt]i?b?|b)", size, re.IGNORECASE):
        return TypeAdapter(ByteSize).validate_python(size.lower().removesuffix("b") + "b")
    raise UserError(f"--max-size: {size} is not a size. Give one with its unit, such as 10GB.")


def _size(count: int) -> str:
    return ByteSize(count).human_readable(decimal=True)


def as_text(found: list[Entry]) -> str:
    rows = [
        [each.kind, _size(each.size_bytes), "in use" if each.in_use else each.last_used, each.about]
        for each in found
    ]
    lines = tables.aligned([["kind", "size", "last used", "holds"], *rows]) if rows else []
    total = sum(each.size_bytes for each in found)
    return "\n".join([*lines, f"{_size(total)} in {cache.folder()}"])
