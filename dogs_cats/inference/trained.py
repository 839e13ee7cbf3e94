"""A finished run, opened to predict and to score."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from dogs_cats.base.errors import UserError
from dogs_cats.base.parallel import parallel_map
from dogs_cats.base.text import some
from dogs_cats.config import Runtime
from dogs_cats.config.loading import load_config
from dogs_cats.data import images as cleaning
from dogs_cats.data import records
from dogs_cats.data.records import Records
from dogs_cats.ingest import store
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.runs import folder as runs
from dogs_cats.runs.held_out import HeldOut
from dogs_cats.runtime import devices
from dogs_cats.scoring import calibration
from dogs_cats.scoring.calibration import Scores

if TYPE_CHECKING:
    from dogs_cats.predictors.extractor import Extractor

Picture = str | os.PathLike | bytes | Image.Image | np.ndarray
_IMAGES_IN_HAND = 128


def load_run(path: str | Path) -> "TrainedRun":
    """Open the run whose `model_dir` is `path`."""
    folder = runs.finished_run(path)
    return TrainedRun(folder, Classifier.load(folder.model))


@dataclass(frozen=True)
class TrainedRun:
    _folder: runs.RunFolder
    _classifier: Classifier

    @property
    def classes(self) -> tuple[str, ...]:
        return self._classifier.classes

    def predict(self, images: Picture | Iterable[Picture]) -> np.ndarray:
        """Calibrated probabilities, [images, classes], for one image or many.

        An image is a path, a file's bytes, a Pillow image, or a uint8 array of [height, width] or
        [height, width, channels]. An unreadable one raises UserError.
        """
        is_one = isinstance(images, Picture) and getattr(images, "ndim", 3) < 4
        pictures: Any = [images] if is_one else images
        named = (
            (
                str(each) if isinstance(each, str | os.PathLike) else f"Image {n}",
                partial(_encoded, each),
            )
            for n, each in enumerate(pictures)
        )
        rows = [np.empty((0, len(self.classes)))]
        for name, result in predict_each(self, named):
            if isinstance(result, str):
                raise UserError(f"{name} is unreadable: {result}.")
            rows.append(result[None])
        return np.concatenate(rows)

    def evaluate(self, source: str | Path | None = None, overrides: Iterable[str] = ()) -> Scores:
        """Score every labelled image of `source`, or else the run's validation images.

        `overrides` say how to read `source`, such as "data.classes=[cat,dog]".
        """
        if source is None:
            found = own_records(self._folder)
            if not found.splits["validation"]:
                scored = HeldOut.load(self._folder.held_out).scored()
                return calibration.score(scored.probabilities, scored.labels)
            split, labels = "validation", found.splits["validation"].labels
        else:
            found = other_records(self._folder, str(source), "evaluate", overrides)
            if unknown := [name for name in found.classes if name not in self.classes]:
                raise UserError(
                    f"{source} has classes that the run does not: {some(unknown)}. "
                    f"Its own are {some(self.classes, 10)}. Rename or remove the others; "
                    "if they are label numbers, name them with data.classes=[...]."
                )
            numbers = np.array([self.classes.index(name) for name in found.classes])
            split, labels = "test", numbers[found.splits["test"].labels]
        return calibration.score(
            self._extractor.probabilities(self._classifier, found, split), labels
        )

    @cached_property
    def _extractor(self) -> "Extractor":
        return start_extractor(self._folder)


def _encoded(picture: Picture) -> bytes:
    if isinstance(picture, str | os.PathLike):
        path = Path(picture).expanduser()
        return cleaning.read_limited(path.stat().st_size, path.read_bytes)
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
    return cleaning.from_pixels(np.atleast_3d(picture))


def predict_each(
    run: TrainedRun, images: Iterable[tuple[str, Callable[[], bytes]]]
) -> Iterator[tuple[str, np.ndarray | str]]:
    """Each image's probabilities, or why it is unreadable, with only a few in memory at a time."""
    remaining = iter(images)
    while chunk := list(itertools.islice(remaining, _IMAGES_IN_HAND)):
        with warnings.catch_warnings(action="ignore"):  # Pillow's, about metadata and size
            cleaned = list(
                parallel_map(cleaning.try_clean, [read for _, read in chunk], chunk_size=8)
            )
        good = [each for each in cleaned if not isinstance(each, str)]
        classifier = run._classifier
        rows = iter(
            classifier.probabilities(run._extractor.of_images(classifier, good)) if good else ()
        )
        for (name, _), each in zip(chunk, cleaned, strict=True):
            yield name, each if isinstance(each, str) else next(rows)


def start_extractor(folder: runs.RunFolder) -> "Extractor":
    """On this machine's devices, which need not be those that trained the run."""
    trained_on = folder.read_config().runtime
    on = devices.start(Runtime(inference_batch_size=trained_on.inference_batch_size))
    from dogs_cats.predictors.extractor import Extractor  # needs TensorFlow to have started

    return Extractor(on)


def own_records(folder: runs.RunFolder) -> Records:
    """The records that the run trained on, converted again if the cache has lost them."""
    marker = folder.marker() or {}
    manifest = records.read_manifest(Path(marker["records"]))
    if manifest and manifest["digest"] == marker["records_digest"]:
        return records.open_records(Path(marker["records"]))
    try:
        found = store.prepare_records(folder.read_config().data)
    except UserError as error:
        raise UserError(f"The records of {folder.path} are gone; give a source. {error}") from None
    if found.manifest["digest"] != marker["records_digest"]:
        raise UserError(
            f"The records of {folder.path} are gone, and its source has changed since. Give a source."
        )
    return found


def other_records(
    folder: runs.RunFolder, source: str, purpose: store.Purpose, overrides: Iterable[str] = ()
) -> Records:
    """`source`, read with the run's settings for reading, but not those for choosing images."""
    inherited = {"classes", "max_skipped_fraction"}
    if not records.read_manifest(Path(source).expanduser()):
        inherited.add("record_schema")
    own, given = folder.read_config().data, load_config(None, overrides).data
    kept = {key: getattr(own, key) for key in inherited - given.model_fields_set}
    return store.prepare_records(
        given.model_copy(update=kept | {"source": source}), purpose=purpose
    )
