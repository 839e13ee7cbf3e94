"""A `head` phase: features of the frozen network, then a convex problem."""

from collections import Counter
from dataclasses import replace

import numpy as np

from dogs_cats.base import messages
from dogs_cats.data import splits
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.models.model import Model
from dogs_cats.predictors.predictor import Images
from dogs_cats.scoring import calibration, metrics
from dogs_cats.training import head
from dogs_cats.training.hooks import Control
from dogs_cats.training.job import Job
from dogs_cats.training.state import Candidate, Evaluation


def run(job: Job) -> None:
    state, progress = job.state, job.state.progress
    model = replace(state.model, unit_features=True)
    features = {
        name: job.extractor.features(
            model, job.phase.views, Images.of_split(job.records, name), cached=True
        )
        for name in ("train", "validation")
        if job.records.splits[name]
    }
    # On the chief alone, since another machine's arithmetic could give a slightly other head.
    candidate, out_of_fold = job.devices.hosts.from_chief(lambda: _solve(job, model, features))
    job.announce(candidate, Control(state.history))
    if out_of_fold is not None and (state.best is candidate or state.out_of_fold is None):
        state.out_of_fold, progress.out_of_fold_phase = out_of_fold, progress.phase


def _solve(
    job: Job, model: Model, features: dict[str, np.ndarray]
) -> tuple[Candidate, np.ndarray | None]:
    """The candidate, and its out-of-fold probabilities if they are honest."""
    records, phase, progress = job.records, job.phase, job.state.progress
    train, validation = records.splits["train"], records.splits["validation"]
    labels, groups = train.labels.tolist(), records.groups("train")
    photos = Counter(label for label, _ in set(zip(labels, groups, strict=True)))
    smallest, fewest = photos.most_common()[-1]
    count = max(2, min(phase.folds, fewest))
    if count < phase.folds:
        messages.warn(
            f"The class {records.classes[smallest]} has {fewest} photos to train on, so there are {count} folds."
        )
    folds = np.array(splits.folds(train.names, labels, groups, count, job.config.seed))
    solution = head.solve(
        unit_length(features["train"]),
        train.labels,
        folds,
        len(records.classes),
        phase.c_values,
        job.class_weights,
    )
    messages.say(f"Cross-validation chose C = {solution.c:g}")
    model = replace(model, weights=model.weights | solution.weights)

    # A backbone that trained on these images separates them too well, in any fold.
    out_of_fold = crossed = None
    if progress.saw_labels and validation:
        classifier = job.classifier(model, model.logits(features["validation"]), "validation")
    else:
        classifier = job.classifier(model, solution.out_of_fold_logits, "train")
        out_of_fold = calibration.probabilities(solution.out_of_fold_logits, classifier.scale)
        crossed = metrics.score(out_of_fold, train.labels)
    predictions, scores = np.empty((0, len(records.classes))), crossed
    if validation:
        predictions = classifier.of_features(features["validation"])
        scores = metrics.score(predictions, validation.labels)
    assert scores is not None
    evaluation = Evaluation(progress.phase, progress.step, 0.0, scores, crossed)
    return Candidate(classifier, evaluation, predictions), out_of_fold
