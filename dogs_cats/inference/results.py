"""What a run leaves behind once its phases stop: model, submission and summary."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dogs_cats.base import files, messages, tables
from dogs_cats.base.errors import UserError
from dogs_cats.config import Phase, Submission
from dogs_cats.data.records import Records
from dogs_cats.inference import submission
from dogs_cats.predictors import stored
from dogs_cats.predictors.familiarity import Familiarity
from dogs_cats.runs import outputs
from dogs_cats.runs.folder import RunFolder, format_version
from dogs_cats.runs.held_out import HeldOut
from dogs_cats.runtime import doctor
from dogs_cats.runtime.devices import Devices
from dogs_cats.scoring import tasks
from dogs_cats.training import recovery
from dogs_cats.training.state import RunState


def held_out_predictions(records: Records, state: RunState) -> HeldOut:
    assert state.best is not None
    validation, train = records.splits["validation"], records.splits["train"]
    parts = [(validation, state.best.predictions, True, True)]
    if state.out_of_fold is not None:
        by_best = state.progress.out_of_fold_phase == state.best.evaluation.phase
        parts.append((train, state.out_of_fold, False, by_best))
    return HeldOut(
        np.array([name for split, *_ in parts for name in split.names]),
        np.concatenate([split.labels for split, *_ in parts]),
        np.concatenate([predictions for _, predictions, *_ in parts]),
        np.concatenate([np.full(len(split), flag) for split, _, flag, _ in parts]),
        np.concatenate([np.full(len(split), flag) for split, *_, flag in parts]),
    )


def _save_model(predictor: stored.RunPredictor, record: dict[str, Any], run: RunFolder) -> None:
    """Any other model that is there is kept first."""
    try:
        saved, saved_record = stored.load(run)
    except UserError:
        saved, saved_record = None, None
    if not (saved and stored.predict_alike(saved, predictor)):
        outputs.keep(run, run.model)
        outputs.keep(run, run.small_model)
    elif saved_record is None or json.dumps(saved_record) == json.dumps(record):
        return
    stored.save(run, predictor, record)


def write_results(
    settings: Submission,
    records: Records,
    state: RunState,
    tested: np.ndarray | None,
    familiar: Familiarity,
    run: RunFolder,
) -> list[Path]:
    """`tested` holds the best model's probabilities for the test split. Returns the files."""
    assert state.best is not None
    predictor, held_out = state.best.predictor, held_out_predictions(records, state)
    _save_model(predictor, recovery.training_record(state), run)
    held_out.save(run.held_out)
    familiar.save(run.familiar)
    heading = ("file", "label", "predicted", "probability")
    tables.write_file(run.suspects, [heading, *held_out.suspects(records.classes)])
    models = [run.model, *[run.small_model] * run.small_model.exists()]
    written = [*models, run.held_out, run.familiar, run.suspects]
    if tested is None:
        messages.say("The source has no test images, so there is no submission.")
    elif not predictor.classes_named:
        messages.warn(f"There is no submission. {submission.UNNAMED_CLASSES}")
    elif submission.wanted(records):
        submission.write(run.submission, records, tested, predictor, settings)
        written.append(run.submission)
    else:
        messages.say("The labelled test images repeat their ids, so there is no submission.")
    return written


def beats_prior(phases: Sequence[Phase], records: Records, state: RunState) -> bool:
    """Whether the kept model is clearly better than guessing by the classes' shares."""
    assert state.best is not None
    held_out = held_out_predictions(records, state)
    scored, prior = held_out.where(held_out.by_best), np.array(state.best.predictor.prior)
    if phases[state.best.evaluation.phase].class_weights and not records.task.several:
        prior = np.full(len(prior), 1 / len(prior))
    return tasks.beats_prior(scored.probabilities, scored.labels, prior)


def summarize(
    phases: Sequence[Phase],
    engine: str,
    records: Records,
    state: RunState,
    tested: np.ndarray | None,
    on: Devices,
    seconds: float,
) -> dict[str, Any]:
    assert state.best is not None
    best, task, split = state.best.evaluation, state.best.predictor.task, records.splits["test"]
    known, test = split.labelled, None
    if tested is not None and known.any():
        test = task.score(tested[known], split.labels[known])
    by_phase = {
        each.phase: each.validation
        for each in [*sorted(state.history, key=lambda e: -e.validation.log_loss), best]
    }
    return {
        "format_version": format_version(records),
        "finished": state.progress.phase >= len(phases),
        "steps": state.progress.step,
        "classes": list(records.classes),
        "thresholds": tasks.saved_thresholds(task),
        "images": {name: len(split) for name, split in records.splits.items()},
        "validation": asdict(best.validation),
        "cross_validation": best.cross_validation and asdict(best.cross_validation),
        "test": test and asdict(test),
        "beats_prior": beats_prior(phases, records, state),
        "best": {"phase": best.phase, "step": best.step},
        "phases": [asdict(by_phase[phase]) for phase in sorted(by_phase)],
        "learning_curve": [
            {"images": n, "log_loss": loss} for n, loss in state.progress.learning_curve
        ],
        "model": state.best.predictor.name,
        "choice": state.progress.choice,
        "engine": engine,
        "device": on.description,
        "precision": state.best.predictor.main.precision or on.precision,
        "versions": doctor.versions(),
        "seconds": round(seconds, 1),
    }


def write_summary(run: RunFolder, summary: dict[str, Any], written: list[Path]) -> dict[str, Any]:
    """Last of all, since its presence says that the others are whole."""
    summary = (
        summary | {"files": [path.name for path in written]} | outputs.fingerprints(run, written)
    )
    files.write_json(run.summary, summary)
    return summary
