"""The data of a report's charts. A task fills them in, and `report/` draws them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Table:
    id: str
    title: str
    note: str
    heading: tuple[str, ...]
    rows: list[tuple[str, ...]]


@dataclass(frozen=True)
class Confusion:
    classes: tuple[str, ...]
    counts: np.ndarray
    """The number of images, by [label, answer]."""


@dataclass(frozen=True)
class Reliability:
    confidence: np.ndarray
    right: np.ndarray
    options: int
    """How many each choice was between."""


@dataclass(frozen=True)
class Scatter:
    labels: np.ndarray
    answers: np.ndarray
    low: np.ndarray
    high: np.ndarray
    """The ends of each answer's interval."""


@dataclass(frozen=True)
class Mark:
    """An operating point on a ROC curve."""

    name: str
    sensitivity: float
    specificity: float
    specificity_ends: tuple[float, float]


@dataclass(frozen=True)
class Roc:
    name: str
    """The name of the class to find."""
    scores: np.ndarray
    has: np.ndarray
    note: str
    marks: list[Mark]
    counted: str = "images"


Chart = Table | Confusion | Reliability | Scatter | Roc


def cell(value: float | None, form: str) -> str:
    return "none" if value is None else f"{value:{form}}"
