"""Mirrored, turned, cropped and brightened copies. Features suggest pairs, and the pixels decide."""

from collections.abc import Callable

import numpy as np

from dogs_cats.data import alignment, identities, images, likeness

_CANDIDATES = 5  # for each image. More copies than that are linked through one another.
_USUAL_RANK = 16  # the 16th nearest neighbour shows how far away other photos usually are
_CONTROL_RANK = 40  # the 40th is too far to be a copy, so it serves as a control
# A candidate is at most this share of that usual distance away.
_NEAR_BY_FEATURES, _NEAR_BY_SIGNATURE = 0.75, 0.6
_MOST_TO_COMPARE, _NEAR_BY_FIT = 600, 0.5
_CELL_SIZE, _CELLS_SEARCHED, _ROWS_AT_ONCE = 2000, 4, 512


def pairs(
    features: np.ndarray, read: Callable[[int], bytes], looks: np.ndarray | None = None
) -> np.ndarray:
    """[pairs, 2]: rows that are altered copies of one photo. `read(n)` gives encoded image n.

    With each image's `LOOK`, none is read, and quarter turns are found whatever the features say.
    """
    found = [_candidates(shortened(features), None, _NEAR_BY_FEATURES)]
    if looks is not None:
        found.append(_candidates(likeness.unoriented(looks["signature"]), None, _NEAR_BY_SIGNATURE))
        if looks["sketch"].any():
            found.append(_by_every_pair(looks["sketch"]))
    candidates = np.concatenate(found)
    once = np.unique(np.sort(candidates[:, :2], axis=1), axis=0, return_index=True)[1]
    candidates = candidates[once]
    rows, places = np.unique(candidates, return_inverse=True)
    own = np.zeros(len(rows), identities.LOOK) if looks is None else looks[rows]
    add_sketches(own, lambda n: read(int(rows[n])))
    return np.sort(candidates[_are_copies(own, places.reshape(-1, 3)), :2], axis=1)


def _by_every_pair(sketches: np.ndarray) -> np.ndarray:
    """As `_candidates`, for a set that is small enough. It needs no features, which may be poor."""
    if not _CONTROL_RANK < len(sketches) <= _MOST_TO_COMPARE:
        return np.zeros((0, 3), int)
    fits = alignment.rough_fits(sketches)
    np.fill_diagonal(fits, -1)
    nearest = np.argsort(-fits, axis=1)[:, :_CONTROL_RANK]
    misfits = 1 - np.take_along_axis(fits, nearest, axis=1)
    rows, ranks = np.nonzero(
        misfits[:, :_CANDIDATES] < _NEAR_BY_FIT * misfits[:, _USUAL_RANK, None]
    )
    return np.column_stack([rows, nearest[rows, ranks], nearest[rows, -1]])


def among(new: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each `IDENTITY` of `new` is an altered copy of one of `known`."""
    found = np.zeros(len(new), bool)
    signatures = [likeness.unoriented(each["look"]["signature"]) for each in (new, known)]
    features = [each["features"].astype(np.float32) for each in (new, known)]
    looks = np.concatenate([each["look"] for each in (new, known)])
    for (ours, theirs), near in ((signatures, _NEAR_BY_SIGNATURE), (features, _NEAR_BY_FEATURES)):
        candidates = _candidates(ours, theirs, near)
        candidates = candidates[~found[candidates[:, 0]]]
        rows = candidates + np.array([0, len(new), len(new)])
        found[candidates[_are_copies(looks, rows), 0]] = True
    return found


def shortened(features: np.ndarray) -> np.ndarray:
    """A random projection of the unit `features`, which keeps their distances."""
    shape = (features.shape[1], identities.FEATURE_WIDTH)
    # NumPy never changes the numbers of a RandomState, and stored features rely on these.
    projection = np.random.RandomState(0).standard_normal(shape).astype(np.float32)
    lengths = np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    return (features @ projection / lengths).astype(np.float32)


def add_sketches(looks: np.ndarray, read: Callable[[int], bytes]) -> None:
    """Adds a sketch to each of the `looks` that has none, as in an earlier release's records."""
    for row in np.flatnonzero(~looks["sketch"].any(axis=(1, 2))).tolist():
        looks["sketch"][row] = identities.sketch(images.clean(read(row)).thumbnail)


def _are_copies(looks: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Whether each row of `_candidates` is a copy: its near image fits, and its control does not.

    The control is needed since a plain drawing, such as a circle, fits every other of its kind.
    """
    sketches = looks["sketch"]
    found = ~likeness.are_recoloured(*looks["signature"][candidates[:, :2].T])
    found[found] = alignment.agreement(sketches, candidates[found, :2]) > alignment.SAME_DETAIL
    rows = np.flatnonzero(found & (candidates[:, 1] != candidates[:, 2]))
    found[rows] = alignment.agreement(sketches, candidates[rows][:, ::2]) <= alignment.SAME_DETAIL
    return found


def _candidates(new: np.ndarray, known: np.ndarray | None, near: float) -> np.ndarray:
    """[candidates, 3]: a row of `new`, an unusually near row of `known`, and a far control.

    Without `known`, all are rows of `new`. Rows of zeros are unknown, and are passed over.
    """
    others = new if known is None else known
    ours, theirs = (np.flatnonzero(each.any(axis=1)) for each in (new, others))
    if not len(ours) or not len(theirs):
        return np.zeros((0, 3), int)
    squares, rows = _nearest(new[ours], others[theirs])
    rows = theirs[rows]
    last = np.isfinite(squares).sum(axis=1) - 1
    controls = rows[np.arange(len(rows)), last]
    is_near = squares < near**2 * squares[:, _USUAL_RANK - 1, None]  # all, where there are fewer
    if known is None:
        is_near &= rows != ours[:, None]
    is_near &= is_near.cumsum(axis=1) <= _CANDIDATES
    places = np.nonzero(is_near)[0]
    return np.column_stack([ours[places], rows[is_near], controls[places]])


def _nearest(new: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared distances to the nearest rows of `known`, in rising order; and those rows.

    Many rows are divided into cells around some of them, and only the nearest cells are searched.
    """
    centre = known.mean(axis=0)
    new, known = new - centre, known - centre
    centres = known[:: _CELL_SIZE if len(known) > _CELL_SIZE * _CELLS_SEARCHED else len(known)]
    centres = centres / np.linalg.norm(centres, axis=1, keepdims=True).clip(1e-12)
    cells = (known @ centres.T).argmax(axis=1)
    searched = np.argsort(-(new @ centres.T), axis=1)[:, :_CELLS_SEARCHED]
    squares = np.full((*searched.shape, _CONTROL_RANK), np.inf, np.float32)
    rows = np.zeros(squares.shape, np.int32)
    for cell in np.unique(cells):
        members, visits = np.flatnonzero(cells == cell), np.argwhere(searched == cell)
        theirs, count = known[members], min(_CONTROL_RANK, len(members))
        lengths = (theirs**2).sum(axis=1)
        for start in range(0, len(visits), _ROWS_AT_ONCE):
            ours, turn = visits[start : start + _ROWS_AT_ONCE].T
            table = (new[ours] ** 2).sum(axis=1)[:, None] + lengths - 2 * new[ours] @ theirs.T
            best = np.argpartition(table, count - 1, axis=1)[:, :count]
            squares[ours, turn, :count] = np.take_along_axis(table, best, axis=1)
            rows[ours, turn, :count] = members[best]
    order = np.argsort(squares.reshape(len(new), -1), axis=1)[:, :_CONTROL_RANK]
    distances, nearest = (
        np.take_along_axis(a.reshape(len(new), -1), order, 1) for a in (squares, rows)
    )
    return distances, nearest
