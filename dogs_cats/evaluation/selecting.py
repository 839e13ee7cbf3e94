"""Keeps a choice (of a threshold, a setting, an epoch, a model) out of the score that reports it.

The best of several options is partly the luckiest on the images that chose it. So each fold of
those images is predicted with the option that the other folds would choose.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from dogs_cats.evaluation.folds import Folds, Groups
from dogs_cats.tasks.scores import Scores
from dogs_cats.tasks.task import Task

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Selection(Generic[Choice]):
    choice: Choice
    """The choice made on all the images, which is the one to use on new images."""
    by_fold: list[Choice]
    """For each fold, the choice of the other folds."""
    held_out: np.ndarray
    """For each image, the prediction by a choice in which its group had no say."""


def select(
    folds: Folds,
    choose: Callable[[np.ndarray], Choice],
    predict: Callable[[Choice, np.ndarray], np.ndarray],
) -> Selection[Choice]:
    """`choose(among)` chooses by the images of a mask, which is empty if there is only one image.

    `predict(choice, own)` gives a row for each image of the mask `own`.
    """
    everything = np.ones(len(folds.numbers), bool)
    choice = choose(everything)
    by_fold = [choose(others) for _, others in folds]
    parts = [predict(its, own) for its, (own, _) in zip(by_fold, folds, strict=True)]
    in_fold_order = np.concatenate(parts or [predict(choice, everything)])
    held_out = np.empty_like(in_fold_order)
    held_out[np.argsort(folds.numbers, kind="stable")] = in_fold_order
    return Selection(choice, by_fold, held_out)


def held_out_answers(
    task: Task, predicted: np.ndarray, labels: np.ndarray, groups: Groups
) -> np.ndarray:
    """As `task.decide`, but each image by thresholds that were tuned without its group."""
    untuned = replace(task.untuned(), recall_target=None)

    def tune(among: np.ndarray) -> Task:
        return untuned.tuned(predicted[among], labels[among]) if among.any() else untuned

    def decide(tuned: Task, own: np.ndarray) -> np.ndarray:
        return tuned.decide(predicted[own])

    if not task.is_tunable:
        return task.untuned().decide(predicted)
    return task.with_recall_target(
        select(Folds.of_groups(groups), tune, decide).held_out, predicted
    )


def answers_to_score(
    task: Task, predicted: np.ndarray, labels: np.ndarray, groups: Groups
) -> np.ndarray:
    """The answers by the task's thresholds, or by cross-fitted ones if it has none.

    For the images that the thresholds were tuned on, give `task.untuned()`.
    """
    if task.thresholds:
        return task.decide(predicted)
    return held_out_answers(task, predicted, labels, groups)


def scores(task: Task, predicted: np.ndarray, labels: np.ndarray, groups: Groups) -> Scores:
    """The scores of `answers_to_score`."""
    return task.score_answers(predicted, answers_to_score(task, predicted, labels, groups), labels)
