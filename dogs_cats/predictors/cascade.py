"""A small model for every image, and a large one for those that the small one is unsure of."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dogs_cats import tasks
from dogs_cats.base import tensor_files
from dogs_cats.base.errors import UserError
from dogs_cats.evaluation import calibration
from dogs_cats.predictors.classifier import REWRITE_MODEL, Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.joined import Joined
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.task import Task


@dataclass(frozen=True)
class Gate:
    threshold: float
    """The large model sees an image if the entropy of the small one's answer is above this.
    Below zero, it sees them all."""
    small_factor: float
    large_factor: float
    """With `small_factor`, what each model's logits count for such an image."""

    def is_unsure(self, small_logits: Any, small: Classifier, ops: Any = np) -> Any:
        return calibration.entropy(small_logits, small.scale, small.task, ops) > self.threshold

    def unsure(self, small_logits: np.ndarray, small: Classifier) -> np.ndarray:
        return np.flatnonzero(self.is_unsure(small_logits, small))

    def probabilities(self, small_logits: Any, large_logits: Any, task: Task, ops: Any = np) -> Any:
        """For images that both models saw."""
        mixed = self.small_factor * small_logits + self.large_factor * large_logits
        return calibration.probabilities(mixed, 1.0, task, ops)


@dataclass(frozen=True)
class Cascade:
    small: Classifier
    """The fast model. In a run of an earlier release, it may be a tuned one."""
    main: Classifier
    """The large model. Its backbone has learned from none of the images."""
    gate: Gate
    large_is_better: bool
    """Whether the large model alone beats the small one alone, out of fold."""
    task: Task
    alone: dict[str, Any] | None = None
    """The better model's own scores. Earlier releases kept none."""

    @property
    def feature_model(self) -> Classifier:
        return self.main if self.gate.threshold < 0 else self.small

    @property
    def name(self) -> str:
        small = self.small.name if self.small.from_head else f"tuned {self.small.name}"
        joint = " and" if self.gate.threshold < 0 else ", then"
        return f"{small}{joint} {self.main.name}"

    def probabilities(self, images: Images, extractor: Extractor) -> np.ndarray:
        logits = self.small.logits(images, extractor)
        result = calibration.probabilities(logits, self.small.scale, self.task)
        rows = extractor.devices.hosts.from_chief(lambda: self.gate.unsure(logits, self.small))
        if len(rows):
            second = self.main.logits(images.take(rows), extractor)
            result[rows] = self.gate.probabilities(logits[rows], second, self.task)
        return result

    def joint(self) -> dict[str, Any]:
        """What a file keeps beside the two models."""
        return {
            "gate": asdict(self.gate),
            "large_is_better": self.large_is_better,
            **self.task.saved(),
            "small": self.small.fingerprint,
            "alone": self.alone,
        }

    @classmethod
    def joined(cls, small: Classifier, large: Classifier, joint: dict[str, Any]) -> "Cascade":
        task = tasks.restored(large.task.classes, joint)
        return cls(
            small, large, Gate(**joint["gate"]), joint["large_is_better"], task, joint.get("alone")
        )

    @property
    def fingerprint(self) -> str:
        return f"{self.main.fingerprint} {self.joint() | {'alone': None}}"

    def save(self, run: RunFolder, record: dict[str, Any]) -> None:
        """As `Classifier.save`. `model.safetensors` holds the large model, so it works as weights."""
        self.small.write(run.small_model)
        self.main.write(run.model, training=record, cascade=self.joint())


RunPredictor = Classifier | Cascade | Joined
"""What the phases of one run make."""


def load(run: RunFolder) -> tuple[RunPredictor, dict[str, Any] | None]:
    """The model that `run` saved, or its several; and the record of its training, if it has one."""
    main, notes = Classifier.read(run.model)
    if joint := notes.get("joined"):
        return _read_joined(run, main, joint), notes.get("training")
    if not (joint := notes.get("cascade")):
        return main, notes.get("training")
    small, _ = Classifier.read(run.small_model)
    if small.fingerprint != joint["small"]:
        raise UserError(f"{run.small_model} does not belong with {run.model}. {REWRITE_MODEL}")
    return Cascade.joined(small, main, joint), notes.get("training")


def _read_joined(run: RunFolder, main: Classifier, joint: dict[str, Any]) -> Joined:
    try:
        return Joined.restored(main, tensor_files.read(run.small_model)[0], joint)
    except FileNotFoundError:
        problem = "is missing"
    except tensor_files.DamagedFileError as error:
        problem = f"is damaged ({error})"
    except KeyError:
        problem = f"does not belong with {run.model}"
    raise UserError(f"{run.small_model} {problem}. {REWRITE_MODEL}")
