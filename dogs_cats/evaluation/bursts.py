"""Bursts: runs of photos of one subject, such as frames of a video, found from their features.

Independent photos differ in many ways at once, so a photo's nearest neighbour is little nearer
than its twelfth. The photos of a burst differ in few ways, and the nearest is much nearer. The
number of ways is called the intrinsic dimension. It is much the same for any pretrained backbone.
"""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from dogs_cats.base import signals

_FEWEST_PHOTOS, _FEWEST_IN_A_CLASS, _FEWEST_TO_JUDGE_A_CLASS_ALONE = 24, 8, 50
_NEIGHBOURS = (12, 50)  # for short bursts, and for long ones
# Photos in bursts have measured an intrinsic dimension of 6 to 9, and independent ones 10 to 30.
_BURST_DIMENSION, _INDEPENDENT_DIMENSION = 9.5, 12
# A photo's nearness is its distance to the nearest photo of another group, over that to its 50th
# neighbour, or in a small class its middle one.
_NEARNESS_OF_NEW_SUBJECTS, _LEAST_NEARNESS, _NEARNESS_OF_REPEATS = 0.85, 0.6, 0.35
_SHARE_OF_REPEATS = 0.1  # with this many all but repeated photos, a part of a class is in bursts
_CLEAR_GAP, _STRAGGLERS = 1.5, 0.02
_FEWEST_BURSTS = 3  # of a class: one to hold out, and two for cross-validation on the rest
_PHOTOS_TO_MEASURE, _DISTANCES_AT_ONCE = 400, 2**24
_MANY_PHOTOS, _WIDTH_FOR_MANY = 5000, 256


def pairs(features: np.ndarray, classes: np.ndarray, groups: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of photos that, with `groups`, join up every burst. None if the photos are independent.

    `features` have unit length. Each class is searched apart. Photos with the same number in
    `groups` stay together already, as copies do, so their likeness is no sign of a burst.
    """
    if len(features) > _MANY_PHOTOS and features.shape[1] > _WIDTH_FOR_MANY:
        directions = np.random.default_rng(0).standard_normal((features.shape[1], _WIDTH_FOR_MANY))
        features = features @ (directions / _WIDTH_FOR_MANY**0.5).astype(np.float32)
    members = (np.flatnonzero(classes == each) for each in np.unique(classes))
    members = (rows for rows in members if len(np.unique(groups[rows])) >= _FEWEST_IN_A_CLASS)
    measured = [
        (rows, _ClassDistances(features[rows], groups[rows]).inverse_dimensions())
        for rows in members
    ]
    if sum(len(rows) for rows, _ in measured) < _FEWEST_PHOTOS:
        return []
    of_all = np.concatenate([inverse_dimensions for _, inverse_dimensions in measured])
    most_classes_have_bursts = _is_surely_below(_BURST_DIMENSION, of_all)
    found: list[tuple[int, int]] = []
    for rows, inverse_dimensions in measured:
        if most_classes_have_bursts:
            has_bursts = bool(
                np.median(inverse_dimensions, axis=0).max() > 1 / _INDEPENDENT_DIMENSION
            )
        else:
            is_large = len(rows) >= _FEWEST_TO_JUDGE_A_CLASS_ALONE
            has_bursts = is_large and _is_surely_below(_BURST_DIMENSION, inverse_dimensions)
        photos = _ClassDistances(features[rows], groups[rows])
        merges = photos.bursts() if has_bursts else photos.repeats()
        found += [(one, other) for one, other in rows[merges].tolist()]
    return found


def _is_surely_below(dimension: float, inverse_dimensions: np.ndarray) -> bool:
    """Whether the median photo's dimension is below it by two standard errors, at either length."""
    quantile = 0.5 - 1 / len(inverse_dimensions) ** 0.5
    return bool(np.quantile(inverse_dimensions, quantile, axis=0).max() > 1 / dimension)


class _ClassDistances:
    """The photos of one class, and the distances from a sample of them to all the others."""

    def __init__(self, features: np.ndarray, groups: np.ndarray) -> None:
        self._features = features.astype(np.float32)
        self._groups = np.unique(groups, return_inverse=True)[1]
        self._sample = np.random.default_rng(0).permutation(len(groups))[:_PHOTOS_TO_MEASURE]
        self._distances = np.sqrt(_squared_distances(self._features[self._sample], self._features))
        self._neighbours = np.sort(self._to_other_groups(self._groups))[:, : max(_NEIGHBOURS)]
        others = len(groups) - np.bincount(self._groups)[self._groups[self._sample]]
        self._middle = (others + 1) // 2

    def _to_other_groups(self, groups: np.ndarray) -> np.ndarray:
        return np.where(groups[self._sample, None] == groups, np.inf, self._distances)

    def _to_neighbour(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """The distances to the neighbours of that rank, or in a small class less; and the ranks."""
        ranks = np.minimum(rank, self._middle)
        return self._neighbours[np.arange(len(ranks)), ranks - 1], ranks

    def inverse_dimensions(self) -> np.ndarray:
        """[photos, `_NEIGHBOURS`]: each photo's estimate of one over the intrinsic dimension.

        In d dimensions, log(k-th distance / nearest distance) averages (1 + ... + 1/(k-1)) / d.
        """
        harmonic, columns = np.cumsum(1 / np.arange(1, max(_NEIGHBOURS))), []
        for distances, ranks in map(self._to_neighbour, _NEIGHBOURS):
            columns.append(np.log(distances / self._neighbours[:, 0]) / harmonic[ranks - 2])
        return np.stack(columns, axis=1)

    def _nearness(self, groups: np.ndarray) -> np.ndarray:
        return self._to_other_groups(groups).min(axis=1) / self._to_neighbour(max(_NEIGHBOURS))[0]

    def bursts(self) -> np.ndarray:
        """Merges until other groups are as far as new subjects, or lie beyond a clear gap."""
        within = max(float(np.median(self._nearness(self._groups))), _NEARNESS_OF_REPEATS)
        return self._merges_until(_CLEAR_GAP * within, _STRAGGLERS)

    def repeats(self) -> np.ndarray:
        """Merges only photos that all but repeat each other, if there are many."""
        is_repeat = self._nearness(self._groups) < _NEARNESS_OF_REPEATS
        if is_repeat.sum() < max(_SHARE_OF_REPEATS * len(is_repeat), _FEWEST_IN_A_CLASS):
            return np.zeros((0, 2), int)
        return self._merges_until(_CLEAR_GAP * _NEARNESS_OF_REPEATS, stragglers=0)

    def _merges_until(self, gap: float, stragglers: float) -> np.ndarray:
        """[merges, 2]: a photo from each of two groups that become one.

        `stragglers` is the share of photos that may stay nearer than `gap` to another group.
        """
        firsts = np.unique(self._groups, return_index=True)[1]
        merges = np.array([pair for _, *pair in sorted(_ward(self._features, self._groups))])

        def are_apart(count: int) -> bool:
            nearness = self._nearness(merged(len(firsts), merges[:count])[self._groups])
            nearest, usual = np.quantile(nearness, [stragglers, 0.5])
            are_as_new = usual >= _NEARNESS_OF_NEW_SUBJECTS and nearest >= _LEAST_NEARNESS
            return bool(are_as_new or nearest >= gap)

        count = bisect_left(range(len(firsts) - _FEWEST_BURSTS), True, key=are_apart)
        return firsts[merges[:count]]


def _squared_distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    squares = np.square(some).sum(axis=1)[:, None] + np.square(others).sum(axis=1)
    return np.maximum(squares - 2 * some @ others.T, 1e-6)  # below that, all is rounding


def _ward(features: np.ndarray, groups: np.ndarray) -> Iterator[tuple[float, int, int]]:
    """Ward's clustering of the groups: the cost of each merge, and a group from either side.

    Each round merges all the clusters that are each other's cheapest partner. That gives the same
    tree as one merge at a time, and needs no table of all distances.
    """
    sizes = np.bincount(groups).astype(np.float32)
    sums = np.zeros((len(sizes), features.shape[1]), np.float32)
    np.add.at(sums, groups, features)
    names, partners, costs = np.arange(len(sizes)), np.zeros(len(sizes), int), np.zeros(len(sizes))
    outdated = np.arange(len(sizes))
    while len(names) > 1:
        centres, places = sums / sizes[:, None], np.arange(len(names))
        for rows in np.array_split(outdated, 1 + len(outdated) * len(names) // _DISTANCES_AT_ONCE):
            signals.check()
            table = _squared_distances(centres[rows], centres) / (1 / sizes[rows, None] + 1 / sizes)
            table[np.arange(len(rows)), rows] = np.inf
            partners[rows], costs[rows] = table.argmin(axis=1), table.min(axis=1)
        kept = np.flatnonzero((partners[partners] == places) & (places < partners))
        if not len(kept):  # rounding has broken a tie in two ways
            kept = costs.argmin(axis=0, keepdims=True)
        gone = partners[kept]
        yield from zip(
            costs[kept].tolist(), names[kept].tolist(), names[gone].tolist(), strict=True
        )
        sums[kept] += sums[gone]
        sizes[kept] += sizes[gone]
        stays = ~np.isin(places, gone)
        outdated = np.flatnonzero(np.isin(partners, [*kept, *gone])[stays])
        partners = (stays.cumsum() - 1)[partners[stays]]
        names, sums, sizes, costs = names[stays], sums[stays], sizes[stays], costs[stays]


def merged(count: int, links: np.ndarray) -> np.ndarray:
    """For each of `count` things, the first that `links`, [pairs, 2], connect it with."""
    firsts = np.arange(count)
    while (firsts[links[:, 0]] != firsts[links[:, 1]]).any():
        ends = firsts[links]
        np.minimum.at(firsts, ends.max(axis=1), ends.min(axis=1))
        while (firsts != firsts[firsts]).any():
            firsts = firsts[firsts]
    return firsts
