"""A trained model with all that prediction needs, as kept in a run's `model.safetensors`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dogs_cats.base import tensor_files
from dogs_cats.base.errors import UserError
from dogs_cats.config import View
from dogs_cats.models.model import Arrays, Model
from dogs_cats.scoring import calibration


@dataclass(frozen=True)
class Classifier:
    model: Model
    classes: tuple[str, ...]
    classes_named: bool
    """False if `classes` are only the label numbers of the records."""
    prior: tuple[float, ...]
    views: tuple[View, ...]
    scale: float
    """Calibration's factor on the logits."""
    from_head: bool
    """Whether a `head` phase made it, in which case its features are worth caching."""

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return calibration.probabilities(self.model.logits(features), self.scale)

    def description(self) -> dict[str, Any]:
        return {
            "model": self.model.name,
            "unit_features": self.model.unit_features,
            "classes": self.classes,
            "classes_named": self.classes_named,
            "prior": self.prior,
            "views": [view.model_dump() for view in self.views],
            "scale": self.scale,
            "from_head": self.from_head,
        }

    @classmethod
    def described(cls, weights: Arrays, description: dict[str, Any]) -> "Classifier":
        return cls(
            Model(description["model"], weights, description["unit_features"]),
            tuple(description["classes"]),
            description["classes_named"],
            tuple(description["prior"]),
            tuple(View(**view) for view in description["views"]),
            description["scale"],
            description["from_head"],
        )

    def save(self, path: Path) -> None:
        tensor_files.write(path, self.model.weights, self.description())

    @classmethod
    def load(cls, path: Path) -> "Classifier":
        try:
            return cls.described(*tensor_files.read(path))
        except (tensor_files.DamagedFileError, KeyError) as error:
            raise UserError(
                f"{path} is damaged ({error}). Delete it and run the training command again, "
                "which writes it anew from the checkpoints."
            ) from None
