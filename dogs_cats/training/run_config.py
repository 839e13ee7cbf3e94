"""Checking a run's config before any slow work, and choosing the keys that it leaves unset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dogs_cats import tasks
from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import are_numbers
from dogs_cats.config import Config, Phase
from dogs_cats.convert import store
from dogs_cats.data.records import Records
from dogs_cats.kaggle import forms
from dogs_cats.models import foreign, pretrained
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runtime.devices import Devices
from dogs_cats.sources import unlabelled
from dogs_cats.sources.files import locations
from dogs_cats.storage import buckets
from dogs_cats.training import defaults, logs, probing, suggestions
from dogs_cats.training.auto import fitter
from dogs_cats.training.job import Request


def check(request: Request) -> None:
    """Raises UserError for what would fail later. It is quick, so it comes before any features."""
    config, on, records = request.config, request.devices, _of_first_fold(request)
    _check_phases(defaults.chosen(config, _epoch_size(records), on.count).phases, records, on)
    for option in config.model.options:
        foreign.check(option, [view for phase in config.phases for view in phase.views])
    fitter.check_candidates(config, records.classes)
    forms.check(records)
    unlabelled.descriptions(config.data, records.classes)
    groups = records.groups_key
    if on.hosts.from_chief(lambda: (records.digest, groups)) != (records.digest, groups):
        raise UserError("data.source holds other images here than on the chief. Give all the same.")


def completed(request: Request) -> Request:
    """`request`, with its unset keys chosen. All folds share the values that suit the first."""
    config, on, records = request.config, request.devices, _of_first_fold(request)
    _say_if_unordered(config, request.records)
    counts = _epoch_size(records), on.count
    _check_phases(defaults.chosen(config, *counts).phases, records, on)  # the split may be new
    config = defaults.chosen(config, *counts, probing.safer_settings(request, records))
    config = _logging_enough(config, _epoch_size(records))
    return replace(request, config=config, records=request.records.with_task(records.task))


def _epoch_size(records: Records) -> int:
    return len(suggestions.left_out(records).splits["train"])


def _logging_enough(config: Config, epoch_size: int) -> Config:
    """Lowers an unset `log_every_steps`, so that even the shortest phase has a loss curve."""
    if "log_every_steps" in config.model_fields_set:
        return config
    step_counts = [
        phase.epochs * epoch_size / min(max(phase.batch_schedule.values()), epoch_size)
        for phase in config.phases
        if phase.train != "head"
    ]
    intervals = [max(1, int(steps / logs.POINTS_FOR_A_CURVE)) for steps in step_counts]
    return config.resolved(log_every_steps=min([config.log_every_steps, *intervals]))


def _of_first_fold(request: Request) -> Records:
    """The records with the task as it is judged; for a k-fold run, those of its first fold."""
    config = request.config
    records = request.records.with_task(tasks.as_judged(request.records.task, config))
    if request.fold_numbers:
        return store.fold_of(records, config.with_data(fold=0).data)
    return records


def _say_if_unordered(config: Config, records: Records) -> None:
    is_by_default = "target" not in config.data.model_fields_set and not records.task.multi_label
    if is_by_default and len(records.classes) > 2 and are_numbers(records.classes):
        messages.say(
            f"The labels are taken as classes with no order. Otherwise, set {tasks.OTHER_TARGETS}."
        )


def _check_phases(phases: Sequence[Phase], records: Records, on: Devices) -> None:
    for index, phase in enumerate(phases):
        if phase.train == "head":
            continue
        from dogs_cats.training.gradient_phase import check_batch_size  # it imports TensorFlow

        for size in phase.batch_schedule.values():
            check_batch_size(size, f"phases.{index}.batch_size", on.count)
        if phase.stop_threshold and not records.task.has_confidence:
            raise UserError(f"phases.{index}.stop_threshold: numbers have no accuracy. Remove it.")
        if not records.splits["validation"]:
            raise UserError(
                f"phases.{index} needs validation images, and there are none. Raise "
                "data.validation_fraction, add images, or use only `head` phases."
            )


def with_absolute_paths(config: Config) -> Config:
    """So that the saved config reproduces the run from anywhere."""
    paths = tuple(map(locations.absolute, config.data.sources))
    if config.use_synthetic_data:
        messages.warn("use_synthetic_data trains on noise: the speed is real, the scores are not.")
        paths = paths or (f"{locations.DRAWN}1000",)
    data = config.data.resolved(source=paths[0] if len(paths) == 1 else paths or None)
    for key in ("exclude", "corrections"):
        if table := getattr(data, key):
            buckets.require_local(table, f"data.{key}")
            data = data.resolved(**{key: locations.absolute(table)})
            if getattr(data, key) == locations.absolute(
                str(RunFolder(Path(config.model_dir)).suspects)
            ):
                raise UserError(
                    f"data.{key} is a file that this run overwrites. Give a copy of it."
                )
    candidates = tuple(map(_with_absolute_weights, config.model.candidates))
    model = _with_absolute_weights(config.model).resolved(candidates=candidates)
    return config.resolved(data=data, model=model)


def _with_absolute_weights(choice: Any) -> Any:
    return choice.resolved(weights=pretrained.absolute(choice.weights))
