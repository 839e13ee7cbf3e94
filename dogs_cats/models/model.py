"""A model as plain arrays: what engines, checkpoints and run folders hand to each other."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dogs_cats.models import arithmetic
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.kit import ShapeKit

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Model:
    backbone: Backbone
    weights: Arrays = field(repr=False)
    """With timm's names and layouts: kernels are [out, in, height, width]; the head is `fc`."""
    unit_features: bool = False
    """Whether the head reads features scaled to length 1, as a `head` phase leaves it."""

    def __deepcopy__(self, memo: object) -> "Model":
        return self  # an Estimator copies its params again and again

    def merge_views(self, views: Sequence[Any], ops: Any = np) -> Any:
        return arithmetic.merge_views(views, self.unit_features, ops)

    def logits(self, features: Any, ops: Any = np) -> Any:
        """The head, applied to pooled features."""
        kernel, bias = self.weights["fc.weight"].T, self.weights["fc.bias"]
        return arithmetic.head_logits(features, kernel, bias, self.unit_features, ops)

    @cached_property
    def backbone_digest(self) -> str:
        """Changes with anything that changes the features."""
        backbone = self.backbone
        digest = hashlib.sha256(repr((backbone.name, backbone.mean, backbone.deviation)).encode())
        for name in sorted(self.weights):
            if not name.startswith("fc."):
                digest.update(np.ascontiguousarray(self.weights[name]).data)
        return digest.hexdigest()


def weight_shapes(name: str, class_count: int) -> dict[str, tuple[int, ...]]:
    kit = ShapeKit()
    width = Backbone.named(name).layers(kit, 3)
    return kit.shapes | {"fc.weight": (class_count, width), "fc.bias": (class_count,)}


def initial_weights(shapes: dict[str, tuple[int, ...]], seed: int) -> Arrays:
    """He's initialisation, drawn by NumPy so that every engine and version starts alike."""
    random = np.random.default_rng(seed)
    weights = {}
    for name, shape in shapes.items():
        if len(shape) > 1:
            deviation = 0.01 if name == "fc.weight" else (2 / np.prod(shape[1:])) ** 0.5
            weights[name] = random.standard_normal(shape, np.float32) * np.float32(deviation)
        else:
            weights[name] = np.full(shape, name.endswith((".weight", ".running_var")), np.float32)
    return weights
