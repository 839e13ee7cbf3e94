"""Whether to learn a number's logarithm, found by cross-validating a head on frozen features."""

import math
from dataclasses import replace

import numpy as np

from dogs_cats.base import messages
from dogs_cats.config import View
from dogs_cats.evaluation import calibration
from dogs_cats.evaluation.folds import Folds
from dogs_cats.evaluation.selecting import select
from dogs_cats.models import foreign, pretrained
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.predictors.images import Images
from dogs_cats.tasks import metrics
from dogs_cats.tasks.number import Number
from dogs_cats.training import suggestions
from dogs_cats.training.heads import cross_validation
from dogs_cats.training.heads.fitting import Sample
from dogs_cats.training.job import Request

_FEWEST_IMAGES, _MOST_IMAGES, _FOLDS = 30, 2000, 5
_C_VALUES = (0.1, 1, 10, 100, 1000)
_GAIN = 0.01  # the share of the error that the log scale must save


def chosen(request: Request) -> Request:
    """`request`, on a log scale if that suits its numbers. A run that has begun keeps its scale."""
    records, run, task = request.records, request.run, request.records.task
    if run.parent or not isinstance(task, Number):  # folds share the scale of their run
        return request
    if not (logarithmic := task.on_log_scale(records.labelled.labels)):
        return request

    def as_begun() -> bool | None:
        if request.restart or not run.config.exists():
            return None
        return bool((run.marker() or {}).get("log_scale"))

    is_chosen = request.devices.hosts.from_chief(as_begun)
    if is_chosen is None:
        is_chosen = _is_better(request, task, logarithmic)
    if not is_chosen:
        return request
    messages.say("Cross-validation chose a log scale. Answers are still in the labels' own units.")
    return replace(request, records=records.with_task(logarithmic))


def _is_better(request: Request, plain: Number, logarithmic: Number) -> bool:
    config, records, train = request.config, request.records, request.records.splits["train"]
    strata, groups = plain.strata(train.labels), records.groups("train")
    if len(train) < _FEWEST_IMAGES or len(set(groups)) < _FOLDS or config.use_synthetic_data:
        return False
    folds = Folds.stratified(train.names, strata, groups, _FOLDS, config.seed)
    images = Images.of_split(records, "train", request.known_features)
    everything = Sample(images, train.labels, folds, plain, suggestions.are_accepted(train))
    sample = everything.take(everything.spread_rows(_MOST_IMAGES, 0))
    features = _features(request, sample.images)
    return request.devices.hosts.from_chief(
        lambda: log_wins(features, sample.labels, sample.folds, plain, logarithmic)
    )


def _features(request: Request, images: Images) -> np.ndarray:
    """Of the first backbone. A `head` phase then finds them cached."""
    config, extractor, phase = request.config, request.extractor, request.config.phases[0]
    model, _ = pretrained.initial_model(
        config.model.options[0], request.records.classes, config.seed
    )
    model = model.with_head({})
    if phase.train != "head":
        whole = View(size=phase.image_size, crop_fraction=None)
        return unit_length(extractor.features(model, [whole], images, True))
    own = foreign.views_for(model, phase.views)
    frozen_format = extractor.choose_frozen_format(model, own, images, phase.frozen_precision)
    return unit_length(extractor.features(model, own, images, True, frozen_format))


def log_wins(
    features: np.ndarray, labels: np.ndarray, folds: Folds, plain: Number, logarithmic: Number
) -> bool:
    """Judged in the labels' own units: by the user's metric, or else by RMSE and MAE together.

    The log scale must also win with each fold left out. Otherwise an image could be scored on a
    scale that was chosen only because of its own label.
    """

    def answers(task: Number) -> np.ndarray:
        head = cross_validation.solve(features, labels, folds.numbers, task, _C_VALUES, None)
        found = calibration.calibrate(head.out_of_fold_logits, labels, task, folds.groups)
        return task.decide(found.held_out)

    before, after = answers(plain), answers(logarithmic)
    names = [plain.metric] if plain.metric else plain.measures

    def error(own: np.ndarray, among: np.ndarray) -> float:
        each = [metrics.error(name, own[among], labels[among]) for name in names]
        return math.prod(each) ** (1 / len(each))

    found = select(
        folds,
        lambda among: error(after, among) < (1 - _GAIN) * error(before, among),
        lambda wins, own: (after if wins else before)[own],
    )
    return found.choice and all(found.by_fold)
