"""What the phases of one run share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dogs_cats.config import Config, Phase
from dogs_cats.data.records import Records
from dogs_cats.models.model import Model
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runtime.devices import Devices
from dogs_cats.scoring import calibration
from dogs_cats.training import checkpoints
from dogs_cats.training.hooks import Control, Hook
from dogs_cats.training.logs import MetricsFile
from dogs_cats.training.state import Candidate, RunState


@dataclass(frozen=True)
class Job:
    config: Config
    records: Records
    devices: Devices
    extractor: Extractor
    run: RunFolder
    state: RunState
    hooks: Sequence[Hook]
    metrics: MetricsFile | None
    """None on hosts other than the chief, which write nothing."""

    @property
    def phase(self) -> Phase:
        return self.config.phases[self.state.progress.phase]

    @property
    def class_weights(self) -> np.ndarray | None:
        return self.records.balanced_weights() if self.phase.class_weights else None

    def classifier(self, model: Model, logits: np.ndarray, split: str) -> Classifier:
        """`model`, calibrated on its `logits` for a split that it did not train on."""
        labels, counts = self.records.splits[split].labels, self.records.class_counts() + 1
        return Classifier(
            model,
            self.records.classes,
            self.records.manifest["classes_named"],
            tuple((counts / counts.sum()).tolist()),
            self.phase.views,
            calibration.fit_scale(logits, labels, self.class_weights),
            from_head=self.phase.train == "head",
        )

    def announce(self, candidate: Candidate, control: Control) -> None:
        self.state.consider(candidate)
        for hook in self.hooks:
            hook.after_evaluation(candidate.evaluation, control)

    def save(self) -> None:
        if self.metrics:
            self.state.progress.metrics_bytes = self.metrics.synced_bytes()
            checkpoints.save(self.run.checkpoints, self.state, self.config.keep_checkpoints)
