"""The results of a k-fold run, from those of its folds."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from dogs_cats.base import files
from dogs_cats.base.errors import UserError
from dogs_cats.config import Phase
from dogs_cats.data.records import Records
from dogs_cats.inference import headline, results
from dogs_cats.inference.outcome import Outcome
from dogs_cats.predictors import folds
from dogs_cats.predictors.familiarity import Familiarity
from dogs_cats.predictors.folds import Folds
from dogs_cats.runs.folder import FOLDS_FORMAT_VERSION, RunFolder
from dogs_cats.runs.held_out import HeldOut
from dogs_cats.scoring import tasks


def check_same_images(whole: Records, of_fold: Records) -> None:
    def contents(records: Records) -> set[tuple[str, bytes, bytes]]:
        return {
            (name, digest, label.tobytes())
            for split in records.splits.values()
            for name, digest, label in zip(split.names, split.digests, split.labels, strict=True)
        }

    if whole.classes != of_fold.classes or contents(whole) != contents(of_fold):
        raise UserError(
            "data.source changed while the folds were training, so they would not share out the "
            "same images. Undo the change to go on, or add --restart to train on the new images."
        )


def gather(
    run: RunFolder, records: Records
) -> tuple[Folds, HeldOut, Familiarity, list[dict[str, Any]]]:
    """What the trained folds have left in their folders. The last is their summaries."""
    blend, held_out = folds.of_trained(run)
    train = records.splits["train"]
    ours = sorted(zip(train.names, train.labels.tolist(), strict=True))
    if ours != sorted(zip(held_out.names.tolist(), held_out.labels.tolist(), strict=True)):
        raise UserError(
            f"The folds in {run} do not hold out each image once, as one of them was trained on "
            "other images. Delete that fold's folder, or add --restart."
        )
    familiar = Familiarity.load(run.folds[0].familiar, blend.watcher)
    if familiar is None:
        raise UserError(f"{run.folds[0].familiar} is of another model. Delete it, and run again.")
    return blend, held_out, familiar, [fold.read_summary() for fold in run.folds]


def summarize(
    phases: Sequence[Phase],
    records: Records,
    outcome: Outcome,
    summaries: Sequence[dict[str, Any]],
    seconds: float,
) -> dict[str, Any]:
    """With the keys of any run's summary. `records` has every labelled image as a training one."""
    blend, held_out = outcome.predictor, outcome.held_out
    assert isinstance(blend, Folds)
    scores = asdict(tasks.untuned(blend.task).score(held_out.probabilities, held_out.labels))
    usual_phase = statistics.mode(each["best"]["phase"] for each in summaries)
    steps = sum(each["steps"] for each in summaries)
    chose_a_model = bool(steps) or len(phases) > 1
    shown = ("model", "steps", "best", "validation")
    return summaries[0] | {
        "format_version": FOLDS_FORMAT_VERSION,
        "finished": all(each["finished"] for each in summaries),
        "steps": steps,
        "thresholds": tasks.saved_thresholds(blend.task),
        "images": {name: len(split) for name, split in records.splits.items()},
        "out_of_fold": scores,
        "validation": scores,
        "cross_validation": None,
        "test": results.test_scores(records, outcome),
        "beats_prior": results.beats_prior(phases[usual_phase], outcome),
        "best": {"phase": usual_phase, "step": None},
        "phases": [],
        "learning_curve": [],
        "model": " and ".join(dict.fromkeys(each["model"] for each in summaries)),
        "choice": None,
        "folds": [
            {"fold": number, **{key: each[key] for key in shown}, "fingerprint": fingerprint}
            for number, (each, fingerprint) in enumerate(
                zip(summaries, blend.fingerprints, strict=True)
            )
        ],
        "seconds": round(seconds, 1),
        "headline": headline.choose(records, outcome, chose_a_model, "out_of_fold"),
    }


def write_metrics(run: RunFolder, summary: dict[str, Any]) -> None:
    """A line for each fold. The steps are in the folds' own files."""
    lines = ({key: each[key] for key in ("fold", "validation")} for each in summary["folds"])
    files.write_text(run.metrics, "".join(json.dumps(line) + "\n" for line in lines))
