"""Pixels of more than 8 bits: reading their values, choosing black and white, and scaling."""

import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile

Range = tuple[float, float]
"""The values of black and white."""

_USUAL_WHITES = {False: (255, 1023, 4095, 16383, 65535), True: (1, 255)}  # by `is_float`
_OVERSHOOT = 0.05  # resampling leaves floats a little outside their range
_LEAST_FILL = 0.4
_NO_DATA = 1e30  # maps mark missing values with the largest float
_COLOUR_16_BIT = re.compile(r"(RGB[AX]?);16([BLN])")


class Extent(NamedTuple):
    """The values that an image uses, less its few most extreme pixels."""

    low: float
    high: float
    is_float: bool


def extent(values: np.ndarray) -> Extent:
    step = max(1, max(values.shape[:2]) // 512)
    sample = values[::step, ::step].astype(np.float64)
    sample = sample[np.abs(sample) < _NO_DATA]
    low, high = np.percentile(sample, (0.1, 99.9), method="nearest") if sample.size else (0, 0)
    return Extent(float(low), float(high), values.dtype.kind == "f")


def choose_range(extents: Sequence[Extent]) -> Range:
    """A usual range, such as 12 bits' 0 to 4095, if the images fill it well; else just theirs."""
    low, high = min(each.low for each in extents), max(each.high for each in extents)
    is_float = any(each.is_float for each in extents)
    for white in _USUAL_WHITES[is_float]:
        slack = _OVERSHOOT * white if is_float else 0
        fits = -slack <= low and high <= white + slack
        if fits and (high - low >= _LEAST_FILL * white or high == low):
            return 0, white
    return low, high if high > low else low + 1


def range_alone(used: Extent) -> Range:
    """For an image with no source to measure: its type's full range, unless that flattens it."""
    white = 65535 if not used.is_float else 1 if used.high <= 1 + _OVERSHOOT else 255
    visible = min(used.high, white) - max(used.low, 0)
    keeps_contrast = visible >= max(white / 8, 0.9 * (used.high - used.low))
    return (0, white) if keeps_contrast else choose_range([used])


def scaled(values: np.ndarray, pixel_range: Range) -> Image.Image:
    """8 bits. Values outside the range are clipped, and missing ones are black."""
    black, white = pixel_range
    if values.ndim == 3 and values.dtype == np.uint16 and (black, white) == (0, 65535):
        return Image.fromarray((values >> 8).astype(np.uint8))  # as Pillow reads 16-bit colour
    with np.errstate(over="ignore"):
        levels = (values - np.float64(black)).astype(np.float32) * (255 / (white - black))
    return Image.fromarray(np.rint(np.nan_to_num(levels)).clip(0, 255).astype(np.uint8))


def grey_values(image: Image.Image) -> np.ndarray | None:
    """[height, width], unless the image has 8 bits or fewer."""
    return np.asarray(image) if image.mode.startswith("I") or image.mode == "F" else None


def colour_values(opened: ImageFile.ImageFile, data: bytes) -> np.ndarray | None:
    """[height, width, 3] of a 16-bit colour PNG or TIFF that is not loaded yet, else None.

    Pillow keeps only each value's high byte, in which 12 bits are nearly black. Decoding again
    with the byte order turned round gives the low one.
    """
    tiles: list[Any] = opened.tile if opened.format in ("PNG", "TIFF") else []
    modes = {tile.args if isinstance(tile.args, str) else tile.args[0] for tile in tiles}
    if len(modes) != 1 or not (match := _COLOUR_16_BIT.fullmatch(modes.pop())):
        return None
    turned = f"{match[1]};16{'L' if match[2] == 'B' else 'B'}"
    again = Image.open(io.BytesIO(data), formats=("PNG", "TIFF"))
    again.tile = [
        tile._replace(args=turned if isinstance(tile.args, str) else (turned, *tile.args[1:]))
        for tile in tiles
    ]
    high, low = (np.asarray(image)[..., :3].astype(np.uint16) for image in (opened, again))
    return high << 8 | low
