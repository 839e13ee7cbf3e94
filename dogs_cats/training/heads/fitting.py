"""One backbone's head, fitted to some of the training images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import FrozenFormat, Phase
from dogs_cats.data.records import Records
from dogs_cats.evaluation import by_group, calibration, splits
from dogs_cats.evaluation.folds import Folds
from dogs_cats.evaluation.selecting import select
from dogs_cats.models import foreign
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.models.model import Model
from dogs_cats.predictors.cascade import RunPredictor
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.images import Images
from dogs_cats.tasks.pooling import Members
from dogs_cats.tasks.task import Task
from dogs_cats.training import suggestions
from dogs_cats.training.heads import cross_validation
from dogs_cats.training.heads.cross_validation import Solution, Trial
from dogs_cats.training.job import Job

_GAIN_TO_WIDEN = 0.02  # the share of the log loss that a head on more features must save


@dataclass(frozen=True)
class Sample:
    """Training images, with their labels and their folds."""

    images: Images
    labels: np.ndarray
    folds: Folds
    task: Task
    accepted: np.ndarray
    """Whether each label is a model's suggestion."""
    subjects: np.ndarray | None = None
    """Each image's group, if there is one answer for each."""

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def of_all(cls, job: Job, fold_count: int) -> "Sample":
        folds = head_folds(job.records, fold_count, job.config.seed)
        _warn_of_rare_classes(job.records, fold_count, len(folds))
        train = job.records.splits["train"]
        accepted = suggestions.are_accepted(train)
        subjects = train.subjects if job.records.task.pooling else None
        return cls(job.train_images, train.labels, folds, job.records.task, accepted, subjects)

    @property
    def can_teach(self) -> np.ndarray:
        """Whether each image teaches the other folds' heads, and has a say in choices."""
        return suggestions.can_teach(self.accepted, self.folds.numbers)

    def tuned_task(self, out_of_fold: np.ndarray) -> Task:
        return self.task.tuned(out_of_fold[self.can_teach], self.labels[self.can_teach])

    @property
    def guessing_loss(self) -> float:
        """The loss of the best guess that ignores the image, such as the classes' shares."""
        guess = np.tile(self.task.prior(self.labels), (len(self), 1))
        return float(self.task.losses(self.task.floored(guess), self.labels).mean())

    def take(self, rows: np.ndarray) -> "Sample":
        images, folds = self.images.take(rows), self.folds.take(rows)
        subjects = None if self.subjects is None else self.subjects[rows]
        return Sample(images, self.labels[rows], folds, self.task, self.accepted[rows], subjects)

    def losses(self, predicted: np.ndarray, is_weighted: bool) -> np.ndarray:
        """Each image's loss, or with one answer for each group, its share of the group's loss."""
        return by_group.losses(self.task, predicted, self.labels, self.subjects, is_weighted)

    def in_whole_groups(self, rows: np.ndarray) -> np.ndarray:
        """`rows`, and the other photos that their answers are pooled from."""
        if self.subjects is None:
            return rows
        return np.flatnonzero(np.isin(self.subjects, self.subjects[rows]))

    def spread_rows(self, count: int, each_class: int) -> np.ndarray:
        """A random sample of the images that `can_teach`. Every fold has at least one."""
        rows = np.flatnonzero(self.can_teach)
        if self.subjects is not None:
            members = Members.of(self.subjects[rows])
            rows, count = rows[members.firsts], round(count / members.sizes.mean())
        strata, folds = self.task.strata(self.labels)[rows].tolist(), self.folds.numbers[rows]
        digests = self.images.take(rows).digests
        spread = splits.spread_rows(digests, strata, count, each_class)
        missing = np.setdiff1d(folds, folds[spread])
        places = sorted([*spread, *(int((folds == fold).argmax()) for fold in missing)])
        return self.in_whole_groups(rows[places])


def head_folds(records: Records, wanted: int, seed: int) -> Folds:
    """Each training image's fold. One rare class does not lower the number of folds."""
    train, groups = records.splits["train"], records.groups("train")
    if len(set(groups)) < 2:
        raise UserError(
            "All the training images are of one group, or copies of one photo, so cross-validation "
            "could hold none out. Add images of other subjects, or train on all that there are "
            "with data.validation_fraction=0."
        )
    labels = records.task.strata(train.labels).tolist()
    sizes = Counter(label for label, _ in set(zip(labels, groups, strict=True))).most_common()
    count = max(2, min(wanted, sizes[:2][-1][1]))
    return Folds.stratified(train.names, np.array(labels), groups, count, seed)


def _warn_of_rare_classes(records: Records, wanted: int, count: int) -> None:
    train, groups = records.splits["train"], records.groups("train")
    labels = records.task.strata(train.labels).tolist()
    distinct = list({pair: n for n, pair in enumerate(zip(labels, groups, strict=True))}.values())
    photos = sorted(zip(records.task.counts(train.labels[distinct]), records.classes, strict=True))
    if rare := [f"{name} ({size})" for size, name in photos if 0 < size < wanted]:
        warning = (
            f"Too few distinct photos to fill {wanted} folds, so their scores say little: "
            f"{some(rare)}."
        )
        if count < wanted:
            warning += f" There are {count} folds."
        messages.warn(warning)


@dataclass(frozen=True)
class Fitted:
    """What a `head` phase makes: one head, or a cascade of two."""

    predictor: RunPredictor
    out_of_fold: np.ndarray
    learning_curve: list[tuple[int, float]]
    reported: np.ndarray
    """The probabilities that are scored. They are out of fold too, and each fold also uses the
    settings that the other folds would choose, so the choice of settings cannot flatter them."""
    logits: tuple[np.ndarray, np.ndarray] | None = None
    """Those behind `out_of_fold` and behind `reported`, before calibration. A cascade has none."""


@dataclass(frozen=True)
class FittedHead:
    classifier: Classifier
    """Calibrated on the out-of-fold logits."""
    solution: Solution
    out_of_fold: np.ndarray
    """Probabilities for the sample, each from a head and a calibration that did not see it."""
    reported_logits: np.ndarray
    """The logits behind `Fitted.reported`, rescaled to suit the calibration of `classifier`."""

    @property
    def alone(self) -> Fitted:
        head, logits = self.classifier, self.reported_logits
        same = (logits == self.solution.out_of_fold_logits).all(axis=1, keepdims=True)
        others = calibration.probabilities(logits, head.scale, head.task)
        reported = np.where(same, self.out_of_fold, others)
        both = self.solution.out_of_fold_logits, logits
        return Fitted(head, self.out_of_fold, self.solution.learning_curve, reported, both)


def frozen_format(job: Job, phase: Phase, model: Model, sample: Sample) -> FrozenFormat | None:
    return job.extractor.choose_frozen_format(
        model, phase.views, sample.images, phase.frozen_precision
    )


def fit(
    job: Job,
    phase: Phase,
    model: Model,
    frozen_format: FrozenFormat | None,
    sample: Sample,
    prior: np.ndarray | None = None,
    will_be_tuned: bool = False,
) -> FittedHead:
    """`prior` is a kernel to start from, as `cross_validation.solve` takes it."""
    model = model.with_head({})
    phase = phase.model_copy(update={"eval_views": foreign.views_for(model, phase.views)})
    features = unit_length(
        job.extractor.features(model, phase.views, sample.images, True, frozen_format)
    )

    by_width = [features[:, :width] for width in model.backbone.feature_widths]
    solution, scale, out_of_fold, reported_logits = solve(
        job, phase, by_width, sample, prior, will_be_tuned
    )
    kernel = solution.weights["fc.weight"]
    unread = {"fc.weight": np.pad(kernel, ((0, 0), (0, features.shape[1] - kernel.shape[1])))}
    model = model.with_head(solution.weights | unread)
    task = sample.tuned_task(out_of_fold)
    classifier = replace(
        job.classifier(phase, model, scale), frozen_format=frozen_format, task=task
    )
    return FittedHead(classifier, solution, out_of_fold, reported_logits)


def solve(
    job: Job,
    phase: Phase,
    by_width: Sequence[np.ndarray],
    sample: Sample,
    prior: np.ndarray | None = None,
    will_be_tuned: bool = False,
) -> tuple[Solution, float, np.ndarray, np.ndarray]:
    """The best head, its calibration, its out-of-fold probabilities and its reported logits.

    `by_width` holds alternative sets of the sample's features, from the narrowest to the widest.
    """
    labels, task, folds = sample.labels, sample.task, sample.folds
    weights = job.class_weights(phase)
    # A discriminant magnifies faint features, which a gradient phase would soon move.
    stays_frozen = not will_be_tuned and all(each.train == "head" for each in job.config.phases)

    def on_chief() -> tuple[Solution, float, np.ndarray, np.ndarray]:
        found = [
            cross_validation.solve(
                features,
                labels,
                folds.numbers,
                task,
                phase.c_values,
                weights,
                sample.accepted,
                # Validation images score the final head, and suggestions give their labels away.
                final_learns_accepted=not job.records.splits["validation"],
                prior=prior,
                try_discriminant=stays_frozen and len(phase.c_values) > 1,
                subjects=sample.subjects,
            )
            for features in by_width
        ]
        best = found[_chosen_width([each.log_loss for each in found])]
        calibrated = calibration.calibrate(
            best.out_of_fold_logits, labels, task, folds.groups, weights, best.learnable
        )
        logits = _by_other_folds(found, best, calibrated.choice, sample, weights)
        return replace(best, trials=()), calibrated.choice, calibrated.held_out, logits

    # On the chief alone, since another machine's arithmetic could give a slightly other head.
    return job.devices.hosts.from_chief(on_chief)


def _by_other_folds(
    by_width: list[Solution],
    best: Solution,
    scale: float,
    sample: Sample,
    class_weights: np.ndarray | None,
) -> np.ndarray:
    """Each fold's logits by the setting and the width that the others choose, to be used at `scale`."""
    if not best.trials:
        return best.out_of_fold_logits

    def choose(among: np.ndarray) -> Trial:
        bests = [
            min(each.trials, key=lambda trial: trial.loss_to_choose_by(among)) for each in by_width
        ]
        return bests[_chosen_width([trial.loss(among) for trial in bests])]

    def predict(trial: Trial, own: np.ndarray) -> np.ndarray:
        if trial.logits is best.out_of_fold_logits:
            return trial.logits[own]
        if sample.subjects is not None:  # one pooling is calibrated for all the folds
            return _spread_like(trial.logits, best.out_of_fold_logits)[own]
        usable = best.learnable & ~own
        own_scale = calibration.fit_scale(
            trial.logits, sample.labels, sample.task, class_weights, usable
        )
        return trial.logits[own] * (own_scale / scale)

    return select(sample.folds, choose, predict).held_out


def _spread_like(logits: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Moved and stretched to the mean and the deviation of `others`. No label has a say."""
    ours, theirs = (each - each.mean(axis=0) for each in (logits, others))
    return others.mean(axis=0) + ours * (theirs.std() / max(ours.std(), 1e-12))


def _chosen_width(losses: list[float]) -> int:
    """The index of the head to keep. `losses` go from the narrowest head to the widest."""
    best = 0
    for place, loss in enumerate(losses):
        if loss < (1 - _GAIN_TO_WIDEN) * losses[best]:
            best = place
    return best
