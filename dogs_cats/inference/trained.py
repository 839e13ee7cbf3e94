"""A finished run, opened to predict and to score."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dogs_cats import devices, runs, terminal
from dogs_cats.config import Data, Runtime
from dogs_cats.data import records, store
from dogs_cats.data.records import Records
from dogs_cats.errors import UserError
from dogs_cats.inference import calibration
from dogs_cats.inference.calibration import Scores
from dogs_cats.inference.classifier import Classifier
from dogs_cats.inference.held_out import HeldOut

if TYPE_CHECKING:
    from dogs_cats.inference.features import Extractor


def load_run(path: str | Path) -> "TrainedRun":
    """Open the run whose `model_dir` is `path`."""
    folder = runs.finished_run(path)
    return TrainedRun(folder, Classifier.load(folder.model))


@dataclass(frozen=True)
class TrainedRun:
    _folder: runs.RunFolder
    _classifier: Classifier

    @property
    def classes(self) -> tuple[str, ...]:
        return self._classifier.classes

    def evaluate(self, source: str | Path | None = None) -> Scores:
        """Score every labelled image of `source`, or else the run's validation images."""
        if source is None:
            found = own_records(self._folder)
            if not found.splits["validation"]:
                scored = HeldOut.load(self._folder.held_out).scored()
                return calibration.score(scored.probabilities, scored.labels)
            split, labels = "validation", found.splits["validation"].labels
        else:
            found = other_records(self._folder, str(source), "evaluate")
            if unknown := [name for name in found.classes if name not in self.classes]:
                raise UserError(
                    f"{source} has classes that the run does not: {terminal.some(unknown)}. "
                    f"Its own are {terminal.some(self.classes, 10)}; rename or remove the others."
                )
            numbers = np.array([self.classes.index(name) for name in found.classes])
            split, labels = "test", numbers[found.splits["test"].labels]
        return calibration.score(
            self._extractor.probabilities(self._classifier, found, split), labels
        )

    @cached_property
    def _extractor(self) -> "Extractor":
        return start_extractor(self._folder)


def start_extractor(folder: runs.RunFolder) -> "Extractor":
    """On this machine's devices, which need not be those that trained the run."""
    trained_on = folder.read_config().runtime
    on = devices.start(Runtime(inference_batch_size=trained_on.inference_batch_size))
    from dogs_cats.inference.features import Extractor  # needs TensorFlow to have started

    return Extractor(on)


def own_records(folder: runs.RunFolder) -> Records:
    """The records that the run trained on, converted again if the cache has lost them."""
    marker = folder.marker() or {}
    manifest = records.read_manifest(Path(marker["records"]))
    if manifest and manifest["digest"] == marker["records_digest"]:
        return records.open_records(Path(marker["records"]))
    try:
        found = store.prepare_records(folder.read_config().data)
    except UserError as error:
        raise UserError(f"The records of {folder.path} are gone; give a source. {error}") from None
    if found.manifest["digest"] != marker["records_digest"]:
        raise UserError(
            f"The records of {folder.path} are gone, and its source has changed since. Give a source."
        )
    return found


def other_records(folder: runs.RunFolder, source: str, purpose: store.Purpose) -> Records:
    """`source`, read with the run's settings for reading, but not those for choosing images."""
    own = folder.read_config().data
    kept = {key: getattr(own, key) for key in ("classes", "record_schema", "max_skipped_fraction")}
    return store.prepare_records(Data(source=source).model_copy(update=kept), purpose=purpose)
