"""How the width of a number's interval follows the prediction, by quantile regression."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

Widths = Sequence[Sequence[float]]
"""Pairs of a prediction's logit and the log of a factor on the width there, in rising order."""

_FEWEST_IMAGES, _MOST_POINTS = 30, 6
_TAIL = 0.02  # the share of the predictions beyond each end, where the width stays as at that end
_SMALLEST_STEP = 0.01  # between two points' logits
_SMOOTHING = 0.1  # a penalty on each change of width, so that chance alone makes little
_ROUNDS = 60


def fit(logits: np.ndarray, errors: np.ndarray, share: float, group_size: float) -> Widths:
    """A broken line that has `share` of the errors' logs below it. Empty if images are too few."""
    independent = len(errors) / group_size
    usual = np.quantile(errors, share)
    count = min(round(independent ** (1 / 4)), _MOST_POINTS)
    points = np.quantile(logits, np.linspace(_TAIL, 1 - _TAIL, count))
    points = points[np.diff(points, prepend=-np.inf) > _SMALLEST_STEP]
    if independent < _FEWEST_IMAGES or len(points) < 2 or not usual:
        return ()
    basis = np.stack([np.interp(logits, points, row) for row in np.eye(len(points))], axis=1)
    steps = np.diff(np.eye(len(points)), axis=0)
    penalty = _SMOOTHING * group_size * steps.T @ steps
    sizes, found = np.log(np.maximum(errors / usual, 0.01)), np.zeros(len(points))
    for _ in range(_ROUNDS):  # the pinball loss, by reweighted least squares
        weighted = basis.T / (2 * np.maximum(np.abs(sizes - basis @ found), 0.01))
        pull = weighted @ sizes + (share - 0.5) * basis.sum(axis=0)
        found = np.linalg.solve(weighted @ basis + penalty, pull)
    return tuple(zip(points.round(6).tolist(), found.round(6).tolist(), strict=True))


def factors(widths: Widths, logits: Any, ops: Any = np) -> Any:
    """The factor on the width at each of `logits`."""
    if not widths:
        return 1.0
    total = widths[0][1]
    for (start, before), (end, after) in pairwise(widths):
        along = ops.minimum(ops.maximum(logits, start), end) - start
        total = total + along * ((after - before) / (end - start))
    return ops.exp(total)
