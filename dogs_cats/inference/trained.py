"""A finished run, or a blend of several, opened to predict and to score."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dogs_cats.base import cache, messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.parallel import parallel_map
from dogs_cats.base.text import some
from dogs_cats.data import images as cleaning
from dogs_cats.inference import run_records
from dogs_cats.predictors import loading
from dogs_cats.predictors.blend import BlendScores
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.predictor import Images
from dogs_cats.runs.folder import RunFolder, finished_run
from dogs_cats.scoring import metrics
from dogs_cats.scoring.metrics import Scores

Picture = str | os.PathLike | bytes | Image.Image | np.ndarray
_IMAGES_IN_HAND = 128


def load_run(path: str | Path | Sequence[str | Path], *others: str | Path) -> "TrainedRun":
    """Open the run whose `model_dir` is `path`. Several runs, or a list of them, are blended."""
    paths = [path, *others] if isinstance(path, str | os.PathLike) else [*path, *others]
    if not paths:
        raise UserError("load_run needs at least one run folder.")
    folders = tuple(map(finished_run, paths))
    return TrainedRun(folders, loading.load(folders))


@dataclass(frozen=True)
class TrainedRun:
    _folders: tuple[RunFolder, ...]
    _loaded: loading.Loaded = field(repr=False)

    @property
    def classes(self) -> tuple[str, ...]:
        return self._loaded.predictor.classes

    @property
    def blend_scores(self) -> BlendScores | None:
        """A blend's `blended` scores, and its runs' `alone`, on the images that all held out."""
        return self._loaded.blend_scores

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
        """Score every labelled image of `source`, or else give the run's validation scores.

        `overrides` say how to read `source`, such as "data.classes=[cat,dog]".
        """
        if source is not None:
            with cache.holding():
                return self._score(str(source), overrides)
        # As the run recorded them. Its final calibration may have seen these images' labels.
        if (held_out := self._loaded.held_out()) is None:
            raise UserError(
                "These runs share too few held-out images to score their blend on. "
                "Give a source of labelled images that none of them trained on."
            )
        scored = held_out.scored()
        return metrics.score(scored.probabilities, scored.labels)

    def _score(self, source: str, overrides: Iterable[str]) -> Scores:
        trained_on = self._folders[0].read_config().data
        found = run_records.other(
            trained_on, self._loaded.predictor.pixel_range, source, "evaluate", overrides
        )
        if unknown := [name for name in found.classes if name not in self.classes]:
            raise UserError(
                f"{source} has classes that the run does not: {some(unknown)}. "
                f"Its own are {some(self.classes, 10)}. Rename or remove the others; "
                "if they are label numbers, name them with data.classes=[...]."
            )
        digests = found.splits["test"].digests
        if seen := max(run_records.count_trained_on(folder, digests) for folder in self._folders):
            messages.warn(
                f"The model trained on {seen:,} of these {len(digests):,} images, so the score is "
                "too good. Give only images that it has not seen."
            )
        numbers = np.array([self.classes.index(name) for name in found.classes])
        predicted = self._probabilities(Images.of_split(found, "test"))
        return metrics.score(predicted, numbers[found.splits["test"].labels])

    def _probabilities(self, images: Images) -> np.ndarray:
        return self._loaded.predictor.probabilities(images, self._extractor)

    @cached_property
    def _extractor(self) -> Extractor:
        return loading.start_extractor(self._folders[0].read_config().runtime)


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
    clean = partial(cleaning.try_clean, pixel_range=run._loaded.predictor.pixel_range)
    while chunk := list(itertools.islice(remaining, _IMAGES_IN_HAND)):
        with warnings.catch_warnings(action="ignore"):  # Pillow's, about metadata and size
            cleaned = list(parallel_map(clean, [read for _, read in chunk], chunk_size=8))
        good = [each.encoded for each in cleaned if not isinstance(each, str)]
        rows = iter(run._probabilities(Images.loose(good)) if good else ())
        for (name, _), each in zip(chunk, cleaned, strict=True):
            yield name, each if isinstance(each, str) else next(rows)
