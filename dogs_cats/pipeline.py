"""The main job: records, related photos, phases, submission, report."""

import time
from collections.abc import Sequence
from typing import Any

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.config import Config
from dogs_cats.convert import store
from dogs_cats.evaluation.summary import Summary
from dogs_cats.inference import submission
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import KnownFeatures
from dogs_cats.report import advice, names_page, page
from dogs_cats.report.commands import Commands
from dogs_cats.training import (
    folds,
    from_names,
    held_out_table,
    hparams,
    loop,
    number_scale,
    opening,
    related,
    results,
    resuming,
    settling,
)
from dogs_cats.training.hooks import Hook, Start, attending
from dogs_cats.training.job import Request
from dogs_cats.training.results import Outcome


def train_and_evaluate(
    config: Config, hooks: Sequence[Hook] = (), restart: bool = False
) -> dict[str, Any]:
    """Train in `config.model_dir`, or go on from where an earlier call stopped.

    Args:
        config: The settings, from `load_config`.
        hooks: Your own `Hook`s, which watch or steer the training.
        restart: Train anew, and move the run that is there to `NAME.old-1`. Its reading of the
            source, such as its corrections and groups, is kept where `config` leaves it unset.

    Returns:
        The contents of the run's `summary.json`. Its `headline` has the main scores.

    Raises:
        UserError: The settings or the source are at fault.
        Stopped: Ctrl-C or a notebook's interrupt stopped it. Call it again to go on.

    Example:
        >>> config = load_config("demo", ["model_dir=runs/short", "data.source=drawn:100"])
        >>> train_and_evaluate(config)["finished"]
        True
    """
    if not isinstance(config, Config):
        raise UserError("Give a Config, from load_config. For a source or a data frame, call fit.")
    with opening.opened(config, restart) as work:
        if work.finished:
            return dict(work.finished)
        on, started = work.start_devices(), time.monotonic()
        records = work.records()
        request = Request(work.config, work.run, records, Extractor(on), hooks, started)
        if not records.has_labels:
            return _from_names(request, work.restart)
        number_format = f", {on.number_format}" if on.strategy else ""
        messages.say(
            f"{store.describe(records)}. {config.model.name} on {on.description}{number_format}."
        )
        settling.check(request)
        features: KnownFeatures = {}
        request = related.kept_together(request, work.restart, features)
        return _train(request, features, work.restart)


def _train(request: Request, features: KnownFeatures, restart: bool = False) -> dict[str, Any]:
    """The phases, or for a k-fold run the folds and their blend; then the scores and the files."""
    request = number_scale.chosen(settling.settled(request), restart, features)
    state, resumed = resuming.open_run(request, restart)
    folds.train_each(request, lambda fold: _train(fold, features))
    start = Start(request.config, request.run.path, resumed, request.devices.hosts.is_chief)
    with attending(request.hooks, start) as finish:
        outcome = loop.fit(request, state, features) if state else folds.blended(request)
        summary = results.summarize(request, outcome)
        return finish(request.devices.hosts.from_chief(lambda: _publish(request, outcome, summary)))


def _publish(request: Request, outcome: Outcome, summary: Summary) -> dict[str, Any]:
    config, run, records = request.config, request.run, request.records
    written = results.write_held_out(outcome, run, records.reviewed)
    written.append(held_out_table.write(request, outcome))
    if not run.parent:
        held_out = (outcome.held_out.by_group(), outcome.fair)
        summary["advice"] = advice.next_steps(Commands(config, run), records, *held_out, summary)
        written += submission.of_run(
            run, records, outcome.tested, outcome.predictor, config.submission
        )
    page.write_report(run, config, records, outcome, summary, request.extractor)
    hparams.write(run, config, summary)
    return dict(results.write_summary(run, summary, [*written, run.report]))


def _from_names(request: Request, restart: bool) -> dict[str, Any]:
    """With no labels there is nothing to train or to score: the classes' names are the head."""
    made, hosts = from_names.make(request, restart), request.devices.hosts
    start = Start(made.request.config, request.run.path, False, hosts.is_chief)
    with attending(request.hooks, start) as finish:
        return finish(hosts.from_chief(lambda: _publish_from_names(made, restart)))


def _publish_from_names(made: from_names.Made, restart: bool) -> dict[str, Any]:
    config, run, records = made.request.config, made.request.run, made.request.records
    written, summary = from_names.write(made, restart), from_names.summarize(made)
    written.append(held_out_table.write(made.request, None))
    summary["advice"] = advice.without_labels(Commands(config, run))
    names_page.say_answers(records, made.predicted)
    names_page.write(run, config, records, made.predicted, summary)
    hparams.write(run, config, summary)
    return dict(results.write_summary(run, summary, [*written, run.report]))
