"""How good probabilities are, where each image has one label."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Scores:
    count: int
    accuracy: float
    balanced_accuracy: float
    log_loss: float


def losses(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -np.log(predicted[np.arange(len(labels)), labels])


def score(predicted: np.ndarray, labels: np.ndarray) -> Scores:
    right = predicted.argmax(axis=1) == labels
    recalls = [right[labels == label].mean() for label in np.unique(labels)]
    log_loss = losses(predicted, labels).mean()
    return Scores(len(labels), float(right.mean()), float(np.mean(recalls)), float(log_loss))


def confusion(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Counts of images, by [label, predicted class]."""
    matrix = np.zeros((predicted.shape[1],) * 2, int)
    np.add.at(matrix, (labels, predicted.argmax(axis=1)), 1)
    return matrix
