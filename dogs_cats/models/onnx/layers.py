"""The kit of layers in ONNX, for any batch size. Int8 is QuantizeLinear and DequantizeLinear."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from dogs_cats.models import arithmetic
from dogs_cats.models.kit import NORM_PARTS
from dogs_cats.models.model import Model
from dogs_cats.models.onnx import rounding
from dogs_cats.models.onnx.builder import Builder
from dogs_cats.models.onnx.rounding import ChannelStats, Int8, Kernel, Levels

_CHANNELS_FIRST, _CHANNELS_LAST, _HEADS_FIRST = [0, 3, 1, 2], [0, 2, 3, 1], [0, 2, 1, 3]
_TO_THE_END = np.iinfo(np.int32).max
_FEWEST_TO_SHRINK = 10_000  # smaller kernels save little, and rounding hurts them most


@dataclass(frozen=True)
class _Value:
    name: str
    layout: Literal["channels_first", "channels_last", "tokens"]
    """A map is in the layout that its last layer needed. A vector is one token: [batch, 1, width]."""
    unrounded: str | None = None
    """What it is the rounding of, if int8 rounds it."""
    levels: Levels | None = None
    """If it is rounded."""
    mean: np.ndarray | None = None
    """By channel, where it is known."""
    one_sided: bool = False

    def then(self, name: str) -> "_Value":
        """A value of the same layout, of which nothing else is known."""
        return _Value(name, self.layout)


class OnnxKit:
    def __init__(self, builder: Builder, model: Model, size: int, int8: Int8 | None) -> None:
        self.stage = "stem"
        self.roundable: list[str] = []
        self._builder, self._op, self._size = builder, builder.op, size
        self._backbone, self._weights = model.backbone, model.weights
        self._int8 = int8 or Int8(None, None)
        self._patches_a_side = 0

    def outputs(self, images: str) -> tuple[str, str]:
        """The features and the feature map, of normalised images."""
        op, x = self._op, _Value(images, "channels_first")
        if self._backbone.family.int8_layers == "convolutions":
            x = self._rounded(x)
        end = self._backbone.outputs(self, x)
        features = op("Flatten", op("Concat", *(each.name for each in end.vectors), axis=2))
        maps = [self._channels_last(_exact(each)).name for each in end.feature_maps]
        return features, op("Concat", *maps, axis=3)

    def _channels_first(self, x: _Value) -> _Value:
        if x.layout != "channels_last":
            return x
        return _Value(self._op("Transpose", x.name, perm=_CHANNELS_FIRST), "channels_first")

    def _channels_last(self, x: _Value) -> _Value:
        if x.layout != "channels_first":
            return x
        return _Value(self._op("Transpose", x.name, perm=_CHANNELS_LAST), "channels_last")

    def _stats_of(self, x: _Value) -> ChannelStats | None:
        if self._int8.is_observing:  # `ChannelStats` reads maps with their channels first
            x = self._channels_first(x)
        self.roundable.append(x.name)
        return self._int8.input_stats[len(self.roundable) - 1] if self._int8.input_stats else None

    def _to_levels(self, value: str, levels: Levels) -> str:
        """Rounding to 256 levels is what makes a runtime compute the next layer in int8."""
        step = self._builder.constant(levels.step)
        zero = self._builder.constant(np.uint8(levels.zero))
        rounded = self._op("QuantizeLinear", value, step, zero)
        return self._op("DequantizeLinear", rounded, step, zero)

    def _rounded(self, x: _Value) -> _Value:
        if not (seen := self._stats_of(x)):
            return _Value(x.name, x.layout, x.name)
        levels = rounding.map_levels(seen)
        return _Value(self._to_levels(x.name, levels), x.layout, x.name, levels, seen.mean)

    def _dequantized(self, whole: np.ndarray, step: np.ndarray, axis: int = 0) -> str:
        # ONNX Runtime's int8 layers want zeros spelled out. OpenVINO compiles sooner without.
        zeros = [np.zeros(step.size, whole.dtype)] if self._int8.portable else []
        return self._op("DequantizeLinear", whole, step.ravel(), *zeros, axis=axis)

    def _float_kernel(self, kernel: np.ndarray, transposed: bool = False) -> str:
        """Of a layer that computes in float32. An int8 file still stores it in int8."""
        int8, builder = self._int8, self._builder
        if not (int8.portable and int8.weight_bits) or kernel.size < _FEWEST_TO_SHRINK:
            return builder.constant(kernel.T if transposed else kernel)
        rounded = Kernel.of(kernel, 8)
        whole, step = (each.T if transposed else each for each in (rounded.whole, rounded.step))
        # Runtimes do this once, as they load the file. They would dequantize for each image.
        return self._op("Mul", builder.cast(builder.constant(whole), np.float32), step)

    def conv(
        self,
        x: _Value,
        name: str,
        width: int,
        size: int,
        stride: int,
        norm: str | None,
        depthwise: bool = False,
        bias: bool = False,
    ) -> _Value:
        kernel = self._weights[f"{name}.weight"]
        offset = self._weights[f"{name}.bias"] if bias else np.zeros(width)
        if norm:
            scale, shift = self._folded(norm)
            kernel, offset = kernel * scale[:, None, None, None], offset * scale + shift
        return self._convolved(x, kernel, offset, stride, size // 2, width if depthwise else 1)

    def patchify(self, x: _Value, name: str, width: int, size: int) -> _Value:
        kernel, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return self._convolved(_exact(x), kernel, bias, size, margin=0, groups=1)

    def _convolved(
        self, x: _Value, kernel: np.ndarray, bias: np.ndarray, stride: int, margin: int, groups: int
    ) -> _Value:
        x = self._channels_first(x)
        op, bits, portable = self._op, self._int8.weight_bits, self._int8.portable
        window = {"strides": [stride] * 2, "pads": [margin] * 4, "kernel_shape": kernel.shape[2:]}
        convolve = partial(op, "Conv", x.name, group=groups, **window)
        if x.levels is None or bits is None:
            # OpenVINO compiles a separate sum sooner than a convolution's own bias.
            return x.then(op("Add", convolve(self._float_kernel(kernel)), _by_channel(bias)))
        # ONNX Runtime wants the bias in steps of the products, and that must fit in an int32.
        rounded = Kernel.of(
            kernel, bits, np.abs(bias) / x.levels.step / 2**30 if portable else None
        )
        if x.mean is not None:  # what rounding the kernel shifts, the bias shifts back
            bias = bias + rounding.response(kernel, x.mean) - rounded.applied_to(x.mean)
        weights = self._dequantized(rounded.whole, rounded.step)
        if not portable:
            return x.then(op("Add", convolve(weights), _by_channel(bias)))
        step = x.levels.step * rounded.step.ravel()
        whole_bias = np.rint(bias / step).astype(np.int32)
        return x.then(convolve(weights, self._dequantized(whole_bias, step)))

    def _folded(self, norm: str) -> tuple[np.ndarray, np.ndarray]:
        parts = [self._weights[f"{norm}.{part}"] for part in NORM_PARTS]
        return arithmetic.fold_batch_norm(np.float32(1), parts)

    def norm(self, x: _Value, name: str) -> _Value:
        x = self._channels_first(x)
        scale, offset = map(_by_channel, self._folded(name))
        return x.then(self._op("Add", self._op("Mul", x.name, scale), offset))

    def relu(self, x: _Value) -> _Value:
        return self._rounded(x.then(self._op("Relu", x.name)))

    def hard_swish(self, x: _Value) -> _Value:
        return x.then(self._op("HardSwish", x.name))

    def mean(self, x: _Value, factor: float = 1.0) -> _Value:
        op, x = self._op, _exact(x)
        if x.layout == "tokens":
            vector = op("ReduceMean", x.name, [1])
        else:
            places = [2, 3] if x.layout == "channels_first" else [1, 2]
            vector = op("Reshape", op("ReduceMean", x.name, places), [0, 1, -1])
        return _Value(vector if factor == 1 else op("Mul", vector, factor), "tokens")

    def gate(self, x: _Value, by: _Value) -> _Value:
        op, x = self._op, self._channels_first(x)
        # OpenVINO fuses this with the layer before it, and does not fuse HardSigmoid.
        shares = op("Mul", op("Clip", op("Add", by.name, 3.0), 0.0, 6.0), 1 / 6)
        return x.then(op("Mul", x.name, op("Reshape", shares, [0, -1, 1, 1])))

    def pool(self, x: _Value, size: int, stride: int, symmetric: bool = False) -> _Value:
        x = self._channels_first(x)
        padding = {"pads": [size // 2] * 4} if symmetric else {"auto_pad": "SAME_UPPER"}
        pooled = self._op(
            "MaxPool", x.name, kernel_shape=[size] * 2, strides=[stride] * 2, **padding
        )
        if x.levels and self._int8.portable:
            pooled = self._to_levels(pooled, x.levels)
        # Pooling keeps the levels.
        return replace(x, name=pooled, unrounded=x.unrounded and pooled, mean=None)

    def add(self, x: _Value, shortcut: _Value) -> _Value:
        if x.layout != shortcut.layout:
            x, shortcut = self._channels_first(x), self._channels_first(shortcut)
        elif x.layout == "channels_first":
            if not shortcut.unrounded:
                shortcut = self._rounded(shortcut)  # so that the sum joins the convolution
            if self._int8.portable:
                x = self._rounded(x)
        return x.then(self._op("Add", x.name, shortcut.name))

    def concatenate(self, branches: list[_Value]) -> _Value:
        maps = [self._channels_first(x if self._int8.portable else _exact(x)) for x in branches]
        return self._rounded(maps[0].then(self._op("Concat", *(x.name for x in maps), axis=1)))

    def embed(
        self, x: _Value, width: int, patch_size: int, grid: int, class_token: bool = True
    ) -> _Value:
        op, table = self._op, self._weights["pos_embed"]
        side = self._patches_a_side = self._size // patch_size
        stretch = arithmetic.bicubic_weights((np.arange(side, dtype=np.float32) + 0.5) / side, grid)
        places = np.einsum("ix,xyc->iyc", stretch, table[-(grid**2) :].reshape(grid, grid, width))
        places = np.einsum("jy,iyc->ijc", stretch, places).reshape(-1, width)
        places = places + self._weights["patch_embed.proj.bias"]
        kernel = self._float_kernel(self._weights["patch_embed.proj.weight"])
        patch = [patch_size] * 2
        patches = op("Conv", _exact(x).name, kernel, strides=patch, kernel_shape=patch)
        tokens = op("Transpose", op("Reshape", patches, [0, width, side**2]), perm=[0, 2, 1])
        if class_token:  # added to a row of zeros, which needs no knowledge of the batch's size
            tokens = op("Pad", tokens, [0, 1, 0, 0, 0, 0])
            places = np.vstack([self._weights["cls_token"] + table[0], places])
        return _Value(op("Add", tokens, places[None].astype(np.float32)), "tokens")

    def class_token(self, x: _Value) -> _Value:
        return x.then(self._op("Slice", x.name, [0], [1], [1]))

    def patch_tokens(self, x: _Value) -> _Value:
        return x.then(self._op("Slice", x.name, [1], [_TO_THE_END], [1]))

    def as_map(self, x: _Value) -> _Value:
        side = self._patches_a_side
        return _Value(self._op("Reshape", x.name, [0, side, side, -1]), "channels_last")

    def layer_norm(self, x: _Value, name: str, epsilon: float) -> _Value:
        x = self._channels_last(x)
        scale, offset = (self._weights[f"{name}.{part}"] for part in ("weight", "bias"))
        return x.then(self._op("LayerNormalization", x.name, scale, offset, epsilon=epsilon))

    def dense(self, x: _Value, name: str, width: int, scale: str | None = None) -> _Value:
        x = self._channels_last(x)
        kernel, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        if scale:
            kernel, bias = kernel * self._weights[scale][:, None], bias * self._weights[scale]
        return x.then(self._linear(x, kernel, bias, parts=1)[0])

    def _linear(self, x: _Value, kernel: np.ndarray, bias: np.ndarray, parts: int) -> list[str]:
        """The output in equal `parts`. Separate products are faster than splitting one."""
        op, value, bits = self._op, x.name, self._int8.weight_bits
        pieces = zip(np.split(kernel, parts), np.split(bias, parts), strict=True)
        seen = self._stats_of(x)
        if bits and seen and (levels := rounding.token_levels(seen, kernel, x.one_sided)):
            step, zero = levels
            value = op("Add", op("Mul", value, _by_token(1 / step)), _by_token(zero))
            value = self._to_levels(value, Levels(np.float32(1), 0))
            layers = []
            for piece, offset in pieces:
                rounded = Kernel.of(piece * step, bits)
                wanted = offset + rounding.response(piece, seen.mean)  # for the mean input
                weights = self._matrix(rounded)
                layers.append((weights, wanted - rounded.applied_to(seen.mean / step + zero)))
        else:
            layers = [(self._float_kernel(piece, True), offset) for piece, offset in pieces]
        return [op("Add", op("MatMul", value, k), b.astype(np.float32)) for k, b in layers]

    def _matrix(self, kernel: Kernel) -> str:
        """[inputs, outputs]. Each runtime multiplies in int8 only if it is written its own way."""
        if self._int8.portable:
            return self._dequantized(kernel.whole.T, kernel.step, axis=1)
        return self._op("Transpose", self._dequantized(kernel.whole, kernel.step), perm=[1, 0])

    def gelu(self, x: _Value, tanh: bool = False) -> _Value:
        result = self._op("Gelu", x.name, approximate="tanh" if tanh else "none")
        return _Value(result, x.layout, one_sided=True)

    def attend(self, x: _Value, name: str, heads: int) -> _Value:
        kernel, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        query, key, value = self._linear(x, kernel, bias, parts=3)
        return self._attention(query, key, value, heads, kernel.shape[1])

    def attention_pool(self, x: _Value, name: str, heads: int) -> _Value:
        weights, probe = self._weights, self._weights[f"{name}.latent"]
        query = np.einsum("oi,i->o", weights[f"{name}.q.weight"], probe) + weights[f"{name}.q.bias"]
        key, value = self._linear(x, weights[f"{name}.kv.weight"], weights[f"{name}.kv.bias"], 2)
        return self._attention(
            self._builder.constant(_by_token(query)), key, value, heads, len(probe)
        )

    def _attention(self, query: str, key: str, value: str, heads: int, width: int) -> _Value:
        op = self._op
        query, key, value = (
            op("Transpose", op("Reshape", part, [0, 0, heads, width // heads]), perm=_HEADS_FIRST)
            for part in (query, key, value)
        )
        scores = op("MatMul", query, op("Transpose", key, perm=[0, 1, 3, 2]))
        shares = op("Softmax", op("Mul", scores, (width / heads) ** -0.5), axis=3)
        mixed = op("Transpose", op("MatMul", shares, value), perm=_HEADS_FIRST)
        return _Value(op("Reshape", mixed, [0, 0, width]), "tokens")


def _exact(x: _Value) -> _Value:
    """As it was before any rounding."""
    return x.then(x.unrounded or x.name)


def _by_channel(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).reshape(1, -1, 1, 1)


def _by_token(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).reshape(1, 1, -1)
