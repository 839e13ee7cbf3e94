"""Several predictors as one: the mean of their log probabilities, calibrated again."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dogs_cats import tasks
from dogs_cats.base.errors import UserError
from dogs_cats.evaluation import by_group, calibration
from dogs_cats.evaluation.held_out import HeldOut, shared_rows
from dogs_cats.predictors import cascade
from dogs_cats.predictors.cascade import Cascade, RunPredictor
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.joined import Joined
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.scores import Scores, figure
from dogs_cats.tasks.task import Task

_FEWEST_TO_RECALIBRATE = 20


@dataclass(frozen=True)
class Blend:
    members: tuple[Predictor, ...]
    scale: float
    """Calibration's factor on the mean of the log probabilities."""
    task: Task

    @property
    def feature_model(self) -> Classifier:
        return self.members[0].feature_model

    @property
    def main(self) -> Classifier:
        return self.members[0].main

    def probabilities(self, images: Images, extractor: Extractor) -> np.ndarray:
        each = [member.probabilities(images, extractor) for member in self.members]
        return self.blended(each)

    def blended(self, each: Sequence[Any], ops: Any = np) -> Any:
        """From each member's probabilities."""
        return calibration.probabilities(_logits(each, self.task, ops), self.scale, self.task, ops)


@dataclass(frozen=True)
class FoldBlend(Blend):
    """A k-fold run's models. Each keeps its own calibration, as no image is new to all of them."""

    members: tuple[RunPredictor, ...]

    @classmethod
    def load(cls, run: RunFolder) -> "FoldBlend":
        """`run` must have its results."""
        summary = run.read_summary()
        members = tuple(cascade.load(fold)[0] for fold in run.folds)
        for fold, member, own in zip(run.folds, members, summary["folds"], strict=True):
            if member.main.fingerprint != own["fingerprint"]:
                raise UserError(
                    f"The model in {fold} has changed since {run} was scored. Run the training "
                    f"command of {run} again."
                )
        return cls(members, 1.0, tasks.restored(summary["classes"], summary))


def classifiers_of(predictor: Predictor) -> list[Classifier]:
    """Every classifier inside `predictor`. A cascade's small model comes before its large one."""
    match predictor:
        case Blend():
            return [each for member in predictor.members for each in classifiers_of(member)]
        case Cascade():
            return [predictor.small, predictor.main]
        case Joined():
            return list(predictor.parts)
    return [predictor.main]


@dataclass(frozen=True)
class BlendScores:
    """On the images that every member held out."""

    blended: Scores
    alone: tuple[Scores, ...]
    key: str
    """The figure to compare them by."""

    def __str__(self) -> str:
        shown = figure(self.key)
        own, *others = (shown.text(getattr(s, self.key)) for s in (self.blended, *self.alone))
        return (
            f"On {self.blended.count:,} held-out {self.blended.counted} the blend's {shown.name} is {own}; alone, "
            f"the runs have {', '.join(others)}."
        )


@dataclass(frozen=True)
class Fit:
    scale: float
    task: Task
    held_out: HeldOut
    """The blend's predictions for the images that every member held out."""
    scores: BlendScores


def _logits(probabilities: Sequence[Any], task: Task, ops: Any = np) -> Any:
    first, *others = (task.logits_of(each, ops) for each in probabilities)
    return sum(others, first) / len(probabilities)


def fit(held_out: Sequence[HeldOut], task: Task) -> Fit | None:
    """Calibrates a blend on the images that no member trained on. None if those are too few."""
    shared = shared_rows(held_out)
    if task.pooling:
        shared = _of_whole_groups(shared, held_out)
    labels = shared[0].labels
    if len(labels) < _FEWEST_TO_RECALIBRATE:
        return None
    logits = _logits([each.probabilities for each in shared], task)
    groups = shared[0].groups
    calibrated = calibration.calibrate(logits, labels, task, groups)
    blended = replace(
        shared[0],
        probabilities=calibrated.held_out,
        is_validation=np.all([each.is_validation for each in shared], axis=0),
        notes=(),
        doubts=HeldOut.joined(shared).doubts,
    )
    own, *alone = (
        by_group.scores(task.untuned(), each.probabilities, labels, groups, blended.subjects)
        for each in (blended, *shared)
    )
    scores = BlendScores(own, tuple(alone), task.judged_by)
    if task.pooling:
        task, pooled = by_group.settled(task, blended, blended)
        return Fit(calibrated.choice, task, pooled.by_group(), scores)
    return Fit(calibrated.choice, task.tuned(blended.probabilities, labels), blended, scores)


def _of_whole_groups(shared: list[HeldOut], held_out: Sequence[HeldOut]) -> list[HeldOut]:
    """Without the groups of which the runs share only some photos."""
    subjects = np.asarray(shared[0].subjects).tolist()
    ours, all_held_out = Counter(subjects), Counter(np.asarray(held_out[0].subjects).tolist())
    is_whole = np.array([ours[name] == all_held_out[name] for name in subjects], bool)
    return [each.where(is_whole) for each in shared]
