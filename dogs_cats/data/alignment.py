"""The check of the pixels: whether one photo can be laid over another, detail for detail.

It works on sketches, which are small grey squares. A placement is a 2 by 3 matrix that takes a
point of the upper sketch to the point of the lower one below it. Both run from -1 to 1.
"""

import itertools
from functools import cache

import numpy as np

from dogs_cats.data.identities import SKETCH_SIDE

_PAIRS_AT_ONCE = 64
_STARTS = 3  # placements that are refined for each pair, as a symmetric object fits in several
_RADIUS = 0.85  # of the part that is compared, since a turned copy has blank corners
_LEAST_OVERLAP, _LEAST_SCALE, _MOST_SCALE = 0.6, 0.45, 1.5
_LEAST_ROUGH_FIT = 0.9  # a correlation, below which refining is not worth its time
_NOISE, _WHITE = 1.5, 250  # grey levels
_SEARCH_SIDE = 64
SAME_DETAIL = 0.94
"""The `agreement` from which two sketches are of one photo. Two like bottles reach 0.92."""


def _centres(side: int) -> np.ndarray:
    return ((np.arange(side) + 0.5) * 2 / side - 1).astype(np.float32)


def _grid(side: int) -> np.ndarray:
    """[3, points]: each pixel's x, its y, and 1."""
    x, y = np.meshgrid(_centres(side), _centres(side))
    return np.stack([x.ravel(), y.ravel(), np.ones(side**2, np.float32)])


def _blurred(images: np.ndarray, pixels: float | np.ndarray, side: int = SKETCH_SIDE) -> np.ndarray:
    """The images blurred by a Gaussian of `pixels` (one width, or one each), resized to `side`."""
    apart = (_centres(side)[:, None] - _centres(SKETCH_SIDE)) * SKETCH_SIDE / 2
    exponent = 0.5 * (apart / np.asarray(pixels, np.float32)[..., None, None]) ** 2
    weights = np.exp(-np.minimum(exponent, 30))  # denormal numbers are slow
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights @ images @ weights.swapaxes(-1, -2)


def _sampled(images: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each image at its own `points`, [images, 2, points], by bilinear interpolation."""
    places = ((points + 1) * (SKETCH_SIDE / 2) - 0.5).clip(0, SKETCH_SIDE - 1.001)
    whole = np.floor(places)
    right, down = (places - whole).swapaxes(0, 1)
    first = (whole[:, 1] * SKETCH_SIDE + whole[:, 0]).astype(np.intp)
    first += np.arange(len(images))[:, None] * SKETCH_SIDE**2
    top, bottom = (
        images.take(row) * (1 - right) + images.take(row + 1) * right
        for row in (first, first + SKETCH_SIDE)
    )
    return top * (1 - down) + bottom * down


def _correlation(one: np.ndarray, other: np.ndarray, counted: np.ndarray) -> np.ndarray:
    count = counted.sum(axis=1, keepdims=True, dtype=np.float32).clip(1)
    one, other = (
        np.where(counted, each - np.where(counted, each, 0).sum(axis=1, keepdims=True) / count, 0)
        for each in (one, other)
    )
    return (one * other).sum(axis=1) / np.sqrt((one**2).sum(axis=1) * (other**2).sum(axis=1) + 1)


@cache
def _windows() -> tuple[np.ndarray, np.ndarray]:
    """The placements that are tried, the first being the whole; and for each, 6 by 6 pixels."""
    found = [np.eye(2, 3)]
    shapes = [(s, s, turn) for s in (1, 0.88, 0.77, 0.67, 0.58) for turn in (-0.21, 0, 0.21)]
    shapes += [(1, 0.72, 0), (0.72, 1, 0), (0.82, 0.59, 0), (0.59, 0.82, 0)]
    for width, height, turn in shapes:
        cos, sin = np.cos(turn), np.sin(turn)
        steps = (round(max(1.05 - side, 0.26) / 0.13) for side in (width, height))
        across, down = (0.13 * np.arange(-n, n + 1) for n in steps)
        found += [
            np.array([[width * cos, -height * sin, x], [width * sin, height * cos, y]])
            for x in across
            for y in down
        ]
    for turn, aspect, scale in itertools.product((-0.22, 0.22), (0.5, 2), (1, 0.8)):
        cos, sin = np.cos(turn), np.sin(turn)  # a long photo is squeezed, so a turn shears it
        found.append(scale * np.array([[cos, -sin / aspect, 0], [sin * aspect, cos, 0]]))
    placements = np.array(found, np.float32)
    points = placements @ (_grid(6) * np.array([[0.8], [0.8], [1]]))
    x, y = ((points + 1) * _SEARCH_SIDE / 2).astype(int).clip(0, _SEARCH_SIDE - 1).swapaxes(0, 1)
    return placements, (y * _SEARCH_SIDE + x).T


def _symmetries(images: np.ndarray) -> np.ndarray:
    """[images, 8, side, side]: each quarter turn, and its mirror image."""
    turns = [np.rot90(images, n, axes=(1, 2)) for n in range(4)]
    return np.stack([*turns, *(turn[:, :, ::-1] for turn in turns)], axis=1)


def _starts(upper: np.ndarray, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each symmetry of each `upper`: how well its best window fits, and which that is."""
    pixels = _windows()[1]
    whole = _blurred(upper, 2.2, _SEARCH_SIDE).reshape(len(upper), -1)[:, pixels[:, 0]]
    whole = _symmetries(whole.reshape(-1, 6, 6)).reshape(len(upper), 8, -1)
    whole -= whole.mean(axis=2, keepdims=True)
    whole /= np.linalg.norm(whole, axis=2, keepdims=True) + 0.01
    windows = _blurred(lower, 1.8, _SEARCH_SIDE).reshape(len(lower), -1).take(pixels, axis=1)
    windows -= windows.mean(axis=1, keepdims=True)  # [images, pixels, windows]
    fits = whole @ windows / (np.sqrt(np.einsum("ipw,ipw->iw", windows, windows))[:, None] + 0.01)
    return fits.max(axis=2), fits.argmax(axis=2)


def rough_fits(sketches: np.ndarray) -> np.ndarray:
    """[lower, upper]: the best correlation of each sketch with an upright crop of each other one.

    It tries every pair, so it is for a few hundred images.
    """
    placements, pixels = _windows()
    crops = pixels[:, (placements[:, 0, 1] == 0) & (_scale(placements) > 0.7)]
    coarse = _blurred(sketches.astype(np.float32), 2.0, _SEARCH_SIDE).reshape(len(sketches), -1)

    def standardised(values: np.ndarray) -> np.ndarray:
        values = values - values.mean(axis=-1, keepdims=True)
        return values / (np.linalg.norm(values, axis=-1, keepdims=True) + 0.01)

    wholes = _symmetries(coarse[:, pixels[:, 0]].reshape(-1, 6, 6))
    wholes = standardised(wholes.reshape(8 * len(sketches), -1))
    fits = ((standardised(each[crops.T]) @ wholes.T).max(axis=0) for each in coarse)
    return np.array([each.reshape(-1, 8).max(axis=1) for each in fits])


def _refined(
    upper: np.ndarray, lower: np.ndarray, placements: np.ndarray, blur: float, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """Better placements, by Lucas and Kanade's method at `side` squared points; and their fits."""
    upper, lower = _blurred(upper, blur / _scale(placements), side), _blurred(lower, blur)
    is_compared = np.hypot(*_grid(side)[:2]) < _RADIUS
    points = _grid(side)[:, is_compared]
    down, across = np.gradient(upper, 2 / side, axis=(1, 2))
    grey, across, down = (a.reshape(len(a), 1, -1)[..., is_compared] for a in (upper, across, down))
    grey = grey - grey.mean(axis=2, keepdims=True)
    # What lies below is explained by a small movement, a contrast and a brightness.
    terms = np.concatenate([across * points, down * points, grey, np.ones_like(grey)], axis=1)
    for _ in range(5):
        places = placements @ points
        below, is_inside = _sampled(lower, places), (np.abs(places) < 0.97).all(axis=1)
        counted = np.where(is_inside[:, None], terms, 0)
        normal = counted @ terms.swapaxes(1, 2) + np.eye(8)
        solved = np.linalg.solve(normal, counted @ below[..., None])[..., 0]
        moved = np.tile(np.eye(3, dtype=np.float32), (len(upper), 1, 1))
        moved[:, :2] += (solved[:, :6] / solved[:, 6:7].clip(0.1)).clip(-0.2, 0.2).reshape(-1, 2, 3)
        placements = placements @ np.linalg.inv(moved)
    return placements, _correlation(grey[:, 0], below, is_inside)


def _scale(placements: np.ndarray) -> np.ndarray:
    return np.sqrt(np.abs(np.linalg.det(placements[:, :, :2]))).clip(_LEAST_SCALE, 1.2)


def _detail(images: np.ndarray) -> np.ndarray:
    """Faint texture counts as much as a strong outline, which two leaves or bottles may share."""
    fine = _blurred(images, 0.6) - _blurred(images, 1.6)
    return (fine / np.sqrt(_blurred(fine**2, 1.5) + _NOISE**2)).reshape(len(images), -1)


def _agreement_in_place(upper: np.ndarray, lower: np.ndarray, placements: np.ndarray) -> np.ndarray:
    points = _grid(SKETCH_SIDE)
    places = placements @ points
    below = _sampled(lower, places).reshape(upper.shape)
    upper = _blurred(upper, np.sqrt((0.62 / _scale(placements)) ** 2 - 0.2))  # as sharp as below
    is_compared = np.hypot(*points[:2]) < _RADIUS
    overlap = is_compared & (np.abs(places) < 0.93).all(axis=1)
    is_burnt_out = np.maximum(upper, below).reshape(len(upper), -1) > _WHITE
    scales = np.linalg.svd(placements[:, :, :2], compute_uv=False)
    is_plausible = (scales[:, 0] < _MOST_SCALE) & (scales[:, 1] > _LEAST_SCALE)
    is_plausible &= overlap.sum(axis=1) > _LEAST_OVERLAP * is_compared.sum()
    found = _correlation(_detail(upper), _detail(below), overlap & ~is_burnt_out)
    return np.where(is_plausible, found, 0)


def _agreement_of_batch(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    count = len(one)
    upper, lower = np.concatenate([one, other]), np.concatenate([other, one])  # either is the crop
    fits, windows = _starts(upper, lower)
    best = np.argsort(-np.hstack([fits[:count], fits[count:]]), axis=1)[:, :_STARTS]
    rows, symmetry = (np.arange(count)[:, None] + best // 8 * count).ravel(), best.ravel() % 8
    upper, lower = _symmetries(upper)[rows, symmetry], lower[rows]
    placements, fits = _refined(upper, lower, _windows()[0][windows[rows, symmetry]], 1.5, 14)
    rows = np.arange(count) * _STARTS + fits.reshape(count, _STARTS).argmax(axis=1)
    rows, found = rows[fits[rows] > _LEAST_ROUGH_FIT], np.zeros(count)
    if len(rows):
        placements, _ = _refined(upper[rows], lower[rows], placements[rows], 0.7, 26)
        found[rows // _STARTS] = _agreement_in_place(upper[rows], lower[rows], placements)
    return found


def agreement(sketches: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For `pairs` of rows, the correlation of their details, where one is best laid on the other.

    It may be mirrored, turned, cropped and brightened for that. A blank sketch agrees with none.
    """
    found = np.zeros(len(pairs))
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        batch = slice(start, start + _PAIRS_AT_ONCE)
        found[batch] = _agreement_of_batch(*sketches[pairs[batch].T].astype(np.float32))
    return found
