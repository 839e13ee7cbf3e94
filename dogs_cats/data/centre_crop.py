"""The evaluation crop without TensorFlow: `augmentation.centre_image`, to within rounding."""

import io

import numpy as np
from PIL import Image


def centre_pixels(encoded: bytes, size: int, fraction: float | None) -> np.ndarray:
    """uint8, [size, size, 3], from a clean image."""
    image: Image.Image = Image.open(io.BytesIO(encoded))
    if fraction is not None:
        side = max(1, round(min(image.size) * fraction))
        left, top = (image.width - side) // 2, (image.height - side) // 2
        image = image.crop((left, top, left + side, top + side))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))
