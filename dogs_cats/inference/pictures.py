"""What a user gives to predict on, as images that are read one at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from dogs_cats.base.errors import UserError
from dogs_cats.data import images as cleaning
from dogs_cats.inference import inputs
from dogs_cats.sources.files.archives import Explorer

Picture = str | os.PathLike | bytes | Image.Image | np.ndarray
Pictures = Picture | Iterable[Picture]


def listed(given: Pictures) -> Iterable[Any]:
    """One picture becomes a list of one."""
    if hasattr(given, "columns"):
        raise UserError('Give the data frame\'s column of paths, as in frame["file"].')
    is_one = isinstance(given, Picture) and getattr(given, "ndim", 3) in (2, 3)
    pictures: Any = [given] if is_one else given
    return pictures


def named(
    given: Pictures, explorer: Explorer, encoding: str | None
) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """Each image's name, and the function that reads it."""
    for number, each in enumerate(listed(given)):
        if not isinstance(each, str | os.PathLike):
            yield f"Image {number}", partial(_encoded, each)
        elif found := inputs.find([os.fsdecode(each)], explorer, encoding).photos:
            yield from ((photo.file.name, photo.read) for photo in found)
        else:
            raise UserError(f"Found no images in {each}.")


def _encoded(picture: Any) -> bytes:
    if isinstance(picture, bytes):
        return picture
    if isinstance(picture, Image.Image):
        return cleaning.from_pillow(picture)
    shape = getattr(picture, "shape", ())
    if len(shape) not in (2, 3) or picture.dtype != np.uint8 or shape[2:] > (4,) or 0 in shape:
        raise UserError(
            f"Cannot predict on {type(picture).__name__} {getattr(picture, 'dtype', '')}{shape}. Give "
            "a path, bytes, a Pillow image, or a uint8 array of [height, width, channels]."
        )
    pixels = np.atleast_3d(picture)
    return cleaning.from_pillow(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
