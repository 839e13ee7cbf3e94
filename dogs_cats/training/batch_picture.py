"""A picture of a gradient phase's first batch, as the network sees it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from dogs_cats.data import device_resize
from dogs_cats.data.dataset import input_fn

_MOST_IMAGES, _COLUMNS = 16, 4
_SMALLEST_TILE, _CAPTION_HEIGHT, _GAP = 128, 18, 4


def of_first_batch(params: Mapping[str, Any]) -> Image.Image:
    """`params` are those of `input_fn`. It reads a stream of its own, so training is unaffected."""
    count = min(params["batch_size"], _MOST_IMAGES)
    features, labels = next(iter(input_fn("train", {**params, "batch_size": count})))
    images = features["image"]
    if "crop_size" in features:
        images = device_resize.resize(features, params["phase"].training_size)
    task, labels = params["records"].task, labels.numpy()
    if params["records"].labels_are_logits:
        labels = task.decide(task.link(labels))
    if labels.dtype.kind == "f":  # by way of text, so that a float32 of 1.23 gains no digits
        labels = labels.astype(str).astype(float)
    return _captioned(images.numpy(), list(map(task.text, labels)))


def _captioned(images: np.ndarray, captions: Sequence[str]) -> Image.Image:
    """A grid. Small images are enlarged by repeating their pixels, to leave room for a caption."""
    side = images.shape[1] * math.ceil(_SMALLEST_TILE / images.shape[1])
    width, height = side + _GAP, side + _CAPTION_HEIGHT
    grid = Image.new("RGB", (_COLUMNS * width, math.ceil(len(images) / _COLUMNS) * height), "white")
    for place, (pixels, caption) in enumerate(zip(images, captions, strict=True)):
        tile = Image.new("RGB", (side, height), "white")
        ImageDraw.Draw(tile).text((0, 2), caption, "black", font_size=13)
        enlarged = Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST)
        tile.paste(enlarged, (0, _CAPTION_HEIGHT))
        row, column = divmod(place, _COLUMNS)
        grid.paste(tile, (column * width, row * height))
    return grid
