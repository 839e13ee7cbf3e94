"""Each class's recall, precision and AUC, as `evaluate` and the report give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dogs_cats.base import tables
from dogs_cats.base.text import printable
from dogs_cats.evaluation import intervals, operating, recall
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.intervals import Estimate
from dogs_cats.evaluation.operating import OperatingPoints
from dogs_cats.evaluation.summary import intervals_line
from dogs_cats.tasks.charts import Mark, Roc, Table

_COLUMNS = {"recall": ("Recall", ".1%"), "precision": ("Precision", ".1%"), "auc": ("AUC", ".3f")}
_MOST_IN_ORDER = 10  # more classes are listed from the worst
_USUAL_SENSITIVITY = 0.95  # marked on the ROC curve, unless --recall asks for another


class Scorecard:
    def __init__(
        self,
        scored: Scored,
        label_numbers: Mapping[str, int],
        points: OperatingPoints | None = None,
    ) -> None:
        """`label_numbers` has the source's number for each class, if any. `points` are of `--recall`."""
        self._points = points
        task, own = scored.task, scored.predictions
        self._scored, self._positive = scored, task.positive(label_numbers)
        self._each = intervals.of_classes(task, own.probabilities, own.labels, own.groups)

    def _of_two_classes(self) -> dict[str, Estimate]:
        if not self._positive:
            return {}
        (other,) = self._each.keys() - {self._positive}
        named = {"sensitivity": self._positive, "specificity": other}
        return {key: self._each[name]["recall"] for key, name in named.items()}

    def as_json(self) -> dict[str, Any]:
        scored, pair = self._scored, self._of_two_classes()
        found = scored.scores().saved() | {key: own.value for key, own in pair.items()}
        return found | {
            "metric": scored.task.judged_by,
            "positive_class": self._positive,
            "intervals": scored.intervals() | {k: own.ends for k, own in pair.items() if own.ends},
            "per_class": self._by_class("value"),
            "per_class_intervals": self._by_class("ends"),
            "unknown_classes": scored.unknown_classes,
            "doubts": scored.doubts,
            "operating_points": self._points and self._points.as_json(),
        }

    def _by_class(self, part: str) -> dict[str, dict[str, Any]]:
        return {n: {k: getattr(own[k], part) for k in _COLUMNS} for n, own in self._each.items()}

    def lines(self, title: str) -> list[str]:
        scored, scores = self._scored, self._scored.scores()
        below = list(map(printable, self._finding()))
        for table in self.table():
            below += tables.aligned([table.heading, *table.rows])
        if self._points:
            below += map(printable, self._of_recall(self._points))
        below += [f"Doubt: {doubt}" for doubt in scored.doubts]
        ranges = intervals_line(scores, scored.intervals())
        guessing = [] if scored.task.has_confidence else scores.details()
        return [scores.line(title), *guessing, *(f"  {line}" for line in (ranges, *below))]

    def table(self, more: Mapping[str, list[str]] | None = None) -> list[Table]:
        """One, or for numbers none. `more` has further columns, by their headings."""
        task, each = self._scored.task, list(self._each.values())
        if not each:
            return []
        columns = {
            "Label" if task.multi_label else "Class": list(task.classes),
            task.counted.capitalize(): [
                f"{count:,}" for count in task.counts(self._scored.predictions.labels)
            ],
            **{name: [own[k].text(form) for own in each] for k, (name, form) in _COLUMNS.items()},
            **self._scored.scores().columns(),
            **(more or {}),
        }
        rows, note = (
            list(zip(*columns.values(), strict=True)),
            f"Held-out {task.counted}, with 95% intervals.",
        )
        if len(rows) > _MOST_IN_ORDER:
            recalls = np.array([own["recall"].value for own in each], float)
            rows = [rows[n] for n in recalls.argsort(kind="stable")]
            note += " The worst recall comes first."
        title = f"Each {next(iter(columns)).lower()}"
        return [Table(task.noun, title, note, tuple(columns), rows)]

    def roc(self) -> list[Roc]:
        """One, for the class of `--recall` against the rest, or else for two classes."""
        task, own, points = self._scored.task, self._scored.predictions, self._points
        if not (name := points.name if points else self._positive):
            return []
        number = task.classes.index(name)
        scores, has = own.probabilities[:, number], task.targets(own.labels)[:, number] == 1
        if points:
            share, exact, lines = (
                points.recall,
                points.specificity_at_recall,
                self._of_recall(points),
            )
            marks = _marks("promised threshold", points.sensitivity.value, points.specificity)
        else:
            share = _USUAL_SENSITIVITY
            exact = operating.specificity_at(share, scores, has, own.groups)
            lines = [*(f"{line}." for line in self._finding()), self._exact(name, share, exact)]
            usual = self._of_two_classes()
            marks = _marks("usual answers", usual["sensitivity"].value, usual["specificity"])
        marks = [*_marks(f"{100 * share:g}% sensitivity", share, exact), *marks]
        return [Roc(name, scores, has, " ".join(lines), marks, task.counted)]

    def _finding(self) -> list[str]:
        """One line, for two classes."""
        figures = ", ".join(f"{k} {v.text('.1%')}" for k, v in self._of_two_classes().items())
        return [f"Finding {self._positive} (data.positive_class): {figures}"] if figures else []

    def _of_recall(self, points: OperatingPoints) -> list[str]:
        name, on, task = points.name, points.set_on, self._scored.task
        cut = f"probability {points.threshold:.3g}" if points.threshold else "the usual answers"
        kinds = {"validation": on.validation, "cross-validated training": on.cross_validation}
        set_on = " and ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
        separate = recall.separate_ones(task, on.of_class, on.groups_of_class)
        overlap = "None of them is scored here."
        if on.includes_scored:
            overlap = (
                f"The scored {task.counted} are among them, so each is scored by a threshold set "
                f"without {'it' if task.pooling else 'its group'}."
            )
        return [
            f"At the promised threshold for {name} ({cut}): sensitivity "
            f"{points.sensitivity.text('.1%')}, specificity {points.specificity.text('.1%')}.",
            f"It was set, with a margin, on the run's {set_on} {task.counted}, of which "
            f"{on.of_class:,} are {name}{separate}. {overlap}",
            self._exact(name, points.recall, points.specificity_at_recall),
        ]

    def _exact(self, name: str, share: float, specificity: Estimate) -> str:
        start, counted = f"At exactly {100 * share:g}% sensitivity", self._scored.task.counted
        if not specificity.ends:
            return f"{start} there is no specificity: it takes {counted} with and without {name}."
        line = (
            f"{start}: specificity {specificity.text('.1%')}. That is read off the ROC curve of "
            f"these {len(self._scored.predictions):,} {counted}, and is no promise for new ones."
        )
        if specificity.ends[0] == 0 < (specificity.value or 0):
            line += " They are too few to bound it from below."
        return line


def _marks(name: str, sensitivity: float | None, specificity: Estimate) -> list[Mark]:
    """One, unless the images leave a figure undefined."""
    if sensitivity is None or specificity.value is None or not specificity.ends:
        return []
    return [Mark(name, sensitivity, specificity.value, specificity.ends)]
