"""Users' names and lists of them, made fit to show and to sort."""

import re
from collections.abc import Iterable
from typing import Any

_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

NO_LABELS = "(none)"


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file name cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few of `names`, for a message."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def natural_key(text: str) -> tuple[list[Any], str]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]{1,100})", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def joined_labels(names: Iterable[str]) -> str:
    """An image's labels as one cell of a table."""
    return "|".join(names) or NO_LABELS
