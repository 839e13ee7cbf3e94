"""The main job: records, phases, calibration, submission, report."""

from collections.abc import Sequence
from typing import Any

from dogs_cats.base.errors import UserError
from dogs_cats.config import Config
from dogs_cats.evaluation.summary import Summary
from dogs_cats.inference import submission
from dogs_cats.report import advice, names_page, page
from dogs_cats.report.commands import Commands
from dogs_cats.training import (
    folds,
    from_names,
    held_out_table,
    loop,
    number_scale,
    opening,
    related,
    results,
    resuming,
    run_config,
)
from dogs_cats.training.hooks import Hook, calling_hooks
from dogs_cats.training.job import Request
from dogs_cats.training.results import Outcome


def train_and_evaluate(
    config: Config, hooks: Sequence[Hook] = (), restart: bool = False
) -> dict[str, Any]:
    """Train in `config.model_dir`, or go on from where an earlier call stopped.

    Args:
        config: The settings, from `load_config`.
        hooks: Your own `Hook`s, which watch or steer the training.
        restart: Train anew, and move the run that is there to `NAME.old-1`, or the next free
            number. Its reading of the source, such as its corrections and groups, is kept where
            `config` leaves it unset.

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
    with opening.opened(config, restart) as run:
        if run.finished:
            return dict(run.finished)
        request = run.with_records(hooks)  # converts the source to TFRecords, unless it is cached
        if not request.records.has_labels:
            return _from_class_names(request)
        run_config.check(request)
        return _train(related.kept_together(request))


def _train(request: Request) -> dict[str, Any]:
    """Trains one run. A k-fold run calls this again for each fold, and then blends the folds."""
    request = number_scale.chosen(run_config.completed(request))
    state, resumed = resuming.open_run(request)
    folds.train_each(request, _train)
    with calling_hooks(request.hooks, request.start(resumed)) as finish:
        if state:
            loop.run_phases(request, state)
            outcome = results.calibrate_and_save(request, state)
        else:
            outcome = folds.blended(request)
        summary = results.summarize(request, outcome)
        return finish(request.devices.hosts.from_chief(lambda: _write(request, outcome, summary)))


def _write(request: Request, outcome: Outcome, summary: Summary) -> dict[str, Any]:
    """The held-out predictions, the submission, the report and, last, `summary.json`."""
    config, run, records = request.config, request.run, request.records
    written = results.write_held_out(outcome, run, records.reviewed)
    written.append(held_out_table.write(request, outcome))
    if not run.parent:  # a single fold has no advice or submission of its own
        summary["advice"] = advice.next_steps(
            Commands(config, run), records, outcome.held_out.by_group(), outcome.fair, summary
        )
        written += submission.of_run(
            run, records, outcome.tested, outcome.predictor, config.submission
        )
    page.write_report(run, config, records, outcome, summary, request.extractor)
    return dict(results.write_summary(request, summary, written))


def _from_class_names(request: Request) -> dict[str, Any]:
    """Zero-shot classification. With no labels, there is nothing to train or to score."""
    model = from_names.make(request)
    with calling_hooks(request.hooks, model.request.start(resumed=False)) as finish:
        return finish(request.devices.hosts.from_chief(lambda: _write_zero_shot(model)))


def _write_zero_shot(model: from_names.ZeroShot) -> dict[str, Any]:
    request = model.request
    config, run, records = request.config, request.run, request.records
    written = [*from_names.write(model), held_out_table.write(request, None)]
    summary = from_names.summarize(model)
    summary["advice"] = advice.without_labels(Commands(config, run))
    names_page.say_answers(records, model.predicted)
    names_page.write(run, config, records, model.predicted, summary)
    return dict(results.write_summary(request, summary, written))
