"""The images that an export is calibrated and checked on, and how far it agrees with its run."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.config import View
from dogs_cats.data.centre_crop import centre_pixels
from dogs_cats.data.splits import spread_rows
from dogs_cats.inference import run_records
from dogs_cats.inference.exports import graph
from dogs_cats.models.openvino import drawn_scenes
from dogs_cats.predictors.predictor import Images
from dogs_cats.runs.folder import RunFolder
from dogs_cats.scoring import tasks
from dogs_cats.scoring.tasks import Task

_TO_CHECK, _FEWEST_TO_CHECK, _TO_CALIBRATE = 100, 20, 64
_CLEAR_DIFFERENCE, _MOST_CLEARLY_WRONG, _MOST_MEAN_DIFFERENCE = 0.1, 0.1, 0.1


@dataclass(frozen=True)
class Samples:
    check: Images
    described: str
    calibration: Images | None


def samples(run: RunFolder, calibrate: bool) -> Samples:
    try:
        records = run_records.own(run)
    except UserError as error:
        if calibrate:
            raise UserError(
                "--quantize int8 is calibrated on the run's own images. Put its source back where "
                f"its config.yaml says, or correct data.source there. {error}"
            ) from None
        messages.warn("The run's images are not at hand, so the export is checked on drawn ones.")
        return Samples(Images.loose(_drawn()), "drawn", None)

    def some(split: str, count: int) -> Images:
        own = records.splits[split]
        rows = spread_rows(own.digests, [0] * len(own), count, 0)
        return Images.loose([own.read(row) for row in rows])

    enough = (s for s in ("validation", "test") if len(records.splits[s]) >= _FEWEST_TO_CHECK)
    split = next(enough, "train")
    calibration = some("train", _TO_CALIBRATE) if calibrate else None
    return Samples(some(split, _TO_CHECK), "training" if split == "train" else split, calibration)


def _drawn() -> list[bytes]:
    files = [io.BytesIO() for _ in range(_FEWEST_TO_CHECK)]
    for file, scene in zip(files, drawn_scenes.scenes(len(files), 256, seed=1), strict=True):
        Image.fromarray(scene[:200]).save(file, "png")
    return [file.getvalue() for file in files]


def photo(encoded: bytes, views: tuple[View, ...]) -> np.ndarray:
    """The pixels to give an export, for it to see what the run sees."""
    image = Image.open(io.BytesIO(encoded)).convert("RGB")
    if graph.counts_as_cropped(views, image.height, image.width):
        return centre_pixels(encoded, views[0].size, views[0].crop_fraction)
    return np.asarray(image)


@dataclass(frozen=True)
class Agreement:
    same_labels: float
    """The share of images."""
    mean_difference: float
    """Of each image's most different probability."""
    is_bad: bool

    @classmethod
    def of(cls, found: np.ndarray, wanted: np.ndarray, task: Task) -> "Agreement":
        same = tasks.are_right(task.decide(found), task.decide(wanted))
        differences = np.abs(found - wanted).max(axis=1)
        # The least change turns a label that the run itself was torn about.
        clearly_wrong = (~same & (differences > _CLEAR_DIFFERENCE)).mean()
        is_good = (
            clearly_wrong <= _MOST_CLEARLY_WRONG and differences.mean() <= _MOST_MEAN_DIFFERENCE
        )
        return cls(float(same.mean()), float(differences.mean()), not is_good)

    def __str__(self) -> str:
        return (
            f"{self.same_labels:.1%} of the labels are the same, and probabilities differ by "
            f"{self.mean_difference:.4f} on average"
        )
