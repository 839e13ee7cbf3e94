"""Whether mirroring or random crops hide what the labels depend on, found from frozen features.

A head is cross-validated on whole photos, and again on the photos as training would show them.
"""

import io
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.config import Phase, View
from dogs_cats.data.records import Records
from dogs_cats.evaluation import calibration
from dogs_cats.evaluation.folds import Folds
from dogs_cats.models import pretrained
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.predictors import cascade
from dogs_cats.predictors.images import Images
from dogs_cats.training import suggestions
from dogs_cats.training.heads import cross_validation
from dogs_cats.training.heads.fitting import Sample
from dogs_cats.training.job import Request

_KEYS = {"flip", "min_crop_area", "eval_crop_fraction"}
_MOST_IMAGES, _FEWEST_TO_JUDGE, _FOLDS = 500, 10, 5
_HARM, _STANDARD_ERRORS = 0.1, 2  # the harm is a share of the loss of a blind guess


def safer_settings(request: Request, records: Records) -> dict[str, Any]:
    """Values for the keys that a gradient phase leaves unset, where the usual ones would harm."""
    config, extractor, backbone = request.config, request.extractor, request.config.model.options[0]
    phases = [phase for phase in config.phases if phase.train != "head"]
    unset = {key for phase in phases for key in _KEYS - phase.model_fields_set}
    if not unset or backbone.weights is None or config.use_synthetic_data:
        return {}
    sample = _sample(records, config.seed)
    if len(sample) < _FEWEST_TO_JUDGE or len(sample.folds) < 2:
        return {}
    messages.say(f"Checking mirrors and crops on {len(sample):,} training images")
    try:
        model = pretrained.initial_model(backbone, records.classes, config.seed)[0].with_head({})
    except UserError:
        if not request.run.model.exists():  # a finished run needs its first weights no more
            raise
        model = cascade.load(request.run)[0].main.model.with_head({})
    whole = View(size=config.phases[0].image_size, crop_fraction=None)
    random = np.random.default_rng(config.seed)

    def features(images: Images, view: View = whole) -> np.ndarray:
        return unit_length(extractor.features(model, [view], images, cached=True))

    def is_harmful(altered: np.ndarray) -> bool:
        return request.devices.hosts.from_chief(lambda: _is_worse(altered, plain, sample))

    plain, found = features(sample.images), dict[str, Any]()
    if "flip" in unset:
        half, mirrored = random.permutation(len(sample))[::2], plain.copy()
        mirrored[half] = features(sample.images.take(half), whole.model_copy(update={"flip": True}))
        if is_harmful(mirrored):
            messages.say("Mirroring changes these labels, so `flip` is off unless you set it.")
            found["flip"] = False
    if unset - {"flip"} and is_harmful(features(_cropped(sample.images, random))):
        messages.say(
            "A crop can cut away what these labels depend on, so the default is whole photos."
        )
        found |= {"min_crop_area": None, "eval_crop_fraction": None}
    return found


def _sample(records: Records, seed: int) -> Sample:
    train, task = records.splits["train"], records.task
    strata, accepted = task.strata(train.labels), suggestions.are_accepted(train)
    folds = Folds.stratified(train.names, strata, records.groups("train"), _FOLDS, seed)
    everything = Sample(Images.of_split(records, "train"), train.labels, folds, task, accepted)
    return everything.take(everything.spread_rows(_MOST_IMAGES, 0))


def _cropped(images: Images, random: np.random.Generator) -> Images:
    """A random crop of each, as training takes by default."""
    from dogs_cats.data.augmentation import random_box  # it imports TensorFlow

    draws, min_area = random.random((len(images), 4), np.float32), Phase().min_crop_area or 1

    def read(row: int) -> bytes:
        photo, file = Image.open(io.BytesIO(images.read(row))), io.BytesIO()
        box = random_box(photo.height, photo.width, min_area, draws[row])
        top, left, height, width = map(int, box)
        photo.crop((left, top, left + width, top + height)).save(file, "png", compress_level=0)
        return file.getvalue()

    return replace(images, read=read, lasting=False, features={})


def _is_worse(altered: np.ndarray, plain: np.ndarray, sample: Sample) -> bool:
    """Whether a head on `altered` features is clearly worse, on all images or on one class."""
    task, labels, folds = sample.task, sample.labels, sample.folds

    def losses(features: np.ndarray) -> np.ndarray:
        head = cross_validation.solve(features, labels, folds.numbers, task, (1, 10, 100), None)
        judged = (head.out_of_fold_logits, labels, task, folds.groups, None, head.learnable)
        return task.losses(calibration.calibrate(*judged).held_out, labels)

    harm, strata = losses(altered) - losses(plain), task.strata(labels)
    return any(
        part.mean() - _STANDARD_ERRORS * part.std() / len(part) ** 0.5
        > _HARM * sample.guessing_loss
        for part in (harm, *(harm[strata == each] for each in np.unique(strata)))
        if len(part) >= _FEWEST_TO_JUDGE
    )
