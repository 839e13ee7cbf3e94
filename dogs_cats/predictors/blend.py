"""Several predictors as one: the mean of their log probabilities, calibrated again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dogs_cats.base.errors import UserError
from dogs_cats.predictors.predictor import Images, Predictor
from dogs_cats.runs.held_out import HeldOut, shared_rows
from dogs_cats.scoring import calibration, tasks
from dogs_cats.scoring.metrics import Scores
from dogs_cats.scoring.tasks import Task

if TYPE_CHECKING:
    from dogs_cats.predictors.classifier import Classifier
    from dogs_cats.predictors.extractor import Extractor

_FEWEST_TO_RECALIBRATE = 20


@dataclass(frozen=True)
class Blend:
    members: tuple[Predictor, ...]
    scale: float
    """Calibration's factor on the mean of the log probabilities."""
    task: Task

    @property
    def watcher(self) -> "Classifier":
        return self.members[0].watcher

    @property
    def classes(self) -> tuple[str, ...]:
        return self.members[0].classes

    @property
    def classes_named(self) -> bool:
        return all(member.classes_named for member in self.members)

    @property
    def label_numbers(self) -> dict[str, int]:
        return self.members[0].label_numbers

    @property
    def pixel_range(self) -> tuple[float, float] | None:
        return self.members[0].pixel_range

    @property
    def prior(self) -> tuple[float, ...]:
        return self.members[0].prior

    def probabilities(self, images: Images, extractor: "Extractor") -> np.ndarray:
        each = [member.probabilities(images, extractor) for member in self.members]
        return calibration.probabilities(_logits(each, self.task), self.scale, self.task)

    def activation_maps(
        self, images: Images, classes: Sequence[int], extractor: "Extractor"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first member's, since the others may crop the images differently."""
        return self.members[0].activation_maps(images, classes, extractor)

    def exportable(self) -> "Classifier":
        raise UserError("An export cannot carry a blend of runs. Export each by itself.")


@dataclass(frozen=True)
class BlendScores:
    """On the images that every member held out."""

    blended: Scores
    alone: tuple[Scores, ...]


@dataclass(frozen=True)
class Fit:
    scale: float
    task: Task
    held_out: HeldOut
    """The blend's predictions for the images that every member held out."""
    scores: BlendScores


def _logits(probabilities: Sequence[np.ndarray], task: Task) -> np.ndarray:
    return task.logits_of(np.stack(probabilities)).mean(axis=0)


def fit(held_out: Sequence[HeldOut], task: Task) -> Fit | None:
    """Calibrates a blend on the images that no member trained on. None if those are too few."""
    shared = shared_rows(held_out)
    labels = shared[0].labels
    if len(labels) < _FEWEST_TO_RECALIBRATE:
        return None
    logits = _logits([each.probabilities for each in shared], task)
    scale = calibration.fit_scale(logits, labels)
    blended = replace(
        shared[0],
        probabilities=calibration.cross_fitted(logits, labels),
        is_validation=np.all([each.is_validation for each in shared], axis=0),
    )
    score = tasks.untuned(task).score
    alone = tuple(score(each.probabilities, labels) for each in shared)
    scores = BlendScores(score(blended.probabilities, labels), alone)
    return Fit(scale, task.tuned(blended.probabilities, labels), blended, scores)
