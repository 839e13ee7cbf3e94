"""A `head` phase: features of the frozen network, then a convex problem."""

from collections import Counter
from dataclasses import replace

import numpy as np

from dogs_cats.base import messages
from dogs_cats.base.text import some
from dogs_cats.config import Phase
from dogs_cats.data import splits
from dogs_cats.data.records import Records
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.models.model import Model
from dogs_cats.predictors.predictor import Images
from dogs_cats.scoring import calibration, metrics
from dogs_cats.training import head
from dogs_cats.training.hooks import Control
from dogs_cats.training.job import Job
from dogs_cats.training.state import Candidate, Evaluation

Solved = tuple[Candidate, np.ndarray | None, list[tuple[int, float]]]


def run(job: Job) -> None:
    state, progress = job.state, job.state.progress
    candidate, out_of_fold, curve = solve(job, job.phase, state.model, progress.saw_labels)
    job.announce(candidate, Control(state.history))
    if out_of_fold is not None and (state.best is candidate or state.out_of_fold is None):
        state.out_of_fold, progress.out_of_fold_phase = out_of_fold, progress.phase
        progress.learning_curve = curve


def solve(job: Job, phase: Phase, model: Model, saw_labels: bool) -> Solved:
    """The candidate, its out-of-fold probabilities if they are honest, and its learning curve."""
    model = replace(model, unit_features=True)
    features = {
        name: job.extractor.features(model, phase.views, Images.of_split(job.records, name), True)
        for name in ("train", "validation")
        if job.records.splits[name]
    }
    # On the chief alone, since another machine's arithmetic could give a slightly other head.
    return job.devices.hosts.from_chief(lambda: _solve(job, phase, model, features, saw_labels))


def _folds(records: Records, wanted: int, seed: int) -> np.ndarray:
    """Each training image's fold. A rare class is missing from some, and takes none from others."""
    train, groups = records.splits["train"], records.groups("train")
    labels = train.labels.tolist()
    sizes = Counter(label for label, _ in set(zip(labels, groups, strict=True))).most_common()
    count = max(2, min(wanted, sizes[:2][-1][1]))
    if rare := [f"{records.classes[label]} ({size})" for label, size in sizes if size < wanted]:
        messages.warn(
            f"Too few distinct photos to fill {wanted} folds, so their scores say little: "
            f"{some(reversed(rare))}." + f" There are {count} folds." * (count < wanted)
        )
    return np.array(splits.folds(train.names, labels, groups, count, seed))


def _solve(
    job: Job, phase: Phase, model: Model, features: dict[str, np.ndarray], saw_labels: bool
) -> Solved:
    records, weights = job.records, job.class_weights(phase)
    train, validation = records.splits["train"], records.splits["validation"]
    solution = head.solve(
        unit_length(features.pop("train")),
        train.labels,
        _folds(records, phase.folds, job.config.seed),
        len(records.classes),
        phase.c_values,
        weights,
    )
    messages.say(f"Cross-validation chose C = {solution.c:g}")
    model = replace(model, weights=model.weights | solution.weights)
    logits = model.logits(features["validation"]) if validation else solution.out_of_fold_logits[:0]
    if saw_labels and validation:
        # A backbone that trained on these images separates them too well, in any fold.
        return job.validated(phase, model, logits, epoch=0.0), None, []

    judged = (solution.out_of_fold_logits, train.labels, weights, solution.learnable)
    classifier = job.classifier(phase, model, calibration.fit_scale(*judged))
    out_of_fold = calibration.cross_fitted(*judged)
    crossed = metrics.score(out_of_fold, train.labels)
    predictions = calibration.probabilities(logits, classifier.scale)
    scores = metrics.score(predictions, validation.labels) if validation else crossed
    progress = job.state.progress
    evaluation = Evaluation(progress.phase, progress.step, 0.0, scores, crossed)
    candidate = Candidate(classifier, evaluation, predictions, logits)
    return candidate, out_of_fold, solution.learning_curve
