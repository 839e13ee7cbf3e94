"""Blends a tuned network with a frozen model, by a mix that out-of-fold predictions choose."""

from dataclasses import dataclass, replace

import numpy as np

from dogs_cats.evaluation import calibration
from dogs_cats.evaluation.selecting import select
from dogs_cats.predictors.cascade import Cascade
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.joined import Joined
from dogs_cats.training.heads.fitting import Fitted, Sample

_TUNED_SHARES = (0.5, 0.25, 0.75)  # of the mixed logits


@dataclass(frozen=True)
class Tuned:
    """A network that was tuned once for each fold."""

    classifiers: tuple[Classifier, ...]
    """New images get the mean of their logits."""
    logits: np.ndarray
    """For the sample, each from a network and a head that did not learn from its fold."""
    learnable: np.ndarray
    """As in `Solution`."""


def blended(
    frozen: Fitted, tuned: Tuned, sample: Sample, class_weights: np.ndarray | None
) -> Fitted:
    """`frozen` is a head on one backbone or on several, or a blend already. Not a cascade."""
    model, labels, task = frozen.predictor, sample.labels, sample.task
    assert frozen.logits is not None and not isinstance(model, Cascade)
    first, first_reported = frozen.logits

    def scale_of(logits: np.ndarray, among: np.ndarray) -> float:
        return calibration.fit_scale(logits, labels, task, class_weights, among)

    def choose(among: np.ndarray) -> tuple[float, float]:
        """The factors on the frozen and on the tuned logits."""
        among = among & tuned.learnable
        scales, found = (scale_of(first, among), scale_of(tuned.logits, among)), []
        weights = task.image_weights(class_weights, labels)
        for share in _TUNED_SHARES:
            factors = (1 - share) * scales[0], share * scales[1]
            mixed = factors[0] * first + factors[1] * tuned.logits
            scale = scale_of(mixed, among)
            losses = weights * task.losses(calibration.probabilities(mixed, scale, task), labels)
            found.append((losses[among].sum(), (scale * factors[0], scale * factors[1])))
        return min(found, key=lambda each: each[0])[1]

    def mix(factors: tuple[float, float], own: np.ndarray) -> np.ndarray:
        """[images, 2, outputs]: with the frozen out-of-fold logits, and with the reported ones."""
        both = np.stack([first[own], first_reported[own]], axis=1)
        return factors[0] * both + factors[1] * tuned.logits[own, None]

    chosen = select(sample.folds, choose, mix)
    logits, reported_logits = chosen.held_out.swapaxes(0, 1)
    out_of_fold, reported = (
        calibration.probabilities(each, 1.0, task) for each in (logits, reported_logits)
    )
    frozen_factor, tuned_factor = chosen.choice
    frozen_parts = model.parts if isinstance(model, Joined) else (model,)
    parts = (
        *(_scaled(part, frozen_factor) for part in frozen_parts),
        *(_scaled(part, tuned_factor / len(tuned.classifiers)) for part in tuned.classifiers),
    )
    blend = Joined(parts, 1.0, sample.tuned_task(out_of_fold))
    return Fitted(blend, out_of_fold, [], reported, (logits, reported_logits))


def _scaled(classifier: Classifier, factor: float) -> Classifier:
    """With its logits multiplied by `factor`. Alone, it still gives the same probabilities."""
    weights = classifier.model.weights
    head = {name: weights[name] * np.float32(factor) for name in ("fc.weight", "fc.bias")}
    model = classifier.model.with_head(head)
    return replace(classifier, model=model, scale=classifier.scale / factor)
