"""The main job: records, phases, submission, report."""

import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from dogs_cats.base import buckets, cache, messages, signals
from dogs_cats.base.errors import UserError
from dogs_cats.config import Config, Data
from dogs_cats.data.records import Records
from dogs_cats.inference import headline, results, submission
from dogs_cats.ingest import store
from dogs_cats.ingest.sources import locations
from dogs_cats.models import pretrained
from dogs_cats.predictors import familiarity
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.predictor import Images
from dogs_cats.report import advice, page
from dogs_cats.runs import outputs
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runs.in_bucket import opened
from dogs_cats.runtime import devices, hosts, plain_cpu
from dogs_cats.training import defaults, loop, recovery
from dogs_cats.training.auto import plans
from dogs_cats.training.engines.engine import require_estimator
from dogs_cats.training.hooks import Hook
from dogs_cats.training.state import Progress, RunState


def train_and_evaluate(
    config: Config, hooks: Sequence[Hook] = (), restart: bool = False
) -> dict[str, Any]:
    """Train, or go on training, in `config.model_dir`. Returns the contents of `summary.json`."""
    config, cluster = _resolved(config), hosts.from_environment()
    if config.engine == "estimator":
        require_estimator(cluster.count)
    with signals.handled(), cache.holding(), opened(config.model_dir, cluster.is_chief) as run:
        if not restart and (saved := run.saved_config()):
            run.check_config(saved, config := defaults.as_saved(config, saved))
            if summary := _whole_results(config, saved, run):
                return _already_finished(config.data, saved.data, run, summary)
        locations.check(config.data)
        return _train(config, run, _start(config, cluster), hooks, restart)


def _start(config: Config, cluster: hosts.Hosts) -> devices.Devices:
    on_openvino = all(phase.train == "head" and phase.frozen_precision for phase in config.phases)
    return (plain_cpu.start_lazily if on_openvino else devices.start)(config.runtime, cluster)


def _train(
    config: Config, run: RunFolder, on: devices.Devices, hooks: Sequence[Hook], restart: bool
) -> dict[str, Any]:
    started, extractor = time.monotonic(), Extractor(on)
    records = store.prepare_records(config.data)
    precision = f", {on.precision}" if on.strategy else ""
    messages.say(f"{store.describe(records)}. {config.model.name} on {on.description}{precision}.")
    config = defaults.chosen(config, len(records.splits["train"]), on.count)
    loop.check_phases(config.phases, records, on)
    plans.check_candidates(config, records.classes)
    submission.check_template(records)
    if on.hosts.from_chief(lambda: records.manifest["digest"]) != records.manifest["digest"]:
        raise UserError("data.source holds other images here than on the chief. Give all the same.")
    state = on.hosts.from_chief(lambda: _open(config, run, records, restart))

    train = Images.of_split(records, "train")
    loop.run_phases(config, records, train, extractor, run, state, hooks, started)
    assert state.best is not None
    best, tested = state.best.predictor, None
    if records.splits["test"]:
        tested = best.probabilities(Images.of_split(records, "test"), extractor)
    familiar = familiarity.fit(best.watcher, records, train, extractor)
    summary = results.summarize(
        config.phases, config.engine, records, state, tested, on, time.monotonic() - started
    )
    held_out = results.held_out_predictions(records, state)
    summary["headline"] = headline.choose(records, held_out, best.task, tested, len(state.history))
    summary["advice"] = advice.next_steps(config.phases, records, held_out, summary)
    if not summary["beats_prior"]:
        messages.warn(
            "The model does no better than the class prior, that is, than guessing. Check the "
            "labels (`dogs-cats inspect`), start from model.weights=imagenet, or train for longer."
        )

    def publish() -> dict[str, Any]:
        written = results.write_results(config.submission, records, state, tested, familiar, run)
        page.write_report(run, config, records, best, summary, extractor)
        return results.write_summary(run, summary, [*written, run.report])

    return on.hosts.from_chief(publish)


def _resolved(config: Config) -> Config:
    """With absolute paths, so that the saved config reproduces the run from anywhere."""
    paths = tuple(map(locations.absolute, config.data.sources))
    if config.use_synthetic_data:
        messages.warn("use_synthetic_data trains on noise: the speed is real, the scores are not.")
        paths = paths or (f"{locations.DRAWN}1000",)
    data = config.data.model_copy(update={"source": paths[0] if len(paths) == 1 else paths or None})
    for key in ("exclude", "corrections"):
        if table := getattr(data, key):
            buckets.require_local(table, f"data.{key}")
            data = data.model_copy(update={key: locations.absolute(table)})
            if getattr(data, key) == locations.absolute(
                str(RunFolder(Path(config.model_dir)).suspects)
            ):
                raise UserError(
                    f"data.{key} is a file that this run overwrites. Give a copy of it."
                )
    candidates = tuple(map(_with_absolute_weights, config.model.candidates))
    model = _with_absolute_weights(config.model).model_copy(update={"candidates": candidates})
    return config.model_copy(update={"data": data, "model": model})


def _with_absolute_weights(choice: Any) -> Any:
    return choice.model_copy(update={"weights": pretrained.absolute(choice.weights)})


def _whole_results(config: Config, saved: Config, run: RunFolder) -> dict[str, Any] | None:
    """The summary, if every phase of `config` is done and all its results are here."""
    try:
        summary = run.read_summary()
    except UserError:
        return None
    same = len(saved.phases) == len(config.phases) and saved.submission == config.submission
    return summary if same and summary["finished"] and not outputs.faulty(run, summary) else None


def _already_finished(
    data: Data, saved: Data, run: RunFolder, summary: dict[str, Any]
) -> dict[str, Any]:
    records = None
    with suppress(UserError) if data == saved else nullcontext():
        records = store.prepare_records(data)  # the source may be gone by now
    if records:
        run.check_records(records)
    messages.say(f"{run} is already finished. To train it anew, add --restart.")
    return summary


def _open(config: Config, run: RunFolder, records: Records, restart: bool) -> RunState:
    """The state to go on from. The folder changes only once nothing more can be refused."""
    state = None
    if not restart and run.config.exists():
        run.check_records(records)
        state = recovery.latest_state(run)
    if state:
        outputs.prepare_to_replace(run)
    else:
        first = config.model.options[0]
        model, trained_here = pretrained.initial_model(first, records.classes, config.seed)
        state = RunState(model, Progress(saw_labels=trained_here))
        has_results = run.model.exists() or run.summary.exists()
        if has_results and not restart:
            messages.warn(
                f"{run.checkpoints} has no checkpoint, and {run.model.name} is missing, "
                "damaged or from the middle of a phase, so training starts from the beginning."
            )
        if has_results or restart:
            run.move_aside()
    run.begin(config, records)
    return state
