"""What a heat map is the evidence for, and how much of that evidence each place holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.tasks.grade import Grade
from dogs_cats.tasks.task import Task

_NOTHING_FOUND = re.compile(
    r"(^|[^a-z])(no|not|non|none|without|free|good|ok|okay|normal|healthy|benign|negative|neg|"
    r"clean|clear|intact|pass|passed|plain|blank|empty|absent|background|control|false)([^a-z]|$)"
)
_NEGATED = re.compile(r"(^|[^a-z])(no|not|non)[^a-z]*(good|ok|okay|normal|healthy|clean|clear)")
_RARE = 0.4  # of two classes, one with less than this share is the one to find
_LOG_ODDS_PER_DEVIATION = 3.0  # puts a number's evidence on the scale of a class's


def _means_nothing_found(name: str, classes: Sequence[str]) -> bool:
    """Whether a class is the absence of something: `good`, `no_crack`, `uncracked` beside `cracked`."""
    name = name.casefold()
    if _NEGATED.search(name):
        return False
    opposites = {prefix + other.casefold() for other in classes for prefix in ("un", "no", "non")}
    return bool(_NOTHING_FOUND.search(name)) or name in opposites


def to_find(task: Task, prior: Sequence[float], label_numbers: Mapping[str, int]) -> str | None:
    """Which of two classes is something that shows in a photo, such as `crack` beside `good`."""
    positive = task.positive(label_numbers)
    if positive is None or task.positive_class or task.recall_target or isinstance(task, Grade):
        return positive
    named = [name for name in task.classes if not _means_nothing_found(name, task.classes)]
    if len(named) == 1:
        return named[0]
    is_numbered = label_numbers or all(map(str.isdecimal, task.classes))
    if not is_numbered and min(prior, default=1) < _RARE:
        return task.classes[int(np.argmin(prior))]
    return positive


def require_class(task: Task, name: str) -> None:
    if not task.has_confidence:
        raise UserError(f"A run of numbers has no class {name}. Its maps show what raises it.")
    if name not in task.classes:
        raise UserError(f"The run has no class {name}. Its classes are {some(task.classes, 10)}.")


@dataclass(frozen=True)
class Finding:
    name: str
    """A class, or words such as "a higher number"."""
    evidence: np.ndarray
    """For each place, in log odds. Above zero, the place speaks for the finding."""
    probability: float
    """That the whole photo has it. Of a number, roughly the share of labels that are lower."""


def of_places(task: Task, logits: np.ndarray, predicted: np.ndarray, name: str | None) -> Finding:
    """From one photo's [rows, columns, outputs], and its prediction. `name` chooses a class."""
    if not task.has_confidence:
        above_typical = logits[..., 0] - np.median(logits)
        rank = NormalDist().cdf(task.logits_of(predicted[None]).item())
        return Finding("a higher number", _LOG_ODDS_PER_DEVIATION * above_typical, rank)
    if name is None and isinstance(task, Grade):
        evidence = np.logaddexp.reduce(logits[..., 1:], axis=-1) - logits[..., 0]
        return Finding(f"a grade above {task.classes[0]}", evidence, 1 - float(predicted[0]))
    number = _answered(task, predicted) if name is None else task.classes.index(name)
    evidence = logits[..., number]
    if not task.multi_label:
        evidence = evidence - np.logaddexp.reduce(np.delete(logits, number, axis=-1), axis=-1)
    return Finding(task.classes[number], evidence, float(predicted[number]))


def _answered(task: Task, predicted: np.ndarray) -> int:
    """The likeliest class of the answer, or else of all. One named just `good` is passed over."""
    answered = task.names(task.decide(predicted[None])[0])
    is_nothing = [bool(_NOTHING_FOUND.fullmatch(name.casefold())) for name in task.classes]
    return int(np.argmax(np.where(is_nothing, -1, predicted + np.isin(task.classes, answered))))
