"""What the phases of one run share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dogs_cats.config import Config, Phase
from dogs_cats.data.records import Records
from dogs_cats.evaluation import by_group, calibration, selecting
from dogs_cats.models.model import Model
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images, KnownFeatures
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runtime.devices import Devices
from dogs_cats.tasks import class_weights
from dogs_cats.tasks.scores import Scores
from dogs_cats.training import checkpoints, selection, suggestions
from dogs_cats.training.hooks import Control, Hook, Start
from dogs_cats.training.logs import MetricsFile, TensorBoard
from dogs_cats.training.state import Candidate, Evaluation, RunState


@dataclass(frozen=True)
class Request:
    """One run to train: that of the command, or one of its folds."""

    config: Config
    run: RunFolder
    records: Records
    extractor: Extractor
    hooks: Sequence[Hook]
    started: float
    """When the command began, by `time.monotonic`."""
    restart: bool = field(default=False, kw_only=True)
    """Whether to move the run that is there aside, and train anew."""
    known_features: KnownFeatures = field(default_factory=dict, kw_only=True, repr=False)
    """The features computed so far. Every step and every fold shares them."""

    @property
    def devices(self) -> Devices:
        return self.extractor.devices

    @property
    def fold_numbers(self) -> range:
        """Empty unless it trains every fold, each as a run in a folder below its own."""
        return range(self.config.data.folds if self.config.data.fold == "all" else 0)

    def start(self, resumed: bool) -> Start:
        """What the hooks are told before training."""
        return Start(self.config, self.run.path, resumed, self.devices.hosts.is_chief)


@dataclass(frozen=True)
class Job(Request):
    """A run whose phases are under way."""

    train_images: Images
    state: RunState
    metrics: MetricsFile | None
    """None on hosts other than the chief, which write nothing."""
    board: TensorBoard | None = None

    @property
    def phase(self) -> Phase:
        return self.config.phases[self.state.progress.phase]

    def class_weights(self, phase: Phase) -> np.ndarray | None:
        return class_weights.balanced(self.records.class_counts()) if phase.class_weights else None

    def classifier(self, phase: Phase, model: Model, scale: float = 1.0) -> Classifier:
        task = self.records.task
        return Classifier(
            model,
            task,
            self.records.manifest.classes_named,
            tuple(task.prior(self.records.splits["train"].labels).tolist()),
            phase.views,
            scale,
            from_head=phase.train == "head",
            label_numbers=self.records.label_numbers,
            pixel_range=self.records.pixel_range,
        )

    def calibrated(self, phase: Phase, logits: np.ndarray) -> selecting.Selection[float]:
        """The calibration of `logits` for the validation images."""
        split, groups = self.records.splits["validation"], self.records.groups("validation")
        can_choose, weights = suggestions.can_choose(split), None
        if phase.class_weights:  # by their own counts, which may differ from the training images'
            weights = class_weights.balanced(self.records.task.counts(split.labels[can_choose]))
        return calibration.calibrate(
            logits, split.labels, self.records.task, groups, weights, can_choose
        )

    def validated(
        self, phase: Phase, raw: Classifier, logits: np.ndarray, epoch: float
    ) -> Candidate:
        """`raw`, calibrated on its `logits` for the validation images.

        The same images also score the model, so each image is scored with a calibration that was
        fitted to the other images.
        """
        split = self.records.splits["validation"]
        task, progress = self.records.task, self.state.progress
        calibrated, can_choose = self.calibrated(phase, logits), suggestions.can_choose(split)
        predictions = calibrated.held_out
        tuned = task.tuned(predictions[can_choose], split.labels[can_choose])
        classifier = replace(raw, scale=calibrated.choice, task=tuned)
        scores = self.validation_scores(predictions)
        evaluation = Evaluation(progress.phase, progress.step, epoch, scores)
        return Candidate(classifier, evaluation, predictions, logits)

    def validation_scores(self, predictions: np.ndarray) -> Scores:
        split, groups = self.records.splits["validation"], self.records.groups("validation")
        return by_group.scores(self.records.task, predictions, split.labels, groups, split.subjects)

    def announce(self, candidate: Candidate, control: Control) -> None:
        self.state.history.append(candidate.evaluation)
        selection.consider(candidate, self.state, self.records)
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
