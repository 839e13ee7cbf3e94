"""The layers that architectures are written against, and a kit of them that only notes shapes."""

from dataclasses import dataclass
from typing import Any, Protocol

NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class BackboneOutputs:
    """The outputs of a backbone's layers."""

    feature_maps: list[Any]
    """Maps of one size. Side by side, their channels match the first features, to explain them."""
    features: list[list[Any]]
    """Groups of vectors, which are put side by side. A head reads the first group, or the first
    two, and so on."""
    last_stage: tuple[Any, Any] | None = None
    """The tokens that enter and leave the last stage, if `auto` may tune that stage alone. The
    features must then begin with its class token, and end with the mean of its other tokens."""

    @property
    def vectors(self) -> list[Any]:
        return [vector for group in self.features for vector in group]


class Kit(Protocol):
    """The layers that architectures are made of.

    For each image, `x` is a map (rows, columns and channels), a row of tokens or one vector. How
    it is held depends on the kit. `layer_norm`, `dense`, `add` and the activations take any of them.
    """

    stage: str
    """The stage that new layers belong to: `stem`, then `stage1` and up."""

    def conv(
        self,
        x: Any,
        name: str,
        width: int,
        size: int,
        stride: int,
        norm: str | None,
        depthwise: bool = False,
        bias: bool = False,
    ) -> Any:
        """A symmetrically padded convolution, then a `bias` or the BatchNorm named `norm`, if any."""

    def patchify(self, x: Any, name: str, width: int, size: int) -> Any:
        """A convolution with a bias, of patches that do not overlap. It drops what is left over."""

    def norm(self, x: Any, name: str) -> Any: ...

    def relu(self, x: Any) -> Any: ...

    def hard_swish(self, x: Any) -> Any: ...

    def mean(self, x: Any, factor: float = 1.0) -> Any:
        """A vector: the mean of each channel of a map or of tokens, times `factor`."""

    def gate(self, x: Any, by: Any) -> Any:
        """Scales each channel of a feature map by the hard sigmoid of its value in `by`."""

    def pool(self, x: Any, size: int, stride: int, symmetric: bool = False) -> Any:
        """Max pooling, padded as TensorFlow pads or, after a ReLU only, `symmetric`ally."""

    def add(self, x: Any, shortcut: Any) -> Any: ...

    def concatenate(self, branches: list[Any]) -> Any: ...

    def embed(
        self, x: Any, width: int, patch_size: int, grid: int, class_token: bool = True
    ) -> Any:
        """From pixels to tokens. Positions are learned for `grid` patches a side, and stretched.

        The class token, if there is one, comes first, and has the first position.
        """

    def class_token(self, x: Any) -> Any:
        """The first token, as a vector."""

    def patch_tokens(self, x: Any) -> Any:
        """All tokens but the first."""

    def as_map(self, x: Any) -> Any:
        """Patch tokens, back in their square."""

    def layer_norm(self, x: Any, name: str, epsilon: float) -> Any:
        """Over the channels. Layers of one name share their weights."""

    def dense(self, x: Any, name: str, width: int, scale: str | None = None) -> Any:
        """A linear layer, then the factor for each channel that is named `scale`, if any."""

    def gelu(self, x: Any, tanh: bool = False) -> Any:
        """Exact, or the approximation by `tanh`."""

    def attend(self, x: Any, name: str, heads: int) -> Any:
        """Self-attention. The linear layer `name` gives queries, keys and values, side by side."""

    def attention_pool(self, x: Any, name: str, heads: int) -> Any:
        """From tokens to a vector, by the attention of one learned probe, `{name}.latent`.

        The linear layer `{name}.q` gives the probe's query, and `{name}.kv` the tokens' keys and
        values, side by side.
        """


class ShapeKit:
    """Its `x` is a number of channels."""

    def __init__(self) -> None:
        self.stage = "stem"
        self.shapes: dict[str, tuple[int, ...]] = {}

    def conv(
        self,
        x: int,
        name: str,
        width: int,
        size: int,
        stride: int,
        norm: str | None,
        depthwise: bool = False,
        bias: bool = False,
    ) -> int:
        self.shapes[f"{name}.weight"] = (width, 1 if depthwise else x, size, size)
        if bias:
            self.shapes[f"{name}.bias"] = (width,)
        return self.norm(width, norm) if norm else width

    def patchify(self, x: int, name: str, width: int, size: int) -> int:
        return self.conv(x, name, width, size, size, None, bias=True)

    def norm(self, x: int, name: str) -> int:
        self.shapes |= {f"{name}.{part}": (x,) for part in NORM_PARTS}
        return x

    def relu(self, x: int) -> int:
        return x

    hard_swish = class_token = patch_tokens = as_map = relu

    def gelu(self, x: int, tanh: bool = False) -> int:
        return x

    def mean(self, x: int, factor: float = 1.0) -> int:
        return x

    def gate(self, x: int, by: int) -> int:
        return x

    def pool(self, x: int, size: int, stride: int, symmetric: bool = False) -> int:
        return x

    def add(self, x: int, shortcut: int) -> int:
        return x

    def concatenate(self, branches: list[int]) -> int:
        return sum(branches)

    def embed(
        self, x: int, width: int, patch_size: int, grid: int, class_token: bool = True
    ) -> int:
        self.patchify(x, "patch_embed.proj", width, patch_size)
        if class_token:
            self.shapes["cls_token"] = (width,)
        self.shapes["pos_embed"] = (1 + grid**2 if class_token else grid**2, width)
        return width

    def layer_norm(self, x: int, name: str, epsilon: float) -> int:
        self.shapes |= {f"{name}.weight": (x,), f"{name}.bias": (x,)}
        return x

    def dense(self, x: int, name: str, width: int, scale: str | None = None) -> int:
        self.shapes |= {f"{name}.weight": (width, x), f"{name}.bias": (width,)}
        if scale:
            self.shapes[scale] = (width,)
        return width

    def attend(self, x: int, name: str, heads: int) -> int:
        return self.dense(x, name, 3 * x) // 3

    def attention_pool(self, x: int, name: str, heads: int) -> int:
        self.shapes[f"{name}.latent"] = (x,)
        self.dense(x, f"{name}.q", x)
        return self.dense(x, f"{name}.kv", 2 * x) // 2
