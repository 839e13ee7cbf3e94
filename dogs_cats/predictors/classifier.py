"""The predictor that is one model, as kept in a run's `model.safetensors`."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dogs_cats.base import tensor_files
from dogs_cats.base.errors import UserError
from dogs_cats.config import FrozenPrecision, View
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.model import Arrays, Model
from dogs_cats.predictors.predictor import Images
from dogs_cats.scoring import calibration, tasks
from dogs_cats.scoring.tasks import OneLabel, Task

if TYPE_CHECKING:
    from dogs_cats.predictors.extractor import Extractor

REWRITE_MODEL = (
    "Run the training command again: it writes the model anew from the checkpoints, or without "
    "them trains again."
)


@dataclass(frozen=True)
class Classifier:
    model: Model
    classes: tuple[str, ...]
    classes_named: bool
    prior: tuple[float, ...]
    views: tuple[View, ...]
    scale: float
    """Calibration's factor on the logits."""
    from_head: bool
    """Whether a `head` phase made it, in which case its features are worth caching."""
    label_numbers: dict[str, int]
    pixel_range: tuple[float, float] | None
    precision: FrozenPrecision | None = None
    """That in which OpenVINO computed the features for its head. None if TensorFlow did."""
    task: Task = field(default_factory=OneLabel)

    def features(self, images: Images, extractor: "Extractor") -> np.ndarray:
        return extractor.features(self.model, self.views, images, self.from_head, self.precision)

    def logits(self, images: Images, extractor: "Extractor") -> np.ndarray:
        """Before calibration."""
        return self.model.logits(self.features(images, extractor))

    def probabilities(self, images: Images, extractor: "Extractor") -> np.ndarray:
        return self.of_features(self.features(images, extractor))

    def of_features(self, features: Any, ops: Any = np) -> Any:
        """The probabilities for features that are already averaged over the views."""
        return calibration.probabilities(
            self.model.logits(features, ops), self.scale, self.task, ops
        )

    def activation_maps(
        self, images: Images, classes: Sequence[int], extractor: "Extractor"
    ) -> tuple[np.ndarray, np.ndarray]:
        pixels, maps = extractor.feature_maps(self.model, self.views[0], images, self.precision)
        head = self.model.weights["fc.weight"]
        head = head if self.task.several else head - head.mean(axis=0)  # softmax ignores the mean
        return pixels, np.einsum("nhwc,nc->nhw", maps, head[list(classes)])

    @property
    def name(self) -> str:
        return self.model.backbone.name

    @property
    def main(self) -> "Classifier":
        """The model that `model.safetensors` holds, and that further training starts from."""
        return self

    @property
    def watcher(self) -> "Classifier":
        return self

    def exportable(self) -> "Classifier":
        return self

    def description(self) -> dict[str, Any]:
        return {
            "model": self.model.backbone.name,
            "backbone": asdict(self.model.backbone),
            "unit_features": self.model.unit_features,
            "classes": self.classes,
            "classes_named": self.classes_named,
            "prior": self.prior,
            "views": [view.model_dump() for view in self.views],
            "scale": self.scale,
            "from_head": self.from_head,
            "label_numbers": self.label_numbers,
            "pixel_range": self.pixel_range,
            "precision": self.precision,
            "thresholds": tasks.saved_thresholds(self.task),
        }

    @classmethod
    def described(cls, weights: Arrays, description: dict[str, Any]) -> "Classifier":
        backbone = Backbone.restored(description["model"], description.get("backbone"))
        return cls(
            Model(backbone, weights, description["unit_features"]),
            tuple(description["classes"]),
            description["classes_named"],
            tuple(description["prior"]),
            tuple(View(**view) for view in description["views"]),
            description["scale"],
            description["from_head"],
            label_numbers=description.get("label_numbers", {}),
            pixel_range=tuple(description.get("pixel_range") or ()) or None,
            precision=description.get("precision"),
            task=tasks.restored(tuple(description["classes"]), description.get("thresholds")),
        )

    @property
    def fingerprint(self) -> str:
        """Equal for two classifiers only if they predict alike."""
        digest = hashlib.sha256(
            json.dumps([self.description(), self.model.backbone_digest]).encode()
        )
        for name in ("fc.weight", "fc.bias"):
            digest.update(np.ascontiguousarray(self.model.weights[name]).data)
        return digest.hexdigest()

    def save(self, path: Path, **notes: object) -> None:
        tensor_files.write(path, self.model.weights, self.description() | notes)

    @classmethod
    def load(cls, path: Path) -> "Classifier":
        return cls.load_with_notes(path)[0]

    @classmethod
    def load_with_notes(cls, path: Path) -> tuple["Classifier", dict[str, Any]]:
        try:
            weights, description = tensor_files.read(path)
            return cls.described(weights, description), description
        except FileNotFoundError:
            raise UserError(f"{path} is missing. {REWRITE_MODEL}") from None
        except (tensor_files.DamagedFileError, KeyError) as error:
            raise UserError(f"{path} is damaged ({error}). {REWRITE_MODEL}") from None
