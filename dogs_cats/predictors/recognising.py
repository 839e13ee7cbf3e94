"""Which images a model has in effect seen, even if they were mirrored, turned or cropped since."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from dogs_cats.evaluation import copies
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.memory import Memory
from dogs_cats.evaluation.seen import marked, unseen
from dogs_cats.predictors import cascade
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.runs.folder import RunFolder


def described(
    identities: np.ndarray, images: Images, feature_model: Classifier | None, extractor: Extractor
) -> np.ndarray:
    """The `identities` of `images`, plus their sketches and any `feature_model` features."""
    found = identities.copy()
    copies.add_sketches(found["look"], images.read)
    found["features"] = 0
    if feature_model and len(images):
        found["features"] = copies.shortened(feature_model.features(images, extractor))
    return found


def unseen_of(
    predictions: HeldOut,
    test: Images,
    memories: Sequence[Memory],
    predictor: Predictor,
    extractor: Extractor,
    learner: str = "the model",
) -> HeldOut:
    """Those of the `predictions`, for some of the `test` images, that are fair to score."""
    found = predictions.images
    row_of = {int.from_bytes(digest[:8], "little"): n for n, digest in enumerate(test.digests)}
    images = test.take([row_of[digest] for digest in found["digest"].tolist()])
    for memory in memories:
        found = described(found, images, _feature_model_of(memory, predictor), extractor)
        found = marked(found, memory.seen)
    seen = reduce(or_, (each.seen for each in memories))
    return unseen(replace(predictions, images=found), seen, learner)


def _feature_model_of(memory: Memory, predictor: Predictor) -> Classifier | None:
    """The model whose features `memory` holds. In a blend or a comparison, each run has its own."""
    if memory.watcher == predictor.feature_model.fingerprint:
        return predictor.feature_model
    return cascade.load(RunFolder(memory.folder))[0].feature_model if memory.folder else None
