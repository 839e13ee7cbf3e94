"""Adds a backbone to an ONNX graph, in floating point or in int8."""

import importlib
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dogs_cats.base import signals
from dogs_cats.models.model import Model
from dogs_cats.models.onnx import drawn_scenes
from dogs_cats.models.onnx.builder import Builder
from dogs_cats.models.onnx.layers import OnnxKit
from dogs_cats.models.onnx.rounding import ChannelStats, Int8

SCENES = 12
"""How many drawn scenes the ranges of int8 are set on."""


def add(
    builder: Builder, model: Model, pixels: str, size: int, int8: Int8 | None = None
) -> tuple[str, str | None]:
    """The features and the feature map, of float32 pixels from 0 to 255, [batch, size, size, 3].

    A backbone from a user's own ONNX file is never rounded, and may have no feature map.
    """
    images = _normalised(builder, model, pixels)
    if model.backbone.name == "onnx":
        # By name, as that module itself builds on this folder.
        return importlib.import_module("dogs_cats.models.foreign").add(builder, model, images)
    return OnnxKit(builder, model, size, int8).outputs(images)


def alone(model: Model, size: int, int8: Int8 | None = None) -> Builder:
    """From one image's uint8 pixels, [1, size, size, 3], to the features and the feature map."""
    builder = Builder()
    for value in filter(None, add(builder, model, _one_image(builder, size), size, int8)):
        builder.output(value, None, np.float32, None)
    return builder


def observed(model: Model, size: int, portable: bool = False) -> Builder:
    """As `alone` in float32, with a further output for each value that int8 would round."""
    builder = Builder()
    kit = OnnxKit(builder, model, size, Int8(None, None, portable, is_observing=True))
    outputs = kit.outputs(_normalised(builder, model, _one_image(builder, size)))
    for value in (*outputs, *kit.roundable):
        builder.output(value, None, np.float32, None)
    return builder


def stats_in(
    run: Callable[[np.ndarray], Sequence[np.ndarray]], scene: np.ndarray
) -> list[ChannelStats]:
    """`run` gives all the outputs of an `observed` graph."""
    signals.check()
    return [ChannelStats.of(values) for values in run(scene)[2:]]


def joined(by_scene: Iterable[list[ChannelStats]]) -> list[ChannelStats]:
    return [ChannelStats.joined(list(each)) for each in zip(*by_scene, strict=True)]


def int8_of(model: Model, size: int) -> Int8 | None:
    """The rounding for an exported file, which must be right on any CPU. Needs ONNX Runtime.

    Where rounding its feature maps would ruin a backbone, only the weights are stored in int8.
    """
    if model.backbone.name == "onnx":
        return None
    if not model.backbone.family.int8_layers:
        return Int8(None, 8, portable=True)
    import onnxruntime

    session = onnxruntime.InferenceSession(
        observed(model, size, portable=True).model().SerializeToString(),
        providers=["CPUExecutionProvider"],
    )

    def run(scene: np.ndarray) -> list[np.ndarray]:
        return session.run(None, {"pixels": scene[None]})

    input_stats = joined(stats_in(run, scene) for scene in drawn_scenes.scenes(SCENES, size))
    return Int8(input_stats, 7, portable=True)


def _one_image(builder: Builder, size: int) -> str:
    return builder.cast(builder.input("pixels", np.uint8, [1, size, size, 3]), np.float32)


def _normalised(builder: Builder, model: Model, pixels: str) -> str:
    """[batch, 3, size, size]."""
    colours = 255 * np.array([model.backbone.mean, model.backbone.deviation])
    mean, deviation = colours.reshape(2, 1, 3, 1, 1)
    x = builder.op("Transpose", pixels, perm=[0, 3, 1, 2])
    x = builder.op("Sub", x, mean.astype(np.float32))
    return builder.op("Mul", x, (1 / deviation).astype(np.float32))
