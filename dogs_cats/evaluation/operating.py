"""Operating points: how much of a class is found at a threshold, and how much of the rest is spared.

Two are kept apart. A promised threshold is set beforehand, with a margin, so it usually finds more
than was asked. The point of the ROC curve at exactly that sensitivity is read off the scored images
themselves: it compares models, and is no threshold for new images.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dogs_cats.evaluation import bootstrap, intervals, selecting
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.intervals import Estimate
from dogs_cats.tasks.task import Task

_ROUNDING = 1e-9


@dataclass(frozen=True)
class SetOn:
    """The run's held-out images on which a threshold was set."""

    validation: int
    cross_validation: int
    """Training images, each predicted by a model that did not learn from it."""
    of_class: int
    """How many of both kinds have the class."""
    groups_of_class: int
    includes_scored: bool
    """Whether the scored images are among them. Each then has a threshold set without its group."""


@dataclass(frozen=True)
class OperatingPoints:
    """What `TrainedRun.operating_points` gives. Each `Estimate` has a `value` and 95% `ends`."""

    name: str
    recall: float
    """The sensitivity that was asked for."""
    threshold: float | None
    """The promised one: the class is also answered from this probability. None if none is needed."""
    set_on: SetOn
    sensitivity: Estimate
    """Of the promised threshold, on the scored images."""
    specificity: Estimate
    """Of the promised threshold, on the scored images."""
    specificity_at_recall: Estimate
    """On the scored images' own ROC curve, where the sensitivity is exactly `recall`."""

    def as_json(self) -> dict[str, Any]:
        figures = {key: own for key, own in vars(self).items() if isinstance(own, Estimate)}
        return {
            "class": self.name,
            "recall": self.recall,
            "threshold": self.threshold,
            "set_on": vars(self.set_on),
            **{key: own.value for key, own in figures.items()},
            "intervals": {key: own.ends for key, own in figures.items() if own.ends},
        }


def points(scored: Scored, promising: Task, held_out: HeldOut, is_own: bool) -> OperatingPoints:
    """`promising` got its threshold from `held_out`. `is_own` says that `scored` are among those."""
    task, own = scored.task, scored.predictions
    assert task.recall_target and promising.recall_target
    number, share = task.recall_target.number, task.recall_target.share
    answers = selecting.answers_to_score(task, own.probabilities, own.labels, own.groups)
    called, has = (task.targets(each)[:, number] == 1 for each in (answers, own.labels))
    setting = promising.targets(held_out.labels)[:, promising.recall_target.number] == 1
    validation, least = int(held_out.is_validation.sum()), float(promising.recall_target.threshold)
    return OperatingPoints(
        name=task.classes[number],
        recall=share,
        threshold=least if round(least, 5) < 1 else None,
        set_on=SetOn(
            validation=validation,
            cross_validation=len(held_out) - validation,
            of_class=int(setting.sum()),
            groups_of_class=len(set(held_out.groups[setting])),
            includes_scored=is_own,
        ),
        sensitivity=intervals.share(called[has], own.groups[has]),
        specificity=intervals.share(~called[~has], own.groups[~has]),
        specificity_at_recall=specificity_at(share, own.probabilities[:, number], has, own.groups),
    )


def specificity_at(
    sensitivity: float, scores: np.ndarray, has: np.ndarray, groups: np.ndarray
) -> Estimate:
    """Read off the ROC curve, which crosses a run of tied scores in a straight line.

    The interval allows for luck on both sides, as the images that have the class decide where the
    threshold falls. It is `bootstrap`'s: whole groups are weighted at random, and an imagined group
    of each side ranks wholly wrong for the low end, and wholly right for the high end.
    """
    if has.all() or not has.any():
        return Estimate()
    levels, ranks = np.unique(-scores, return_inverse=True)
    ranks, places = ranks + 1, len(levels) + 2  # the first and the last are for imagined groups
    sides = [(ranks[side], groups[side]) for side in (has, ~has)]
    value = _read_off(sensitivity, *(np.bincount(own, minlength=places) for own, _ in sides))
    sizes = [bootstrap.usual_size(own) for _, own in sides]
    fewest_groups = min(len(own) / size for (own, _), size in zip(sides, sizes, strict=True))
    # Groups are numbered by their scores, so that neither their names nor their order matter.
    units = bootstrap.units(np.bincount(groups, np.where(has, ranks + 0.5, ranks)))
    weights = bootstrap.unit_weights(units.max() + 1, 1 - 2 / fewest_groups)
    bad, good = [], []
    for drawn, *imagined in zip(weights[:-1].T, weights[-1], weights[-1][::-1], strict=True):
        yes, no = (np.bincount(rank, drawn[units[group]], places) for rank, group in sides)
        of_yes, of_no = np.multiply(imagined, sizes)
        yes[[0, -1]], no[[0, -1]] = (0, of_yes), (of_no, 0)
        bad.append(_read_off(sensitivity, yes, no))
        yes[[0, -1]], no[[0, -1]] = (of_yes, 0), (0, of_no)
        good.append(_read_off(sensitivity, yes, no))
    low, high = bootstrap.ends(np.array(bad), np.array(good))
    return Estimate(value, (min(low, value), max(high, value)))


def _read_off(sensitivity: float, yes: np.ndarray, no: np.ndarray) -> float:
    """`yes` and `no` weigh the images with and without the class at each score, from the top."""
    found = np.cumsum(yes)
    wanted = sensitivity * found[-1]
    at = int(np.searchsorted(found, wanted * (1 - _ROUNDING)))
    not_needed = max(0.0, (found[at] - wanted) / yes[at])
    return float((no[at + 1 :].sum() + not_needed * no[at]) / no.sum())
