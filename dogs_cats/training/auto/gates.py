"""A cascade's gate, set from out-of-fold predictions, and a fair score for the whole."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dogs_cats.evaluation import calibration, selecting
from dogs_cats.evaluation.selecting import select
from dogs_cats.predictors.cascade import Gate
from dogs_cats.training.heads.fitting import FittedHead, Sample

_RANDOM_IMAGES, _EACH_CLASS = 100, 10  # so that the large head also learns plain cases
_LARGE_SHARES = (0.75, 1.0, 0.5)  # of the mixed logits


@dataclass(frozen=True)
class Routing:
    """Which images of a sample go on to the large model."""

    threshold: float
    unsure: np.ndarray
    """For each image, by a threshold that only the other folds set."""
    rows: np.ndarray
    """Those that the large head is fitted to: the unsure, and some others."""


@dataclass(frozen=True)
class GatedPredictions:
    gate: Gate
    out_of_fold: np.ndarray
    """The cascade's probabilities for the sample, each by a gate that the other folds set."""
    reported: np.ndarray
    """The same, from the heads' `reported_logits`."""


def route(small: FittedHead, sample: Sample, loss_left: float, most_share: float) -> Routing:
    """The sure images hold `loss_left` of the small model's expected loss, unless more than about
    `most_share` of the images would then be unsure.
    """
    logits = small.solution.out_of_fold_logits
    entropy = calibration.entropy(logits, small.classifier.scale, small.classifier.task)
    threshold = select(
        sample.folds,
        lambda among: _threshold(entropy[among], loss_left, most_share),
        lambda least, own: entropy[own] > least,
    )
    unsure = threshold.held_out
    rows = np.union1d(np.flatnonzero(unsure), sample.spread_rows(_RANDOM_IMAGES, _EACH_CLASS))
    return Routing(threshold.choice, unsure, sample.in_whole_groups(rows))


def _threshold(entropy: np.ndarray, loss_left: float, most_share: float) -> float:
    ordered = np.sort(entropy)
    sure = np.searchsorted(np.cumsum(ordered), loss_left * ordered.sum())
    return float(ordered[min(max(sure, round((1 - most_share) * len(ordered))), len(ordered) - 1)])


def join(
    small: FittedHead,
    large: FittedHead,
    sample: Sample,
    routing: Routing,
    class_weights: np.ndarray | None,
) -> GatedPredictions:
    rows, labels, folds = routing.rows, sample.labels[routing.rows], sample.folds.take(routing.rows)
    first, second = small.solution.out_of_fold_logits[rows], large.solution.out_of_fold_logits
    unsure, scales = routing.unsure[rows], (small.classifier.scale, large.classifier.scale)
    task = sample.task

    def gate(among: np.ndarray) -> Gate:
        among = among & large.solution.learnable
        if not among.any():
            share = _LARGE_SHARES[0]
            return Gate(routing.threshold, (1 - share) * scales[0], share * scales[1])
        found = []
        for share in _LARGE_SHARES:
            factors = (1 - share) * scales[0], share * scales[1]
            mixed = (factors[0] * first + factors[1] * second)[among]
            scale = calibration.fit_scale(mixed, labels[among], task, class_weights)
            losses = task.losses(calibration.probabilities(mixed, scale, task), labels[among])
            weights = task.image_weights(class_weights, labels[among])
            found.append(((weights * losses).sum(), scale * factors[0], scale * factors[1]))
        return Gate(routing.threshold, *min(found, key=lambda each: each[0])[1:])

    def mix(chosen: Gate, own: np.ndarray) -> np.ndarray:
        """[images, 2, outputs]: from the out-of-fold logits, and from the reported ones."""
        reported = small.reported_logits[rows[own]], large.reported_logits[own]
        pairs = (first[own], second[own]), reported
        return np.stack([chosen.probabilities(*pair, task) for pair in pairs], axis=1)

    gates = select(folds, gate, mix)
    out_of_fold, reported = small.out_of_fold.copy(), small.alone.reported
    out_of_fold[rows[unsure]], reported[rows[unsure]] = gates.held_out[unsure].swapaxes(0, 1)
    return GatedPredictions(gates.choice, out_of_fold, reported)


def better_alone(
    small: FittedHead, large: FittedHead, sample: Sample, routing: Routing
) -> tuple[bool, dict[str, Any] | None]:
    """Whether the large model is the better alone, and the better one's scores on a person's labels.

    The large one saw every hard image, and only a random few of the easy ones. Those few are
    repeated until they stand for all the easy ones.
    """
    rows, task, fair = routing.rows, sample.task, ~sample.accepted
    hard, easy = (np.flatnonzero((fair & each)[rows]) for each in (routing.unsure, ~routing.unsure))
    easy_count = (fair & ~routing.unsure).sum()
    if not fair.any() or (easy_count and not len(easy)):
        return False, None
    mix = np.concatenate([hard, np.resize(easy, easy_count)])
    labels, groups, first = sample.labels, sample.folds.groups, small.alone.reported
    mixed = rows[mix]
    scores = selecting.scores(task, large.alone.reported[mix], labels[mixed], groups[mixed])
    if scores.log_loss < task.losses(first[mixed], labels[mixed]).mean():
        return True, replace(scores, count=len(hard) + len(easy)).saved()
    return False, selecting.scores(task, first[fair], labels[fair], groups[fair]).saved()
