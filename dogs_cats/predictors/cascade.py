"""A small model for every image, and a large one for those that the small one is unsure of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dogs_cats.base import messages
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.predictor import Images
from dogs_cats.scoring import calibration
from dogs_cats.scoring.tasks import Task

if TYPE_CHECKING:
    from dogs_cats.predictors.extractor import Extractor


@dataclass(frozen=True)
class Gate:
    threshold: float
    """The large model sees an image if the entropy of the small one's answer is above this.
    Below zero, it sees them all."""
    small_factor: float
    large_factor: float
    """With `small_factor`, what each model's logits count for such an image."""

    def unsure(self, small_logits: np.ndarray, small: Classifier) -> np.ndarray:
        entropy = calibration.entropy(small_logits, small.scale, small.task)
        return np.flatnonzero(entropy > self.threshold)

    def probabilities(
        self, small_logits: np.ndarray, large_logits: np.ndarray, task: Task
    ) -> np.ndarray:
        """For images that both models saw."""
        mixed = self.small_factor * small_logits + self.large_factor * large_logits
        return calibration.probabilities(mixed, 1.0, task)


@dataclass(frozen=True)
class Cascade:
    small: Classifier
    main: Classifier
    """The large model."""
    gate: Gate
    large_is_better: bool
    """Alone, on the training images that both saw."""
    task: Task

    @property
    def watcher(self) -> Classifier:
        return self.main if self.gate.threshold < 0 else self.small

    @property
    def name(self) -> str:
        joint = " and" if self.gate.threshold < 0 else ", then"
        return f"{self.small.name}{joint} {self.main.name}"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.main.classes

    @property
    def classes_named(self) -> bool:
        return self.main.classes_named

    @property
    def label_numbers(self) -> dict[str, int]:
        return self.main.label_numbers

    @property
    def pixel_range(self) -> tuple[float, float] | None:
        return self.main.pixel_range

    @property
    def prior(self) -> tuple[float, ...]:
        return self.main.prior

    def probabilities(self, images: Images, extractor: "Extractor") -> np.ndarray:
        logits = self.small.logits(images, extractor)
        result = calibration.probabilities(logits, self.small.scale, self.task)
        rows = extractor.devices.hosts.from_chief(lambda: self.gate.unsure(logits, self.small))
        if len(rows):
            second = self.main.logits(images.take(rows), extractor)
            result[rows] = self.gate.probabilities(logits[rows], second, self.task)
        return result

    def activation_maps(
        self, images: Images, classes: Sequence[int], extractor: "Extractor"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The large model's, which decides the images that are worth a look."""
        return self.main.activation_maps(images, classes, extractor)

    def exportable(self) -> Classifier:
        best = self.main if self.large_is_better else self.small
        messages.warn(
            f"This run is a cascade ({self.name}), and an export holds one model. It gets the "
            f"better one, {best.name}, so its probabilities differ from those of `predict`. For a "
            f"run that exports whole, train with model.name={best.name}."
        )
        return best
