"""Every image of a listing through the one cleaning path, with one range for deep pixels."""

import statistics
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.parallel import parallel_map
from dogs_cats.base.text import some
from dogs_cats.data import deep_pixels, identities, images, index
from dogs_cats.data.deep_pixels import Extent, Range
from dogs_cats.sources.examples import Example
from dogs_cats.sources.spool import Spool


@dataclass(slots=True)
class Cleaned:
    """What stays in memory of an image while its bytes wait in the spool."""

    example: Example
    split: str
    read: Callable[[], bytes]
    format: str
    size: tuple[int, int]
    digest: bytes
    look: bytes
    extent: Extent | None
    omission: str | None
    only_colour: bytes | None
    """The colour of a blank image. None for any other."""


@dataclass(frozen=True)
class CleanedImages:
    cleaned: list[Cleaned]
    skipped: list[dict[str, Any]]
    """The unreadable images, as the manifest lists them."""
    pixel_range: Range | None
    """None unless some image has more than 8 bits, or the user set it."""


def try_example(example: Example, pixel_range: Range | None) -> images.CleanImage | str:
    return images.try_clean(partial(images.read_limited, example.size, example.read), pixel_range)


def clean_all(examples: list[Example], pixel_range: Range | None, spool: Spool) -> CleanedImages:
    """With no `pixel_range`, images of more than 8 bits are measured first, and then read again."""
    results = _clean_each(examples, pixel_range, spool, "Checking images")
    measured = {n: each for n, each in enumerate(results) if isinstance(each, Extent)}
    if measured:
        # Test images have no say, so that adding some does not change the training images.
        labelled = [each for n, each in measured.items() if examples[n].split != "test"]
        pixel_range = deep_pixels.choose_range(labelled or list(measured.values()))
        again = _clean_each([examples[n] for n in measured], pixel_range, spool, "Scaling pixels")
        for n, result in zip(measured, again, strict=True):
            results[n] = result
    skipped = [
        _entry(i, why) for i, why in zip(examples, results, strict=True) if isinstance(why, str)
    ]
    return CleanedImages(
        [each for each in results if isinstance(each, Cleaned)], skipped, pixel_range
    )


def _clean(spool: Spool, pixel_range: Range | None, example: Example) -> Cleaned | Extent | str:
    """The image, set aside; or its values, if there is no range yet; or why it is unreadable."""
    image = try_example(example, pixel_range)
    if isinstance(image, str):
        return image
    if image.extent and not pixel_range:
        return image.extent
    digest = index.image_digest(image.encoded)
    size, read = (image.height, image.width), spool.add(image.encoded)
    is_blank = image.thumbnail[3:] == image.thumbnail[:-3]  # each pixel is like the next
    pixels = (
        identities.look(image),
        image.extent,
        image.omission,
        image.thumbnail[:3] if is_blank else None,
    )
    return Cleaned(example, example.split, read, image.format, size, digest, *pixels)


def _clean_each(
    examples: list[Example], pixel_range: Range | None, spool: Spool, title: str
) -> list[Cleaned | Extent | str]:
    found = []
    with (
        warnings.catch_warnings(action="ignore"),  # Pillow's, about metadata and size
        messages.progress(title, len(examples)) as advance,
        closing(
            parallel_map(partial(_clean, spool, pixel_range), examples, chunk_size=32)
        ) as results,
    ):
        for result in results:
            found.append(result)
            advance(1)
    return found


def _entry(example: Example, reason: str) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "file": example.place or example.name,
        "reason": reason,
        "split": example.split,
    }
    if example.place:
        entry["name"] = example.name
    if isinstance(reason, images.TemporaryFault):
        entry["may_pass"] = True
    return entry


def check_not_blank(cleaned: list[Cleaned]) -> None:
    colours = {each.only_colour for each in cleaned if each.split == "train"}
    if len(colours) == 1 and None not in colours:
        raise UserError(
            f"Every training image is blank, such as {cleaned[0].example.name}. Check that they are "
            "not wholly transparent, and for more than 8 bits, check data.pixel_range."
        )


def omission_notes(cleaned: list[Cleaned]) -> list[str]:
    omissions = sorted({each.omission for each in cleaned if each.omission})
    names = {
        omission: [each.example.name for each in cleaned if each.omission == omission]
        for omission in omissions
    }
    return [
        f"{len(own):,} TIFF files {omission}: {some(own, 3)}." for omission, own in names.items()
    ]


def describe_range(outcome: CleanedImages) -> tuple[list[str], list[str]]:
    """A line on how deep pixels were scaled, and a warning if that lost most of them."""
    extents = [each.extent for each in outcome.cleaned if each.extent]
    if not extents or not outcome.pixel_range:
        return [], []
    black, white = outcome.pixel_range
    line = (
        f"Pixels: {len(extents):,} images have more than 8 bits; {black:g} is black and {white:g} "
        "is white (data.pixel_range)."
    )
    flat = [
        e
        for e in extents
        if e.high > e.low and min(e.high, white) - max(e.low, black) < (white - black) / 16
    ]
    if len(flat) <= len(extents) / 10:
        return [line], []
    low, high = (statistics.median(e[n] for e in flat) for n in (0, 1))
    return [line], [
        f"{len(flat):,} images keep little contrast between {black:g} and {white:g}: their values "
        f"run from about {low:g} to {high:g}. To see those, set data.pixel_range=[{low:g},{high:g}]."
    ]
