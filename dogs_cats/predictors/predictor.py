"""What every predictor offers."""

from typing import Protocol

import numpy as np

from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.tasks.task import Task


class Predictor(Protocol):
    """Turns images into probabilities."""

    @property
    def task(self) -> Task:
        """Its classes, and how it decides among them."""

    @property
    def main(self) -> Classifier:
        """The model in `model.safetensors`, which also has the run's label numbers and prior."""

    @property
    def feature_model(self) -> Classifier:
        """A model that sees every image. Its features tell whether one is familiar."""

    def probabilities(self, images: Images, extractor: Extractor) -> np.ndarray:
        """[images, classes], calibrated."""
