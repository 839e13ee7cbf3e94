"""`--recall`: how low a class's probability may go, to find a promised share of its new images."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.evaluation import intervals, selecting, selective
from dogs_cats.evaluation.evidence import Evidence
from dogs_cats.evaluation.folds import Folds
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.tasks.task import RecallTarget, Task

_ROUNDING = 1e-6
_RISK = 0.7 * selective.RISK  # the rest is for the final model, which differs from its folds


def promising(task: Task, evidence: Evidence | None, name: str, share: float) -> Task:
    """`task`, with a threshold that finds `share` of the class `name`. Reports the false alarms."""
    if not task.has_confidence or name not in task.classes:
        known = some(task.classes, 10) if task.has_confidence else "none, as it gives numbers"
        raise UserError(f"--recall: the run has no class {name}. It has {known}.")
    if not 0 < share < 1:
        raise UserError(f"--recall: give a share between 0 and 1, such as 0.95; found {share:g}.")
    if not evidence or not (held_out := evidence.held_out):
        raise UserError("--recall is set on held-out images, and there are too few of those.")
    if evidence.doubts:
        raise UserError(f"--recall: a run that is in doubt promises nothing. {evidence.doubts[0]}")
    number = task.classes.index(name)
    scores, has = _scores(task, held_out, number)
    groups = held_out.groups[has]
    if (threshold := _highest_safe_threshold(scores[has], groups, share)) is None:
        separate = separate_ones(task, int(has.sum()), len(set(groups)))
        raise UserError(
            f"--recall: promising {share:g} needs at least {selective.images_needed(share):,} "
            f"unrelated held-out {task.counted} of {name}. The run has {has.sum():,}{separate}. "
            f"Add labelled {task.counted}, or ask for less."
        )
    with_target = replace(
        task, recall_target=RecallTarget(number, share, threshold * (1 - _ROUNDING))
    )

    def outcomes(part: HeldOut) -> tuple[np.ndarray, np.ndarray]:
        answers = with_target.decide(part.probabilities)
        return task.targets(part.labels)[:, number] == 1, task.targets(answers)[:, number] == 1

    if breach := evidence.breach(share, outcomes):
        raise UserError(
            f"--recall: the promise to find {share:g} of {name} is withdrawn: {breach}. Add images "
            "like those to the training images, or give them as the validation split."
        )
    how = f"also from a probability of {threshold:.3g}" if threshold < 1 else "as usual"
    before, after = ((scores[~has] >= cut).sum() for cut in (1, threshold))
    messages.say(
        f"Answering {name} {how}, for a recall of {share:g}. That gives false alarms on {after:,} "
        f"of the {(~has).sum():,} held-out {task.counted} that are not {name} "
        f"({after / max(1, (~has).sum()):.1%}), against {before:,} without --recall."
    )
    return with_target


def separate_ones(task: Task, count: int, separate: int) -> str:
    """A clause to follow a `count` of images or groups, of which some may be related."""
    if not task.pooling:
        return f", from {separate:,} separate photos or groups"
    return f", or {separate:,} if those with alike photos count as one" if separate < count else ""


def cross_fitted(task: Task, held_out: HeldOut, rows: np.ndarray) -> Task:
    """For scoring those `rows`: each gets a threshold that was set without its group."""
    if not (recall_target := task.recall_target):
        return task
    scores, has = _scores(task, held_out, recall_target.number)

    def choose(among: np.ndarray) -> float:
        threshold = _highest_safe_threshold(
            scores[has & among], held_out.groups[has & among], recall_target.share
        )
        return float(scores[has & among].min(initial=1)) if threshold is None else threshold

    folds = Folds.of_groups(held_out.groups)
    cuts = selecting.select(folds, choose, lambda cut, own: np.full(own.sum(), cut)).held_out
    return replace(task, recall_target=recall_target._replace(threshold=cuts[rows]))


def _scores(task: Task, held_out: HeldOut, number: int) -> tuple[np.ndarray, np.ndarray]:
    """Each image's score for the class, and whether its label has the class.

    The score is the class's probability, or 1 where the class is the usual answer anyway.
    """
    predicted, labels = held_out.probabilities, held_out.labels
    usual = selecting.held_out_answers(
        replace(task, recall_target=None), predicted, labels, held_out.groups
    )
    called, has = (task.targets(each)[:, number] == 1 for each in (usual, labels))
    return np.where(called, 1.0, predicted[:, number]), has


def _highest_safe_threshold(scores: np.ndarray, groups: np.ndarray, share: float) -> float | None:
    """The highest of a class's own `scores` from which `share` can be promised, if any."""

    def is_too_high(level: float) -> bool:
        found = scores >= level
        effect = intervals.design_effect(found, np.zeros(len(found)), groups)
        count = len(found) / effect
        if found.all():
            return count < selective.images_needed(share)
        return selective.chance_by_luck(found.mean() * count, count, share) > _RISK

    levels = np.unique(scores)
    passed = bisect_left(levels, True, key=is_too_high)
    return float(levels[passed - 1]) if passed else None
