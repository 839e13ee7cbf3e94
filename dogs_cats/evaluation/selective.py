"""Answering only when sure: the confidence from which a precision holds on new images."""

import math
from dataclasses import dataclass

import numpy as np

from dogs_cats.evaluation import intervals, selecting
from dogs_cats.tasks.task import Task

DEFAULT_PRECISION = 0.95
RISK = 0.1
"""How often a promise may fail on new images."""
_MOST_LEVELS = 200


def chance_by_luck(right: float, count: float, share: float) -> float:
    """The chance of so many `right` among `count` independent tries, if each has only `share`.

    Where it is at most `RISK`, `share` can be promised, be it a precision or a recall. For images
    in groups, divide both counts by their `intervals.design_effect`. This is Camp and Paulson's
    form of the binomial tail, which takes counts that are not whole.
    """
    if right < 1:
        return 1.0
    a, b = 1 / (9 * right), 1 / (9 * (count - right + 1))
    ratio = (a / b * share / (1 - share)) ** (1 / 3)
    z = ((1 - b) * ratio - (1 - a)) / (b * ratio**2 + a) ** 0.5
    return math.erfc(-z / 2**0.5) / 2


def images_needed(share: float) -> int:
    """The fewest independent images, all answered correctly, that can promise `share`."""
    return math.ceil(math.log(RISK) / math.log(share))


@dataclass(frozen=True)
class Curve:
    """For levels of confidence, from the top: the images that reach each, and the right ones."""

    confidence: np.ndarray
    answered: np.ndarray
    right: np.ndarray
    design_effect: np.ndarray

    @classmethod
    def of(
        cls, task: Task, predicted: np.ndarray, labels: np.ndarray, groups: np.ndarray
    ) -> "Curve":
        """From held-out predictions."""
        answers = selecting.held_out_answers(task, predicted, labels, groups)
        confidence, right = task.confidence(predicted, answers), task.are_right(answers, labels)
        levels = np.quantile(confidence, np.linspace(0, 1, _MOST_LEVELS), method="lower")
        levels, found = np.unique(levels)[::-1], []
        for level in levels:
            sure = confidence >= level
            effect = intervals.design_effect(right[sure], np.zeros(sure.sum()), groups[sure])
            found.append((sure.sum(), right[sure].sum(), effect))
        return cls(levels, *map(np.array, zip(*found, strict=True)))

    def last_level(self, precision: float) -> int | None:
        """The lowest from which `precision` can be promised.

        Among many levels one may pass by luck, so each is allowed only a part of the risk.
        Neighbours share most of their images, so the independent tries grow only with the
        logarithm of the count.
        """
        right, answered = self.right / self.design_effect, self.answered / self.design_effect
        tries = 1 + math.log(max(1, answered.max() / images_needed(precision)))
        chances = [chance_by_luck(*pair, precision) for pair in zip(right, answered, strict=True)]
        passed = np.flatnonzero(np.array(chances) <= RISK / tries)
        return int(passed[-1]) if len(passed) else None

    def promises(self) -> dict[float, float]:
        """For round precisions that can be promised, the share of images that is answered."""
        asked = [*(np.arange(1, 100) / 100).tolist(), 0.995, 0.999]
        return {
            precision: float(self.answered[level] / self.answered[-1])
            for precision in asked
            if (level := self.last_level(precision)) is not None
        }
