"""How a caller gets a group's answer from an export's outputs for its photos, as lines of NumPy."""

from collections.abc import Iterable

import numpy as np

from dogs_cats.tasks.grade import Grade
from dogs_cats.tasks.number import Number
from dogs_cats.tasks.task import FLOOR, Task

FILE_NAME = "pooling.txt"


def lines(task: Task, least_confidence: float) -> list[str]:
    """Empty for a run that answers per image. The lines set variables named as the outputs are."""
    if not (pooling := task.pooling):
        return []
    if pooling.kind == "mean":
        combined = "z.mean(axis=0)"
    elif pooling.baseline is None:
        combined = "z.max(axis=0)"
    else:
        combined = f"(z - z[:, [{pooling.baseline}]]).max(axis=0)"
    shift = f" + np.array({_listed(pooling.shift)})" if pooling.shift else ""
    pooled = f"z = {float(pooling.scale)} * {combined}{shift}"
    start = [
        f"# A group's answer comes from {pooling.in_words(task)}.",
        f"# `photos` is a NumPy array of the output `{task.prediction_key}`, with a row for each photo.",
        "# Pool even a single photo. The other outputs for one photo keep none of the run's promises.",
    ]
    unfamiliar = "# The group is unfamiliar if `abstained` is 2 for half of its photos or more."
    if isinstance(task, Number):
        return [*start, *_of_numbers(task, pooled), unfamiliar]
    steps = _of_several_labels(task, pooled) if task.multi_label else _of_one_label(task, pooled)
    return [*start, *steps, f"unsure = confidence < {min(least_confidence, 2.0)}", unfamiliar]


def _listed(values: Iterable[float]) -> list[float]:
    return list(map(float, values))


def _of_one_label(task: Task, pooled: str) -> list[str]:
    found = [
        "z = np.log(photos)",
        pooled,
        "p = np.exp(z - z.max())",
        f"p = np.maximum(p / p.sum(), {FLOOR / (len(task.classes) - 1)})",
        "probabilities = p / p.sum()",
        f"classes = {_decision(task)}",
    ]
    if task.recall_target:
        number, _, least = task.recall_target
        found.append(f"classes = {number} if probabilities[{number}] >= {least} else classes")
    return [*found, "confidence = probabilities[classes]"]


def _decision(task: Task) -> str:
    if isinstance(task, Grade) and task.judged_by == "mae":
        return "np.sum(probabilities.cumsum() < 0.5)"
    if isinstance(task, Grade) and task.judged_by in ("kappa", "rmse"):
        values = task.values if task.judged_by == "rmse" else np.arange(len(task.classes))
        cuts = task.thresholds or (values[1:] + values[:-1]) / 2
        return f"np.sum(probabilities @ {_listed(values)} > np.array({_listed(cuts)}))"
    if task.thresholds:
        return f"np.argmax(probabilities / {_listed(task.thresholds)})"
    return "np.argmax(probabilities)"


def _of_several_labels(task: Task, pooled: str) -> list[str]:
    floor, cuts = FLOOR / task.choices, _listed(task.saved()["thresholds"])
    if target := task.recall_target:
        cuts[target.number] = min(cuts[target.number], float(target.threshold))
    return [
        "z = np.log(photos / (1 - photos))",
        pooled,
        f"probabilities = {floor} + {1 - 2 * floor} / (1 + np.exp(-z))",
        f"classes = probabilities >= {cuts}",
        "confidence = np.prod(np.where(classes, probabilities, 1 - probabilities))",
    ]


def _of_numbers(task: Number, pooled: str) -> list[str]:
    if task.log_scale:
        shift, centre, spread = task.log_scale
        forth, back = f"np.log(x + {shift})", f"np.exp(x) - {shift}"
    else:
        centre, spread, forth, back = task.centre, task.spread, "x", "x"
    bounded = back
    if task.lowest is not None or task.highest is not None:
        bounded = f"np.clip({back}, {task.lowest}, {task.highest})"
    found = [
        f"to_scale, from_scale = (lambda x: {forth}), (lambda x: {bounded})",
        f"z = (to_scale(photos) - {centre}) / {spread}",
        pooled,
        f"label = from_scale({centre} + {spread} * z)",
    ]
    if not task.margin:
        return found
    found.append(f"reach = {task.margin}")
    if task.widths:
        places, logs = map(_listed, zip(*task.widths, strict=True))
        found.append(
            f"reach *= np.exp(np.interp((to_scale(label) - {centre}) / {spread}, {places}, {logs}))"
        )
    return [
        *found,
        "low, high = from_scale(to_scale(label) - reach), from_scale(to_scale(label) + reach)",
    ]
