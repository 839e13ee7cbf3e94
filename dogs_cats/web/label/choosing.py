"""Which photos to ask about: first some that cover the collection, then those that teach most."""

import numpy as np

_MOST_TO_CLUSTER = 1500
_MOST_CLUSTERS = 100
_SHORTLIST_FACTOR = 3
_ROUNDS = 10


def covering(
    vectors: np.ndarray, open_rows: np.ndarray, seen_rows: np.ndarray, count: int, seed: int
) -> list[int]:
    """The most typical photo of each of the largest clusters in which none has been seen.

    `open_rows` must be in random order, since only the first are clustered.
    """
    open_rows, seen_rows = open_rows[:_MOST_TO_CLUSTER], seen_rows[: _MOST_CLUSTERS - count]
    if len(open_rows) <= count:
        return open_rows.tolist()
    points = vectors[np.concatenate([open_rows, seen_rows])]
    cluster, distance = _clusters(points, count + len(seen_rows), seed)
    seen, cluster = set(cluster[len(open_rows) :].tolist()), cluster[: len(open_rows)]
    sizes = np.bincount(cluster)
    wanted = sorted(np.flatnonzero(sizes), key=lambda n: (n in seen, -sizes[n]))[:count]
    members = (np.flatnonzero(cluster == n) for n in wanted)
    return [int(open_rows[own[distance[own].argmin()]]) for own in members]


def teaching(
    vectors: np.ndarray, margin: np.ndarray, open_rows: np.ndarray, count: int, seed: int
) -> list[int]:
    """Photos that the head finds hard to call, and that are unlike each other.

    The hardest alone would often be one kind of photo many times over.
    """
    hardest = open_rows[np.argsort(margin[open_rows], kind="stable")[: _SHORTLIST_FACTOR * count]]
    if len(hardest) <= count:
        return hardest.tolist()
    cluster, _ = _clusters(vectors[hardest], count, seed)
    _, first_of_each = np.unique(cluster, return_index=True)
    return hardest[np.sort(first_of_each)].tolist()


def _clusters(points: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """k-means, started by k-means++. Gives each point's cluster, and its squared distance to it."""
    random, lengths = np.random.default_rng(seed), (points**2).sum(axis=1)

    def distances(centres: np.ndarray) -> np.ndarray:
        squares = lengths[:, None] - 2 * (points @ centres.T) + (centres**2).sum(axis=1)
        return np.maximum(squares, 1e-12)

    starts, nearest = [], np.full(len(points), 1e12)
    for _ in range(count):
        starts.append(random.choice(len(points), p=nearest / nearest.sum()))
        nearest = np.minimum(nearest, distances(points[starts[-1:]])[:, 0])
    centres = points[starts]
    for _ in range(_ROUNDS):
        members = np.eye(count, dtype=points.dtype)[distances(centres).argmin(axis=1)]
        sizes = members.sum(axis=0)[:, None]
        centres = np.where(sizes > 0, members.T @ points / np.maximum(sizes, 1), centres)
    found = distances(centres)
    return found.argmin(axis=1), found.min(axis=1)
