"""What a run leaves behind once its phases stop: its model, held-out predictions and summary."""

import json
import time
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from dogs_cats.base import files, messages, tables
from dogs_cats.base.errors import UserError
from dogs_cats.data.records import Records
from dogs_cats.evaluation import by_group, evidence, headline, shortcuts
from dogs_cats.evaluation.evidence import Evidence
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.memory import Memory, without_names
from dogs_cats.evaluation.seen import Seen, marked
from dogs_cats.evaluation.summary import SavedEvidence, Summary, Training
from dogs_cats.kaggle import sample
from dogs_cats.predictors import cascade, familiarity, recognising
from dogs_cats.predictors.cascade import RunPredictor
from dogs_cats.predictors.familiarity import Familiarity
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.runs import memory_file, outputs
from dogs_cats.runs.folder import FORMAT_VERSION, RunFolder
from dogs_cats.runtime import doctor
from dogs_cats.tasks import class_weights
from dogs_cats.tasks.pooling import Members
from dogs_cats.tasks.task import Task
from dogs_cats.training import hparams, recalibrating, recovery
from dogs_cats.training.job import Request
from dogs_cats.training.state import Candidate, RunState


@dataclass(frozen=True)
class Outcome:
    """What training ends with, whether of one model or of every fold."""

    predictor: Predictor
    held_out: HeldOut
    memory: Memory
    familiar: Familiarity
    training: Training
    model_files: list[Path]
    split_doubts: tuple[str, ...]
    """The records' doubts about the splits that were made here."""
    own_validation: bool = False
    validation_only: bool = False
    """Whether the source's own validation images overrule cross-validation."""
    reported: np.ndarray | None = None
    """`RunState.reported`, which is kept so that a rebuilt score equals the first."""
    tested: np.ndarray | None = None
    """The probabilities for the test split, if it was predicted."""
    fair_test: HeldOut | None = None
    """Those of them that are fair to score."""
    widening: str | None = None
    """A sentence, if the source's own splits made a number's interval wider."""

    @cached_property
    def fair_parts(self) -> tuple[HeldOut, HeldOut]:
        return _fair_parts(self.held_out, self.memory, self.split_doubts, self.own_validation)

    @cached_property
    def evidence(self) -> Evidence:
        return evidence.gathered(
            *self.fair_parts, self.fair_test, self.validation_only, self.own_validation
        )

    @property
    def fair(self) -> HeldOut:
        """The held-out predictions that are fair to score, and that promises rest on."""
        return self.evidence.held_out


def _fair_parts(
    held_out: HeldOut, memory: Memory, split_doubts: tuple[str, ...], own_validation: bool
) -> tuple[HeldOut, HeldOut]:
    validation, crossed = memory.fair_parts(held_out)
    if not own_validation:
        validation = replace(validation, doubts=(*validation.doubts, *split_doubts))
    return validation, replace(crossed, doubts=(*crossed.doubts, *split_doubts))


def with_test(outcome: Outcome, request: Request) -> Outcome:
    """With the test predictions, and a number's interval wide enough for the source's own splits."""
    outcome = _tested(outcome, request)
    task, widening = evidence.covering_the_sources_splits(outcome.predictor.task, outcome.evidence)
    if not widening:
        return outcome
    predictor = replace(outcome.predictor, task=task)  # type: ignore[type-var]
    familiar = replace(outcome.familiar, fingerprint=predictor.feature_model.fingerprint)
    return replace(outcome, predictor=predictor, familiar=familiar, widening=widening)


def _tested(outcome: Outcome, request: Request) -> Outcome:
    """Folds leave the test images to their blend."""
    records, predictor = request.records, outcome.predictor
    images, test = Images.of_split(records, "test"), records.splits["test"]
    if request.run.parent or not len(images):
        return outcome
    tested, fair = predictor.probabilities(images, request.extractor), None
    if test.labelled.any():
        every = HeldOut.of_test(records, test.labels, tested, task=predictor.task)
        fair = recognising.unseen_of(every, images, [outcome.memory], predictor, request.extractor)
    return replace(outcome, tested=tested, fair_test=fair)


def calibrate_and_save(request: Request, state: RunState) -> Outcome:
    """Sets the best model's final calibration and thresholds, tests the model, and saves it."""
    train = Images.of_split(request.records, "train", request.known_features)
    best, progress, records = state.best, state.progress, request.records
    assert best is not None
    by_phase = {
        each.phase: each.validation
        for each in [*sorted(state.history, key=lambda e: -e.validation.log_loss), best.evaluation]
    }
    memory = _memory(request, train, state)
    held_out = _held_out(records, state, best)
    calibrate = _calibrated_by_group if records.task.pooling else _calibrated
    predictor, held_out, validation_only = calibrate(best.predictor, held_out, memory, request)
    # Calibration changes the model's fingerprint, but not the features that the memory holds.
    memory = replace(memory, watcher=predictor.feature_model.fingerprint)
    if validation_only:
        memory = replace(memory, validation_chose=True)
    record = recovery.training_record(state)
    training = Training(
        finished=progress.phase >= len(request.config.phases),
        steps=progress.step,
        best={"phase": best.evaluation.phase, "step": best.evaluation.step},
        phases=[by_phase[phase].saved() for phase in sorted(by_phase)],
        learning_curve=[{"images": n, "log_loss": loss} for n, loss in progress.learning_curve],
        model=best.predictor.name,
        choice=progress.choice,
        precision=best.predictor.main.frozen_format or request.devices.number_format,
    )
    outcome = Outcome(
        predictor,
        held_out,
        memory,
        familiarity.fit(predictor.feature_model, records, train, memory, request.extractor),
        training,
        [],
        records.doubts,
        records.manifest.own_validation,
        validation_only,
        state.reported,
    )
    outcome = with_test(outcome, request)
    save = partial(_save_model, cast(RunPredictor, outcome.predictor), record, request.run)
    return replace(outcome, model_files=request.devices.hosts.from_chief(save))


def _memory(request: Request, train: Images, state: RunState) -> Memory:
    """Which images the best model has learned from, and which it was chosen by."""
    best, records, inherited = state.best, request.records, state.inherited or Seen()
    assert best is not None
    model, extractor = best.predictor.feature_model, request.extractor
    validation = Images.of_split(records, "validation")
    learned, held_out = without_names(
        recognising.described(records.identities("train"), train, model, extractor),
        recognising.described(records.identities("validation"), validation, model, extractor),
    )
    return Memory(
        marked(learned, inherited),
        marked(held_out, Seen(learned) | inherited),
        inherited,
        validation_chose=len(state.history) > 1 or not best.evaluation.cross_validation,
        in_backbone=best.evaluation.step > 0,
        watcher=model.fingerprint,
    )


def _calibrated(
    predictor: RunPredictor, held_out: HeldOut, memory: Memory, request: Request
) -> tuple[RunPredictor, HeldOut, bool]:
    """The final model, its held-out predictions, and whether validation alone calibrated it.

    The phases have calibrated it already. That is redone if the source's own validation images
    contradict cross-validation.
    """
    records, hosts = request.records, request.devices.hosts
    is_own = records.manifest.own_validation
    validation, crossed = _fair_parts(held_out, memory, records.doubts, is_own)
    validation_only = is_own and hosts.from_chief(
        lambda: evidence.overrules(records.task, validation, crossed)
    )
    if validation_only:
        predictor, predicted = recalibrating.on_validation(
            predictor, validation, _class_weights(request), request
        )
        probabilities = held_out.probabilities.copy()
        probabilities[held_out.is_validation] = predicted
        held_out = replace(held_out, probabilities=probabilities)
        validation = memory.fair_parts(held_out)[0]
    fair = validation if validation_only else HeldOut.joined([validation, crossed])
    task = evidence.covering_new_groups(predictor.task, fair)
    return replace(predictor, task=task), held_out, validation_only


def _calibrated_by_group(
    predictor: RunPredictor, photos: HeldOut, memory: Memory, request: Request
) -> tuple[RunPredictor, HeldOut, bool]:
    """As `_calibrated`. The pooling is calibrated, so the photos' own calibration can stay."""
    records, is_own = request.records, request.records.manifest.own_validation

    def on_chief() -> tuple[Task, HeldOut, bool]:
        fair = memory.fair_parts(photos)
        task, held_out = pooled(predictor.task, photos, HeldOut.joined(fair), request)
        parts = _fair_parts(held_out, memory, records.doubts, is_own)
        if validation_only := is_own and evidence.overrules(records.task, *parts):
            task, held_out = pooled(predictor.task, photos, fair[0], request)
            parts = memory.fair_parts(held_out)
        groups = parts[0] if validation_only else HeldOut.joined(parts)
        return evidence.covering_new_groups(task, groups), held_out, validation_only

    task, held_out, validation_only = request.devices.hosts.from_chief(on_chief)
    return replace(predictor, task=task), held_out, validation_only


def pooled(task: Task, photos: HeldOut, fair: HeldOut, request: Request) -> tuple[Task, HeldOut]:
    """`by_group.settled`, with the classes weighted as the run's are."""
    return by_group.settled(task, photos, fair, _class_weights(request) is not None)


def _class_weights(request: Request) -> np.ndarray | None:
    is_weighted = any(phase.class_weights for phase in request.config.phases)
    return class_weights.balanced(request.records.class_counts()) if is_weighted else None


def _held_out(records: Records, state: RunState, best: Candidate) -> HeldOut:
    validation, train = records.splits["validation"], records.splits["train"]
    parts = [(validation, state.reported, True, True)]
    if state.out_of_fold is not None:
        # A gradient phase may hold both a solved head and the steps that replaced it.
        is_head = best.evaluation.cross_validation is not None
        by_best = is_head and state.progress.out_of_fold_phase == best.evaluation.phase
        parts.append((train, state.out_of_fold, False, by_best))
    subjects = np.concatenate([split.subjects for split, *_ in parts])
    return HeldOut(
        np.array([name for split, *_ in parts for name in split.names]),
        np.concatenate([split.labels for split, *_ in parts]),
        np.concatenate([predictions for _, predictions, *_ in parts]),
        np.concatenate([np.full(len(split), flag) for split, _, flag, _ in parts]),
        np.concatenate([np.full(len(split), flag) for split, *_, flag in parts]),
        subjects=subjects if records.task.pooling else None,
    )


def _save_model(predictor: RunPredictor, record: dict[str, Any], run: RunFolder) -> list[Path]:
    """Any other model that is there is kept first."""
    try:
        saved, saved_record = cascade.load(run)
    except UserError:
        saved, saved_record = None, None
    if not saved or saved.fingerprint != predictor.fingerprint:
        outputs.keep(run, run.model)
        outputs.keep(run, run.small_model)
        predictor.save(run, record)
    elif saved_record and json.dumps(saved_record) != json.dumps(record):
        predictor.save(run, record)
    return [path for path in (run.model, run.small_model) if path.exists()]


def scored(request: Request, outcome: Outcome) -> dict[str, Scored]:
    """What to score, by split. Images that set the task's thresholds are scored without them."""
    task, (validation, crossed) = outcome.predictor.task, outcome.fair_parts
    tested = outcome.fair_test
    if tested is None:
        tested = replace(validation.where(np.zeros(0, int)), notes=())
    is_tuned_on_validation = outcome.validation_only or not crossed
    training_key = "out_of_fold" if request.fold_numbers else "cross_validation"
    return {
        "test": Scored(tested, task),
        "validation": Scored(validation, task.untuned() if is_tuned_on_validation else task),
        training_key: Scored(crossed, task.untuned()),
    }


def _beats_prior(outcome: Outcome, lead: HeldOut, request: Request) -> bool:
    """Whether the model clearly beats guessing on `lead`, the images behind the headline.

    If those are few, it is enough to beat guessing there, and clearly on all held-out images.
    """
    records, task, fair = request.records, request.records.task, outcome.fair
    taught, weights = records.splits["train"].labels, _class_weights(request)
    if task.pooling:
        taught = taught[Members.of(records.splits["train"].subjects).firsts]
        weights = None if weights is None else class_weights.balanced(task.counts(taught))
    beats = partial(headline.beats_prior, task, taught=taught, class_weights=weights)
    if beats(lead) or (
        len(lead) < min(100, len(fair)) and beats(fair) and beats(lead, clearly=False)
    ):
        return True
    messages.warn(f"The model does no better than {task.prior_name}, that is, than guessing.")
    return False


def _saved_evidence(outcome: Outcome, lead: dict[str, Any] | None) -> SavedEvidence:
    """Also tells the headline what its reader should know of the run's promises."""
    task, fair, notes = outcome.predictor.task, outcome.fair, []
    doubts = [*fair.doubts, *(shortcuts.doubts(task, fair) if fair else ())]
    if outcome.validation_only:
        notes.append("Calibration, thresholds and promises follow the validation images alone.")
    if outcome.widening:
        notes.append(outcome.widening)
    if lead:
        lead["notes"] += notes
    return {
        "own_validation": outcome.own_validation,
        "validation_only": outcome.validation_only,
        "doubts": doubts,
    }


def unscored_summary(request: Request, training: Training, task: Task) -> Summary:
    """Every key of `summary.json`, with no scores, advice or files yet."""
    return {
        "format_version": FORMAT_VERSION,
        **training,
        "classes": list(request.records.classes),
        "metric": task.judged_by,
        "thresholds": task.saved()["thresholds"],
        "task": task.saved().get("task"),
        "images": {name: len(split) for name, split in request.records.splits.items()},
        "validation": None,
        "cross_validation": None,
        "test": None,
        "beats_prior": False,
        "engine": request.config.engine,
        "device": request.devices.description,
        "versions": doctor.versions(),
        "seconds": round(time.monotonic() - request.started, 1),
        "headline": None,
        "no_headline": None,
        "evidence": {"own_validation": False, "validation_only": False, "doubts": []},
        "advice": [],
        "competition": False,
        "files": [],
        "file_sizes": {},
        "table_checksums": {},
    }


def summarize(request: Request, outcome: Outcome) -> Summary:
    """The summary with its scores, but without the advice and the list of files."""
    records, task, parts = request.records, outcome.predictor.task, scored(request, outcome)
    scores = {key: part.scores().saved() for key, part in parts.items() if part.can_be_scored}
    crossed = scores.get("out_of_fold") or scores.get("cross_validation")
    found = headline.choose(records, parts)
    lead, no_lead = (None, found) if isinstance(found, str) else (found, None)
    for doubt in lead["doubts"] if lead else [str(no_lead)]:
        messages.warn(doubt)
    beats_prior = bool(lead and _beats_prior(outcome, parts[lead["split"]].predictions, request))
    summary = unscored_summary(request, outcome.training, task) | {
        "validation": scores.get("validation") if records.splits["validation"] else crossed,
        "cross_validation": scores.get("cross_validation"),
        "test": scores.get("test"),
        "beats_prior": beats_prior,
        "headline": lead,
        "no_headline": no_lead,
        "evidence": _saved_evidence(outcome, lead),
        "competition": sample.is_competition(records),
    }
    return summary | {"out_of_fold": crossed} if request.fold_numbers else summary


def write_held_out(outcome: Outcome, run: RunFolder, reviewed: frozenset[str]) -> list[Path]:
    """Returns the files that the outcome is in. The `reviewed` images are the last suspects."""
    outcome.held_out.save(run.held_out, outcome.fair_test)
    outcome.familiar.save(run.familiar)
    # A k-fold run has no memory but those of its folds.
    remembered = (
        [] if run.folds else [memory_file.write(outcome.memory, run.model, outcome.reported)]
    )
    heading: tuple[str, ...] = ("file", "label", "predicted", "probability")
    held_out = outcome.held_out
    ranked: list[Any] = held_out.suspects(outcome.predictor.task)
    if held_out.subjects is not None:  # every photo is listed, as a correction must reach them all
        group_of = dict(zip(held_out.names.tolist(), held_out.subjects.tolist(), strict=True))
        heading, ranked = (*heading, "group"), [(*row, group_of[row[0]]) for row in ranked]
        ranked.sort(key=lambda row: (-row[3], row[4]))
    tables.write_file(run.suspects, [heading, *sorted(ranked, key=lambda row: row[0] in reviewed)])
    return [*outcome.model_files, run.held_out, run.familiar, *remembered, run.suspects]


def write_summary(request: Request, summary: Summary, written: list[Path]) -> Summary:
    """Call it last, after the report: `summary.json` says that the other files are complete."""
    run = request.run
    hparams.write(run, request.config, summary)
    summary = outputs.listing(run, summary, [*written, run.report])
    files.write_json(run.summary, summary)
    return summary
