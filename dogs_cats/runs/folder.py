"""The run folder: where its files are, and what it records about itself."""

import itertools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from dogs_cats.base import command_line, files, messages, run_files, yaml_text
from dogs_cats.base.errors import UserError
from dogs_cats.config import Config
from dogs_cats.config.loading import load_config
from dogs_cats.data.records import Records
from dogs_cats.evaluation.summary import Summary
from dogs_cats.storage import buckets, run_download
from dogs_cats.tasks.number import Number

FORMAT_VERSION = 5


@dataclass(frozen=True)
class _Entry:
    """A property of a run: the path of its file or folder of this name."""

    name: str

    def __get__(self, run: "RunFolder", owner: type) -> Path:
        return run.path / self.name


@dataclass(frozen=True)
class RunFolder:
    path: Path
    address: buckets.Address | None = None
    """Where the run is, if `path` is only a copy of it."""
    parent: "RunFolder | None" = None
    """The k-fold run that this one was opened as a fold of."""

    config = _Entry(run_files.CONFIG)
    checkpoints = _Entry(run_files.CHECKPOINTS)
    metrics = _Entry(run_files.METRICS)
    events = _Entry("events")
    model = _Entry(run_files.MODEL)
    small_model = _Entry("small_model.safetensors")
    """Only a cascade has one."""
    memory = _Entry(run_files.MEMORY)
    """Private: it holds small pictures of the training images."""
    held_out = _Entry("held_out.npz")
    held_out_table = _Entry("held_out.csv")
    familiar = _Entry("familiar.safetensors")
    submission = _Entry("submission.csv")
    suspects = _Entry("suspects.csv")
    report = _Entry("report.html")
    summary = _Entry(run_files.SUMMARY)
    kept = _Entry(run_files.KEPT)

    def __str__(self) -> str:
        return str(self.address or self.path)

    @property
    def contents(self) -> list[Path]:
        """Every file and folder that a run may have, each before those that it relies on."""
        return [
            *(self.summary, self.checkpoints, self.metrics, self.events, self.model, self.held_out),
            *(self.small_model, self.familiar, self.submission, self.suspects, self.report),
            self.held_out_table,
            *(self.memory, self.kept, *(fold.path for fold in self.folds), self.config),
            self.path / files.RUN_MARKER,
        ]

    def fold(self, number: int) -> "RunFolder":
        name = f"{run_files.FOLD_PREFIX}{number}"
        return RunFolder(self.path / name, self.address and self.address / name, self)

    @property
    def folds(self) -> list["RunFolder"]:
        """Empty unless this is a k-fold run, which has no model but theirs."""
        return [self.fold(number) for number in range((self.marker() or {}).get("folds", 0))]

    def marker(self) -> dict[str, Any] | None:
        """None unless this folder is a run."""
        path = self.path / files.RUN_MARKER
        marker = files.read_marker(path)
        ours = self.held_out.exists() or self.config.exists()
        if not marker and ours and self.metrics.exists() and self.events.exists():
            raise UserError(
                f"{path} is missing or damaged, so this run's format and images are unknown. "
                f"Restore it, or train into another model_dir with model.weights={self.model}."
            )
        if marker and marker["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{self} has format_version {marker['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}. Upgrade dogs-cats."
            )
        return marker

    def read_summary(self) -> Summary:
        try:
            summary = json.loads(self.summary.read_bytes())
            if isinstance(summary, dict) and "files" in summary:
                return cast(Summary, summary)
        except (FileNotFoundError, ValueError):
            pass
        raise UserError(
            f"{self.summary} is missing or damaged. Run the training command again, to the end."
        )

    def read_config(self) -> Config:
        remedy = "Restore it, or train again with --restart, which moves this run aside."
        if not self.config.exists():
            raise UserError(f"{self.config} is missing. {remedy}")
        try:
            saved = load_config(self.config)
        except UserError as error:
            raise UserError(f"{self.config} is damaged. {remedy}\n{error}") from None
        if "profile_steps" not in saved.model_fields_set:  # the last key, and always written
            raise UserError(f"{self.config} is cut short. {remedy}")
        return saved

    def saved_config(self) -> Config | None:
        """The settings of the work that is here, if there is any."""
        has_work = any(path.exists() for path in (self.config, self.model, self.checkpoints))
        return self.read_config() if has_work else None

    def begin(self, config: Config, records: Records, weights_digests: dict[str, str]) -> None:
        """Record what is about to train. The summary goes first, since it means "done"."""
        self.summary.unlink(missing_ok=True)
        marker = {
            "made_by": "dogs_cats",
            "format_version": FORMAT_VERSION,
            "records": str(records.folder),
            "records_digest": records.digest,
            "groups_key": records.groups_key,
            "labelled_images": labelled_images(records),
            "submission_key": records.submission_key,
            "weights_digests": weights_digests,
            "layout": records.manifest.layout,
            "related": records.related and vars(records.related),
        }
        if isinstance(records.task, Number) and records.task.log_scale:
            marker["log_scale"] = True
        if config.data.fold == "all":
            marker["folds"] = config.data.folds
        files.write_json(self.path / files.RUN_MARKER, marker)
        settings = config.as_dict()
        if "target" not in config.data.model_fields_set:
            del settings["data"]["target"]  # to state it matters, even as the default
        files.write_text(self.config, yaml_text.dump(settings))

    def back_up(self) -> None:
        """Called after each checkpoint. A run on this machine has nowhere to send it."""
        if self.parent:
            self.parent.back_up()

    def move_aside(self) -> None:
        """Entry by entry, so that the lock stays and a mounted folder works. The config goes last."""
        entries = [entry for entry in self.contents[:-1] if entry.exists()]
        if not entries:
            return
        had_results = self.summary.exists()
        old_run = self._move_aside(entries)
        messages.say(f"Moved the old run to {old_run}")
        if had_results and not self.parent:
            new_run = self.address or self.path.resolve()
            messages.say(
                "When training ends, compare the two runs on labelled photos that neither has seen:\n"
                f"  {command_line.line('compare', old_run, new_run, '--on', 'NEW_PHOTOS')}"
            )

    def _move_aside(self, entries: list[Path]) -> str:
        path = self.path.resolve()
        beside = (path.with_name(f"{path.name}.old-{n}") for n in itertools.count(1))
        aside = next(folder for folder in beside if not folder.exists())
        aside.mkdir()
        shutil.copy(self.path / files.RUN_MARKER, aside)
        for entry in entries:
            shutil.move(entry, aside)
        return str(aside)


def labelled_images(records: Records) -> int:
    return int(records.labelled.labelled.sum())


def for_reading(path: str | Path) -> RunFolder:
    if buckets.is_address(path):
        address = buckets.Address.parse(path)
        return RunFolder(run_download.for_reading(address), address)
    return RunFolder(Path(path).expanduser())


def is_run(path: str) -> bool:
    if buckets.is_address(path):
        return run_download.is_run(buckets.Folder(buckets.Address.parse(path)))
    return for_reading(path).marker() is not None


def finished_run(path: str | Path) -> RunFolder:
    """A run that has a model to predict with."""
    run = for_reading(path)
    if not run.marker():
        problem = "is not a run folder" if run.address or run.path.exists() else "does not exist"
        raise UserError(f"{path} {problem}. Give the model_dir of a run, such as runs/kaggle.")
    if not (last := run.summary if run.folds else run.model).exists():
        raise UserError(
            f"{path} has no {last.name} yet. Run its training command again to finish it."
        )
    return run
