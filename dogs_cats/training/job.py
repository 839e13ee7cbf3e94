"""What the phases of one run share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dogs_cats.config import Config, Phase
from dogs_cats.data.records import Records
from dogs_cats.models.model import Model
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.predictor import Images
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runtime.devices import Devices
from dogs_cats.scoring import calibration, class_weights
from dogs_cats.training import checkpoints, selection
from dogs_cats.training.hooks import Control, Hook
from dogs_cats.training.logs import MetricsFile
from dogs_cats.training.state import Candidate, Evaluation, RunState


@dataclass(frozen=True)
class Job:
    config: Config
    records: Records
    train_images: Images
    devices: Devices
    extractor: Extractor
    run: RunFolder
    state: RunState
    hooks: Sequence[Hook]
    metrics: MetricsFile | None
    """None on hosts other than the chief, which write nothing."""
    started: float
    """When the command began, by `time.monotonic`."""

    @property
    def phase(self) -> Phase:
        return self.config.phases[self.state.progress.phase]

    def class_weights(self, phase: Phase) -> np.ndarray | None:
        return class_weights.balanced(self.records.class_counts()) if phase.class_weights else None

    def classifier(self, phase: Phase, model: Model, scale: float = 1.0) -> Classifier:
        task, count = self.records.task, len(self.records.splits["train"])
        return Classifier(
            model,
            self.records.classes,
            self.records.manifest["classes_named"],
            tuple(task.prior(self.records.class_counts(), count).tolist()),
            phase.views,
            scale,
            from_head=phase.train == "head",
            label_numbers=self.records.label_numbers,
            pixel_range=self.records.pixel_range,
            task=task,
        )

    def validated(
        self, phase: Phase, raw: Classifier, logits: np.ndarray, epoch: float
    ) -> Candidate:
        """`raw`, calibrated on its `logits` for the validation images.

        Those images score it too, so each is scored by a calibration on the others.
        """
        labels, weights = self.records.splits["validation"].labels, self.class_weights(phase)
        predictions, progress = (
            calibration.cross_fitted(logits, labels, weights),
            self.state.progress,
        )
        scale, task = calibration.fit_scale(logits, labels, weights), self.records.task
        classifier = replace(raw, scale=scale, task=task.tuned(predictions, labels))
        scores = task.score(predictions, labels)
        evaluation = Evaluation(progress.phase, progress.step, epoch, scores)
        return Candidate(classifier, evaluation, predictions, logits)

    def announce(self, candidate: Candidate, control: Control) -> None:
        state, labels = self.state, self.records.splits["validation"].labels
        state.history.append(candidate.evaluation)
        if state.best is None or selection.is_better(candidate, state.best, labels):
            state.best = candidate
        self.tell_hooks(lambda hook: hook.after_evaluation(candidate.evaluation, control), control)

    def tell_hooks(self, call: Callable[[Hook], None], control: Control) -> None:
        """A hook that assigns False or None asks for nothing; it does not cancel another's wish."""
        for hook in self.hooks:
            ending, batch_size = control.end_phase, control.batch_size
            call(hook)
            control.end_phase = ending or bool(control.end_phase)
            control.batch_size = batch_size if control.batch_size is None else control.batch_size

    def save(self) -> None:
        if self.metrics:
            self.state.progress.metrics_bytes = self.metrics.synced_bytes()
            checkpoints.save(self.run.checkpoints, self.state, self.config.keep_checkpoints)
            self.run.back_up()
