"""The head solver: logistic regression on frozen features, its strength cross-validated."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from dogs_cats.base import messages, signals
from dogs_cats.models.arithmetic import head_logits
from dogs_cats.models.model import Arrays
from dogs_cats.scoring import calibration, metrics

_ABSENT_LOGIT = -20.0  # for a class with no image to learn from


@dataclass(frozen=True)
class Solution:
    weights: Arrays
    """`fc.weight` and `fc.bias`."""
    c: float
    out_of_fold_logits: np.ndarray


def solve(
    features: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    class_count: int,
    c_values: tuple[float, ...],
    class_weights: np.ndarray | None,
) -> Solution:
    """Chooses C by the calibrated log loss of out-of-fold predictions, then fits on everything."""
    # One shift and one factor for all, so that C means the same for any network.
    centre = features.mean(axis=0)
    spread = max(float(np.sqrt(features.var(axis=0).sum())), 1e-6)
    features = (features - centre) / np.float32(spread)
    c_values = tuple(sorted(c_values))
    example_weights = np.ones(len(labels)) if class_weights is None else class_weights[labels]

    def path(rows: np.ndarray, strengths: tuple[float, ...]) -> Iterator[Arrays]:
        return _fits(features[rows], labels[rows], example_weights[rows], class_count, strengths)

    logits = np.zeros((len(c_values), len(labels), class_count), np.float32)
    fold_numbers = np.unique(folds)
    with messages.progress(
        "Solving the head", len(fold_numbers) * len(c_values) + 1, "fits"
    ) as advance:
        for fold in fold_numbers:
            held_out = folds == fold
            for index, fit in enumerate(path(~held_out, c_values)):
                kernel, bias = fit["fc.weight"].T, fit["fc.bias"]
                logits[index, held_out] = head_logits(features[held_out], kernel, bias, False)
                advance(1)

        def loss(index: int) -> float:
            scale = calibration.fit_scale(logits[index], labels, class_weights)
            losses = metrics.losses(calibration.probabilities(logits[index], scale), labels)
            return float(np.average(losses, weights=example_weights))

        best = min(range(len(c_values)), key=loss)
        (fit,) = path(np.ones(len(labels), bool), (c_values[best],))
        advance(1)
    weight = fit["fc.weight"] / np.float32(spread)
    weights = {"fc.weight": weight, "fc.bias": fit["fc.bias"] - weight @ centre}
    return Solution(weights, c_values[best], logits[best])


def _fits(
    features: np.ndarray,
    labels: np.ndarray,
    example_weights: np.ndarray,
    class_count: int,
    c_values: tuple[float, ...],
) -> Iterator[Arrays]:
    """A head for each C, each starting from the last."""
    present = np.unique(labels)
    solver = LogisticRegression(max_iter=300, tol=1e-5, warm_start=True)
    for c in c_values:
        signals.check()
        weight = np.zeros((class_count, features.shape[1]), np.float32)
        bias = np.full(class_count, _ABSENT_LOGIT if len(present) > 1 else 0, np.float32)
        if len(present) > 1:
            # It remarks on slow convergence and on many small classes; cross-validation judges both.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                solver.set_params(C=c).fit(features, labels, example_weights)
            # Two classes get one row of coefficients, which is the difference of their logits.
            halves = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(1)
            weight[present] = halves[:, None] * solver.coef_
            bias[present] = halves * solver.intercept_
        yield {"fc.weight": weight, "fc.bias": bias}
