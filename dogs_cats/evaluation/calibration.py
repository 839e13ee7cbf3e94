"""From logits to probabilities that mean what they say."""

from typing import Any

import numpy as np

from dogs_cats.base import signals
from dogs_cats.base.errors import UserError
from dogs_cats.evaluation.folds import Folds, Groups
from dogs_cats.evaluation.selecting import Selection, select
from dogs_cats.tasks.task import Task

_MOST_LOGITS, _FEWEST_IMAGES = 200_000, 1000  # a sample of that size pins one number down


class NotFiniteError(UserError):
    pass


def require_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise NotFiniteError(
            "The model gives numbers that are not finite (NaN or infinite). Either its weights are "
            "damaged, or this device fails in this precision. For the latter, train with "
            "runtime.precision=float32 runtime.xla=false."
        )


def probabilities(logits: Any, scale: float, task: Task, ops: Any = np) -> Any:
    """Calibrated, and never exactly 0 or 1. An export gives tensors, and its own `ops` for them."""
    if ops is np:
        require_finite(logits)
        logits = logits.astype(np.float64)
    return task.floored(task.link(scale * logits, ops), ops)


def entropy(logits: Any, scale: float, task: Task, ops: Any = np) -> Any:
    """For each image, the log loss to expect if these logits are well calibrated."""
    if ops is np:
        logits = logits.astype(np.float64)
    return task.entropy(task.link(scale * logits, ops), ops)


def fit_scale(
    logits: np.ndarray,
    labels: np.ndarray,
    task: Task,
    weights: np.ndarray | None = None,
    usable: np.ndarray | None = None,
) -> float:
    """The factor on logits (the inverse of a temperature) with the least log loss.

    `weights` are by class, and `usable` says which images count. As in Platt's method, the labels
    are smoothed as if one image were wrong. Otherwise a set with no errors would push every
    probability to 0 or 1.
    """
    rows = np.arange(len(labels)) if usable is None else np.flatnonzero(usable)
    if not len(rows):
        return 1.0
    most = max(_FEWEST_IMAGES, _MOST_LOGITS // logits.shape[1])
    rows = rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]
    logits, labels = logits[rows].astype(np.float64), labels[rows]
    targets = task.smoothed_targets(labels, smoothing=1 / (len(labels) + 2))
    weight = task.image_weights(weights, labels)
    low, high = 1e-4, 1e3
    for _ in range(28):  # the loss is convex in the scale, so bisect on its slope
        signals.check()
        scale = (low * high) ** 0.5
        slope = (weight * (task.slope(scale * logits, targets) * logits).sum(axis=1)).sum()
        low, high = (low, scale) if slope > 0 else (scale, high)
    return scale


def calibrate(
    logits: np.ndarray,
    labels: np.ndarray,
    task: Task,
    groups: Groups,
    weights: np.ndarray | None = None,
    usable: np.ndarray | None = None,
) -> Selection[float]:
    """The scale of `fit_scale`, and probabilities that are fair to score."""

    def fit(among: np.ndarray) -> float:
        return fit_scale(logits, labels, task, weights, among if usable is None else among & usable)

    return select(
        Folds.of_groups(groups), fit, lambda scale, own: probabilities(logits[own], scale, task)
    )
