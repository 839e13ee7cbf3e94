"""Where a model fails, in a sentence or two."""

import numpy as np

from dogs_cats.base.text import number_text, some
from dogs_cats.evaluation import selecting
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.tasks.task import Task


def described(task: Task, fair: HeldOut) -> str:
    labels = fair.labels
    answers = selecting.answers_to_score(task, fair.probabilities, labels, fair.groups)
    among = f"Of {len(fair):,} held-out {task.counted},"
    if not task.has_confidence:
        return f"{among} {_worst_range(task.strata(labels), answers - labels, labels)}"
    called, has = task.targets(answers) == 1, task.targets(labels) == 1
    absent = [task.classes[n] for n in np.flatnonzero(~has.any(axis=0))]
    unknown = f" No held-out image is {some(absent)}, so that is untested." if absent else ""
    if not (wrong := np.count_nonzero(~task.are_right(answers, labels))):
        return f"{among} it gets none wrong, so none of the {task.noun} is the weakest.{unknown}"
    return f"{among} it gets {wrong:,} wrong. {_weakest(task, called, has)}{unknown}"


def _weakest(task: Task, called: np.ndarray, has: np.ndarray) -> str:
    """By recall. One of several labels can also be given too often, so those go by F1."""
    found, counts, given = (each.sum(axis=0) for each in (called & has, has, called))
    whole = (counts + given) / 2 if task.multi_label else counts
    worst = np.divide(found, whole, out=np.ones(len(found)), where=whole > 0).argmin()
    text = (
        f"The weakest of the {task.noun} is {task.classes[worst]}: it is recognised in "
        f"{found[worst]:,} of its {counts[worst]:,} {task.counted}"
    )
    if task.multi_label:
        return f"{text}, and wrongly given to {given[worst] - found[worst]:,} more."
    instead = called[has[:, worst] & ~called[:, worst]].sum(axis=0)
    return f"{text}, and taken for {task.classes[instead.argmax()]} in {instead.max():,}."


def _worst_range(ranges: np.ndarray, errors: np.ndarray, labels: np.ndarray) -> str:
    own = max((ranges == n for n in np.unique(ranges)), key=lambda rows: abs(errors[rows]).mean())
    ends = sorted({labels[own].min(), labels[own].max()})
    span = " to ".join(number_text(end, labels.std() or None) for end in ends)
    theirs, usual = number_text(abs(errors[own]).mean()), number_text(abs(errors).mean())
    return (
        f"it is weakest on those labelled {span}: off by {theirs} on average, "
        f"against {usual} for all. {np.count_nonzero(errors[own] < 0):,} of "
        f"those {own.sum():,} answers are too low."
    )
