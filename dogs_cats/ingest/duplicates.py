"""Groups of images that are one photo: the same bytes, or saved again, or resized."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dogs_cats.data.images import THUMBNAIL_SIDE

MIN_CORRELATION = 0.99
MAX_COLOUR_DIFFERENCE = 6  # mean, of 255
MIN_CONTRAST = 5  # the deviation of a thumbnail, of 255, below which it shows nothing to match
MIN_CORRELATION_TO_TYPICAL = 0.997  # asked of a group that is most of its class
_TABLES, _BITS, _NEIGHBOURS = 16, 18, 32


def groups(
    digests: Sequence[bytes], thumbnails: Sequence[bytes], labels: Sequence[str | None]
) -> tuple[list[int], set[int]]:
    """For each image, the index of the first that is the same photo; and the mere look-alikes.

    Drawings or scans may all look alike. Among those, only identical files count as one photo.
    """
    exact = _firsts(digests)
    found = np.array(_merged(exact, _alike(thumbnails)))
    class_sizes, look_alikes = Counter(labels), set()
    for (group, label), size in Counter(zip(found.tolist(), labels, strict=True)).items():
        if size > max(4, class_sizes[label] / 2):
            members = np.flatnonzero(found == group).tolist()
            is_one_file = len({exact[n] for n in members}) <= 1
            if not is_one_file and (
                size == class_sizes[label] or not _is_one_photo([thumbnails[n] for n in members])
            ):
                found[members] = [exact[n] for n in members]
                look_alikes.update(members)
    return found.tolist(), look_alikes


def joined(photos: Sequence[int], keys: Sequence[Hashable | None]) -> list[int]:
    """The groups of `photos`, merged where their images share a key, such as a patient."""
    pairs = ((first, n) for n, first in enumerate(_firsts(keys)) if keys[n] is not None)
    return _merged(photos, pairs)


def _firsts(keys: Sequence[Hashable]) -> list[int]:
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, index) for index, key in enumerate(keys)]


def _merged(firsts: Sequence[int], pairs: Iterable[tuple[int, int]]) -> list[int]:
    parents = list(firsts)

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    for one, other in pairs:
        low, high = sorted((root(one), root(other)))
        parents[high] = low
    return [root(index) for index in range(len(parents))]


class _Detailed(NamedTuple):
    """The thumbnails that show enough to match."""

    indices: np.ndarray
    colours: np.ndarray  # [images, pixels, 3]
    grey: np.ndarray  # [images, pixels], with mean 0 and length 1

    def are_close(self, rows: np.ndarray, other: "_Detailed", other_rows: np.ndarray) -> np.ndarray:
        close = np.einsum("ij,ij->i", self.grey[rows], other.grey[other_rows]) > MIN_CORRELATION
        difference = self.colours[rows[close]].astype(np.int16) - other.colours[other_rows[close]]
        close[close] = np.abs(difference).mean(axis=(1, 2)) < MAX_COLOUR_DIFFERENCE
        return close

    def hashes(self) -> Iterator[np.ndarray]:
        """Hashes by random planes, which close images mostly share. They keep searches near linear."""
        random = np.random.default_rng(0)
        for _ in range(_TABLES):
            planes = random.standard_normal((self.grey.shape[1], _BITS), np.float32)
            yield (self.grey @ planes > 0) @ (1 << np.arange(_BITS))


def _detailed(thumbnails: Sequence[bytes]) -> _Detailed:
    colours = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, THUMBNAIL_SIDE**2, 3)
    red, green, blue = np.moveaxis(colours, 2, 0)
    grey = (red.astype(np.float32) + green + blue) / 3  # several times faster than `mean`
    grey -= grey.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(grey, axis=1)
    kept = lengths > MIN_CONTRAST * THUMBNAIL_SIDE
    return _Detailed(np.flatnonzero(kept), colours[kept], grey[kept] / lengths[kept, None])


def _is_one_photo(thumbnails: Sequence[bytes]) -> bool:
    """Copies all lie close to one picture. Look-alikes are only chained, each near some other."""
    grey = _detailed(thumbnails).grey
    typical = np.median(grey, axis=0)
    return bool(np.median(grey @ typical) > MIN_CORRELATION_TO_TYPICAL * np.linalg.norm(typical))


def _alike(thumbnails: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    """Pairs that link all images that look the same."""
    owners = _firsts(thumbnails)
    distinct = np.unique(owners).astype(int)
    found = _detailed([thumbnails[n] for n in distinct])
    indices = distinct[found.indices]
    kept = set(indices.tolist())
    yield from ((owner, n) for n, owner in enumerate(owners) if owner != n and owner in kept)
    for keys in found.hashes():
        order = np.argsort(keys, kind="stable")
        for distance in range(1, _NEIGHBOURS):
            one, other = order[:-distance], order[distance:]
            same_bucket = keys[one] == keys[other]
            if not same_bucket.any():
                break
            one, other = one[same_bucket], other[same_bucket]
            close = found.are_close(one, found, other)
            yield from zip(
                indices[one[close]].tolist(), indices[other[close]].tolist(), strict=True
            )


def resembling(thumbnails: Sequence[bytes], known: Sequence[bytes]) -> set[int]:
    """The indices of the `thumbnails` that look the same as one of `known`."""
    new, old = _detailed(thumbnails), _detailed(known)
    is_found = np.zeros(len(new.indices), bool)
    for new_keys, old_keys in zip(new.hashes(), old.hashes(), strict=True):
        order = np.argsort(old_keys)
        starts, ends = (np.searchsorted(old_keys[order], new_keys, s) for s in ("left", "right"))
        for distance in range(_NEIGHBOURS):
            rows = np.flatnonzero((starts + distance < ends) & ~is_found)
            if not rows.size:
                break
            is_found[rows] = new.are_close(rows, old, order[starts[rows] + distance])
    return set(new.indices[is_found].tolist())
