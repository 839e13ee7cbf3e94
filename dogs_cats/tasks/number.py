"""A measurement, such as an age or a price. Labels, predictions and answers are in its own units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from dogs_cats.base.text import are_numbers, number_text, without_exponent
from dogs_cats.tasks import metrics, widths
from dogs_cats.tasks.charts import Chart, Scatter
from dogs_cats.tasks.scores import MetricScores, figure, without_usual_unit
from dogs_cats.tasks.task import Task
from dogs_cats.tasks.widths import Widths

COVERAGE = 0.9
_DIGITS = 4  # that are written, from the size of the labels' standard deviation down
_STRATA, _FEWEST_IN_A_STRATUM = 10, 10
_WRONG_LABELS = 0.02  # the share to expect, before a look at the image
_FEWEST_FOR_A_BOUND, _SHARE_AT_A_BOUND = 20, 0.05
_LEAST_SPREAD_FOR_A_LOG = 0.2  # over the mean. With less, a logarithm is nearly a straight line
_FARTHEST_LOGIT = 6.0  # on a log scale, where a stray logit would give an absurd number
_FLOAT32_ERROR = 1e-3  # that does no harm, over the labels' standard deviation


class LogScale(NamedTuple):
    """The mean and the standard deviation of log(label + `shift`)."""

    shift: float
    centre: float
    spread: float


def _plain_bounds(labels: np.ndarray) -> tuple[float | None, float | None]:
    """Zero, the 1 of a share, the 100 of a percentage, or an end at which the labels pile up."""
    least, most = float(labels.min()), float(labels.max())
    lowest, highest = (0.0 if least >= 0 else None), (0.0 if least < 0 and most <= 0 else None)
    if len(labels) < _FEWEST_FOR_A_BOUND or least == most:
        return lowest, highest
    if least >= 0:
        highest = next((top for top in (1.0, 100.0) if top / 2 < most <= top), None)
    pile = max(5, _SHARE_AT_A_BOUND * len(labels))
    return (
        least if np.count_nonzero(labels == least) >= pile else lowest,
        most if np.count_nonzero(labels == most) >= pile else highest,
    )


def conformal_margin(errors: np.ndarray, unseen: float = 1.0) -> float:
    """The error that `COVERAGE` stay within, with room for `unseen` more that are the largest."""
    rank = min(math.ceil(COVERAGE * (len(errors) + unseen)), len(errors))
    return float(np.sort(errors)[rank - 1])


def strata(values: np.ndarray) -> np.ndarray:
    """Ranges of values with equally many images, which splits treat as classes."""
    count = np.clip(len(values) // _FEWEST_IN_A_STRATUM, 1, _STRATA)
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)


def _ones(predicted: Any, ops: Any) -> Any:
    """One for each image. LiteRT's converter would fold `0 * x + 1` into an empty constant."""
    return ops.minimum(ops.abs(predicted[:, 0]) + 1, 1.0)


@dataclass(frozen=True)
class NumberScores(MetricScores):
    """The accuracies are None. `log_loss` is half the squared error, over the labels' variance."""

    guessing: dict[str, float] | None = None
    """The `metrics` of always answering the labels' mean."""

    def figures(self) -> dict[str, float]:
        return self.metrics

    def _worth_a_line(self) -> list[str]:
        return list(self.metrics)

    def saved(self) -> dict[str, Any]:
        own = {"metrics": self.metrics, "guessing": self.guessing}
        count = without_usual_unit([("count", self.count), ("counted", self.counted)])
        return {**count, **self.metrics, **own}

    def details(self) -> list[str]:
        if not self.guessing:
            return []
        each = (f"{figure(k).name} {figure(k).text(v)}" for k, v in self.guessing.items())
        return [f"  Always guessing the mean gives {', '.join(each)}."]


@dataclass(frozen=True)
class Number(Task):
    """Regression. The one logit counts standard deviations from the labels' (or their logs') mean."""

    classes: tuple[str, ...] = ("value",)
    centre: float = 0.0
    spread: float = 1.0
    margin: float = 0.0
    """A label is this near to its prediction in `COVERAGE` of new images, times the factor from
    `widths`. On a log scale it is a difference of logs."""
    widths: Widths = ()
    log_scale: LogScale | None = None
    lowest: float | None = None
    highest: float | None = None
    """Bounds that no prediction and no interval leaves."""
    target: ClassVar[str] = "number"
    prediction_key: ClassVar[str] = "label"
    prior_name: ClassVar[str] = "the labels' mean"
    noun: ClassVar[str] = "numbers"
    answer: ClassVar[str] = "a number"
    measures: ClassVar[tuple[str, ...]] = ("rmse", "mae")
    curve_keys: ClassVar[tuple[str, str]] = ("rmse", "mae")
    has_confidence: ClassVar[bool] = False

    def __post_init__(self) -> None:
        """JSON gives lists."""
        object.__setattr__(self, "widths", tuple(map(tuple, self.widths)))
        object.__setattr__(self, "log_scale", self.log_scale and LogScale(*self.log_scale))

    @classmethod
    def of(cls, labels: np.ndarray) -> "Number":
        centre, spread = float(labels.mean()), float(labels.std()) or 1.0
        lowest, highest = _plain_bounds(labels)
        return cls(centre=centre, spread=spread, lowest=lowest, highest=highest)

    def on_log_scale(self, labels: np.ndarray) -> Self | None:
        """The task on a log scale. None if a label is negative, or logarithms would change little."""
        if labels.min() < 0 or labels.std() <= _LEAST_SPREAD_FOR_A_LOG * labels.mean():
            return None
        shift = 0.0 if labels.min() > 0 else float(np.quantile(labels[labels > 0], 0.1))
        logs = np.log(labels + shift)
        return replace(self, log_scale=LogScale(shift, float(logs.mean()), float(logs.std())))

    def saved(self) -> dict[str, Any]:
        """Unset fields are left out, since a model's fingerprint is made from what is saved."""
        found = super().saved()
        own = found["task"] | {
            "widths": list(map(list, self.widths)) or None,
            "log_scale": self.log_scale and list(self.log_scale),
        }
        unset = [key for key in ("widths", "log_scale", "lowest", "highest") if own[key] is None]
        return found | {"task": {key: each for key, each in own.items() if key not in unset}}

    @property
    def needs_float64(self) -> bool:
        """Whether float32 blurs the labels, as it does those near 20,000,000 that differ by tens."""
        return bool(np.spacing(np.float32(abs(self.centre))) > _FLOAT32_ERROR * self.spread)

    def measured_from(self, origin: float) -> Self:
        """For labels from which `origin` is subtracted."""
        lowest, highest = (None if b is None else b - origin for b in (self.lowest, self.highest))
        return replace(self, centre=self.centre - origin, lowest=lowest, highest=highest)

    def for_tensors(self, labels: np.ndarray) -> np.ndarray:
        return labels if self.needs_float64 else super().for_tensors(labels)

    def encoded(self, names: Sequence[Sequence[str]]) -> np.ndarray:
        return np.array([name for (name,) in names], float)

    def knows(self, name: str) -> bool:
        return are_numbers([name])

    def names(self, label: np.ndarray) -> tuple[str, ...]:
        return (np.format_float_positional(float(label), trim="-"),)

    def counts(self, labels: np.ndarray) -> np.ndarray:
        return np.array([len(labels)])

    def prior(self, labels: np.ndarray) -> np.ndarray:
        return labels.mean(keepdims=True)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return strata(labels)

    def targets(self, labels: Any, ops: Any = np) -> Any:
        return labels[:, None]

    def standardised(self, labels: Any, ops: Any = np) -> tuple[Task, Any]:
        return Number(), self.logits_of(labels, ops)

    def link(self, logits: Any, ops: Any = np) -> Any:
        if not self.log_scale:
            return self.centre + self.spread * logits
        shift, centre, spread = self.log_scale
        logits = ops.minimum(ops.maximum(logits, -_FARTHEST_LOGIT), _FARTHEST_LOGIT)
        return ops.exp(centre + spread * logits) - shift

    def logits_of(self, predicted: Any, ops: Any = np) -> Any:
        if not self.log_scale:
            return (predicted - self.centre) / self.spread
        shift, centre, spread = self.log_scale
        least = math.exp(centre - _FARTHEST_LOGIT * spread)
        return (ops.log(ops.maximum(predicted + shift, least)) - centre) / spread

    def loss(self, logits: Any, targets: Any, ops: Any = np) -> Any:
        return ops.sum((logits - self.logits_of(targets, ops)) ** 2, axis=1) / 2

    def slope(self, logits: Any, targets: Any) -> Any:
        return logits - self.logits_of(targets)

    def losses(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The losses are in the labels' own units on either scale, so any two models compare."""
        return ((predicted[:, 0] - labels) / self.spread) ** 2 / 2

    def shown_loss(self, loss: float) -> float:
        return self.spread * (2 * max(loss, 0)) ** 0.5

    @property
    def unit(self) -> float:
        return self.spread

    def smoothed_targets(self, labels: np.ndarray, smoothing: float) -> np.ndarray:
        return self.targets(labels)

    def floored(self, predicted: Any, ops: Any = np) -> Any:
        """The predictions, kept within the labels' bounds."""
        if self.lowest is not None:
            predicted = ops.maximum(predicted, self.lowest)
        return predicted if self.highest is None else ops.minimum(predicted, self.highest)

    def entropy(self, predicted: Any, ops: Any = np) -> Any:
        return _ones(predicted, ops)

    def weights_by_class(self, class_weights: np.ndarray, labels: Any, ops: Any = np) -> Any:
        return 0 * labels + 1

    @property
    def fine_unit(self) -> float:
        if not self.log_scale:
            return self.spread
        return min(self.spread, math.exp(self.log_scale.centre - 2 * self.log_scale.spread))

    def usual_answers(self, predicted: Any, ops: Any = np) -> Any:
        if ops is not np:
            return self.floored(predicted[:, 0], ops)
        decimals = max(0, _DIGITS - int(np.log10(self.fine_unit)))
        return self.floored(predicted[:, 0].astype(float).round(decimals))

    def tuned(self, predicted: np.ndarray, labels: np.ndarray, group_size: float = 1.0) -> Self:
        """Split conformal prediction, of errors over the width that suits each prediction.

        It leaves room for one more group with the largest errors, and for what the widths took
        from these very images.
        """
        errors = replace(self, widths=()).errors(predicted, labels)
        found = widths.fit(self.logits_of(predicted[:, 0]), errors, COVERAGE, group_size)
        shaped, unseen = replace(self, widths=found), group_size * max(1, len(found))
        return replace(shaped, margin=conformal_margin(shaped.errors(predicted, labels), unseen))

    def errors(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each image, the least `margin` whose interval holds its label."""
        answers = self.decide(predicted)
        errors = np.abs(labels - answers)
        if self.log_scale:
            errors = self.log_scale.spread * np.abs(
                self.logits_of(labels) - self.logits_of(answers)
            )
        return errors / widths.factors(self.widths, self.logits_of(predicted[:, 0]))

    def between(self, tuned: Sequence[Self]) -> Self:
        """For a blend. It is on a log scale only if all are, and has the bounds that all have."""
        plain = [each for each in tuned if not each.log_scale]
        widest = max(plain or tuned, key=lambda each: each.margin)
        return replace(
            self,
            log_scale=widest.log_scale,
            margin=widest.margin,
            widths=widest.widths,
            lowest=self.lowest if len({each.lowest for each in tuned}) == 1 else None,
            highest=self.highest if len({each.highest for each in tuned}) == 1 else None,
        )

    def confidence(self, predicted: Any, answers: Any, ops: Any = np) -> Any:
        return _ones(predicted, ops)

    def rivals(self, predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each image's prediction, and the chance that its label is wrong.

        Two explanations are weighed: a wrong label could be any value, while a right one is off by
        the error that is usual at this prediction. Above a lower bound, errors have a long tail, so
        on either scale a label that is far too high counts by its logarithm.
        """
        answers = self.decide(predicted)
        if not len(labels):
            return answers, np.zeros(0)
        if self.lowest is not None and not self.log_scale:
            size, excess = np.maximum(answers - self.lowest, self.spread), labels - answers
            labels = np.minimum(labels, answers + size * np.log1p(np.abs(excess) / size))
        errors = self.tuned(predicted, labels).errors(predicted, labels)
        errors /= self.log_scale.spread if self.log_scale else self.spread
        usual = max(0.8 * float(np.quantile(errors, 0.8)), 1e-3)  # as a standard deviation
        right = (1 - _WRONG_LABELS) * (1 + (errors / usual) ** 2 / 5) ** -3 / usual  # Student's t
        return answers, _WRONG_LABELS / (_WRONG_LABELS + 2 * right)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("low", "high")

    def outputs(self, predicted: Any, ops: Any = np) -> dict[str, Any]:
        """The number, and its interval once held-out images have set one."""
        found = {"label": self.decide(predicted, ops)}
        if self.margin:
            found["low"], found["high"] = self.ends(predicted, ops)
        return found

    def ends(self, predicted: Any, ops: Any = np) -> tuple[Any, Any]:
        """The low and the high end of each prediction's interval."""
        reach = self.margin * widths.factors(self.widths, self.logits_of(predicted, ops), ops)
        low, high = predicted - reach, predicted + reach
        if self.log_scale:
            ratio = ops.exp(reach) if self.widths else math.exp(reach)
            shift = self.log_scale.shift
            low, high = (predicted + shift) / ratio - shift, (predicted + shift) * ratio - shift
        return self.decide(low, ops), self.decide(high, ops)

    def row(self, names: Sequence[str], predicted: np.ndarray) -> list[Any]:
        return [float(names[0]), *self.interval(predicted)]

    def interval(self, predicted: np.ndarray) -> tuple[float, float]:
        low, high = self.ends(predicted[None])
        return low.item(), high.item()

    def shown(self, value: str | float) -> str:
        size = abs(float(value)) if self.log_scale else self.spread
        return number_text(float(value), max(size, self.fine_unit))

    def category(self, name: str) -> str:
        """A range of a round width, about half the labels' standard deviation."""
        width = float(f"{self.spread / 2:.0e}")
        low = np.floor(float(name) / width) * width
        return " to ".join(without_exponent(f"{end:.15g}") for end in (low, low + width))

    def score_answers(
        self, predicted: np.ndarray, answers: np.ndarray, labels: np.ndarray
    ) -> NumberScores:
        found = {n: metrics.error(n, answers, labels) for n in (self.judged_by, *self.measures)}
        loss = float(self.losses(predicted, labels).mean())
        guessing = {n: metrics.error(n, np.array(self.centre), labels) for n in found}
        return NumberScores(len(labels), None, None, loss, found, guessing)  # type: ignore[arg-type]

    def charts(
        self, predicted: np.ndarray, labels: np.ndarray, answers: np.ndarray | None = None
    ) -> list[Chart]:
        return [Scatter(labels, self.decide(predicted), *self.ends(predicted))]
