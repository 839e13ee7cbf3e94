"""From logits to probabilities that mean what they say, and the scores of those."""

from dataclasses import dataclass

import numpy as np

FLOOR = 1e-3
"""The least probability left to the other classes together. Labels are wrong that often."""


@dataclass(frozen=True)
class Scores:
    count: int
    accuracy: float
    balanced_accuracy: float
    log_loss: float


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def probabilities(logits: np.ndarray, scale: float) -> np.ndarray:
    """Calibrated, and never exactly 0 or 1."""
    least = FLOOR / (logits.shape[1] - 1)
    floored = np.maximum(softmax(scale * logits.astype(np.float64)), least)
    return floored / floored.sum(axis=1, keepdims=True)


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


def losses(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -np.log(predicted[np.arange(len(labels)), labels])


def score(predicted: np.ndarray, labels: np.ndarray) -> Scores:
    right = predicted.argmax(axis=1) == labels
    recalls = [right[labels == label].mean() for label in np.unique(labels)]
    log_loss = losses(predicted, labels).mean()
    return Scores(len(labels), float(right.mean()), float(np.mean(recalls)), float(log_loss))


def beats_prior(predicted: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> bool:
    """Whether these predictions are clearly better than always answering `prior`."""
    gains = -np.log(prior[labels]) - losses(predicted, labels)
    return bool(gains.mean() > max(0.01, 1.64 * gains.std() / len(gains) ** 0.5))
