"""From logits to probabilities that mean what they say."""

from typing import Any

import numpy as np

FLOOR = 1e-3
"""The least probability left to the other classes together. Labels are wrong that often."""


def softmax(logits: Any, ops: Any = np) -> Any:
    powers = ops.exp(logits - ops.max(logits, axis=1, keepdims=True))
    return powers / ops.sum(powers, axis=1, keepdims=True)


def probabilities(logits: Any, scale: float, ops: Any = np) -> Any:
    """Calibrated, and never exactly 0 or 1. An export gives tensors, and its own `ops` for them."""
    if ops is np:
        logits = logits.astype(np.float64)
    floored = ops.maximum(softmax(scale * logits, ops), FLOOR / (logits.shape[1] - 1))
    return floored / ops.sum(floored, axis=1, keepdims=True)


def fit_scale(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The factor on logits (the inverse of a temperature) with the least log loss.

    As in Platt's method the labels are softened, here by one doubtful image among those seen. So
    a set with no errors gives a confidence that suits its size, and not certainty.
    """
    logits = logits.astype(np.float64)
    count, class_count = logits.shape
    doubt = 1 / (count + 2)
    targets = np.full(logits.shape, doubt / (class_count - 1))
    targets[np.arange(count), labels] = 1 - doubt
    weight = 1 if weights is None else weights[labels]
    low, high = 1e-4, 1e3
    for _ in range(40):  # the loss is convex in the scale, so bisect on its slope
        scale = (low * high) ** 0.5
        slope = (weight * ((softmax(scale * logits) - targets) * logits).sum(axis=1)).sum()
        low, high = (low, scale) if slope > 0 else (scale, high)
    return scale
