"""What the rest of the program may ask of a family of networks, and the usual answers."""

import importlib
import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dogs_cats.config.architectures import architecture
from dogs_cats.models.kit import BackboneOutputs, Kit, ShapeKit

Arrays = dict[str, np.ndarray]
Colour = tuple[float, float, float]
Shapes = dict[str, tuple[int, ...]]
Int8Layers = Literal["convolutions", "linear"]


@dataclass(frozen=True)
class Published:
    """The weights that `model.weights=imagenet` stands for."""

    repo: str
    """On Hugging Face."""
    revision: str = "main"
    """A commit, so that the publisher's later upload changes no result."""
    other_names: tuple[str, ...] = ()
    """What timm and Transformers call the architecture in `config.json`."""
    download: str | None = None
    """The size and content of a large weights file, which are said before it is fetched."""


class Family(ABC):
    """One named member of a family. Each family's module has a subclass, which it calls `FAMILY`."""

    mean: Colour = (0.485, 0.456, 0.406)
    deviation: Colour = (0.229, 0.224, 0.225)
    image_size: int = 224
    published: Published | None = None
    int8_layers: Int8Layers | None = "convolutions"
    """The kind of layer whose inputs may be rounded to int8, or None if int8 ruins the features.
    A convolution's input gets one range. A linear layer's has outliers, so each channel gets one."""
    pixels_per_step: float = 16
    """To estimate its FLOPs: as if it used each weight once for each square of this many pixels."""
    cell_centre: float = 0.5
    """Where the centre of what a feature map's cell sees lies in that cell, from 0 to 1. Strided
    convolutions with symmetric padding centre it on the cell's first pixel, which is 0."""
    tunes_quickly: bool = False
    """Whether its published weights are known to fine-tune well by the short recipe of
    `training/defaults.py`: a high rate, few epochs, small crops, and its first stage frozen."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def layers(self, kit: Kit, x: Any) -> BackboneOutputs:
        """From normalised images to the features."""

    def feature_widths(self) -> tuple[int, ...]:
        """A head may read the features up to any of these. The last is all of them."""
        return tuple(itertools.accumulate(map(sum, self.layers(ShapeKit(), 3).features)))

    def can_tune_last_stage(self) -> bool:
        """Whether `auto` may tune its last stage on tokens that are computed once."""
        return self.layers(ShapeKit(), 3).last_stage is not None

    def weight_shapes(self, stored: Arrays | None = None) -> Shapes:
        """Without the head. `stored` are the weights at hand, for a family whose shapes vary."""
        kit = ShapeKit()
        self.layers(kit, 3)
        return kit.shapes

    def features_by_place(self, maps: np.ndarray, weights: Arrays) -> np.ndarray:
        """From feature maps to what each place gives the first features, for a head to weigh."""
        return maps

    def needs(self, stored_name: str) -> bool:
        """False for a tensor of a publisher's file that need not be read, as it is another network's."""
        return True

    def from_published(self, stored: Arrays) -> Arrays:
        """A publisher's weights under the layers' names, less its head. A run's pass unchanged."""
        return stored

    def read_own_format(self, weights: str) -> tuple[Any, Arrays] | None:
        """The `Backbone` and weights of `model.weights`, if only this family reads their format."""
        return None

    def gflop(self, size: int, weights: str | None) -> float:
        """Roughly, for one image of that side. `weights` is `model.weights`."""
        head = self.feature_widths()[-1] + 1
        count = sum(map(math.prod, self.weight_shapes().values())) + head
        return 2 * count * (size / self.pixels_per_step) ** 2 / 1e9

    def learning_rate(self, pretrained: bool, freeze_batch_norm: bool) -> float:
        """For AdamW, where a gradient phase sets none."""
        if freeze_batch_norm:
            return 2e-4
        return 1e-3 if pretrained else 2e-3


def family_of(name: str) -> Family:
    """For a value of `model.name`."""
    return importlib.import_module(architecture(name).module).FAMILY(name)
