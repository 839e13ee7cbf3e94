"""Each chart as a section of a report: its title, its note, and what it shows."""

from typing import Any

import numpy as np

from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.selective import Curve
from dogs_cats.report import figures
from dogs_cats.tasks.charts import Chart, Confusion, Reliability, Roc, Scatter, Table
from dogs_cats.tasks.task import Task

_MOST_CLASSES_IN_A_TABLE, _PAIRS = 10, 10
_LETTER_REM = 0.62  # the width of a letter in a table, on the generous side


def _groups(chart: Reliability, fair: HeldOut) -> np.ndarray:
    """For each answer. With several labels, an image gives one answer for each."""
    return np.repeat(fair.groups, chart.right.size // len(fair))


def section(chart: Chart, fair: HeldOut, counted: str) -> dict[str, Any]:
    """A section of the page: its `id`, `title` and `note`, and a `picture`, `matrix` or `rows`.

    Beside a `matrix`, the `picture` is only for saving.
    """
    match chart:
        case Table():
            return vars(chart)
        case Roc():
            note = (
                f"{chart.note} Sensitivity is the share of that class that is found, and specificity "
                "the share of the rest that raises no false alarm. Bars are 95% intervals of the "
                "specificity; the dashed line is guessing."
            )
            return {"id": "roc", "title": "ROC curve", "note": note, "picture": figures.roc(chart)}
        case Reliability():
            return {
                "id": "reliability",
                "title": "Reliability",
                "note": "Confidence is the probability that the model gives its answer. On the "
                "dashed line, it is right as often as it claims. Bars are 95% intervals.",
                "picture": figures.reliability(
                    chart.confidence, chart.right, chart.options, _groups(chart, fair)
                ),
            }
        case Scatter(labels, _, low, high):
            inside = ((low <= labels) & (labels <= high)).mean()
            note = f"{inside:.0%} of labels lie within their prediction's interval, between the dashed lines."
            picture = figures.scatter(chart)
            return {
                "id": "scatter",
                "title": "Predicted against true",
                "note": note,
                "picture": picture,
            }
        case Confusion(classes, counts):
            return _confusion(classes, counts, counted)


def precision(task: Task, fair: HeldOut) -> dict[str, Any]:
    curve = Curve.of(task, fair.probabilities, fair.labels, fair.groups)
    return {
        "id": "precision",
        "title": "Answering only when sure",
        "note": "The surest answers come first. Each dot is a --precision that the run can promise for "
        f"new {task.counted}, in predict --abstain and in serve, and the share that it then answers.",
        "picture": figures.precision_by_share(curve),
    }


def _confusion(classes: tuple[str, ...], counts: np.ndarray, counted: str) -> dict[str, Any]:
    note = (
        f"All {counts.sum():,} held-out {counted}. A row is the label; a column is the prediction."
    )
    if len(classes) > figures.MOST_CLASSES_DRAWN:
        note += f" The chart has the most confused of the {len(classes):,} classes, and its CSV file all."
    picture = figures.confusion(classes, counts, counted)
    found = {"id": "confusion", "title": "Confusion matrix", "note": note, "picture": picture}
    if len(classes) > _MOST_CLASSES_IN_A_TABLE:
        pairs = figures.confused_pairs(counts)[:_PAIRS]
        return found | {
            "heading": ("Label", "Mistaken for", counted),
            "texts": (0, 1),
            "rows": [(classes[a], classes[b], f"{counts[a, b]:,}") for a, b in pairs],
        }
    names_rem = _LETTER_REM * max(map(len, classes)) + 1.5
    longest_word = max((len(word) for name in classes for word in name.split()), default=1)
    # A column's name may take three lines, but no word is broken.
    letters = max(longest_word, max(map(len, classes)) / 3)
    return found | {
        "classes": classes,
        "matrix": counts.tolist(),
        "digits": len(classes) * len(f"{counts.max():,}"),
        "names_rem": round(names_rem, 1),
        "named_from_rem": round(names_rem + len(classes) * (_LETTER_REM * letters + 0.3), 1),
    }
