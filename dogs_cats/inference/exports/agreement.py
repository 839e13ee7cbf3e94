"""The images that an export is checked on, and how far it agrees with its run."""

import io
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import number_text
from dogs_cats.config import Data
from dogs_cats.convert import cleaning
from dogs_cats.data import index
from dogs_cats.data.centre_crop import centre_pixels
from dogs_cats.data.deep_pixels import Range
from dogs_cats.evaluation.splits import spread_rows
from dogs_cats.models.onnx import drawn_scenes
from dogs_cats.predictors.images import Images
from dogs_cats.runs import run_records
from dogs_cats.runs.folder import RunFolder
from dogs_cats.sources import contents
from dogs_cats.sources.files import locations
from dogs_cats.sources.files.archives import Explorer
from dogs_cats.tasks.task import Task

_TO_CHECK, _FEWEST_TO_CHECK = 100, 20
_LEAST_SAME_LABELS, _FLOAT32_DIFFERENCE = 0.995, 0.003
_CLEAR_DIFFERENCE, _MOST_CLEARLY_WRONG, _MOST_MEAN_DIFFERENCE = 0.1, 0.1, 0.1


@dataclass(frozen=True)
class Samples:
    check: Images
    described: str
    originals: dict[bytes, bytes] = field(default_factory=dict)
    """The source's own file for each digest in `check`, if they were asked for and are there."""


def samples(run: RunFolder, with_originals: bool) -> Samples:
    try:
        records = run_records.own(run)
    except UserError:
        messages.warn("The run's images are not at hand, so the export is checked on drawn ones.")
        return Samples(Images.loose(_drawn()), "drawn")
    enough = (s for s in ("validation", "test") if len(records.splits[s]) >= _FEWEST_TO_CHECK)
    split = next(enough, "train")
    own, originals = records.splits[split], {}
    rows = spread_rows(own.digests, [0] * len(own), _TO_CHECK, 0)
    check = Images.loose([own.read(row) for row in rows], lasting=True)
    if with_originals:
        names = {own.names[row] for row in rows}
        originals = _originals(run.read_config().data, records.pixel_range, names)
        if gone := sum(digest not in originals for digest in check.digests):
            messages.warn(f"The source lacks {gone} of the images, so their records are checked.")
    return Samples(check, "training" if split == "train" else split, originals)


def _drawn() -> list[bytes]:
    files = [io.BytesIO() for _ in range(_FEWEST_TO_CHECK)]
    for file, scene in zip(files, drawn_scenes.scenes(len(files), 256, seed=1), strict=True):
        Image.fromarray(scene[:200]).save(file, "png")
    return [file.getvalue() for file in files]


def _originals(data: Data, pixel_range: Range | None, names: set[str]) -> dict[bytes, bytes]:
    """The source's files of these names, by the digest of what cleaning makes of each."""
    found = {}
    with suppress(UserError, OSError), Explorer() as explorer:
        inside = contents.find(locations.locate(data), data, explorer)
        for example in contents.listing(inside, data, explorer.spool).examples:
            if example.name in names:
                clean = cleaning.try_example(example, pixel_range)
                if not isinstance(clean, str):
                    found[index.image_digest(clean.encoded)] = example.read()
    return found


def squared(encoded: bytes, size: int, fraction: float | None) -> bytes:
    """A clean image as a caller fits it to `--size`: its centre square, or all of it squeezed."""
    file = io.BytesIO()
    pixels = centre_pixels(encoded, size, None if fraction is None else 1.0)
    Image.fromarray(pixels).save(file, "png", compress_level=0)
    return file.getvalue()


def photo(encoded: bytes, pixel_range: Range | None) -> np.ndarray:
    """A clean image, as the pixels that an ONNX or LiteRT file takes."""
    pixels = np.asarray(Image.open(io.BytesIO(encoded)).convert("RGB"))
    if pixel_range:
        return np.interp(pixels, (0, 255), pixel_range).astype(np.float32)
    return pixels


@dataclass(frozen=True)
class Agreement:
    same_labels: float | None
    """The share of images. None for numbers, which are never quite the same."""
    mean_difference: float
    """Of each image's most different probability, or of its number."""
    is_bad: bool
    """Too far apart even for a file that rounds otherwise than its run."""
    is_exact: bool
    """As near as two float32 computations of one model are."""

    @classmethod
    def of(cls, found: np.ndarray, wanted: np.ndarray, task: Task) -> "Agreement":
        same = task.are_right(task.decide(found), task.decide(wanted))
        differences = np.abs(found - wanted).max(axis=1)
        # The least change turns a label that the run itself was torn about.
        clearly_wrong = (~same & (differences > _CLEAR_DIFFERENCE * task.unit)).mean()
        mean = float(differences.mean())
        is_good = clearly_wrong <= _MOST_CLEARLY_WRONG and mean <= _MOST_MEAN_DIFFERENCE * task.unit
        is_exact = mean <= _FLOAT32_DIFFERENCE * task.unit
        if not task.has_confidence:
            return cls(None, mean, not is_good, is_exact)
        same_or_torn = same | (differences <= _FLOAT32_DIFFERENCE)
        is_exact = is_exact and bool(same_or_torn.mean() >= _LEAST_SAME_LABELS)
        return cls(float(same.mean()), mean, not is_good, is_exact)

    def __str__(self) -> str:
        if self.same_labels is None:
            return f"the numbers differ by {number_text(self.mean_difference)} on average"
        return (
            f"{self.same_labels:.1%} of the labels are the same, and probabilities differ by "
            f"{self.mean_difference:.4f} on average"
        )
