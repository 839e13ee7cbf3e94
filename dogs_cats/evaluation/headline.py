"""The one score that a run leads with: the most trustworthy that it has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dogs_cats.data.records import Records
from dogs_cats.evaluation import intervals, selecting, shortcuts
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.seen import ENOUGH_IMAGES
from dogs_cats.evaluation.summary import TITLES
from dogs_cats.tasks.scores import Scores
from dogs_cats.tasks.task import Task

_FEWEST_LEFT, _LEAST_COVERED = 10, 0.9
_MEASURED_ON = {
    "test": "the source's labelled test images, which played no part in training or choosing",
    "cross_validation": "the training images, each predicted by a head that was fitted without it",
    "out_of_fold": "every labelled image, each predicted by the one fold's model that held it out",
    "validation": "images held out from training",
}


@dataclass(frozen=True)
class Scored:
    """Predictions that are fair to score, and the task that may decide on them."""

    predictions: HeldOut
    task: Task
    unknown_classes: dict[str, int] = field(default_factory=dict)
    """The images of each class that the source has and the run lacks."""
    records: Records | None = None
    """The source's records, if the images are not the run's own held-out ones."""

    def scores(self) -> Scores:
        own = self.predictions
        scores = selecting.scores(self.task, own.probabilities, own.labels, own.groups)
        return scores if own.subjects is None else scores.of_groups()

    def intervals(self) -> dict[str, list[float]]:
        own = self.predictions
        return intervals.of_scores(self.task, own.probabilities, own.labels, own.groups)

    @cached_property
    def doubts(self) -> list[str]:
        found = [*self.predictions.doubts, *shortcuts.doubts(self.task, self.predictions)]
        return list(dict.fromkeys(found))

    @property
    def can_be_scored(self) -> bool:
        """Whether enough images remain. A handful that are left of many say nothing."""
        fewest = _FEWEST_LEFT if self.predictions.notes else 1
        return len(self.predictions) >= fewest and not self.lacks_second_photos

    @property
    def lacks_second_photos(self) -> bool:
        """Whether most were predicted out of fold by a model that had no photo of their class."""
        own = self.predictions
        is_out_of_fold = len(own) > 0 and not own.is_validation.any()
        return is_out_of_fold and self.task.are_mostly_alone(own.labels, own.groups)


def choose(records: Records, parts: Mapping[str, Scored]) -> dict[str, Any] | str:
    """The headline as `summary.json` holds it, or why there is none. `parts` is by split."""
    usable = {key: part for key, part in parts.items() if part.can_be_scored}
    notes = [
        f"{TITLES[key]} images: {note}"
        for key, part in parts.items()
        for note in part.predictions.notes
    ]
    if not usable and any(part.lacks_second_photos for part in parts.values()):
        return (
            "Most classes have only one distinct photo, so none can be held out to score the model. "
            "Label at least two photos of each class, or score others with `dogs-cats evaluate`."
        )
    if not usable:
        return " ".join(
            ["No image is left to score the model on.", *notes, "Add photos that are new to it."]
        )
    our_splits = [key for key in usable if key != "test"] or ["test"]
    chosen = max(our_splits, key=lambda key: len(usable[key].predictions))
    enough = min(ENOUGH_IMAGES, len(usable[chosen].predictions))
    sources_own_splits = ["test", "validation"] if records.manifest.own_validation else ["test"]
    for key in sources_own_splits:
        own = parts[key].predictions
        if not (why := _why_not(own, enough, records)) and key in usable:
            chosen = key
            break
        if key != chosen and (len(own) or own.notes):
            notes.append(f"The source's {key} images do not lead, as {why}.")
    lead = usable.pop(chosen)
    ranges = lead.intervals()
    if chosen != "test":
        notes += records.notes
    if pooling := lead.task.pooling:
        notes.append(f"Each group has one answer, from {pooling.in_words(lead.task)}.")
    notes += [
        f"{other.scores().line(TITLES[key])}. That differs beyond noise, so those images are unlike "
        "these, as from another camera or site. Expect the score of the ones most like your own."
        for key, other in usable.items()
        if (key in sources_own_splits or chosen in sources_own_splits) and _are_apart(ranges, other)
    ]
    return {
        "split": chosen,
        "measured_on": _MEASURED_ON[chosen],
        **lead.scores().saved(),
        "intervals": ranges,
        "notes": notes,
        "doubts": lead.doubts,
    }


def _why_not(own: HeldOut, enough: int, records: Records) -> str | None:
    """Why these images of the source's own split cannot give the headline, if they cannot."""
    if own.notes:  # some images were left out
        enough = max(enough, _FEWEST_LEFT)
    if len(own) < enough:
        return f"only {len(own):,} can be scored"
    counts = records.class_counts()
    if counts[records.task.counts(own.labels) > 0].sum() < _LEAST_COVERED * counts.sum():
        return "they lack some of the classes"
    return None


def _are_apart(ranges: dict[str, list[float]], other: Scored) -> bool:
    if len(other.predictions) < _FEWEST_LEFT:
        return False
    ours, theirs = (each.get(other.task.curve_keys[1]) for each in (ranges, other.intervals()))
    return bool(ours and theirs and (ours[0] > theirs[1] or theirs[0] > ours[1]))


def beats_prior(
    task: Task,
    held_out: HeldOut,
    taught: np.ndarray,
    class_weights: np.ndarray | None = None,
    clearly: bool = True,
) -> bool:
    """Whether the model is better than the best blind guess for the labels that it was `taught`.

    A model that was trained with `class_weights` is judged with them, and so is the guess.
    """
    prior, labels = task.prior(taught), held_out.labels
    if class_weights is not None:
        mean = np.average(task.targets(taught), 0, task.image_weights(class_weights, taught))
        prior = task.floored(mean[None])
    guesses = np.broadcast_to(prior, held_out.probabilities.shape)
    gains = task.losses(guesses, labels) - task.losses(held_out.probabilities, labels)
    gains = gains * task.choices * task.image_weights(class_weights, labels)
    return shortcuts.is_clear_gain(gains, held_out.groups, standard_errors=2 if clearly else 0)
