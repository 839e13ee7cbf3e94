"""Classes that have an order, such as a disease's severity. `classes` is in that order."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dogs_cats.tasks.one_label import OneLabel

_MOST_STRETCH = 3.0


@dataclass(frozen=True)
class Grade(OneLabel):
    """Grades are learned as classes are. The answer is the expected grade, cut at `thresholds`."""

    target: ClassVar[str] = "grade"
    noun: ClassVar[str] = "grades"
    answer: ClassVar[str] = "a grade"
    measures: ClassVar[tuple[str, ...]] = ("kappa", *OneLabel.measures)

    @property
    def _measured(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.judged_by, "kappa", "mae")))

    @property
    def is_tunable(self) -> bool:
        return self.judged_by == "kappa" or super().is_tunable

    def usual_answers(self, predicted: Any, ops: Any = np) -> Any:
        if self.judged_by not in ("kappa", "rmse", "mae"):
            return super().usual_answers(predicted, ops)
        ranks = np.arange(len(self.classes), dtype=np.float32)
        if self.judged_by == "mae":  # the median: past each grade that has most of the chance above
            above = ops.sum(
                predicted[:, :, None] * (ranks[:, None] > ranks[:-1]).astype(np.float32), axis=1
            )
            return ops.sum(ops.where(above > 0.5, 1, 0), axis=1)
        values = (self.values if self.judged_by == "rmse" else ranks).astype(np.float32)
        cuts = np.array(self.thresholds or (values[1:] + values[:-1]) / 2, np.float32)
        expected = ops.sum(predicted * values, axis=1, keepdims=True)
        return ops.sum(ops.where(expected > cuts, 1, 0), axis=1)

    def best_thresholds(self, predicted: np.ndarray, labels: np.ndarray) -> Iterable[float]:
        """For kappa, cuts that spread the answers as widely as the labels are spread.

        Expected grades lie closer to the mean than true ones, so plain rounding rarely gives the
        extremes.
        """
        if self.judged_by != "kappa":
            return super().best_thresholds(predicted, labels)
        expected = predicted @ np.arange(len(self.classes))
        stretch = np.clip(labels.std() / max(expected.std(), 1e-9), 1, _MOST_STRETCH)
        halves = np.arange(len(self.classes) - 1) + 0.5
        return expected.mean() + (halves - labels.mean()) / stretch
