"""A `Model` as Keras layers, with BatchNorm folded into its convolution wherever it is frozen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import keras
import numpy as np
from keras import layers

from dogs_cats.models import arithmetic, fast_layers, transformer_layers
from dogs_cats.models.arithmetic import BATCH_NORM_EPSILON
from dogs_cats.models.fast_layers import Conv, FoldedConv, FrozenTiledConv, FusedBatchNorm
from dogs_cats.models.kit import NORM_PARTS
from dogs_cats.models.model import Arrays, Model

TENSOR_OPS = getattr(keras, "ops", keras.backend)
"""NumPy's functions, for tensors. Keras 2 has them in another place than Keras 3."""
_TILED_CHANNELS = 128  # with fewer, Winograd's transforms cost what its products save
Norm = Literal["batch", "moving", "folded"]


@dataclass(frozen=True)
class Outputs:
    feature_map: Any
    """[images, rows, columns, width]."""
    features: Any
    logits: Any
    statistics: dict[str, Any]
    """The batch's means and variances, by the name of the moving statistic that each feeds."""


class Network:
    """The layers of `model`, from uint8 images to float32 logits. `assign` fills in the weights.

    `train` is a phase's setting; with `head`, the whole backbone is frozen. Stages that
    train normalise by the `batch`, by the `moving` statistics, or by those `folded` into each
    kernel at every step, which is faster. `tiled` allows Winograd's convolutions, for float32
    on a CPU. A call changes no variable.
    """

    def __init__(
        self,
        model: Model,
        train: str = "head",
        norm: Norm = "moving",
        number_format: str = "float32",
        tiled: bool = False,
    ) -> None:
        kit = _KerasKit(model.backbone.stages, train, norm, number_format, tiled)
        images = keras.Input((None, None, 3), dtype="uint8")
        mean, deviation = 255 * np.array([model.backbone.mean, model.backbone.deviation])
        scale, offset = 1 / deviation, -mean / deviation
        x = layers.Rescaling(scale.tolist(), offset.tolist(), dtype="float32")(images)
        outputs = model.backbone.outputs(kit, x)
        feature_map, features = _side_by_side(outputs.feature_maps), _side_by_side(outputs.vectors)
        self.last_stage = outputs.last_stage
        head = _Head(len(model.weights["fc.bias"]), model.unit_features)
        self.keras_model = keras.Model(
            images, [feature_map, features, head(features), *kit.statistics.values()]
        )
        self._statistic_names = list(kit.statistics)
        self._folded, self._transforms = kit.folded, kit.transforms
        self._bases = type(self.keras_model).__mro__
        head_variables = {"fc.weight": _plain(head.kernel), "fc.bias": _plain(head.bias)}
        self.variables = kit.variables | head_variables
        self.trainable = {name: self.variables[name] for name in [*kit.trainable, *head_variables]}
        self.moving_statistics = {name: self.variables[name] for name in kit.statistics}

    def __call__(self, images: Any) -> Outputs:
        # A batch of one goes twice. Since TensorFlow 2.16 its kernels, unless constant, keep a layout
        # for which oneDNN without AVX-512 has only a convolution that is hundreds of times slower.
        lone = images.shape[0] == 1
        batch = layers.concatenate([images, images], axis=0, dtype="uint8") if lone else images
        feature_map, features, logits, *statistics = self.keras_model(batch, training=False)
        if lone:
            feature_map, features, logits = feature_map[:1], features[:1], logits[:1]
        return Outputs(
            feature_map, features, logits, dict(zip(self._statistic_names, statistics, strict=True))
        )

    @property
    def is_stale(self) -> bool:
        """Keras 2 swaps its base classes when an Estimator builds layers, which breaks older ones."""
        return type(self.keras_model).__mro__ != self._bases

    def values(self, weights: Arrays) -> Arrays:
        """What each of `variables` holds for these weights."""
        values = {name: keras_layout(weights[name]) for name in self.variables if name in weights}
        for conv, norm in self._folded.items():
            values[f"{conv}.weight"], values[f"{conv}.bias"] = arithmetic.fold_batch_norm(
                values[f"{conv}.weight"], [weights[f"{norm}.{part}"] for part in NORM_PARTS]
            )
        return values | {
            f"{conv}.transformed": transform(values[f"{conv}.weight"])
            for conv, transform in self._transforms.items()
        }

    def assign(self, weights: Arrays) -> None:
        for name, value in self.values(weights).items():
            self.variables[name].assign(value)

    def make_kernels_constant(self) -> None:
        """For a graph that will be given batches of any size, and whose weights are final.

        oneDNN lays out a constant kernel well even for a batch of one (see `__call__`).
        """

        def convolve(usual: Callable[..., Any], kernel: np.ndarray, inputs: Any, _: Any) -> Any:
            return usual(inputs, kernel)

        for layer in self.keras_model.layers:
            if isinstance(layer, layers.Conv2D):
                layer.convolution_op = partial(convolve, layer.convolution_op, layer.kernel.numpy())


def keras_layout(array: np.ndarray) -> np.ndarray:
    return array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T


def timm_layout(array: np.ndarray) -> np.ndarray:
    return np.array(array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T, order="C")


def _side_by_side(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else layers.Concatenate(dtype="float32")(parts)


def _plain(variable: Any) -> Any:
    """The TensorFlow variable inside Keras 3's wrapper. Keras 2 has no wrapper."""
    return variable if callable(variable.value) else variable.value


class _Head(layers.Dense):
    def __init__(self, class_count: int, unit_features: bool) -> None:
        super().__init__(class_count, kernel_initializer="zeros", name="fc", dtype="float32")
        self._unit_features = unit_features

    def call(self, features: Any) -> Any:
        kernel, bias = _plain(self.kernel), _plain(self.bias)
        return arithmetic.head_logits(features, kernel, bias, self._unit_features, TENSOR_OPS)


class _KerasKit:
    def __init__(
        self, stages: tuple[str, ...], train: str, norm: Norm, number_format: str, tiled: bool
    ) -> None:
        order = ("stem", *stages, "head")
        self._training_stages = order[0 if train == "all" else order.index(train) :]
        self._norm = norm
        self._number_format = number_format
        self._tiled = tiled
        self._dtype = "float32" if number_format == "float32" else f"mixed_{number_format}"
        self.stage = "stem"
        self.variables: dict[str, Any] = {}
        self.trainable: list[str] = []
        self.statistics: dict[str, Any] = {}
        self.folded: dict[str, str] = {}
        self.transforms: dict[str, Callable[[np.ndarray], Any]] = {}
        self._layer_norms: dict[str, Any] = {}

    @property
    def _trains(self) -> bool:
        return self.stage in self._training_stages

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
        fold = norm is not None and not self._trains
        if stride > 1 and size > 1:  # "same" would pad one side more than the other
            x = layers.ZeroPadding2D(size // 2, dtype=self._dtype)(x)
        padding = "same" if stride == 1 else "valid"
        inputs = 1 if depthwise else x.shape[-1]
        tiled = self._tiled and (size, stride) == (3, 1) and inputs >= _TILED_CHANNELS
        kind = layers.Conv2D
        if self._trains and self._norm != "moving":
            kind = partial(Conv, tiled=tiled)
            if norm and self._norm == "folded":
                shape = (size, size, inputs, width)
                both = FoldedConv(shape, stride, padding, self._number_format, name, tiled)
                x = both(x)
                self._add_kernel(name, both)
                self._add_norm(norm, both)
                return x
        elif tiled and not self._trains:
            kind = FrozenTiledConv
            self.transforms[name] = FrozenTiledConv.transform
        if depthwise:
            kind = partial(fast_layers.DepthwiseConv, tiled=False)
        layer = kind(
            width,
            size,
            stride,
            padding,
            use_bias=fold or bias,
            kernel_initializer="zeros",
            name=name,
            dtype=self._dtype,
        )
        x = layer(x)
        self._add_kernel(name, layer)
        if bias:
            self._add({f"{name}.bias": layer.bias})
        if name in self.transforms:
            self.variables[f"{name}.transformed"] = _plain(layer.transformed)
        if norm and fold:
            self.variables[f"{name}.bias"] = _plain(layer.bias)
            self.folded[name] = norm
            return x
        return self.norm(x, norm) if norm else x

    def patchify(self, x: Any, name: str, width: int, size: int) -> Any:
        layer = layers.Conv2D(
            width, size, size, kernel_initializer="zeros", name=name, dtype=self._dtype
        )
        x = layer(x)
        self._add({f"{name}.weight": layer.kernel, f"{name}.bias": layer.bias})
        return x

    def norm(self, x: Any, name: str) -> Any:
        options = {"epsilon": BATCH_NORM_EPSILON, "name": name, "dtype": self._dtype}
        if self._trains and self._norm == "batch":
            layer = FusedBatchNorm(**options)
            x, mean, variance = layer(x)
            self.statistics |= {f"{name}.running_mean": mean, f"{name}.running_var": variance}
        else:
            layer = layers.BatchNormalization(**options)
            x = layer(x)
        self._add_norm(name, layer)
        return x

    def _add_kernel(self, name: str, layer: Any) -> None:
        self.variables[f"{name}.weight"] = _plain(layer.kernel)
        if self._trains:
            self.trainable.append(f"{name}.weight")

    def _add_norm(self, name: str, layer: Any) -> None:
        parts = (layer.gamma, layer.beta, layer.moving_mean, layer.moving_variance)
        self.variables |= {f"{name}.{n}": _plain(v) for n, v in zip(NORM_PARTS, parts, strict=True)}
        if self._trains:
            self.trainable += [f"{name}.weight", f"{name}.bias"]

    def relu(self, x: Any) -> Any:
        return layers.Activation("relu", dtype=self._dtype)(x)

    def hard_swish(self, x: Any) -> Any:
        return layers.Activation(fast_layers.hard_swish, dtype=self._dtype)(x)

    def mean(self, x: Any, factor: float = 1.0) -> Any:
        pool = layers.GlobalAveragePooling2D if len(x.shape) == 4 else layers.GlobalAveragePooling1D
        x = pool(dtype="float32")(x)
        return x if factor == 1 else layers.Rescaling(factor, dtype="float32")(x)

    def gate(self, x: Any, by: Any) -> Any:
        shares = layers.Activation(fast_layers.hard_sigmoid, dtype=self._dtype)(by)
        shares = layers.Reshape((1, 1, x.shape[-1]), dtype=self._dtype)(shares)
        return layers.Multiply(dtype=self._dtype)([x, shares])

    def pool(self, x: Any, size: int, stride: int, symmetric: bool = False) -> Any:
        if symmetric:
            x = layers.ZeroPadding2D(size // 2, dtype=self._dtype)(x)
        padding = "valid" if symmetric else "same"
        return layers.MaxPooling2D(size, stride, padding, dtype=self._dtype)(x)

    def add(self, x: Any, shortcut: Any) -> Any:
        return layers.Add(dtype=self._dtype)([x, shortcut])

    def concatenate(self, branches: list[Any]) -> Any:
        return layers.Concatenate(dtype=self._dtype)(branches)

    def _add(self, variables: dict[str, Any]) -> None:
        self.variables |= {name: _plain(variable) for name, variable in variables.items()}
        if self._trains:
            self.trainable += [name for name in variables if name not in self.trainable]

    def embed(
        self, x: Any, width: int, patch_size: int, grid: int, class_token: bool = True
    ) -> Any:
        place = transformer_layers.Positions(grid, class_token, dtype=self._dtype)
        x = place(self.patchify(x, "patch_embed.proj", width, patch_size))
        if class_token:
            self._add({"cls_token": place.class_token})
        self._add({"pos_embed": place.table})
        return x

    def class_token(self, x: Any) -> Any:
        return x[:, 0]

    def patch_tokens(self, x: Any) -> Any:
        return x[:, 1:]

    def as_map(self, x: Any) -> Any:
        return transformer_layers.Square(dtype="float32")(x)

    def layer_norm(self, x: Any, name: str, epsilon: float) -> Any:
        if len(x.shape) == 2:  # Keras's layer takes one rank, and a map may share this one
            one_place = layers.Reshape((1, 1, x.shape[-1]), dtype="float32")(x)
            return layers.Flatten(dtype="float32")(self.layer_norm(one_place, name, epsilon))
        if name not in self._layer_norms:
            self._layer_norms[name] = layers.LayerNormalization(
                epsilon=epsilon, name=name, dtype="float32"
            )
        layer = self._layer_norms[name]
        x = layer(x)
        self._add({f"{name}.weight": layer.gamma, f"{name}.bias": layer.beta})
        return x

    def dense(self, x: Any, name: str, width: int, scale: str | None = None) -> Any:
        layer = layers.Dense(width, kernel_initializer="zeros", name=name, dtype=self._dtype)
        x = layer(x)
        self._add({f"{name}.weight": layer.kernel, f"{name}.bias": layer.bias})
        if scale:
            factors = transformer_layers.Scale(name=scale, dtype=self._dtype)
            x = factors(x)
            self._add({scale: factors.gamma})
        return x

    def gelu(self, x: Any, tanh: bool = False) -> Any:
        function = transformer_layers.tanh_gelu if tanh else transformer_layers.gelu
        return layers.Activation(function, dtype=self._dtype)(x)

    def attend(self, x: Any, name: str, heads: int) -> Any:
        x = self.dense(x, name, 3 * x.shape[-1])
        return transformer_layers.Attention(heads, dtype=self._dtype)(x)

    def attention_pool(self, x: Any, name: str, heads: int) -> Any:
        width = x.shape[-1]
        probe = transformer_layers.Probe(dtype=self._dtype)
        query = self.dense(probe(x), f"{name}.q", width)
        self._add({f"{name}.latent": probe.latent})
        keys_and_values = self.dense(x, f"{name}.kv", 2 * width)
        return transformer_layers.AttentionPool(heads, dtype=self._dtype)([query, keys_and_values])
