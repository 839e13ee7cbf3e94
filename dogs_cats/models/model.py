"""A model as plain arrays: what engines, checkpoints and run folders hand to each other."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dogs_cats.models.architectures import architecture

Arrays = dict[str, np.ndarray]
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class Model:
    name: str
    weights: Arrays = field(repr=False)
    """With timm's names and layouts: kernels are [out, in, height, width]; the head is `fc`."""
    unit_features: bool = False
    """Whether the head reads features scaled to length 1, as a `head` phase leaves it."""

    def __deepcopy__(self, memo: object) -> "Model":
        return self  # an Estimator copies its params again and again

    def logits(self, features: np.ndarray) -> np.ndarray:
        """The head, applied to pooled features."""
        if self.unit_features:
            features = unit_length(features)
        return features @ self.weights["fc.weight"].T + self.weights["fc.bias"]

    @cached_property
    def backbone_digest(self) -> str:
        digest = hashlib.sha256(self.name.encode())
        for name in sorted(self.weights):
            if not name.startswith("fc."):
                digest.update(np.ascontiguousarray(self.weights[name]).data)
        return digest.hexdigest()


def unit_length(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-6)


def merge_views(views: list[np.ndarray], model: Model) -> np.ndarray:
    """The mean of each image's features over its views, as the model's head should see them."""
    return np.mean([unit_length(view) for view in views] if model.unit_features else views, axis=0)


def weight_shapes(name: str, class_count: int) -> dict[str, tuple[int, ...]]:
    kit = _ShapeKit()
    width = architecture(name).backbone(kit, 3)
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


class _ShapeKit:
    """A kit that only notes shapes. Its `x` is a number of channels."""

    def __init__(self) -> None:
        self.stage = "stem"
        self.shapes: dict[str, tuple[int, ...]] = {}

    def conv(self, x: int, name: str, width: int, size: int, stride: int, norm: str | None) -> int:
        self.shapes[f"{name}.weight"] = (width, x, size, size)
        return self.norm(width, norm) if norm else width

    def norm(self, x: int, name: str) -> int:
        self.shapes |= {f"{name}.{part}": (x,) for part in NORM_PARTS}
        return x

    def relu(self, x: int) -> int:
        return x

    def pool(self, x: int, size: int, stride: int, symmetric: bool = False) -> int:
        return x

    def add(self, x: int, shortcut: int) -> int:
        return x

    def concatenate(self, branches: list[int]) -> int:
        return sum(branches)
