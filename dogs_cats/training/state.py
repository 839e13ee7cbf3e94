"""All that a run needs in order to go on exactly where it stopped."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from dogs_cats.data.records import Records
from dogs_cats.evaluation.seen import Seen, are_among
from dogs_cats.models.model import Arrays, Model
from dogs_cats.predictors.cascade import RunPredictor
from dogs_cats.tasks import restored_scores
from dogs_cats.tasks.scores import Scores

AVERAGE = "average/"
"""Begins the names of the weights' moving averages in the optimiser's state."""


@dataclass(frozen=True)
class Evaluation:
    """The scores on held-out images at one point of a run."""

    phase: int
    step: int
    epoch: float
    """Within the phase."""
    validation: Scores
    """Of calibrated probabilities. With no validation images, a `head` phase's cross-validation."""
    cross_validation: Scores | None = None

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Evaluation":
        """From `asdict` of one."""
        scores = {
            k: restored_scores(saved[k]) for k in ("validation", "cross_validation") if saved.get(k)
        }
        return cls(saved["phase"], saved["step"], saved["epoch"], **scores)


@dataclass(frozen=True)
class Candidate:
    predictor: RunPredictor
    evaluation: Evaluation
    predictions: np.ndarray
    """For the validation images, by a calibration that did not see them."""
    logits: np.ndarray
    """For the same images."""


class Losses(NamedTuple):
    """What a candidate is chosen by: its loss on each image."""

    cross_validated: bool
    as_reported: np.ndarray
    recalibrated: np.ndarray
    """Calibrated as every other candidate is, and no image by a scale that was fitted to it."""


@dataclass
class Progress:
    phase: int = 0
    """The phase under way; one past the last when the run is finished."""
    step: int = 0
    phase_step: int = 0
    phase_examples: int = 0
    """Also the position in the phase's input stream."""
    without_suggestions: bool = False
    """Whether that stream leaves out accepted suggestions. Some saved streams include them."""
    evaluation_due: bool = False
    phase_ending: bool = False
    """The phase's steps are done, and only its last evaluation remains."""
    train_seconds: float = 0.0
    batch_override: tuple[int, int] | None = None
    """A hook's batch size, after the scheduled one that it stands in for."""
    unlabelled_photos: int = 0
    """How many the latest phase that distils began with."""
    metrics_bytes: int = 0
    """How much of `metrics.jsonl` had been written."""
    out_of_fold_phase: int | None = None
    learning_curve: list[tuple[int, float]] = field(default_factory=list)
    """That phase's log loss, by the number of images that its head was fitted on."""
    choice: dict[str, Any] | None = None
    """What `auto` chose and why, as `summary.json` holds it."""

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Progress":
        return cls(**{each.name: saved[each.name] for each in fields(cls) if each.name in saved})


@dataclass
class RunState:
    model: Model
    """The weights as training left them. Between phases, those that the next starts from."""
    progress: Progress = field(default_factory=Progress)
    optimizer: Arrays = field(default_factory=dict)
    history: list[Evaluation] = field(default_factory=list)
    best: Candidate | None = None
    out_of_fold: np.ndarray | None = None
    """Probabilities for the training images, each from a model that did not train on it."""
    inherited: Seen | None = None
    """What the starting weights had seen, and the unlabelled photos of distillation. A checkpoint of
    an earlier release does not say."""
    fold_bests: list[Losses] = field(default_factory=list)
    """For each fold of the images that choose, the best by the other folds. Empty means `best`."""
    reported: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Probabilities for the validation images, each from the model that the other folds chose."""

    def began_with(self, records: Records, split: str) -> bool:
        """Whether the starting weights may have learned from images of that split."""
        before = self.inherited or Seen()
        if before.unknown or not len(before.learned):
            return bool(before.unknown)
        return bool(are_among(records.identities(split), before.learned).any())

    def averaged_model(self) -> Model:
        """The model to evaluate: its moving average, where there is one."""
        averages = {n.removeprefix(AVERAGE): a for n, a in self.optimizer.items() if AVERAGE in n}
        return (
            replace(self.model, weights=self.model.weights | averages) if averages else self.model
        )

    def end_phase(self) -> None:
        assert self.best is not None
        self.model, self.optimizer = self.best.predictor.main.model, {}
        progress = self.progress
        progress.phase, progress.phase_ending = progress.phase + 1, False
        progress.phase_step, progress.phase_examples, progress.batch_override = 0, 0, None
        progress.without_suggestions = False
