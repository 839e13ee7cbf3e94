"""An image may have any number of labels, each a yes or a no. Its label is a row of 0 and 1."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dogs_cats.base import tables
from dogs_cats.tasks import metrics
from dogs_cats.tasks import thresholds as ranking
from dogs_cats.tasks.charts import Chart, Reliability, cell
from dogs_cats.tasks.scores import MetricScores
from dogs_cats.tasks.task import FLOOR, Task

_OWN_FIGURES = {"Average precision": "average_precision", "F1": "f1", "Log loss": "log_loss"}


@dataclass(frozen=True)
class LabelScores(MetricScores):
    """`accuracy` is the share of images with every label right. The rest are means over labels."""

    mean_average_precision: float
    f1: float
    labels: dict[str, dict[str, Any]]
    """Each one's `count`, `average_precision`, `f1` and `log_loss`. With a count of 0, the middle
    two are None, and play no part in the means."""

    def figures(self) -> dict[str, float]:
        keys = ("mean_average_precision", "f1", "log_loss", "accuracy")
        return self.metrics | {key: getattr(self, key) for key in keys}

    def columns(self) -> dict[str, list[str]]:
        each = self.labels.values()
        return {name: [cell(own[key], ".4f") for own in each] for name, key in _OWN_FIGURES.items()}

    def details(self) -> list[str]:
        counts = [f"{own['count']:,}" for own in self.labels.values()]
        columns = {"Label": list(self.labels), "Images": counts} | self.columns()
        rows = [tuple(columns), *zip(*columns.values(), strict=True)]
        return [f"  {line}" for line in tables.aligned(rows)]


@dataclass(frozen=True)
class SeveralLabels(Task):
    """A label applies from its threshold up."""

    target: ClassVar[str] = "labels"
    noun: ClassVar[str] = "labels"
    answer: ClassVar[str] = "several labels or none"
    multi_label: ClassVar[bool] = True
    record_key: ClassVar[str] = "image/class/set"

    def encoded(self, names: Sequence[Sequence[str]]) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(self.classes)}
        matrix = np.zeros((len(names), len(self.classes)), np.int8)
        for row, own in enumerate(names):
            matrix[row, [numbers[name] for name in own]] = 1
        return matrix

    def names(self, label: np.ndarray) -> tuple[str, ...]:
        return tuple(self.classes[n] for n in np.flatnonzero(label))

    def counts(self, labels: np.ndarray) -> np.ndarray:
        return labels.sum(axis=0)

    def prior(self, labels: np.ndarray) -> np.ndarray:
        return (self.counts(labels) + 1) / (len(labels) + 2)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """An image's rarest label, or -1 if it has none."""
        rarest = np.where(labels == 1, labels.sum(axis=0), len(labels) + 1).argmin(axis=1)
        return np.where(labels.any(axis=1), rarest, -1)

    def saved(self) -> dict[str, Any]:
        return super().saved() | {"thresholds": list(self.thresholds or [0.5] * len(self.classes))}

    @property
    def choices(self) -> int:
        return len(self.classes)

    def targets(self, labels: Any, ops: Any = np) -> Any:
        return labels

    def link(self, logits: Any, ops: Any = np) -> Any:
        """The logistic function."""
        return 1 / (1 + ops.exp(ops.minimum(-logits, 40.0)))

    def logits_of(self, predicted: Any, ops: Any = np) -> Any:
        return ops.log(predicted / (1 - predicted))

    def _label_losses(self, logits: Any, targets: Any, ops: Any = np) -> Any:
        top = ops.maximum(logits, 0.0)
        return top + ops.log(ops.exp(logits - top) + ops.exp(-top)) - targets * logits

    def loss(self, logits: Any, targets: Any, ops: Any = np) -> Any:
        return ops.sum(self._label_losses(logits, targets, ops), axis=1)

    def smoothed_targets(self, labels: np.ndarray, smoothing: float) -> np.ndarray:
        return np.abs(labels - smoothing / self.choices)

    def floored(self, predicted: Any, ops: Any = np) -> Any:
        # Squeezed and not clipped, which would lose the order of the surest images.
        floor = FLOOR / self.choices
        return floor + (1 - 2 * floor) * predicted

    def entropy(self, predicted: Any, ops: Any = np) -> Any:
        yes, no = (each * ops.log(ops.maximum(each, 1e-30)) for each in (predicted, 1 - predicted))
        return -ops.sum(yes + no, axis=1) / self.choices

    def weights_by_class(self, class_weights: np.ndarray, labels: Any, ops: Any = np) -> Any:
        """An image counts as much as its rarest label does."""
        own = ops.where(ops.equal(labels, 1), class_weights, class_weights.min())
        return ops.max(own, axis=1)

    def usual_answers(self, predicted: Any, ops: Any = np) -> Any:
        return ops.where(predicted >= self.saved()["thresholds"], 1, 0)

    def _with_class(self, number: int, chosen: Any, answers: Any, ops: Any) -> Any:
        own = np.arange(len(self.classes), dtype=np.int32) == number
        return ops.maximum(answers, ops.where(chosen, 1, 0)[:, None] * own.astype(np.int32))

    @property
    def is_tunable(self) -> bool:
        return True

    def best_thresholds(self, predicted: np.ndarray, labels: np.ndarray) -> Iterable[float]:
        if self.metric == "accuracy":
            return [0.5] * len(self.classes)
        if self.metric == "balanced_accuracy":
            return self.prior(labels)
        if self.metric == "micro_f1":  # all labels count in one sum, so one threshold is best
            return [ranking.for_f1(predicted.ravel(), labels.ravel())] * len(self.classes)
        return map(ranking.for_f1, predicted.T, labels.T)

    def confidence(self, predicted: Any, answers: Any, ops: Any = np) -> Any:
        return ops.prod(ops.where(ops.equal(answers, 1), predicted, 1 - predicted), axis=1)

    def rivals(self, predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        doubts = np.abs(predicted - labels)
        most = doubts.max(axis=1, keepdims=True)
        return np.where((doubts == most) | (doubts > 0.5), 1 - labels, labels), most[:, 0]

    def score_answers(
        self, predicted: np.ndarray, answers: np.ndarray, labels: np.ndarray
    ) -> LabelScores:
        losses, right = self._label_losses(self.logits_of(predicted), labels), answers == labels
        each: dict[str, dict[str, Any]] = {}
        balanced = []
        for n, (name, has) in enumerate(zip(self.classes, labels.T, strict=True)):
            precision = ranking.average_precision(predicted[:, n], has) if has.any() else None
            each[name] = {
                "count": int(has.sum()),
                "average_precision": precision,
                "f1": metrics.micro_f1(answers[:, n] == 1, has == 1) if has.any() else None,
                "log_loss": float(losses[:, n].mean()),
            }
            balanced.append(np.mean([right[has == value, n].mean() for value in np.unique(has)]))

        def mean(key: str) -> float:
            return float(np.mean([own[key] for own in each.values() if own["count"]] or 0))

        scores = LabelScores(
            count=len(labels),
            accuracy=float(right.all(axis=1).mean()),
            balanced_accuracy=float(np.mean(balanced)),
            log_loss=float(losses.mean()),
            mean_average_precision=mean("average_precision"),
            f1=mean("f1"),
            labels=each,
            metrics={},
        )
        if self.metric:
            known = vars(scores).get(self.metric)
            scores.metrics[self.metric] = (
                self.measure(self.metric, predicted, answers, labels) if known is None else known
            )
        return scores

    def charts(
        self, predicted: np.ndarray, labels: np.ndarray, answers: np.ndarray | None = None
    ) -> list[Chart]:
        right = (predicted >= 0.5) == labels  # each label of each image is a choice between two
        return [Reliability(np.maximum(predicted, 1 - predicted).ravel(), right.ravel(), 2)]
