"""Groups of images that are one photo: the same bytes, or saved again, or resized."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from dogs_cats.data.images import THUMBNAIL_SIDE

MIN_CORRELATION = 0.99
MAX_COLOUR_DIFFERENCE = 6  # mean, of 255
MIN_CONTRAST = 5  # the deviation of a thumbnail, of 255, below which it shows nothing to match
_TABLES, _BITS, _NEIGHBOURS = 16, 18, 32


def groups(
    digests: Sequence[bytes], thumbnails: Sequence[bytes], labels: Sequence[str | None]
) -> np.ndarray:
    """For each image, the index of the first image that is the same photo."""
    first: dict[bytes, int] = {}
    exact = np.array([first.setdefault(digest, index) for index, digest in enumerate(digests)])
    parents = exact.tolist()

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    for one, other in _alike(thumbnails):
        low, high = sorted((root(one), root(other)))
        parents[high] = low
    found = np.array([root(index) for index in range(len(parents))])

    # Drawings or scans may all look alike. A group that is most of a class is no single photo.
    class_sizes = Counter(labels)
    for (group, label), size in Counter(zip(found.tolist(), labels, strict=True)).items():
        if size > max(4, class_sizes[label] / 2):
            found = np.where(found == group, exact, found)
    return found


def _alike(thumbnails: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    """Pairs that link all look-alikes. Hashing by random planes keeps the search near linear."""
    first: dict[bytes, int] = {}
    owners = [first.setdefault(thumbnail, index) for index, thumbnail in enumerate(thumbnails)]
    indices = np.array(list(first.values()))
    colours = np.frombuffer(b"".join(first), np.uint8).reshape(len(first), THUMBNAIL_SIDE**2, 3)
    grey = colours.mean(axis=2, dtype=np.float32)
    grey -= grey.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(grey, axis=1)
    detailed = lengths > MIN_CONTRAST * THUMBNAIL_SIDE
    indices, colours = indices[detailed], colours[detailed]
    grey = grey[detailed] / lengths[detailed, None]

    kept = set(indices.tolist())
    yield from ((owner, n) for n, owner in enumerate(owners) if owner != n and owner in kept)
    random = np.random.default_rng(0)
    for _ in range(_TABLES):
        planes = random.standard_normal((grey.shape[1], _BITS), np.float32)
        keys = (grey @ planes > 0) @ (1 << np.arange(_BITS))
        order = np.argsort(keys, kind="stable")
        for distance in range(1, _NEIGHBOURS):
            one, other = order[:-distance], order[distance:]
            same_bucket = keys[one] == keys[other]
            if not same_bucket.any():
                break
            one, other = one[same_bucket], other[same_bucket]
            close = np.einsum("ij,ij->i", grey[one], grey[other]) > MIN_CORRELATION
            one, other = one[close], other[close]
            difference = np.abs(colours[one].astype(np.int16) - colours[other]).mean(axis=(1, 2))
            close = difference < MAX_COLOUR_DIFFERENCE
            yield from zip(
                indices[one[close]].tolist(), indices[other[close]].tolist(), strict=True
            )
