"""95% confidence intervals.

Images of one group, such as a patient, tend to be right or wrong together. `groups` has a number
for each image, and a lone image has a number of its own.
"""

from typing import NamedTuple

import numpy as np

from dogs_cats.evaluation import bootstrap, selecting, weighted
from dogs_cats.evaluation.weighted import Answered
from dogs_cats.tasks import metrics
from dogs_cats.tasks.task import Task

_Z = 1.96
_FEWEST_GROUPS_PER_CLASS = 2.5
Interval = tuple[float, float]


class Estimate(NamedTuple):
    """Both are None for a figure that the images leave undefined."""

    value: float | None = None
    ends: Interval | None = None

    def text(self, form: str) -> str:
        if not self.ends:
            return "none"
        return f"{self.value:{form}} ({self.ends[0]:{form}} to {self.ends[1]:{form}})"


def wilson(right: float, count: float) -> Interval:
    """Wilson's interval for a share. Unlike a bootstrap, it has width when there are no errors.

    Wilson's own interval reads too much into one or two errors, so Poisson's bound widens it there.
    """
    centre = (right + _Z**2 / 2) / (count + _Z**2)
    half = _Z / (count + _Z**2) * (right * (count - right) / count + _Z**2 / 4) ** 0.5
    low, high, few = centre - half, centre + half, min(10, count / 3)
    if right < few:
        low = min(low, _least_expected(right) / count)
    if count - right < few:
        high = max(high, 1 - _least_expected(count - right) / count)
    return max(0.0, low), min(1.0, high)


def _least_expected(seen: float) -> float:
    """Poisson's one-sided 95% bound for a count, as Wilson and Hilferty approximate it."""
    return seen * max(0.0, 1 - 1 / (9 * seen) - 1.645 / (3 * seen**0.5)) ** 3 if seen > 0 else 0.0


def design_effect(right: np.ndarray, classes: np.ndarray, groups: np.ndarray) -> float:
    """How many images are worth one independent image, for the mean of the classes' shares.

    It is 1 for lone images. A few groups can easily miss a rare kind that goes wholly the other
    way, so one group of that kind is imagined for each class. Without errors, a group is
    then worth one image.
    """
    classes, groups = (np.unique(each, return_inverse=True)[1] for each in (classes, groups))
    counts = np.bincount(classes)
    shares = np.bincount(classes, right) / counts
    group_counts = np.bincount(np.unique(groups * len(counts) + classes) % len(counts))
    seen = (right - shares[classes]) / counts[classes]
    imagined = (np.maximum(shares, 1 - shares) / counts / np.sqrt(group_counts))[classes]
    together = sum((np.bincount(groups, each) ** 2).sum() for each in (seen, imagined))
    return max(1.0, float(together / sum((each**2).sum() for each in (seen, imagined))))


def of_share(right: np.ndarray, classes: np.ndarray, groups: np.ndarray) -> Interval:
    """The interval for the mean of the classes' shares that are `right`, from Wilson's for each."""
    classes = np.unique(classes, return_inverse=True)[1]
    worth = 1 / design_effect(right, classes, groups)
    hits, counts = worth * np.bincount(classes, right), worth * np.bincount(classes)
    shares = hits / counts
    bounds = np.array([wilson(*pair) for pair in zip(hits, counts, strict=True)])
    below, above = np.sqrt(((bounds - shares[:, None]) ** 2).sum(axis=0)) / len(counts)
    mean = shares.mean()
    if len(counts) > 1:  # the lopsided intervals of many small classes add up to too little
        spreads = np.where(counts < 2, mean * (1 - mean), shares * (1 - shares))
        normal = _Z * np.sqrt((spreads / np.maximum(counts - 1, 1)).sum()) / len(counts)
        below, above = max(below, normal), max(above, normal)
    return float(max(0, mean - below)), float(min(1, mean + above))


def share(right: np.ndarray, groups: np.ndarray) -> Estimate:
    if not len(right):
        return Estimate()
    return Estimate(float(right.mean()), of_share(right, np.zeros(len(right)), groups))


def _auc(scores: np.ndarray, has: np.ndarray, groups: np.ndarray) -> Estimate:
    """Wilson's interval, for the count of tries that has DeLong's variance, summed by group.

    That variance is 0 for a perfect ranking, so one try is added with the largest variance there
    can be: that of a share of the groups on the rarer side.
    """
    if has.all() or not has.any():
        return Estimate()
    yes, no = metrics.placements(scores, has)
    auc, pulls = float(yes.mean()), np.zeros(len(has))
    pulls[has], pulls[~has] = (yes - auc) / len(yes), (no - auc) / len(no)
    rarer = min(np.count_nonzero(np.bincount(groups[side])) for side in (has, ~has))
    variance = (np.bincount(groups, pulls) ** 2).sum()
    count = float((auc * (1 - auc) + 1 / rarer) / (variance + 1 / rarer**2))
    return Estimate(auc, wilson(auc * count, count))


def of_classes(
    task: Task, predicted: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> dict[str, dict[str, Estimate]]:
    """Each class's recall, precision and AUC against the rest. Numbers have no classes."""
    if not task.has_confidence:
        return {}
    answers = selecting.answers_to_score(task, predicted, labels, groups)
    columns = (predicted.T, task.targets(answers).T == 1, task.targets(labels).T == 1)
    return {
        name: {
            "recall": share(called[has], groups[has]),
            "precision": share(has[called], groups[called]),
            "auc": _auc(scores, has, groups),
        }
        for name, scores, called, has in zip(task.classes, *columns, strict=True)
    }


def of_scores(
    task: Task, predicted: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> dict[str, list[float]]:
    """The low and the high end of each figure in the task's scores that has an honest interval."""
    own = Answered(
        task, predicted, selecting.answers_to_score(task, predicted, labels, groups), labels
    )
    sample, found = bootstrap.Bootstrap(own, groups), {}
    for key, value in task.score_answers(predicted, own.answers, labels).figures().items():
        if np.isfinite(value):
            ends = _by_formula(key, own, groups) or _by_bootstrap(key, value, own, sample)
            if ends and np.isfinite(ends).all():
                found[key] = [min(ends[0], value), max(ends[1], value)]
    return found


def _by_formula(key: str, own: Answered, groups: np.ndarray) -> Interval | None:
    """For shares, and for the AUC of two classes, which is also each class's AUC."""
    task = own.task
    has_one_label = task.has_confidence and not task.multi_label
    if key == "accuracy" or (has_one_label and key in ("micro_f1", "map@1")):
        return share(task.are_right(own.answers, own.labels), groups).ends
    if has_one_label and key == "balanced_accuracy":
        return of_share(task.are_right(own.answers, own.labels), own.labels, groups)
    if has_one_label and key == "auc" and len(task.classes) == 2:
        return _auc(own.predicted[:, 1], own.labels == 1, groups).ends
    return None


def _by_bootstrap(
    key: str, value: float, own: Answered, sample: bootstrap.Bootstrap
) -> Interval | None:
    classes = weighted.counted_classes(key, own)
    if classes is not None and sample.groups_per_class(own) < _FEWEST_GROUPS_PER_CLASS:
        return None
    bad = sample.draws(key, own, sample.mistakes(key, own), classes)
    good = sample.draws(key, own, sample.right_answers(own), classes)
    if key in metrics.LOWER_IS_BETTER:
        return bootstrap.ends(good, bad)
    bias = 0.0 if classes is None else sample.draws(key, own, None, classes).mean() - value
    low, high = bootstrap.ends(bad, good, bias)
    return max(low, -1.0 if key == "kappa" else 0.0), min(high, 1.0)
