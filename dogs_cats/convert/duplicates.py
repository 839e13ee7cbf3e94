"""Groups of images that are one photo, and of those that are alike enough to stay together."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from dogs_cats.data import likeness

MAX_COPIES = 32  # more images than this that match are taken for photos of one kind of thing


def groups(
    digests: Sequence[bytes], signatures: np.ndarray, labels: Sequence[str | None]
) -> tuple[list[int], list[int], int]:
    """Each image's first copy, each image's first look-alike, and the look-alikes left ungrouped.

    The first two are lists of indices, and the third is a count. Drawings or scans may all look
    alike, and keeping them together would leave nothing to hold out. So where look-alikes are most
    of a class or of the source, only true copies stay together.
    """
    same, similar = likeness.links(signatures)
    photos = np.array(_merged(_firsts(digests), same.tolist()))
    alike = np.array(_merged(photos.tolist(), similar.tolist()))
    members = defaultdict(list)
    for row, group in enumerate(alike.tolist()):
        members[group].append(row)
    class_sizes, ungrouped = Counter(labels), 0
    for first, rows in members.items():
        if len(rows) <= 4 or (photos[rows] == first).all():
            continue
        sizes = Counter(labels[row] for row in rows)
        # Many copies resemble a set of like scans, but scans fill a class or span several.
        may_be_copies = len(sizes) == 1 and len(rows) < min(MAX_COPIES, class_sizes[labels[first]])
        if may_be_copies and likeness.are_copies(signatures[rows], signatures[[first]]).all():
            photos[rows] = first
        elif len(rows) > len(labels) / 2 or any(
            size > max(4, class_sizes[label] / 2) for label, size in sizes.items()
        ):
            alike[rows] = photos[rows]
            ungrouped += len(rows)
    return photos.tolist(), alike.tolist(), ungrouped


def are_settled(labels: Sequence[str | None], reviewed: Iterable[bool]) -> bool:
    """Whether a photo's copies need no review: one is left, or a person kept all under one label."""
    return len(labels) < 2 or (len(set(labels)) == 1 and all(reviewed))


def joined(photos: Sequence[int], keys: Sequence[Hashable | None]) -> list[int]:
    """The groups of `photos`, merged where their images share a key, such as a patient."""
    pairs = ((first, n) for n, first in enumerate(_firsts(keys)) if keys[n] is not None)
    return _merged(photos, pairs)


def _firsts(keys: Sequence[Hashable]) -> list[int]:
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, index) for index, key in enumerate(keys)]


def _merged(firsts: Sequence[int], pairs: Iterable[Sequence[int]]) -> list[int]:
    """Each image's first group member, once the groups of each pair are joined (union-find)."""
    parents = list(firsts)

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    for one, other in pairs:
        low, high = sorted((root(one), root(other)))
        parents[high] = low
    return [root(index) for index in range(len(parents))]
