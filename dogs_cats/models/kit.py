"""The layers that architectures are written against, and a kit of them that only notes shapes."""

from typing import Any, Protocol

NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


class Kit(Protocol):
    """The layers that architectures are made of. What `x` is depends on the kit."""

    stage: str
    """The stage that new layers belong to: `stem`, then `stage1` and up."""

    def conv(self, x: Any, name: str, width: int, size: int, stride: int, norm: str | None) -> Any:
        """A symmetrically padded convolution, then the BatchNorm named `norm`, if any."""

    def norm(self, x: Any, name: str) -> Any: ...

    def relu(self, x: Any) -> Any: ...

    def pool(self, x: Any, size: int, stride: int, symmetric: bool = False) -> Any:
        """Max pooling, padded as TensorFlow pads or, after a ReLU only, `symmetric`ally."""

    def add(self, x: Any, shortcut: Any) -> Any: ...

    def concatenate(self, branches: list[Any]) -> Any: ...


class ShapeKit:
    """Its `x` is a number of channels."""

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
