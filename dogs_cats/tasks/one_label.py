"""Each image has exactly one class. Its label is that class's number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dogs_cats.base.text import are_numbers
from dogs_cats.config.values import METRICS
from dogs_cats.tasks import metrics
from dogs_cats.tasks.charts import Chart, Confusion, Reliability
from dogs_cats.tasks.scores import MetricScores, Scores
from dogs_cats.tasks.task import FLOOR, Task

_POWERS = sorted(np.arange(-10, 16) / 10, key=abs)  # of equally good ones, the mildest wins


@dataclass(frozen=True)
class OneLabel(Task):
    measures: ClassVar[tuple[str, ...]] = METRICS
    no_label: ClassVar[int] = -1

    def encoded(self, names: Sequence[Sequence[str]]) -> np.ndarray:
        numbers = {name: self._number(name) for name in {name for (name,) in names}}
        return np.array([numbers[name] for (name,) in names], np.int32)

    def knows(self, name: str) -> bool:
        return self._number(name) is not None

    def _number(self, name: str) -> int | None:
        """The number of the class with that name, or else with that value: `2.0` finds `2`."""
        if name in self.classes:
            return self.classes.index(name)
        if not are_numbers([name, *self.classes]):
            return None
        same = np.flatnonzero(self.values == float(name))
        return int(same[0]) if len(same) == 1 else None

    def names(self, label: np.ndarray) -> tuple[str, ...]:
        return (self.classes[label],)

    def counts(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=len(self.classes))

    def prior(self, labels: np.ndarray) -> np.ndarray:
        counts = self.counts(labels) + 1
        return counts / counts.sum()

    def targets(self, labels: Any, ops: Any = np) -> Any:
        return ops.equal(labels[:, None], np.arange(len(self.classes), dtype=np.int32))

    def link(self, logits: Any, ops: Any = np) -> Any:
        """Softmax. The bound keeps out denormal numbers, which slow a matrix product many times."""
        powers = ops.exp(ops.maximum(logits - ops.max(logits, axis=1, keepdims=True), -40.0))
        return powers / ops.sum(powers, axis=1, keepdims=True)

    def logits_of(self, predicted: Any, ops: Any = np) -> Any:
        return ops.log(predicted)

    def loss(self, logits: Any, targets: Any, ops: Any = np) -> Any:
        shifted = logits - ops.max(logits, axis=1, keepdims=True)
        return ops.log(ops.sum(ops.exp(shifted), axis=1)) - ops.sum(targets * shifted, axis=1)

    def smoothed_targets(self, labels: np.ndarray, smoothing: float) -> np.ndarray:
        return np.where(self.targets(labels), 1 - smoothing, smoothing / (len(self.classes) - 1))

    def floored(self, predicted: Any, ops: Any = np) -> Any:
        floored = ops.maximum(predicted, FLOOR / (len(self.classes) - 1))
        return floored / ops.sum(floored, axis=1, keepdims=True)

    def entropy(self, predicted: Any, ops: Any = np) -> Any:
        return -ops.sum(predicted * ops.log(predicted), axis=1)

    def weights_by_class(self, class_weights: np.ndarray, labels: Any, ops: Any = np) -> Any:
        return ops.take(class_weights, labels)

    def fitted_outputs(self, labels: np.ndarray) -> tuple[np.ndarray, bool]:
        present = np.unique(labels)
        return present, len(present) == 2

    def learnable(self, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
        alone = self._are_alone(labels, folds)
        return ~alone | alone.all()

    def are_mostly_alone(self, labels: np.ndarray, groups: np.ndarray) -> bool:
        return bool(2 * self._are_alone(labels, groups).sum() > len(labels))

    def _are_alone(self, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return self.counts(np.unique([labels, groups], axis=1)[0])[labels] == 1

    def usual_answers(self, predicted: Any, ops: Any = np) -> Any:
        """The class that is furthest above its threshold, as a multiple of that."""
        return ops.argmax(predicted / np.array(self.thresholds or 1, np.float32), axis=1)

    @property
    def is_tunable(self) -> bool:
        return self.metric in ("f1", "balanced_accuracy")

    def best_thresholds(self, predicted: np.ndarray, labels: np.ndarray) -> Iterable[float]:
        """The classes' shares, raised to the power that scores best.

        Only that one power is fitted, since a rare class has too few images to fit its own threshold.
        """

        def judged(thresholds: np.ndarray) -> float:
            answers = (predicted / thresholds).argmax(axis=1)
            hits, true = self.counts(labels[answers == labels]), self.counts(labels)
            whole = (true + self.counts(answers)) / 2 if self.metric == "f1" else true
            return float((hits[whole > 0] / whole[whole > 0]).mean())

        best = max((self.prior(labels) ** power for power in _POWERS), key=judged)
        return best / best.sum()

    @property
    def values(self) -> np.ndarray:
        """Each class as a number, to measure errors by: its name if all are numbers, else its place."""
        return (
            np.array(self.classes, float)
            if are_numbers(self.classes)
            else np.arange(len(self.classes))
        )

    def measure(
        self, name: str, predicted: np.ndarray, answers: np.ndarray, labels: np.ndarray
    ) -> float:
        if name == "kappa":
            ranks = self.values.argsort().argsort()
            return metrics.kappa(ranks[answers], ranks[labels])
        if name in ("mae", "rmse"):
            return metrics.error(name, self.values[answers], self.values[labels])
        return super().measure(name, predicted, answers, labels)

    @property
    def _measured(self) -> tuple[str, ...]:
        return (self.metric,) if self.metric else ()

    def confidence(self, predicted: Any, answers: Any, ops: Any = np) -> Any:
        return ops.sum(ops.where(self.targets(answers, ops), predicted, 0.0), axis=1)

    def rivals(self, predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        others = np.where(self.targets(labels), 0, predicted)
        return others.argmax(axis=1), others.max(axis=1)

    def score_answers(
        self, predicted: np.ndarray, answers: np.ndarray, labels: np.ndarray
    ) -> Scores:
        right = answers == labels
        recalls = [right[labels == label].mean() for label in np.unique(labels)]
        log_loss = self.losses(predicted, labels).mean()
        plain = Scores(len(labels), float(right.mean()), float(np.mean(recalls)), float(log_loss))
        known = plain.figures()
        found = {
            name: known[name] if name in known else self.measure(name, predicted, answers, labels)
            for name in self._measured
        }
        return MetricScores(**vars(plain), metrics=found) if found else plain

    def confusion(
        self, predicted: np.ndarray, labels: np.ndarray, answers: np.ndarray | None = None
    ) -> np.ndarray:
        matrix = np.zeros((len(self.classes),) * 2, int)
        np.add.at(matrix, (labels, self.decide(predicted) if answers is None else answers), 1)
        return matrix

    def charts(
        self, predicted: np.ndarray, labels: np.ndarray, answers: np.ndarray | None = None
    ) -> list[Chart]:
        right = predicted.argmax(axis=1) == labels
        return [
            Confusion(self.classes, self.confusion(predicted, labels, answers)),
            Reliability(predicted.max(axis=1), right, len(self.classes)),
        ]

    def evidence(self, head: np.ndarray) -> np.ndarray:
        return head - head.mean(axis=0)  # softmax ignores the mean
