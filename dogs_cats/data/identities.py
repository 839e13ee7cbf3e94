"""What is kept of an image in order to know it again, under any name and without its file."""

import hashlib
import zlib
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
from PIL import Image

from dogs_cats.data import likeness
from dogs_cats.data.images import THUMBNAIL_SIDE, CleanImage
from dogs_cats.data.names import plain

SKETCH_SIDE, FEATURE_WIDTH = 32, 192
LOOK_WITHOUT_SKETCH = np.dtype(
    [
        ("signature", "u1", likeness.SIGNATURE_BYTES),
        ("height", "<u4"),
        ("width", "<u4"),
        ("brightness", "u1"),
        ("is_jpeg", "?"),
    ]
)
"""As records and runs of format 4 and earlier have it."""
LOOK = np.dtype([*LOOK_WITHOUT_SKETCH.descr, ("sketch", "u1", (SKETCH_SIDE, SKETCH_SIDE))])
"""What the records' index keeps of an image's pixels, to recognise its copies by.

The `signature` finds a copy that was resized or saved again (`likeness.py`). The `sketch` is a
small grey picture, which confirms one that was cropped or turned (`alignment.py`).
"""
IDENTITY = np.dtype(
    [
        ("digest", "<u8"),
        ("stated_group", "<u8"),  # a hash of its name, such as a patient's; 0 if there is none
        ("together", "<u8"),  # shared by copies and by a group, within one source
        ("accepted", "?"),  # whether its label is a model's suggestion
        ("file_type", "<u2"),
        ("look", LOOK),
        ("group_as_typed", "<u8"),  # what runs of format 4 and earlier have as `stated_group`
        # Only a run's memory, and images that were set against one, have the rest.
        ("salt", "<u8"),  # of the two hashes of the group; 0 if they have none
        ("features", "<f2", FEATURE_WIDTH),
        ("like_learned", "?"),  # an altered copy or a look-alike of one that the model learned from
        ("like_chosen", "?"),  # or of one that helped to choose the model
    ]
)


def look(image: CleanImage) -> bytes:
    """The image's `LOOK`, as bytes."""
    signature = np.frombuffer(likeness.signature(image.thumbnail), np.uint8)
    brightness = int(np.frombuffer(image.thumbnail, np.uint8).mean())
    fields = (signature, image.height, image.width, brightness, image.format == "jpeg")
    return np.array((*fields, sketch(image.thumbnail)), LOOK).tobytes()


def sketch(thumbnail: bytes) -> np.ndarray:
    """A small grey square, in which a cropped or turned copy can still be known."""
    grey = Image.frombytes("RGB", (THUMBNAIL_SIDE, THUMBNAIL_SIDE), thumbnail).convert("L")
    return np.asarray(grey.resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BICUBIC))


def with_blank_sketches(looks: np.ndarray) -> np.ndarray:
    """From `LOOK_WITHOUT_SKETCH` to `LOOK`."""
    found = np.zeros(len(looks), LOOK)
    found[list(LOOK_WITHOUT_SKETCH.names or ())] = looks
    return found


def hashed(text: str) -> int:
    encoded = text.encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(encoded, digest_size=8).digest())


def of_group(name: str) -> int:
    """The same however the group's name is typed, so that it is known again in another source."""
    return hashed(plain(name))


def salted(images: np.ndarray, salt: int) -> np.ndarray:
    """`images`, with `salt` in the hashes of their groups. An image that has a salt keeps it."""
    if not salt:
        return images
    found, key = images.copy(), salt.to_bytes(8)
    for name in ("stated_group", "group_as_typed"):
        rows = (images["salt"] == 0) & (images[name] != 0)
        texts = (group.to_bytes(8) for group in images[name][rows].tolist())
        digests = (hashlib.blake2b(text, digest_size=8, key=key).digest() for text in texts)
        found[name][rows] = np.frombuffer(b"".join(digests), "<u8")
    found["salt"][images["salt"] == 0] = salt
    return found


def file_types(names: Sequence[str]) -> list[int]:
    """A number for the ending of each name."""
    return [zlib.crc32(ascii(PurePosixPath(name).suffix).encode()) % 2**16 for name in names]


def by_name_alone(names: Sequence[str], source: str) -> np.ndarray:
    """For images that are gone. They match only the same names in the same `source`."""
    found = np.zeros(len(names), IDENTITY)
    found["digest"] = np.array([hashed(f"{source} {name}") for name in names], np.uint64)
    found["together"] = np.arange(len(names))
    return found
