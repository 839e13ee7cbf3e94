"""How good predictions are, and how to say so."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from dogs_cats.base.text import number_text


@dataclass(frozen=True)
class Figure:
    name: str
    form: str | None
    """None for a figure in the labels' own units, which may be of any size."""

    def text(self, value: float, signed: bool = False) -> str:
        if self.form is None:
            return number_text(value, signed=signed)
        return f"{value:{'+' if signed else '-'}{self.form}}"


_FIGURES = {
    "log_loss": Figure("log loss", ".4f"),
    "accuracy": Figure("accuracy", ".2%"),
    "balanced_accuracy": Figure("balanced accuracy", ".2%"),
    "mean_average_precision": Figure("mean average precision", ".4f"),
    "micro_f1": Figure("micro F1", ".4f"),
    "kappa": Figure("quadratic kappa", ".4f"),
    "mae": Figure("MAE", None),
    "rmse": Figure("RMSE", None),
}


def figure(key: str) -> Figure:
    return _FIGURES.get(key) or Figure(key.upper(), ".4f")


@dataclass(frozen=True)
class Scores:
    count: int
    accuracy: float
    balanced_accuracy: float
    log_loss: float
    counted: str = field(default="images", kw_only=True)
    """What `count` is of: images, or groups that have one answer each."""

    def of_groups(self) -> Self:
        return replace(self, counted="groups")

    def figures(self) -> dict[str, float]:
        """Each figure by its key, the most telling first."""
        return {key: getattr(self, key) for key in ("log_loss", "accuracy", "balanced_accuracy")}

    def saved(self) -> dict[str, Any]:
        """The scores as JSON files hold them. A figure that these images leave undefined is null."""
        found = asdict(self, dict_factory=without_usual_unit) | self.figures()
        return {key: _defined(value) for key, value in found.items()}

    def _worth_a_line(self) -> list[str]:
        is_dull = abs(self.balanced_accuracy - self.accuracy) <= 1e-3
        lead, *others = self.figures()
        return [lead, *(key for key in others if key != "balanced_accuracy" or not is_dull)][:3]

    def line(self, title: str) -> str:
        values = self.figures()
        parts = (f"{figure(k).name} {figure(k).text(values[k])}" for k in self._worth_a_line())
        return f"{title}: {', '.join(parts)} ({self.count:,} {self.counted})"

    def columns(self) -> dict[str, list[str]]:
        """Further columns for the table of classes: by heading, a cell for each class."""
        return {}

    def details(self) -> list[str]:
        """Lines to go under `line`."""
        return []


@dataclass(frozen=True)
class MetricScores(Scores):
    metrics: dict[str, float]
    """The run's `metric` first. Each is an attribute too, as in `scores.auc`."""

    def figures(self) -> dict[str, float]:
        return self.metrics | super().figures()

    def __getattr__(self, name: str) -> float:
        if name not in vars(self).get("metrics", {}):
            raise AttributeError(name)
        return self.metrics[name]


def without_usual_unit(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """A `dict_factory`. Files say what was counted only if that is not images."""
    return {name: value for name, value in fields if name != "counted" or value != "images"}


def _defined(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _defined(each) for key, each in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value
