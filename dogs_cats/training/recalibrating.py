"""Sets a cross-validated model's calibration and thresholds on the validation images instead."""

from dataclasses import replace
from functools import partial

import numpy as np

from dogs_cats.evaluation import calibration, evidence
from dogs_cats.evaluation.folds import Folds
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.selecting import Selection, select
from dogs_cats.predictors.cascade import Cascade, RunPredictor
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.joined import Joined
from dogs_cats.tasks import class_weights
from dogs_cats.tasks.task import Task
from dogs_cats.training.job import Request

_MOST_ROUNDS, _NEAR_ENOUGH = 4, 0.03


def on_validation(
    predictor: RunPredictor, fair: HeldOut, weights: np.ndarray | None, request: Request
) -> tuple[RunPredictor, np.ndarray]:
    """The recalibrated predictor, and its probabilities for all the validation images.

    `fair` are the validation images that are fair to score. Each of them gets its probability from
    a calibration that did not see its group. Calibrating takes a few rounds, because probabilities
    are clipped away from 0 and 1, and because a cascade's gate moves with them.

    If the validation classes are more balanced than the training classes, the logits are shifted
    to the validation shares. A model that was trained with class `weights` needs no such shift.
    """
    records, task = request.records, predictor.task
    images = Images.of_split(records, "validation")
    row_of = {name: row for row, name in enumerate(records.splits["validation"].names)}
    rows = [row_of[name] for name in fair.names.tolist()]
    taught, own_influence = records.splits["train"].labels, np.zeros(1)
    if weights is not None:
        weights = class_weights.balanced(task.counts(fair.labels))
    elif evidence.is_more_even(task, fair.labels, taught):
        shifts = _shifts(task, fair, taught)
        predictor, own_influence = (
            _shifted(predictor, shifts.choice),
            shifts.choice - shifts.held_out,
        )
    for _ in range(_MOST_ROUNDS):
        predicted = np.array(predictor.probabilities(images, request.extractor))
        logits = task.logits_of(predicted[rows]) - own_influence
        judged = (logits, fair.labels, task, fair.groups, weights)
        found = request.devices.hosts.from_chief(partial(calibration.calibrate, *judged))
        if abs(found.choice - 1) < _NEAR_ENOUGH:
            break
        predictor, own_influence = _scaled(predictor, found.choice), found.choice * own_influence
    predicted[rows] = found.held_out
    return replace(predictor, task=task.tuned(found.held_out, fair.labels)), predicted


def _shifts(task: Task, validation: HeldOut, taught: np.ndarray) -> Selection[np.ndarray]:
    """What to add to calibrated logits, by Bayes' rule, for the validation images' class shares."""
    trained_shares = np.maximum(task.counts(taught), 1) / len(taught)
    return select(
        Folds.of_groups(validation.groups),
        lambda among: np.log(task.prior(validation.labels[among]) / trained_shares),
        lambda shift, own: np.tile(shift, (own.sum(), 1)),
    )


def _shifted(predictor: RunPredictor, shift: np.ndarray) -> RunPredictor:
    def moved(classifier: Classifier, scale: float) -> Classifier:
        model = classifier.model
        bias = (model.weights["fc.bias"] + shift / scale).astype(np.float32)
        return replace(classifier, model=replace(model, weights=model.weights | {"fc.bias": bias}))

    if isinstance(predictor, Cascade):
        small, main = predictor.small, predictor.main
        return replace(predictor, small=moved(small, small.scale), main=moved(main, main.scale))
    if isinstance(predictor, Joined):
        first, *others = predictor.parts
        return replace(predictor, parts=(moved(first, predictor.scale), *others))
    return moved(predictor, predictor.scale)


def _scaled(predictor: RunPredictor, factor: float) -> RunPredictor:
    if not isinstance(predictor, Cascade):
        return replace(predictor, scale=factor * predictor.scale)
    small, main, gate = predictor.small, predictor.main, predictor.gate
    return replace(
        predictor,
        small=replace(small, scale=factor * small.scale),
        main=replace(main, scale=factor * main.scale),
        gate=replace(
            gate, small_factor=factor * gate.small_factor, large_factor=factor * gate.large_factor
        ),
    )
