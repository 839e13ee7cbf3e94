"""What a run has seen: from its memory, or where it has none, from its records."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dogs_cats.base import cache, run_files, tensor_files
from dogs_cats.base.errors import UserError
from dogs_cats.config import Config, ModelChoice, Pretrained
from dogs_cats.config.architectures import architecture
from dogs_cats.data import identities
from dogs_cats.data.records import Records
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.memory import Memory
from dogs_cats.evaluation.seen import Seen
from dogs_cats.models import foreign, pretrained
from dogs_cats.runs import memory_file, run_records
from dogs_cats.runs.folder import RunFolder


def of_run(run: RunFolder, records: Records | None = None) -> Memory:
    """`records` are the run's own, if they are at hand."""
    if run.folds:
        return of_folds([of_run(fold) for fold in run.folds])
    return memory_file.read(run.model) or _from_records(run, records)


def of_folds(folds: list[Memory]) -> Memory:
    """To a k-fold run, the validation images of its folds are the training images."""
    train = np.concatenate([fold.validation for fold in folds])
    # Each fold has its own model, and the first one has given features to every image.
    first = np.concatenate([folds[0].train, folds[0].validation])
    row_of = {digest: row for row, digest in enumerate(first["digest"].tolist())}
    if all(digest in row_of for digest in train["digest"].tolist()):
        train["features"] = first["features"][[row_of[each] for each in train["digest"].tolist()]]
    inherited = Seen()
    for fold in folds:
        inherited |= fold.inherited
    return replace(folds[0], train=train, validation=train[:0], inherited=inherited)


def fair_predictions(run: RunFolder) -> HeldOut:
    """The run's held-out predictions that are fair to score."""
    return HeldOut.joined(of_run(run).fair_parts(HeldOut.load(run.held_out)))


def inherited(config: Config) -> Seen:
    """What the weights that `config` may start from have seen. Published ones count as nothing."""
    found, with_head = Seen(), config.phases[0].train != "head"
    for choice in filter(_is_local, config.model.options):
        memory = None
        with suppress(UserError):
            path = pretrained.weights_file(choice)
            run, memory = RunFolder(path.parent), memory_file.read(path)
            if not memory and path == run.model and run.marker():
                memory = _from_records(run)
        found |= memory.handed_on(with_head) if memory else _of_unknown_history(choice)
    return found


def _is_local(choice: ModelChoice | Pretrained) -> bool:
    """A run's config has its local paths in full."""
    return Path(choice.weights or "").is_absolute()


def _of_unknown_history(choice: ModelChoice | Pretrained) -> Seen:
    path, named = Path(choice.weights or ""), (str(choice.weights),)
    if architecture(choice.name).frozen_only and (
        path.suffix == ".onnx" or foreign.file_of(str(path))
    ):
        return Seen(foreign=named)
    path = path / run_files.MODEL if path.is_dir() else path
    try:
        is_of_a_run = bool(tensor_files.read(path)[1])
    except (FileNotFoundError, tensor_files.DamagedFileError):  # then only its name can tell
        is_of_a_run = path.suffix != ".safetensors" or path.name == run_files.MODEL
    return Seen(unknown=named) if is_of_a_run else Seen(foreign=named)


def _has_lost_memory(run: RunFolder) -> bool:
    with suppress(UserError):
        return run.memory.exists() or run.memory.name in run.read_summary()["files"]
    return run.memory.exists()


def _from_records(run: RunFolder, records: Records | None = None) -> Memory:
    """For a run with no memory file, such as one of an earlier release."""
    config, unknown = run.read_config(), None
    try:
        with cache.holding():
            records = records or run_records.own(run)
            train, validation = map(records.identities, ("train", "validation"))
    except UserError:
        (train, validation), unknown = _by_name_alone(run), str(run)
    before = Seen()
    for choice in filter(_is_local, config.model.options):
        before |= _of_unknown_history(choice)
    if not unknown and _has_lost_memory(run):  # the records do not say which are altered copies
        before |= Seen(unknown=(str(run),))
    stepped = any(phase.train != "head" for phase in config.phases)
    chose = stepped or len(config.phases) > 1
    return Memory(train, validation, before, chose, stepped, unknown)


def _by_name_alone(run: RunFolder) -> tuple[np.ndarray, np.ndarray]:
    """The training and the validation images. A run that was shared may not even name them."""
    if not run.held_out.exists():
        return Seen().learned, Seen().chose
    saved = HeldOut.load(run.held_out)
    named = identities.by_name_alone(list(saved.names), (run.marker() or {})["records_digest"])
    return named[~saved.is_validation], named[saved.is_validation]
