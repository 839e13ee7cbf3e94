"""A small summary of the training images' features, and how far an image lies from it.

The summary is the centres of clusters of images, and the directions in which images commonly vary
around them. It has a bounded size and holds no single image's features, so it can be shared.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dogs_cats.models.arithmetic import unit_length

FEWEST_IMAGES, _FEWEST_GROUPS = 5, 3  # behind any centre
_IMAGES_PER_CENTRE = 10
# With a mean offset for each stratum (see `drift`), the stored vectors take at most `_BYTES`.
_BYTES, _MOST_VECTORS = 360_000, 400
_SHARE_OF_CENTRES, _SHARE_OF_AXES, _SHARE_OF_STRATA = 0.45, 0.32, 0.23
_LEAST_AXIS_VARIANCE = 2.0  # one group gives an axis a variance of 1 at most
_FORGIVEN = 0.95  # the share of a squared distance along the axes that does not count
_ROUNDS = 5


@dataclass(frozen=True)
class Clusters:
    centres: np.ndarray
    """[centres, width], in float16: means of unit features."""
    radii: np.ndarray
    """For each centre, the root mean square of its images' distances."""
    axes: np.ndarray
    """[axes, width], in float16: the orthogonal directions in which many images vary."""

    def strangeness(self, features: Any, ops: Any = np) -> Any:
        """Each image's squared distance from its nearest centre, over that cluster's radius.

        `features` is float32 [images, width]. `ops` is NumPy, or its functions for tensors.
        """
        centres, axes = self.centres.astype(np.float32), self.axes.astype(np.float32)
        unit = unit_length(features, ops)
        distances = _squared_distances(unit, centres, ops)
        is_nearest = distances <= ops.min(distances, axis=1, keepdims=True)
        if len(axes):
            along_axes = _squared_distances(unit @ axes.T, centres @ axes.T, ops)
            distances = distances - _FORGIVEN * along_axes
        # Without the radii, varied images would make all that is near a uniform class familiar.
        by_centre = ops.maximum(distances, 1e-7) / self.radii
        return ops.max(ops.where(is_nearest, by_centre, 0.0), axis=1)

    def nearest(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each image's strangeness, its offset from its nearest centre, and that centre's row."""
        unit, centres = unit_length(features), self.centres.astype(np.float32)
        rows = _squared_distances(unit, centres).argmin(axis=1)
        return self.strangeness(features), unit - centres[rows], rows


def _squared_distances(points: Any, centres: np.ndarray, ops: Any = np) -> Any:
    squares = ops.sum(points * points, axis=1, keepdims=True)
    return squares - 2 * (points @ centres.T) + (centres * centres).sum(axis=1)


def _most(share: float, width: int) -> int:
    return max(1, int(share * min(_MOST_VECTORS, _BYTES // (2 * width))))


def _hides_each_image(groups: np.ndarray) -> bool:
    """Whether these are enough images and groups for their mean to reveal no single image."""
    return len(groups) >= FEWEST_IMAGES and len(np.unique(groups)) >= _FEWEST_GROUPS


def pooled_strata(strata: np.ndarray, groups: np.ndarray, width: int) -> np.ndarray:
    """Numbered from 0. Strata too small or too many for centres of their own become one."""
    numbers = np.unique(strata, return_inverse=True)[1]
    largest = np.argsort(-np.bincount(numbers), kind="stable")[: _most(_SHARE_OF_STRATA, width) - 1]
    kept = [number for number in largest if _hides_each_image(groups[numbers == number])]
    if kept and not _hides_each_image(groups[~np.isin(numbers, kept)]):
        kept.pop()  # this stratum takes in the few images that are left, if any are
    return np.unique(np.where(np.isin(numbers, kept), numbers, -1), return_inverse=True)[1]


def fit(
    features: np.ndarray, strata: np.ndarray, groups: np.ndarray
) -> tuple[Clusters, np.ndarray]:
    """The summary, and each centre's stratum. `strata` come from `pooled_strata`."""
    unit, width = unit_length(features), features.shape[1]
    present = np.unique(strata)
    spare = max(0, _most(_SHARE_OF_CENTRES, width) - len(present))
    members = []
    for stratum in present:
        rows = np.flatnonzero(strata == stratum)
        count = min(len(rows) // _IMAGES_PER_CENTRE, 1 + spare * len(rows) // len(strata))
        members += [rows[own] for own in _k_means(unit[rows], groups[rows], max(1, count))]
    centres = np.stack([_mean_of_groups(unit[rows], groups[rows]) for rows in members])
    offsets = unit.copy()
    for centre, rows in zip(centres, members, strict=True):
        offsets[rows] -= centre
    squares = (offsets * offsets).sum(axis=1)
    # One image of the usual distance joins each cluster, so that no radius is near zero by chance.
    variances = [(squares[rows].sum() + squares.mean()) / len(rows) for rows in members]
    found = Clusters(
        centres.astype(np.float16),
        np.sqrt(variances).clip(1e-3).astype(np.float32),
        _common_axes(offsets, groups).astype(np.float16),
    )
    if len(features) < FEWEST_IMAGES:  # their mean would give them away
        found = replace(found, centres=np.zeros_like(found.centres), axes=found.axes[:0])
    return found, strata[[rows[0] for rows in members]]


def _k_means(points: np.ndarray, groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows of up to `count` clusters. One that is too small is shared out among the others."""
    centres = points[np.random.default_rng(0).choice(len(points), count, replace=False)]
    for _ in range(_ROUNDS):
        nearest = _squared_distances(points, centres).argmin(axis=1)
        centres = np.stack([points[nearest == each].mean(axis=0) for each in np.unique(nearest)])
    distances = _squared_distances(points, centres)
    while True:
        nearest = distances.argmin(axis=1)
        members = [np.flatnonzero(nearest == each) for each in np.unique(nearest)]
        small = [rows for rows in members if not _hides_each_image(groups[rows])]
        if not small or len(members) == 1:
            return members
        distances[:, nearest[min(small, key=len)[0]]] = np.inf


def _mean_of_groups(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group counts once, so that many copies of one photo do not make it the centre."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return (1 / (sizes[numbers] * len(sizes))).astype(np.float32) @ points


def _common_axes(offsets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The principal axes that several groups share, by a randomised singular value decomposition."""
    offsets, width = unit_length(offsets), offsets.shape[1]
    names, sizes = np.unique(groups, return_counts=True)
    for name in names[sizes > 1]:
        own = offsets[groups == name]
        offsets[groups == name] = own / max(1.0, float(np.linalg.eigvalsh(own @ own.T)[-1])) ** 0.5
    count = min(_most(_SHARE_OF_AXES, width), width // 4, len(offsets) // _IMAGES_PER_CENTRE)
    basis = np.random.default_rng(0).standard_normal((width, count + 10), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(offsets.T @ (offsets @ basis))[0]
    along = offsets @ basis
    variances, turns = np.linalg.eigh(along.T @ along)
    largest = np.flatnonzero(variances >= _LEAST_AXIS_VARIANCE)[::-1][:count]
    return (basis @ turns[:, largest]).T
