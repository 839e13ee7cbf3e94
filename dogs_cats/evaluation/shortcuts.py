"""Whether the labels can be told without looking at what the images show."""

import numpy as np

from dogs_cats.evaluation.folds import Folds
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.tasks.task import Task

_FOLDS, _IMAGES_PER_BIN, _MOST_BINS = 5, 10, 64
_ABOUT_AS_WELL = 0.7  # of what the model gains over guessing
_SURE = 3  # standard errors, as several traits are tried
_PHOTO_COUNT = "a group's number of photos"


def is_clear_gain(gains: np.ndarray, groups: np.ndarray, standard_errors: float) -> bool:
    """Whether the mean of `gains`, each image's fall in loss, is that many standard errors above 0."""
    error = np.linalg.norm(np.bincount(groups, gains - gains.mean())) / len(gains)
    return bool(gains.mean() > max(0.01, standard_errors * float(error)))


def doubts(task: Task, scored: HeldOut) -> list[str]:
    look, labels = scored.images["look"], scored.labels
    height, width = look["height"].astype(float), look["width"].astype(float)
    traits = {
        "size": height * width,
        "shape": height / np.maximum(width, 1),
        "brightness": look["brightness"],
        "file type": scored.images["file_type"] + look["is_jpeg"] / 2,
    }
    if scored.photo_counts is not None:
        traits[_PHOTO_COUNT] = scored.photo_counts.astype(float)
    guessing = _losses(np.zeros(len(scored)), scored, task)
    to_match = _ABOUT_AS_WELL * (guessing - task.losses(scored.probabilities, labels)).mean()
    gains = {name: guessing - _losses(values, scored, task) for name, values in traits.items()}
    telling = [
        name
        for name, gain in gains.items()
        if gain.mean() >= to_match and is_clear_gain(gain * task.choices, scored.groups, _SURE)
    ]
    of_images = " or ".join(name for name in telling if name != _PHOTO_COUNT)
    signs = [f"an image's {of_images}"] if of_images else []
    if _PHOTO_COUNT in telling:
        signs.append(_PHOTO_COUNT)
    doubt = (
        f"The labels can be told from {' or '.join(signs)} alone, about as well as the "
        "model tells them. It may have learned that, and fail on photos that are taken otherwise."
    )
    return [doubt] if telling else []


def _losses(values: np.ndarray, scored: HeldOut, task: Task) -> np.ndarray:
    """Each image's loss when it is predicted from `values` alone, such as the images' brightness.

    The prediction is the mean label of the images in other groups that have a similar value.
    """
    count = np.clip(len(values) // _IMAGES_PER_BIN, 2, _MOST_BINS)
    edges = np.unique(np.quantile(values, np.linspace(0, 1, count + 1)))
    # A value that many images share is an edge, and gets a bin to itself.
    shared = edges[[(values == edge).sum() >= len(values) / count / 2 for edge in edges]]
    bins = np.searchsorted(edges[1:-1], values) + np.searchsorted(shared, values, "right")
    bins += np.searchsorted(shared, values, "left")
    targets = task.targets(scored.labels).astype(float)
    predicted, prior = np.empty(targets.shape), task.prior(scored.labels)
    for own, others in Folds.of_groups(scored.groups, _FOLDS):
        sums = np.zeros((bins.max() + 1, targets.shape[1]))
        np.add.at(sums, bins[others], targets[others])
        counts = np.bincount(bins[others], minlength=len(sums))
        predicted[own] = ((sums + prior) / (counts[:, None] + 1))[bins[own]]
    return task.losses(predicted, scored.labels)
