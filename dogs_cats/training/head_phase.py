"""A `head` phase: features of the frozen network, then a convex problem."""

import numpy as np

from dogs_cats.base import messages
from dogs_cats.config import Phase
from dogs_cats.evaluation import by_group, calibration
from dogs_cats.models import pretrained
from dogs_cats.models.model import Model
from dogs_cats.predictors.cascade import Cascade, RunPredictor
from dogs_cats.predictors.images import Images
from dogs_cats.training import selection
from dogs_cats.training.auto import search
from dogs_cats.training.heads import fitting
from dogs_cats.training.heads.fitting import Fitted, Sample
from dogs_cats.training.hooks import Control
from dogs_cats.training.job import Job
from dogs_cats.training.state import Candidate, Evaluation

_SHARED_WITH_HEAD = ("image_size", "eval_crop_fraction", "eval_views", "class_weights")


def solve_if_random(job: Job) -> None:
    """Before a gradient phase on pretrained weights, whose features a random head would spoil.

    The solved head is the phase's evaluation at step 0, and is kept unless the steps do better.
    """
    config, state = job.config, job.state
    if state.history or state.progress.step or config.use_synthetic_data:
        return
    can_cross_validate = len(set(job.records.groups("train"))) > 1
    if can_cross_validate and pretrained.has_new_head(state.model, config.seed):
        messages.say("The head is new, so it is first solved on frozen features.")
        run(job)
        assert state.best is not None
        state.model = state.best.predictor.main.model
        job.save()


def as_head_phase(phase: Phase) -> Phase:
    """For a gradient phase, the `head` phase that sees and weights the images as it does."""
    if phase.train == "head":
        return phase
    return Phase(**{key: getattr(phase, key) for key in _SHARED_WITH_HEAD})


def run(job: Job) -> None:
    state, progress, splits = job.state, job.state.progress, job.records.splits
    fitted = fit(job, progress.phase, state.model)
    logits, predictions = on_validation(job, fitted.predictor)
    if splits["validation"] and (progress.step or state.began_with(job.records, "train")):
        # A backbone that trained on these images separates them too well, in any fold.
        candidate = job.validated(job.phase, fitted.predictor.main, logits, epoch=0.0)
        job.announce(candidate, Control(state.history))
        return
    labels, groups = splits["train"].labels, job.records.groups("train")
    task, subjects = job.records.task, splits["train"].subjects
    scores = crossed = by_group.scores(task, fitted.out_of_fold, labels, groups, subjects)
    if len(logits) and task.pooling:
        scores = job.validation_scores(predictions)
    elif len(logits):
        scores = fitted.predictor.task.score(predictions, splits["validation"].labels)
    evaluation = Evaluation(progress.phase, progress.step, 0.0, scores, crossed)
    candidate = Candidate(fitted.predictor, evaluation, predictions, logits)
    job.announce(candidate, Control(state.history))
    reported = selection.between_heads(fitted.reported, state, job.records)
    if state.best is candidate or state.out_of_fold is None:
        state.out_of_fold, progress.out_of_fold_phase = reported, progress.phase
        progress.learning_curve = fitted.learning_curve


def fit(job: Job, index: int, model: Model) -> Fitted:
    """The head of phase `index`, on all the training images."""
    phase = as_head_phase(job.config.phases[index])
    sample = Sample.of_all(job, phase.folds)
    if job.config.model.is_auto and index == 0:
        return search.fit(job, sample)
    head = fitting.fit(job, phase, model, fitting.frozen_format(job, phase, model, sample), sample)
    messages.say(f"Cross-validation chose {head.solution.setting}")
    return head.alone


def on_validation(job: Job, predictor: RunPredictor) -> tuple[np.ndarray, np.ndarray]:
    """The logits and the probabilities of the validation images, if there are any."""
    images = Images.of_split(job.records, "validation")
    if not len(images):
        nothing = np.empty((0, len(predictor.task.classes)))
        return nothing, nothing
    if isinstance(predictor, Cascade):
        predictions = predictor.probabilities(images, job.extractor)
        return predictor.task.logits_of(predictions), predictions
    logits = predictor.logits(images, job.extractor)
    return logits, calibration.probabilities(logits, predictor.scale, predictor.task)
