"""The one score that a run leads with: the most trustworthy that it has."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dogs_cats.base import tables
from dogs_cats.data.records import Records
from dogs_cats.inference.outcome import Outcome
from dogs_cats.scoring import tasks
from dogs_cats.scoring.tasks import Task

_ENOUGH_TEST_IMAGES, _MOST_LABELS_SHOWN = 100, 20
_MOST_REPEATED, _LEAST_COVERED = 0.02, 0.9
TITLES = {
    "test": "Test",
    "out_of_fold": "Out-of-fold",
    "cross_validation": "Cross-validation",
    "validation": "Validation",
}
_MEASURED_ON = {
    "test": "the source's labelled test images, which played no part in training or choosing",
    "cross_validation": "the training images, each predicted by a head that was fitted without it",
    "out_of_fold": "every labelled image, each predicted by the one fold's model that held it out",
    "validation": "images held out from training",
}


@dataclass(frozen=True)
class _Scored:
    key: str
    probabilities: np.ndarray
    labels: np.ndarray
    task: Task


def choose(
    records: Records, outcome: Outcome, chose_a_model: bool, training_key: str = "cross_validation"
) -> dict[str, Any]:
    """As `summary.json` holds it.

    `chose_a_model` is whether validation images picked it from several. `training_key` names the
    score on training images.
    """
    held_out, task, tested = outcome.held_out, outcome.predictor.task, outcome.tested
    parts = {
        "validation": held_out.where(held_out.is_validation),
        training_key: held_out.where(held_out.by_best & ~held_out.is_validation),
    }
    untuned = tasks.untuned(task)
    scored = (_Scored(key, part.probabilities, part.labels, untuned) for key, part in parts.items())
    chosen = max(scored, key=lambda each: len(each.labels))
    if tested is not None and _is_sound_test(records, min(_ENOUGH_TEST_IMAGES, len(chosen.labels))):
        test = records.splits["test"]
        chosen = _Scored("test", tested[test.labelled], test.labels[test.labelled], task)
    hopeful = ". They also chose the model, so it is a little hopeful"
    return {
        "split": chosen.key,
        "measured_on": _MEASURED_ON[chosen.key]
        + hopeful * (chosen.key in ("validation", "out_of_fold") and chose_a_model),
        **asdict(chosen.task.score(chosen.probabilities, chosen.labels)),
        "intervals": chosen.task.intervals(chosen.probabilities, chosen.labels),
    }


def _is_sound_test(records: Records, fewest: int) -> bool:
    """Whether the labelled test images are enough, new, and of nearly all the classes."""
    test, counts = records.splits["test"], records.class_counts()
    known = np.flatnonzero(test.labelled)
    trained_on = set(records.splits["train"].digests)
    repeated = sum(test.digests[row] in trained_on for row in known)
    return bool(
        len(known) >= fewest
        and repeated <= _MOST_REPEATED * len(known)
        and counts[records.task.counts(test.labels[known], len(counts)) > 0].sum()
        >= _LEAST_COVERED * counts.sum()
    )


def score_line(name: str, scores: dict[str, Any]) -> str:
    if "labels" in scores:
        return (
            f"{name}: mean average precision {scores['mean_average_precision']:.4f}, "
            f"F1 {scores['f1']:.4f}, log loss {scores['log_loss']:.4f} ({scores['count']:,} images)"
        )
    line = f"{name}: log loss {scores['log_loss']:.4f}, accuracy {scores['accuracy']:.2%}"
    if abs(scores["balanced_accuracy"] - scores["accuracy"]) > 1e-3:
        line += f", balanced accuracy {scores['balanced_accuracy']:.2%}"
    return f"{line} ({scores['count']:,} images)"


def label_lines(scores: dict[str, Any]) -> list[str]:
    """A table of each label's own scores, if there are several."""
    keys = ("average_precision", "f1", "log_loss")
    rows = [
        [name, f"{own['count']:,}", *("-" if own[k] is None else f"{own[k]:.4f}" for k in keys)]
        for name, own in scores.get("labels", {}).items()
    ]
    heading = ["label", "images", "average precision", "F1", "log loss"]
    return [f"  {line}" for line in tables.aligned([heading, *rows])] if rows else []


def lines(summary: dict[str, Any]) -> list[str]:
    """For the terminal. A summary that has no headline shows each of its scores."""
    if not (found := summary.get("headline")):
        own = (key for key in TITLES if key != "validation" or summary["images"]["validation"])
        return [score_line(TITLES[key], summary[key]) for key in own if summary.get(key)]
    shown = {"log_loss": ("log loss", ".4f"), "accuracy": ("accuracy", ".1%")}
    if "labels" in found:
        shown = {"mean_average_precision": ("mean average precision", ".3f"), "f1": ("F1", ".3f")}
    ranges = (
        f"{name} " + " to ".join(f"{end:{form}}" for end in found["intervals"][key])
        for key, (name, form) in shown.items()
    )
    return [
        score_line(TITLES[found["split"]], found),
        f"  95% intervals: {', '.join(ranges)}",
        f"  Measured on {found['measured_on']}.",
        *(label_lines(found) if len(summary["classes"]) <= _MOST_LABELS_SHOWN else []),
        *_which_phase(summary),
        *_each_fold(summary),
        *([f"  The model: {summary['model']}."] if summary.get("choice") else []),
    ]


def _each_fold(summary: dict[str, Any]) -> list[str]:
    if "folds" not in summary:
        return []
    losses = ", ".join(f"{each['validation']['log_loss']:.4f}" for each in summary["folds"])
    line = f"  The run blends {len(summary['folds'])} models ({summary['model']}). Log loss by fold: {losses}."
    leads = summary["headline"]["split"] == "out_of_fold"
    return [line] if leads else [score_line(TITLES["out_of_fold"], summary["out_of_fold"]), line]


def _which_phase(summary: dict[str, Any]) -> list[str]:
    losses = ", ".join(f"{each['log_loss']:.4f}" for each in summary["phases"])
    line = f"  The model is that of phase {summary['best']['phase'] + 1}. Validation log loss by phase: {losses}."
    return [line] if len(summary["phases"]) > 1 else []
