"""The kinds of target that a model can learn, in NumPy alone. Only this file tells them apart."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import are_numbers, have_fractions, some
from dogs_cats.config import Config, Data
from dogs_cats.tasks.grade import Grade
from dogs_cats.tasks.number import Number, NumberScores
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.pooling import Pooling
from dogs_cats.tasks.scores import MetricScores, Scores
from dogs_cats.tasks.several_labels import LabelScores, SeveralLabels
from dogs_cats.tasks.task import Task

OTHER_TARGETS = "data.target=number for a measurement, data.target=grade for ordered classes"


def of_labels(classes: Sequence[str], are_sets: bool, are_measurements: bool) -> Task:
    """The task for labels as a source gives them. `for_target` then makes it the task to learn."""
    if are_measurements:
        return Number()
    return (SeveralLabels if are_sets else OneLabel)(tuple(classes))


def for_target(stored: Task, labels: np.ndarray, data: Data, order: Sequence[str]) -> Task:
    """The task to learn, from the records' task, their `labels` and their classes' `order`."""
    classes = stored.classes
    if isinstance(stored, Number):
        return Number.of(labels)
    if data.target == "class":
        _check_meant_as_classes(stored, len(labels), data)
        return stored
    if stored.multi_label:
        raise UserError(
            f"data.target: the source gives images {stored.answer}, not a {data.target}."
        )
    if data.target == "number":  # records that were converted with no target
        require_numbers(classes)
        return Number.of(np.array(classes, float)[labels])
    if set(data.classes or ()) == set(classes):
        return Grade(data.classes or ())
    if are_numbers(classes):
        return Grade(tuple({float(n): n for n in sorted(classes, key=float)}.values()))
    if not set(classes) <= set(order):
        raise UserError(
            f"data.target: the grades {some(classes, 10)} have no known order. List them as "
            "data.classes=[LOWEST,...,HIGHEST]. Only grades that are neighbours can be merged."
        )
    return Grade(tuple(name for name in order if name in classes))


def require_numbers(labels: Iterable[str]) -> None:
    if words := sorted(label for label in labels if not are_numbers([label])):
        raise UserError(
            f"data.target: the labels {some(words)} are not numbers. Write them as in 1011.5."
        )


def _check_meant_as_classes(stored: Task, images: int, data: Data) -> None:
    classes = stored.classes
    if "target" in data.model_fields_set or not are_numbers(classes):
        return
    seldom_recur = not stored.multi_label and len(classes) > max(20, images / 2)
    if seldom_recur or have_fractions(classes):
        sign = "have fractions" if have_fractions(classes) else "seldom recur"
        raise UserError(
            f"The labels {sign}: {some(classes)}. Say what they are: {OTHER_TARGETS}, or "
            "data.target=class for classes with no order."
        )


def as_judged(task: Task, config: Config) -> Task:
    """`task`, with the user's metric and positive class. Raises UserError if they do not suit."""
    metric, positive = config.metric, config.data.positive_class
    if metric and re.sub(r"@\d+", "@K", metric) not in task.measures:
        raise UserError(
            f"metric: {metric} does not suit a model that gives an image {task.answer}. Choose from "
            f"{some(dict.fromkeys(task.measures), 10)}, or change data.target."
        )
    if positive and (len(task.classes) != 2 or positive not in task.classes or task.multi_label):
        raise UserError(
            f"data.positive_class should be one of two classes. It is {positive}, and the "
            f"{task.noun} are {some(task.classes)}."
        )
    pooling = Pooling() if config.data.answer_per == "group" else None
    return replace(task, pooling=pooling, metric=metric, positive_class=positive)


def restored(classes: Sequence[str], saved: Mapping[str, Any]) -> Task:
    """`saved` holds what `Task.saved` gave, and perhaps more."""
    own, thresholds = dict(saved.get("task") or {}), tuple(saved.get("thresholds") or ()) or None
    kinds = {kind.target: kind for kind in (OneLabel, SeveralLabels, Grade, Number)}
    kind = kinds[own.pop("target")] if own else SeveralLabels if thresholds else OneLabel
    if "pooling" in own:
        own["pooling"] = Pooling.restored(own["pooling"])
    return kind(tuple(classes), thresholds, **own)


def restored_scores(saved: Mapping[str, Any]) -> Scores:
    """`saved` holds `Scores.saved` or `asdict` of them, and perhaps more."""
    kind = LabelScores if "labels" in saved else MetricScores if "metrics" in saved else Scores
    if saved.get("accuracy") is None:
        kind = NumberScores
    metrics = {k: math.nan if v is None else v for k, v in saved.get("metrics", {}).items()}
    known: dict[str, Any] = {field.name: saved.get(field.name) for field in fields(kind)}
    if "metrics" in known:
        known["metrics"] = metrics
    known["counted"] = saved.get("counted", "images")
    return kind(**known)
