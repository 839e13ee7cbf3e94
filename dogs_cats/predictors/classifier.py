"""The predictor that is one model, as kept in a run's `model.safetensors`."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dogs_cats import tasks
from dogs_cats.base import tensor_files
from dogs_cats.base.errors import UserError
from dogs_cats.config import FrozenFormat, View
from dogs_cats.evaluation import calibration
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.model import Arrays, Model
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.task import Task

REWRITE_MODEL = (
    "Run the training command again: it writes the model anew from the checkpoints, or without "
    "them trains again."
)


@dataclass(frozen=True)
class Classifier:
    model: Model
    task: Task
    classes_named: bool
    """False if the classes are only the label numbers of the records."""
    prior: tuple[float, ...]
    """Each class's share of the training images."""
    views: tuple[View, ...]
    scale: float
    """Calibration's factor on the logits."""
    from_head: bool
    """Whether a `head` phase made it, in which case its features are worth caching."""
    label_numbers: dict[str, int]
    """The source's own number for each class, if its labels were numbers that got names."""
    pixel_range: tuple[float, float] | None
    """The values of black and white, if it trained on pixels of more than 8 bits."""
    frozen_format: FrozenFormat | None = None
    """That in which OpenVINO computed the features for its head. None if TensorFlow did."""

    def features(self, images: Images, extractor: Extractor) -> np.ndarray:
        return extractor.features(
            self.model, self.views, images, self.from_head, self.frozen_format
        )

    def logits(self, images: Images, extractor: Extractor) -> np.ndarray:
        """Before calibration."""
        return self.model.logits(self.features(images, extractor))

    def probabilities(self, images: Images, extractor: Extractor) -> np.ndarray:
        return self.of_features(self.features(images, extractor))

    def of_features(self, features: Any, ops: Any = np) -> Any:
        """The probabilities for features that are already averaged over the views."""
        return calibration.probabilities(
            self.model.logits(features, ops), self.scale, self.task, ops
        )

    @property
    def name(self) -> str:
        return self.model.backbone.name

    @property
    def main(self) -> "Classifier":
        """The model that `model.safetensors` holds, and that further training starts from."""
        return self

    @property
    def feature_model(self) -> "Classifier":
        return self

    def description(self) -> dict[str, Any]:
        # Fingerprints are made from this, so a field that saved runs lack must stay out of it.
        backbone = {k: v for k, v in asdict(self.model.backbone).items() if v is not None}
        return {
            "model": self.model.backbone.name,
            "backbone": backbone,
            "unit_features": self.model.unit_features,
            "classes": self.task.classes,
            "classes_named": self.classes_named,
            "prior": self.prior,
            "views": [view.model_dump() for view in self.views],
            "scale": self.scale,
            "from_head": self.from_head,
            "label_numbers": self.label_numbers,
            "pixel_range": self.pixel_range,
            "precision": self.frozen_format,
            **self.task.saved(),
        }

    @classmethod
    def described(cls, weights: Arrays, description: dict[str, Any]) -> "Classifier":
        backbone = Backbone.restored(description["model"], description.get("backbone"))
        return cls(
            Model(backbone, weights, description["unit_features"]),
            tasks.restored(description["classes"], description),
            description["classes_named"],
            tuple(description["prior"]),
            tuple(View(**view) for view in description["views"]),
            description["scale"],
            description["from_head"],
            label_numbers=description.get("label_numbers", {}),
            pixel_range=tuple(description.get("pixel_range") or ()) or None,
            frozen_format=description.get("precision"),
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

    def write(self, path: Path, **notes: object) -> None:
        tensor_files.write(path, self.model.weights, self.description() | notes)

    def save(self, run: RunFolder, record: dict[str, Any]) -> None:
        """`record` tells how it was trained."""
        self.write(run.model, training=record, cascade=None)
        run.small_model.unlink(missing_ok=True)

    @classmethod
    def read(cls, path: Path) -> tuple["Classifier", dict[str, Any]]:
        """With the notes that were written beside it."""
        try:
            weights, description = tensor_files.read(path)
            return cls.described(weights, description), description
        except FileNotFoundError:
            raise UserError(f"{path} is missing. {REWRITE_MODEL}") from None
        except (tensor_files.DamagedFileError, KeyError) as error:
            raise UserError(f"{path} is damaged ({error}). {REWRITE_MODEL}") from None
