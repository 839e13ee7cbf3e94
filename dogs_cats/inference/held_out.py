"""A run's predictions for labelled images that it did not train on."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from dogs_cats import files


@dataclass(frozen=True)
class HeldOut:
    names: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray
    is_validation: np.ndarray
    """False for a training image, which was predicted out of fold."""
    by_best: np.ndarray
    """Whether the prediction comes from the phase whose model the run kept."""

    def where(self, rows: np.ndarray) -> "HeldOut":
        return HeldOut(**{name: values[rows] for name, values in vars(self).items()})

    def scored(self) -> "HeldOut":
        """The rows behind the run's `validation` figures."""
        return self.where(self.is_validation if self.is_validation.any() else self.by_best)

    def save(self, path: Path) -> None:
        with files.atomic(path) as file:
            np.savez_compressed(file, **asdict(self))

    @classmethod
    def load(cls, path: Path) -> "HeldOut":
        with np.load(path) as arrays:
            return cls(**arrays)
