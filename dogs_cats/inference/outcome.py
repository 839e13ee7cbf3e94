"""What training ends with, whether of one model or of every fold."""

from dataclasses import dataclass

import numpy as np

from dogs_cats.predictors.familiarity import Familiarity
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.runs.held_out import HeldOut


@dataclass(frozen=True)
class Outcome:
    predictor: Predictor
    held_out: HeldOut
    familiar: Familiarity
    tested: np.ndarray | None
    """The probabilities for the test split, if it was predicted."""
