"""How good probabilities are, where an image may have any number of labels.

`labels` and `predicted` are both [images, labels]: 0 or 1, and each label's own probability.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dogs_cats.scoring.metrics import Scores

_FEWEST_TO_TUNE = 5  # images with a label, and without it. With fewer, its threshold is a half
_FOLDS = 10


@dataclass(frozen=True)
class LabelScores(Scores):
    """`accuracy` is the share of images with every label right. The rest are means over labels."""

    mean_average_precision: float
    f1: float
    labels: dict[str, dict[str, Any]]
    """Each one's `count`, `average_precision`, `f1` and `log_loss`. With a count of 0, the middle
    two are None, and play no part in the means."""


def label_losses(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -np.log(np.where(labels == 1, predicted, 1 - predicted))


def _by_threshold(scores: np.ndarray, has: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score from the top; the images that reach it; and how many of those are right."""
    order = np.argsort(-scores, kind="stable")
    last = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    return scores[order][last], last + 1, np.cumsum(has[order])[last]


def average_precision(scores: np.ndarray, has: np.ndarray) -> float:
    _, called, right = _by_threshold(scores, has)
    return float((right / called) @ np.diff(right, prepend=0) / right[-1])


def _f1(called: np.ndarray, has: np.ndarray) -> float:
    return float(2 * (called & (has == 1)).sum() / (called.sum() + has.sum()))


def _best_threshold(scores: np.ndarray, has: np.ndarray) -> float:
    if min(has.sum(), len(has) - has.sum()) < _FEWEST_TO_TUNE:
        return 0.5
    levels, called, right = _by_threshold(scores, has)
    f1 = 2 * right / (called + right[-1])
    best = int(f1.argmax())
    if _f1(scores >= 0.5, has) >= f1[best] - 1e-12:
        return 0.5
    return float(levels[best : best + 2].mean())


def best_thresholds(predicted: np.ndarray, labels: np.ndarray) -> tuple[float, ...]:
    """For each label, the probability from which it applies with the best F1."""
    return tuple(map(_best_threshold, predicted.T, labels.T))


def cross_decided(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which labels apply, each image by thresholds that its own labels had no say in."""
    folds, called = np.arange(len(labels)) % _FOLDS, np.empty(labels.shape, bool)
    for fold in np.unique(folds):
        own = folds == fold
        called[own] = predicted[own] >= best_thresholds(predicted[~own], labels[~own])
    return called


def score(
    predicted: np.ndarray, called: np.ndarray, labels: np.ndarray, names: Sequence[str]
) -> LabelScores:
    """`called` says which labels the model takes to apply."""
    losses, right = label_losses(predicted, labels), called == (labels == 1)
    each: dict[str, dict[str, Any]] = {}
    balanced = []
    for n, (name, has) in enumerate(zip(names, labels.T, strict=True)):
        each[name] = {
            "count": int(has.sum()),
            "average_precision": average_precision(predicted[:, n], has) if has.any() else None,
            "f1": _f1(called[:, n], has) if has.any() else None,
            "log_loss": float(losses[:, n].mean()),
        }
        balanced.append(np.mean([right[has == value, n].mean() for value in np.unique(has)]))

    def mean(key: str) -> float:
        return float(np.mean([own[key] for own in each.values() if own["count"]] or 0))

    return LabelScores(
        count=len(labels),
        accuracy=float(right.all(axis=1).mean()),
        balanced_accuracy=float(np.mean(balanced)),
        log_loss=float(losses.mean()),
        mean_average_precision=mean("average_precision"),
        f1=mean("f1"),
        labels=each,
    )
