"""How a layer's weights and inputs are rounded to int8. NumPy only."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Photos reach beyond the ranges of drawn scenes, so the ranges are widened by these factors.
_MAP_MARGIN, _TOKEN_MARGIN = 1.1, 1.4
_MOST_NOISE = 0.11  # of a linear layer's output. A few in DINOv2 have more, and would ruin it


@dataclass(frozen=True)
class ChannelStats:
    """The range, mean and variance of each channel of a layer's input."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "ChannelStats":
        """`values` is [1, channels, rows, columns], or [1, tokens, channels]."""
        rows = values[0].reshape(values.shape[1], -1).T if values.ndim == 4 else values[0]
        return cls(rows.min(axis=0), rows.max(axis=0), rows.mean(axis=0), rows.var(axis=0))

    @classmethod
    def joined(cls, parts: list["ChannelStats"]) -> "ChannelStats":
        low, high, mean, variance = np.stack([part.as_array() for part in parts], axis=1)
        spread = variance.mean(axis=0) + mean.var(axis=0)
        return cls(low.min(axis=0), high.max(axis=0), mean.mean(axis=0), spread)

    def as_array(self) -> np.ndarray:
        return np.stack([self.low, self.high, self.mean, self.variance])


@dataclass(frozen=True)
class Int8:
    input_stats: Sequence[ChannelStats] | None
    """Of the values that are rounded, in the order of an `observed` graph. None rounds none."""
    weight_bits: int | None
    """7 for a CPU without VNNI, whose 16-bit sums of two full products overflow."""
    portable: bool = False
    """For an exported file. ONNX Runtime computes a convolution in int8 only if its bias and its
    output are rounded too. OpenVINO needs neither, and is faster and more exact without."""
    is_observing: bool = False
    """Whether the graph is the one on which `input_stats` are measured."""


@dataclass(frozen=True)
class Levels:
    """The 256 values that a layer's input is rounded to."""

    step: np.float32
    zero: int
    """The level that stands for zero."""


@dataclass(frozen=True)
class Kernel:
    """`whole * step` is near the kernel. Each output channel has a step of its own."""

    whole: np.ndarray
    step: np.ndarray

    @classmethod
    def of(cls, kernel: np.ndarray, bits: int, least_step: np.ndarray | None = None) -> "Kernel":
        largest = np.abs(kernel).max(axis=tuple(range(1, kernel.ndim)), keepdims=True)
        step = np.maximum(largest, np.float32(1e-12)) / np.float32(2 ** (bits - 1) - 1)
        if least_step is not None:
            step = np.maximum(step, least_step.reshape(step.shape).astype(np.float32))
        return cls(np.rint(kernel / step).astype(np.int8), step)

    def applied_to(self, levels: np.ndarray) -> np.ndarray:
        """Its output for an input that has these `levels`, by channel, at every place."""
        return response(self.whole, levels) * self.step.ravel()


def response(kernel: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """As `Kernel.applied_to`. It uses no threads, whose number could change the last bit."""
    return np.einsum("oip,i->o", kernel.reshape(*kernel.shape[:2], -1), levels)


def map_levels(seen: ChannelStats) -> Levels:
    """Of a feature map. Zero is always one of them."""
    reach = max(float(seen.high.max()), -float(seen.low.min()), 1e-6) * _MAP_MARGIN
    zero = 0 if seen.low.min() >= 0 else 128
    return Levels(np.float32(reach / (255 - zero)), zero)


def token_levels(
    seen: ChannelStats, kernel: np.ndarray, one_sided: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each input channel's step, and its level for zero. None if the layer should not be rounded.

    A transformer has a few channels far larger than the rest. As in SmoothQuant (Xiao et al.,
    2023), the input and the kernel each take half of that unevenness. A `one_sided` input has a
    fixed least value, so all the margin goes above it.
    """
    reach = np.maximum((seen.high - seen.low) / 2, 1e-6)
    balance = np.sqrt(reach / np.maximum(np.abs(kernel).max(axis=0), 1e-12))
    step = balance * (reach / balance).max() * np.float32(_TOKEN_MARGIN / 127)
    gain = np.einsum("oi,oi->i", kernel, kernel)
    if (step**2 / 12 * gain).sum() > _MOST_NOISE**2 * (seen.variance * gain).sum():
        return None
    return step, -seen.low / step if one_sided else 128 - (seen.low + seen.high) / 2 / step
