"""What a run leaves behind once its phases stop: model, submission and summary."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dogs_cats.base import files, messages, tables
from dogs_cats.base.errors import UserError
from dogs_cats.config import Config, Phase, Submission
from dogs_cats.data.records import Records
from dogs_cats.inference import headline, submission
from dogs_cats.inference.outcome import Outcome
from dogs_cats.predictors import stored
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


def write_model(state: RunState, run: RunFolder) -> list[Path]:
    """This and the next two return the files that they wrote."""
    assert state.best is not None
    _save_model(state.best.predictor, recovery.training_record(state), run)
    return [run.model, *[run.small_model] * run.small_model.exists()]


def write_held_out(records: Records, outcome: Outcome, run: RunFolder) -> list[Path]:
    outcome.held_out.save(run.held_out)
    outcome.familiar.save(run.familiar)
    heading = ("file", "label", "predicted", "probability")
    tables.write_file(run.suspects, [heading, *outcome.held_out.suspects(records.classes)])
    return [run.held_out, run.familiar, run.suspects]


def write_submission(
    settings: Submission, records: Records, outcome: Outcome, run: RunFolder
) -> list[Path]:
    if outcome.tested is None:
        messages.say("The source has no test images, so there is no submission.")
    elif not outcome.predictor.classes_named:
        messages.warn(f"There is no submission. {submission.UNNAMED_CLASSES}")
    elif submission.wanted(records):
        submission.write(run.submission, records, outcome.tested, outcome.predictor, settings)
        return [run.submission]
    else:
        messages.say("The labelled test images repeat their ids, so there is no submission.")
    return []


def beats_prior(phase: Phase, outcome: Outcome) -> bool:
    """Whether the model, which `phase` made, is clearly better than guessing by the classes' shares."""
    scored = outcome.held_out.where(outcome.held_out.by_best)
    prior = np.array(outcome.predictor.prior)
    if phase.class_weights and not outcome.predictor.task.several:
        prior = np.full(len(prior), 1 / len(prior))
    return tasks.beats_prior(scored.probabilities, scored.labels, prior)


def test_scores(records: Records, outcome: Outcome) -> dict[str, Any] | None:
    split = records.splits["test"]
    if outcome.tested is None or not split.labelled.any():
        return None
    known = split.labelled
    return asdict(outcome.predictor.task.score(outcome.tested[known], split.labels[known]))


def summarize(
    config: Config, records: Records, state: RunState, outcome: Outcome, on: Devices, seconds: float
) -> dict[str, Any]:
    assert state.best is not None
    best, task = state.best.evaluation, state.best.predictor.task
    by_phase = {
        each.phase: each.validation
        for each in [*sorted(state.history, key=lambda e: -e.validation.log_loss), best]
    }
    return {
        "format_version": format_version(records),
        "finished": state.progress.phase >= len(config.phases),
        "steps": state.progress.step,
        "classes": list(records.classes),
        "thresholds": tasks.saved_thresholds(task),
        "images": {name: len(split) for name, split in records.splits.items()},
        "validation": asdict(best.validation),
        "cross_validation": best.cross_validation and asdict(best.cross_validation),
        "test": test_scores(records, outcome),
        "beats_prior": beats_prior(config.phases[best.phase], outcome),
        "best": {"phase": best.phase, "step": best.step},
        "phases": [asdict(by_phase[phase]) for phase in sorted(by_phase)],
        "learning_curve": [
            {"images": n, "log_loss": loss} for n, loss in state.progress.learning_curve
        ],
        "model": state.best.predictor.name,
        "choice": state.progress.choice,
        "engine": config.engine,
        "device": on.description,
        "precision": state.best.predictor.main.precision or on.precision,
        "versions": doctor.versions(),
        "seconds": round(seconds, 1),
        "headline": headline.choose(records, outcome, chose_a_model=len(state.history) > 1),
    }


def write_summary(run: RunFolder, summary: dict[str, Any], written: list[Path]) -> dict[str, Any]:
    """Last of all, since its presence says that the others are whole."""
    summary = (
        summary | {"files": [path.name for path in written]} | outputs.fingerprints(run, written)
    )
    files.write_json(run.summary, summary)
    return summary
