"""One label for each image, or any number: all that differs between the two.

`labels` is a class number for each image, or for several labels [images, labels] of 0 and 1.
Where a method takes `ops`, it also works on tensors, with that back end's functions.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from dogs_cats.scoring import intervals, label_metrics, metrics
from dogs_cats.scoring.label_metrics import LabelScores
from dogs_cats.scoring.metrics import Scores

FLOOR = 1e-3
"""The least probability left to being wrong. Labels are wrong that often."""


@dataclass(frozen=True)
class OneLabel:
    several: ClassVar[bool] = False

    def link(self, logits: Any, ops: Any = np) -> Any:
        """Softmax."""
        powers = ops.exp(logits - ops.max(logits, axis=1, keepdims=True))
        return powers / ops.sum(powers, axis=1, keepdims=True)

    def floored(self, shares: Any, ops: Any = np) -> Any:
        floored = ops.maximum(shares, FLOOR / (shares.shape[1] - 1))
        return floored / ops.sum(floored, axis=1, keepdims=True)

    def logits_of(self, predicted: np.ndarray) -> np.ndarray:
        return np.log(predicted)

    def targets(self, labels: np.ndarray, class_count: int, doubt: float) -> np.ndarray:
        """Probabilities that say `labels`, but for a chance `doubt` of their being wrong."""
        targets = np.full((len(labels), class_count), doubt / (class_count - 1))
        targets[np.arange(len(labels)), labels] = 1 - doubt
        return targets

    def losses(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The log loss of each image."""
        return metrics.losses(predicted, labels)

    def entropy(self, predicted: np.ndarray) -> np.ndarray:
        """The log loss to expect of each image."""
        return -(predicted * np.log(np.maximum(predicted, 1e-300))).sum(axis=1)

    def counts(self, labels: np.ndarray, class_count: int) -> np.ndarray:
        return np.bincount(labels, minlength=class_count)

    def prior(self, counts: np.ndarray, image_count: int) -> np.ndarray:
        return (counts + 1) / (counts + 1).sum()

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """For each image, the class by which splits and samples keep their shares."""
        return labels

    def image_weights(self, class_weights: np.ndarray | None, labels: np.ndarray) -> np.ndarray:
        return np.ones(len(labels)) if class_weights is None else class_weights[labels]

    def tuned(self, predicted: np.ndarray, labels: np.ndarray) -> "OneLabel":
        """With whatever deciding needs from held-out predictions."""
        return self

    def decide(self, predicted: np.ndarray) -> np.ndarray:
        """The answers, in the form of `labels`."""
        return predicted.argmax(axis=1)

    def decide_held_out(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """As `decide`, where no image's own label may have had a say."""
        return self.decide(predicted)

    def members(self, label: np.ndarray) -> list[int]:
        """The classes in one image's label, or in its answer."""
        return [int(label)]

    def confidence(self, predicted: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """The probability that each answer is wholly right."""
        return predicted[np.arange(len(answers)), answers]

    def rivals(self, predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each image, the likeliest correction of its label, and the probability of that."""
        others = predicted.copy()
        others[np.arange(len(others)), labels] = 0
        return others.argmax(axis=1), others.max(axis=1)

    def score(self, predicted: np.ndarray, labels: np.ndarray) -> Scores:
        return metrics.score(predicted, labels)

    def intervals(self, predicted: np.ndarray, labels: np.ndarray) -> dict[str, list[float]]:
        return intervals.of_scores(predicted, labels)


@dataclass(frozen=True)
class SeveralLabels:
    """Each label is a yes or a no of its own. The methods mean what `OneLabel`'s do."""

    several: ClassVar[bool] = True
    names: tuple[str, ...] = ()
    thresholds: tuple[float, ...] | None = None
    """A label applies from this probability up. Until they are tuned, scores cross-fit them."""

    def link(self, logits: Any, ops: Any = np) -> Any:
        """The logistic function."""
        return 1 / (1 + ops.exp(ops.minimum(-logits, 60.0)))

    def floored(self, shares: Any, ops: Any = np) -> Any:
        # Squeezed and not clipped, which would lose the order of the surest images.
        floor = FLOOR / shares.shape[1]
        return floor + (1 - 2 * floor) * shares

    def logits_of(self, predicted: np.ndarray) -> np.ndarray:
        return np.log(predicted / (1 - predicted))

    def targets(self, labels: np.ndarray, class_count: int, doubt: float) -> np.ndarray:
        return np.abs(labels - doubt / class_count)

    def losses(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return label_metrics.label_losses(predicted, labels).mean(axis=1)

    def entropy(self, predicted: np.ndarray) -> np.ndarray:
        return OneLabel().entropy(np.hstack([predicted, 1 - predicted])) / predicted.shape[1]

    def counts(self, labels: np.ndarray, class_count: int) -> np.ndarray:
        return labels.sum(axis=0)

    def prior(self, counts: np.ndarray, image_count: int) -> np.ndarray:
        return (counts + 1) / (image_count + 2)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """An image's rarest label, or -1 if it has none."""
        rarest = np.where(labels == 1, labels.sum(axis=0), len(labels) + 1).argmin(axis=1)
        return np.where(labels.any(axis=1), rarest, -1)

    def image_weights(self, class_weights: np.ndarray | None, labels: np.ndarray) -> np.ndarray:
        """An image counts as much as its rarest label does."""
        if class_weights is None:
            return np.ones(len(labels))
        return np.maximum((labels * class_weights).max(axis=1), class_weights.min())

    def tuned(self, predicted: np.ndarray, labels: np.ndarray) -> "SeveralLabels":
        return replace(self, thresholds=label_metrics.best_thresholds(predicted, labels))

    def decide(self, predicted: np.ndarray) -> np.ndarray:
        return (predicted >= (self.thresholds or 0.5)).astype(np.int8)

    def decide_held_out(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return label_metrics.cross_decided(predicted, labels).astype(np.int8)

    def members(self, label: np.ndarray) -> list[int]:
        return np.flatnonzero(label).tolist()

    def confidence(self, predicted: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return np.where(answers == 1, predicted, 1 - predicted).prod(axis=1)

    def rivals(self, predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        doubts = np.abs(predicted - labels)
        most = doubts.max(axis=1, keepdims=True)
        return np.where((doubts == most) | (doubts > 0.5), 1 - labels, labels), most[:, 0]

    def _called(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        held_out = self.thresholds is None
        return (
            self.decide_held_out(predicted, labels) if held_out else self.decide(predicted)
        ) == 1

    def score(self, predicted: np.ndarray, labels: np.ndarray) -> LabelScores:
        return label_metrics.score(predicted, self._called(predicted, labels), labels, self.names)

    def intervals(self, predicted: np.ndarray, labels: np.ndarray) -> dict[str, list[float]]:
        called = self._called(predicted, labels)
        right = int((called == (labels == 1)).all(axis=1).sum())

        def of_rows(rows: np.ndarray) -> list[float]:
            found = label_metrics.score(predicted[rows], called[rows], labels[rows], self.names)
            return [found.mean_average_precision, found.f1]

        precision, f1 = intervals.by_resampling(of_rows, len(labels), labels.size)
        return {
            "log_loss": list(intervals.of_mean(self.losses(predicted, labels))),
            "accuracy": list(intervals.wilson(right, len(labels))),
            "mean_average_precision": precision,
            "f1": f1,
        }


Task = OneLabel | SeveralLabels


def of(labels: np.ndarray) -> Task:
    """Enough for losses and calibration. Scores need the labels' names too."""
    return SeveralLabels() if labels.ndim == 2 else OneLabel()


def untuned(task: Task) -> Task:
    """For scoring the very predictions that `task` was tuned on."""
    return replace(task, thresholds=None) if isinstance(task, SeveralLabels) else task


def losses(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return of(labels).losses(predicted, labels)


def are_right(answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return (answers == labels).reshape(len(labels), -1).all(axis=1)


def beats_prior(predicted: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> bool:
    """Whether these predictions are clearly better than always answering `prior`."""
    guesses = np.broadcast_to(prior, predicted.shape)
    gains = (losses(guesses, labels) - losses(predicted, labels)) * labels[0].size
    return bool(gains.mean() > max(0.01, 1.64 * gains.std() / len(gains) ** 0.5))


def saved_thresholds(task: Task) -> list[float] | None:
    """All that a file needs beside the classes: None for one label."""
    if isinstance(task, OneLabel):
        return None
    return list(task.thresholds or [0.5] * len(task.names))


def restored(classes: tuple[str, ...], thresholds: list[float] | None) -> Task:
    return SeveralLabels(classes, tuple(thresholds)) if thresholds else OneLabel()


def restored_scores(saved: dict[str, Any]) -> Scores:
    """From `asdict` of them."""
    return LabelScores(**saved) if "labels" in saved else Scores(**saved)
