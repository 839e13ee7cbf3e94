"""A submission from one finished run, or from a blend of several."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.inference import submission, trained
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.runs import folder as runs
from dogs_cats.runs.held_out import HeldOut, shared_rows
from dogs_cats.scoring import calibration

_FEWEST_TO_RECALIBRATE = 20


def submit(paths: Sequence[str], source: str | None, out: Path, hard_labels: bool) -> None:
    folders = [runs.finished_run(path) for path in paths]
    classifiers = [Classifier.load(folder.model) for folder in folders]
    first = classifiers[0]
    for path, classifier in zip(paths, classifiers, strict=True):
        if not classifier.classes_named:
            raise UserError(f"{path}: {submission.UNNAMED_CLASSES}")
        if classifier.classes != first.classes:
            raise UserError(
                f"{path} has the classes {some(classifier.classes)}, but {paths[0]} has "
                f"{some(first.classes)}. Blend only runs with the same classes."
            )
    records = (
        trained.other_records(folders[0], source, "submit")
        if source
        else trained.own_records(folders[0])
    )
    if not submission.wanted(records):
        raise UserError(
            f"{paths[0]} has no test images with ids of their own. Give them with --source."
        )
    predictions = [
        trained.start_extractor(folder).probabilities(classifier, records, "test")
        for folder, classifier in zip(folders, classifiers, strict=True)
    ]
    predicted = predictions[0]
    if len(folders) > 1:
        scale = blend_scale([HeldOut.load(folder.held_out) for folder in folders])
        predicted = calibration.probabilities(np.log(predictions).mean(axis=0), scale)
    hard_labels = hard_labels or folders[0].read_config().submission.hard_labels
    submission.write(out, records, predicted, first, hard_labels)


def blend_scale(held_out: Sequence[HeldOut]) -> float:
    """Calibrates the mean of the runs' log probabilities, on images that none trained on."""
    shared = shared_rows(held_out)
    labels = shared[0].labels
    if len(labels) < _FEWEST_TO_RECALIBRATE:
        messages.say("The runs hold out different images, so each keeps its own calibration.")
        return 1.0
    logits = np.log([each.probabilities for each in shared]).mean(axis=0)
    scale = calibration.fit_scale(logits, labels)
    blended = calibration.score(calibration.probabilities(logits, scale), labels).log_loss
    alone = (f"{calibration.score(each.probabilities, labels).log_loss:.4f}" for each in shared)
    messages.say(
        f"On {len(labels):,} held-out images the blend's log loss is {blended:.4f}; "
        f"alone, the runs have {', '.join(alone)}."
    )
    return scale
