"""The one score that a run leads with: the most trustworthy that it has."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dogs_cats.data.records import UNLABELLED, Records
from dogs_cats.runs.held_out import HeldOut
from dogs_cats.scoring import intervals, metrics

_ENOUGH_TEST_IMAGES = 100
_MOST_REPEATED, _LEAST_COVERED = 0.02, 0.9
TITLES = {"test": "Test", "cross_validation": "Cross-validation", "validation": "Validation"}
_MEASURED_ON = {
    "test": "the source's labelled test images, which played no part in training or choosing",
    "cross_validation": "the training images, each predicted by a head that was fitted without it",
    "validation": "images held out from training",
}


@dataclass(frozen=True)
class _Scored:
    key: str
    probabilities: np.ndarray
    labels: np.ndarray


def choose(
    records: Records, held_out: HeldOut, tested: np.ndarray | None, candidates: int
) -> dict[str, Any]:
    """As `summary.json` holds it. `candidates` is how many models the kept one was chosen from."""
    parts = {
        "validation": held_out.where(held_out.is_validation),
        "cross_validation": held_out.where(held_out.by_best & ~held_out.is_validation),
    }
    scored = (_Scored(key, part.probabilities, part.labels) for key, part in parts.items())
    chosen = max(scored, key=lambda each: len(each.labels))
    if tested is not None and _is_sound_test(records, min(_ENOUGH_TEST_IMAGES, len(chosen.labels))):
        labels = records.splits["test"].labels
        chosen = _Scored("test", tested[labels != UNLABELLED], labels[labels != UNLABELLED])
    hopeful = ". They also chose the model, so it is a little hopeful"
    return {
        "split": chosen.key,
        "measured_on": _MEASURED_ON[chosen.key]
        + hopeful * (chosen.key == "validation" and candidates > 1),
        **asdict(metrics.score(chosen.probabilities, chosen.labels)),
        "intervals": intervals.of_scores(chosen.probabilities, chosen.labels),
    }


def _is_sound_test(records: Records, fewest: int) -> bool:
    """Whether the labelled test images are enough, new, and of nearly all the classes."""
    test, counts = records.splits["test"], records.class_counts()
    known = np.flatnonzero(test.labels != UNLABELLED)
    trained_on = set(records.splits["train"].digests)
    repeated = sum(test.digests[row] in trained_on for row in known)
    return bool(
        len(known) >= fewest
        and repeated <= _MOST_REPEATED * len(known)
        and counts[np.unique(test.labels[known])].sum() >= _LEAST_COVERED * counts.sum()
    )


def score_line(name: str, scores: dict[str, Any]) -> str:
    line = f"{name}: log loss {scores['log_loss']:.4f}, accuracy {scores['accuracy']:.2%}"
    if abs(scores["balanced_accuracy"] - scores["accuracy"]) > 1e-3:
        line += f", balanced accuracy {scores['balanced_accuracy']:.2%}"
    return f"{line} ({scores['count']:,} images)"


def lines(summary: dict[str, Any]) -> list[str]:
    """For the terminal. A summary that has no headline shows each of its scores."""
    if not (found := summary.get("headline")):
        own = (key for key in TITLES if key != "validation" or summary["images"]["validation"])
        return [score_line(TITLES[key], summary[key]) for key in own if summary[key]]
    loss, accuracy = found["intervals"]["log_loss"], found["intervals"]["accuracy"]
    return [
        score_line(TITLES[found["split"]], found),
        f"  95% intervals: log loss {loss[0]:.4f} to {loss[1]:.4f}, "
        f"accuracy {accuracy[0]:.1%} to {accuracy[1]:.1%}",
        f"  Measured on {found['measured_on']}.",
        *_which_phase(summary),
        *([f"  The model: {summary['model']}."] if summary.get("choice") else []),
    ]


def _which_phase(summary: dict[str, Any]) -> list[str]:
    losses = ", ".join(f"{each['log_loss']:.4f}" for each in summary["phases"])
    line = f"  The model is that of phase {summary['best']['phase'] + 1}. Validation log loss by phase: {losses}."
    return [line] if len(summary["phases"]) > 1 else []
