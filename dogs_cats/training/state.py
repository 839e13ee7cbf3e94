"""All that a run needs in order to go on exactly where it stopped."""

from dataclasses import dataclass, field, replace

import numpy as np

from dogs_cats.models.model import Arrays, Model
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.scoring.metrics import Scores

AVERAGE = "average/"
"""Begins the names of the weights' moving averages in the optimiser's state."""


@dataclass(frozen=True)
class Evaluation:
    phase: int
    step: int
    epoch: float
    """Within the phase."""
    validation: Scores
    """Of calibrated probabilities. With no validation images, a `head` phase's cross-validation."""
    cross_validation: Scores | None = None


@dataclass(frozen=True)
class Candidate:
    classifier: Classifier
    evaluation: Evaluation
    predictions: np.ndarray
    """Its probabilities for the validation images."""


@dataclass
class Progress:
    phase: int = 0
    """The phase under way; one past the last when the run is finished."""
    step: int = 0
    phase_step: int = 0
    phase_examples: int = 0
    """Also the position in the phase's input stream."""
    evaluation_due: bool = False
    phase_ending: bool = False
    """The phase's steps are done, and only its last evaluation remains."""
    train_seconds: float = 0.0
    batch_override: tuple[int, int] | None = None
    """A hook's batch size, after the scheduled one that it stands in for."""
    metrics_bytes: int = 0
    """How much of `metrics.jsonl` had been written."""
    saw_labels: bool = False
    """Whether the backbone may have trained on the training images."""
    out_of_fold_phase: int | None = None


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

    def averaged_model(self) -> Model:
        """The model to evaluate: its moving average, where there is one."""
        averages = {n.removeprefix(AVERAGE): a for n, a in self.optimizer.items() if AVERAGE in n}
        return (
            replace(self.model, weights=self.model.weights | averages) if averages else self.model
        )

    def consider(self, candidate: Candidate) -> None:
        self.history.append(candidate.evaluation)
        loss = candidate.evaluation.validation.log_loss
        if self.best is None or loss < self.best.evaluation.validation.log_loss:
            self.best = candidate

    def end_phase(self) -> None:
        assert self.best is not None
        self.model, self.optimizer = self.best.classifier.model, {}
        progress = self.progress
        progress.phase, progress.phase_ending = progress.phase + 1, False
        progress.phase_step, progress.phase_examples, progress.batch_override = 0, 0, None
