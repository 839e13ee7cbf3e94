"""Whether a run is finished, goes on from where it stopped, or begins anew."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dogs_cats import tasks
from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import public_url, some
from dogs_cats.config import Config, Data, Reading
from dogs_cats.config.architectures import architecture
from dogs_cats.convert import store
from dogs_cats.data.records import Records
from dogs_cats.evaluation import seen
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.summary import Summary
from dogs_cats.kaggle import forms
from dogs_cats.models import foreign, phrases, pretrained, published
from dogs_cats.predictors.blend import FoldBlend
from dogs_cats.runs import comparing, outputs, reading, remembering, run_records
from dogs_cats.runs.folder import RunFolder
from dogs_cats.sources.files import locations
from dogs_cats.training import defaults, recovery
from dogs_cats.training.auto import fine_tuning
from dogs_cats.training.auto.search import CLASS_NAMES, NOT_DOWNLOADED
from dogs_cats.training.job import Request
from dogs_cats.training.state import RunState


def as_begun(config: Config, run: RunFolder) -> Config:
    """`config`, with unset keys taken from `run`. Raises UserError if the run has other settings."""
    if saved := run.saved_config():
        config = defaults.as_saved(config, saved)
        has_steps = any(phase.train != "head" for phase in saved.phases)
        if has_steps and "log_every_steps" not in config.model_fields_set:
            config = config.model_copy(update={"log_every_steps": saved.log_every_steps})
        comparing.check_config(run, saved, config)
        begun_with = (run.marker() or {}).get("weights_digests", {})
        for name, digest in _weights_digests(config, run).items():
            if begun_with.get(name, digest) != digest:
                raise UserError(f"model.weights: {name} changed after {run} began. Add --restart.")
    return config


def _weights_digests(config: Config, run: RunFolder) -> dict[str, str]:
    """Of the files of starting weights, other than the run's own model."""
    given = (Path(option.weights) for option in config.model.options if option.weights)
    paths = [path / published.WEIGHTS_FILE if path.is_dir() else path for path in given]
    for option in config.model.options:
        if architecture(option.name).frozen_only:
            paths += foreign.files_of(str(option.weights))
    others = (
        path
        for path in dict.fromkeys(paths)
        if path.is_file() and path.resolve() != run.model.resolve()
    )
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in others}


def whole_results(config: Config, run: RunFolder) -> Summary | None:
    """The summary, if every phase of `config` is done and all its results are here."""
    try:
        summary, saved = run.read_summary(), run.read_config()
        if run.folds:
            FoldBlend.load(run)
        whole = not any(outputs.faulty(each, each.read_summary()) for each in [run, *run.folds])
    except UserError:
        return None
    same = len(saved.phases) == len(config.phases) and saved.submission == config.submission
    return summary if same and summary["finished"] and whole else None


def up_to_date(config: Config, run: RunFolder, writes: bool) -> Summary | None:
    """`whole_results`, if they are for the source as it is. UserError if its images differ."""
    if not (summary := whole_results(config, run)):
        return None
    is_as_saved = config.data.model_dump() == run.read_config().data.model_dump()
    if is_as_saved and locations.is_gone(config.data):
        messages.say("The source is gone, so it is not checked for changes.")
        return summary
    converted = store.training_records(config.data, run_records.related(run))
    records = run_records.to_go_on_with(run, converted)
    comparing.check_records(run, records)
    forms.check(records.with_task(tasks.as_judged(records.task, config)))
    if writes:
        reading.remember(run, config, records)
    if "no_headline" not in summary and _may_be_too_good(run, records):
        messages.say(f"{run} was scored by an earlier release, so its results are made anew.")
        return None
    if key := (run.marker() or {}).get("submission_key"):
        return summary if key == records.submission_key else None
    return summary if forms.is_followed(run.submission, records) else None


def newly_available(config: Config, run: RunFolder) -> str | None:
    """The name of a model that the finished `run` could not download, if it downloads today."""
    summaries = [each.read_summary() for each in run.folds or [run]]
    trials = (trial for each in summaries for trial in (each.get("choice") or {}).get("trials", ()))
    missed = {trial["model"] for trial in trials if trial["verdict"] == NOT_DOWNLOADED}
    classes = tuple(summaries[0]["classes"])
    downloads: list[tuple[str, Callable[[], object]]] = [
        (each.name, partial(pretrained.initial_model, each, classes, config.seed))
        for each in filter(None, (*config.model.candidates, fine_tuning.network(config.model)))
    ]
    downloads.append((CLASS_NAMES, partial(phrases.of_classes, classes, config.data.descriptions)))
    downloads = [(name, download) for name, download in downloads if name in missed]
    for name, download in downloads:
        try:
            download()
        except published.DownloadError as error:
            messages.warn(f"{run} has still not tried {name}. {error}")
            return None
    return downloads[0][0] if downloads else None


def _may_be_too_good(run: RunFolder, records: Records) -> bool:
    memory, test = remembering.of_run(run, records), records.identities("test")
    # Scoring anew cannot tell what another program's weights have seen, so it would change no score.
    memory = replace(memory, inherited=replace(memory.inherited, foreign=()))
    fair = HeldOut.joined(memory.fair_parts(HeldOut.load(run.held_out)))
    tested_on_seen = seen.are_among(test[records.splits["test"].labelled], memory.seen.learned)
    return bool(
        fair.notes or fair.doubts or tested_on_seen.any() or records.manifest.own_validation
    )


def check_decisions_apply(run: RunFolder, given: Data, records: Records) -> None:
    """For a restart on another source, where a name in a kept table may mean another photo."""
    try:
        saved = run.read_config().data
    except UserError:
        return
    kept = [k for k in Reading.DECISIONS.keys if getattr(saved, k) and k not in given.given_keys]
    if not kept or set(map(public_url, saved.sources)) <= set(map(public_url, given.sources)):
        return
    with suppress(UserError):  # an unfinished run does not say which photos it had
        now = np.concatenate([records.identities(split) for split in records.splits])
        if seen.same_photos(remembering.of_run(run).train, now).mean() > 0.5:
            return
    raise UserError(
        f"{run} has decisions about the photos of {some(saved.sources)}, and this source may hold "
        f"other photos. If they apply here too, add {reading.as_words(saved, kept)}. Otherwise "
        f"add {reading.as_words(Data(), kept)}."
    )


def open_run(request: Request) -> tuple[RunState | None, bool]:
    """The state to go on from, and whether it was resumed. A k-fold run has no state of its own.

    The run folder is changed only after every check has passed.
    """
    opening = _open_folds if request.fold_numbers else _open_phases
    given = (request.config, request.run, request.records, request.restart)
    return request.devices.hosts.from_chief(lambda: opening(*given))


def _open_phases(
    config: Config, run: RunFolder, records: Records, restart: bool
) -> tuple[RunState | None, bool]:
    state = None
    if not restart and run.config.exists():
        comparing.check_records(run, records)
        state = recovery.latest_state(run)
    resumed = state is not None
    if state:
        state.inherited = state.inherited or remembering.inherited(config)
        outputs.prepare_to_replace(run)
    else:
        state = _first_state(config, records)
        has_results = run.model.exists() or run.summary.exists()
        if has_results and not restart:
            messages.warn(
                f"{run.checkpoints} has no checkpoint, and {run.model.name} is missing, "
                "damaged or from the middle of a phase, so training starts from the beginning."
            )
        if has_results or restart:
            run.move_aside()
    run.begin(config, records, _weights_digests(config, run))
    return state, resumed


def _open_folds(
    config: Config, run: RunFolder, records: Records, restart: bool
) -> tuple[RunState | None, bool]:
    if not restart and run.config.exists():
        comparing.check_records(run, records)
        outputs.prepare_to_replace(run)
        reading.remember(run, config, records)  # for the folds that are finished
    else:
        _first_state(config, records)  # it refuses weights that do not fit
        run.move_aside()
    run.begin(config, records, _weights_digests(config, run))
    return None, run.held_out.exists()  # that is, they were blended before


def _first_state(config: Config, records: Records) -> RunState:
    first = config.model.options[0]
    model, _ = pretrained.initial_model(first, records.classes, config.seed)
    return RunState(model, inherited=remembering.inherited(config))
