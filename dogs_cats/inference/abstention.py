"""When a run should not answer: the image is unfamiliar, or the answer is not sure enough."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from dogs_cats.base import cache, messages
from dogs_cats.base.errors import UserError
from dogs_cats.evaluation import selective
from dogs_cats.evaluation.evidence import Evidence
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.predictors import familiarity
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.familiarity import Familiarity
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.runs import remembering, run_records
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.task import Task

_ROUNDING = 1e-6
FAMILIAR_REFUSED = 0.02
Reason = Literal["", "unsure", "unfamiliar"]


def are_unfamiliar(shares: np.ndarray) -> np.ndarray:
    """`shares` has each image's familiarity."""
    return shares < FAMILIAR_REFUSED


@dataclass(frozen=True)
class Threshold:
    confidence: float
    """Answers below it are unsure."""
    precision: float | None = None
    """The share of the other answers that is promised to be right, if any is."""

    def reasons(self, task: Task, predicted: np.ndarray, shares: np.ndarray) -> list[Reason]:
        """`shares` has each image's familiarity."""
        unsure = task.confidence(predicted, task.decide(predicted)) < self.confidence
        unfamiliar = are_unfamiliar(shares)
        return np.where(unfamiliar, "unfamiliar", np.where(unsure, "unsure", "")).tolist()


class DriftCheck:
    """Adds up a set's images as they go by, to warn if the set is unlike the training images."""

    def __init__(self, familiar: Familiarity) -> None:
        self.familiar, self._met = familiar, set[int]()
        self._offsets = np.zeros(familiar.known.shape[1])
        self._counts, self._squares = np.zeros(familiar.classes.max() + 1), 0.0

    def see(self, images: Images, features: np.ndarray) -> np.ndarray:
        """Returns each image's familiarity. Training images and repeats say nothing of the set."""
        strangeness, offsets, classes = self.familiar.measure(features)
        digests = familiarity.short_digests(images)
        for row in np.flatnonzero(~np.isin(digests, self.familiar.trained)):
            if (digest := int(digests[row])) not in self._met:
                self._met.add(digest)
                self._offsets += offsets[row]
                self._counts += classes[row]
                self._squares += strangeness[row] ** 2
        return self.familiar.shares(strangeness)

    def warn_if_unlike(self) -> None:
        usual = self.familiar.usual
        if usual and usual.are_far_from(self._offsets, self._squares, self._counts):
            messages.warn(
                "As a whole, these images are unlike the training images, as with other light, "
                "another camera or a new class. The run's own score may not hold for them. "
                "`predict --familiarity` ranks them; label some, and add them to the source."
            )


def make_familiarity(run: RunFolder, predictor: Predictor, extractor: Extractor) -> Familiarity:
    """For a run that has none yet, from its records."""
    messages.say(f"{run.path} has no usable {run.familiar.name}, so it is made from the records.")
    found = familiarity_from_records(run, predictor, extractor)
    with suppress(OSError):  # a read-only run makes it each time
        found.save(run.familiar)
    return found


def familiarity_from_records(
    run: RunFolder, predictor: Predictor, extractor: Extractor
) -> Familiarity:
    with cache.holding():
        try:
            records = run_records.own(run)
        except UserError as error:
            raise UserError(
                f"To tell what is familiar, {run.path} needs its training images once. Put its "
                f"source back where its config.yaml says, or correct data.source. {error}"
            ) from None
        train, memory = Images.of_split(records, "train"), remembering.of_run(run)
        return familiarity.fit(predictor.feature_model, records, train, memory, extractor)


def threshold_for(task: Task, evidence: Evidence | None, asked: float | None) -> Threshold:
    """Where answers become unsure.

    If the precision that was `asked` cannot be promised, all of them are. If none was asked and
    the default cannot be promised, the model's own probabilities decide, without a promise.
    Raises UserError if the source's own splits show the promise that was asked for to be broken.
    """
    if not task.has_confidence:
        if asked is not None:
            raise UserError(
                f"{task.noun.capitalize()} have an interval, and no precision to ask for."
            )
        return Threshold(0.0)
    precision = selective.DEFAULT_PRECISION if asked is None else asked
    if not 0 < precision < 1:
        raise UserError(
            f"The precision should be between 0 and 1, such as 0.97; found {precision}."
        )
    try:
        return _promised(task, evidence, precision)
    except _NoPromiseError as why:
        if asked is None:
            messages.warn(
                f"{why} So none is promised, and an answer is unsure where the model's own "
                f"probability is under {precision:g}."
            )
            return Threshold(precision)
        if isinstance(why, _BrokenPromiseError):
            raise UserError(str(why)) from None
        messages.warn(f"{why} So every {task.counted.removesuffix('s')} counts as unsure.")
        return Threshold(math.inf)


class _NoPromiseError(Exception):
    """Says why, and what would help."""


class _BrokenPromiseError(_NoPromiseError):
    pass


def _promised(task: Task, evidence: Evidence | None, precision: float) -> Threshold:
    unit = task.counted
    if evidence and evidence.doubts:
        raise _NoPromiseError(f"A run that is in doubt promises no precision. {evidence.doubts[0]}")
    if not evidence or not (held_out := evidence.held_out):
        raise _too_few(0, unit, precision, None)
    curve = selective.Curve.of(task, held_out.probabilities, held_out.labels, held_out.groups)
    if (level := curve.last_level(precision)) is None:
        raise _too_few(len(held_out), unit, precision, max(curve.promises(), default=None))
    answered, least = curve.answered[level], float(curve.confidence[level])
    if breach := evidence.breach(precision, partial(_sure_and_right, task, least - _ROUNDING)):
        raise _BrokenPromiseError(
            f"The promise of a precision of {precision:g} is withdrawn: {breach}. Add images like "
            "those to the training images, or give them as the validation split."
        )
    messages.say(
        f"Answering from a confidence of {least:.3f}, for a precision of {precision:g}. Of "
        f"{len(held_out):,} held-out {unit} that answers {answered / len(held_out):.0%}, with "
        f"{curve.right[level] / answered:.1%} right."
    )
    return Threshold(least - _ROUNDING, precision)


def _sure_and_right(task: Task, least: float, part: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    answers = task.decide(part.probabilities)
    sure = task.confidence(part.probabilities, answers) >= least
    return sure, task.are_right(answers, part.labels)


def _too_few(count: int, unit: str, precision: float, possible: float | None) -> _NoPromiseError:
    return _NoPromiseError(
        f"The {count:,} held-out {unit} cannot promise a precision of {precision:g}. Even with no "
        f"mistake, that takes {selective.images_needed(precision):,} unrelated {unit}; each mistake "
        f"takes more. Add labelled {unit}"
        + (f", or ask for {possible:g} or less." if possible else ".")
    )
