"""Chooses and calibrates the pooling of a group's photos, on held-out predictions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dogs_cats.base import signals
from dogs_cats.evaluation import calibration, selecting
from dogs_cats.evaluation.folds import Folds, Groups
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.selecting import Selection, select
from dogs_cats.tasks import class_weights
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.pooling import Members, Pooling
from dogs_cats.tasks.scores import Scores
from dogs_cats.tasks.task import Task

_FEWEST_TO_CALIBRATE = 8  # groups; with fewer, only the kind of pooling is chosen
_MOST_BASELINES, _FOLDS = 2, 10
_MOST_LOGITS, _FEWEST_SAMPLED = 100_000, 1000  # a sample of that size is enough to choose on
_SHIFT_PENALTY, _LEAST_SCALE = 0.02, 1e-4
_MOST_STEPS, _MOST_HALVINGS, _NEAR_ENOUGH = 30, 10, 1e-4


@dataclass(frozen=True)
class Answers:
    """Held-out predictions for photos, of which each group's make one answer."""

    task: Task
    predicted: np.ndarray
    photo_labels: np.ndarray
    members: Members
    is_weighted: bool = False
    """Whether every class counts equally."""

    @property
    def labels(self) -> np.ndarray:
        return self.photo_labels[self.members.firsts]

    @cached_property
    def _options(self) -> dict[Pooling, np.ndarray]:
        """Each kind of pooling, with the groups' logits by it. No label has a say in them."""
        logits, kinds = self.task.logits_of(self.predicted.astype(float)), [Pooling()]
        if self.members.sizes.max(initial=0) > 1:
            if self.task.multi_label or len(self.task.classes) != 2:  # of two, one is the baseline
                kinds.append(Pooling("max"))
            if isinstance(self.task, OneLabel):  # most photos of any group look like the baseline
                counts = self.task.counts(logits.argmax(axis=1))
                commonest = np.argsort(-counts, kind="stable")[:_MOST_BASELINES]
                kinds += [Pooling("max", baseline) for baseline in commonest.tolist()]
        return {kind: kind.combined(logits, self.members) for kind in kinds}

    def by(self, pooling: Pooling) -> np.ndarray:
        """Each group's prediction."""
        combined = self._options[Pooling(pooling.kind, pooling.baseline)]
        return pooling.calibrated(self.task, combined)

    def best(self, among: np.ndarray | None = None) -> Pooling:
        """The calibrated pooling with the least loss on the groups of that mask, or on all.

        Each number that is fitted costs a share of the loss, as in Akaike's final prediction error,
        so luck alone seldom replaces the mean.
        """
        task, rows = self.task, np.arange(len(self.labels))
        rows = rows if among is None else rows[among]
        if not len(rows):
            return Pooling()
        most = max(_FEWEST_SAMPLED, _MOST_LOGITS // self.predicted.shape[1])
        rows = rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]
        labels = self.labels[rows]
        by_class = class_weights.balanced(task.counts(labels)) if self.is_weighted else None
        weights = task.image_weights(by_class, labels)
        found = list(self._options)
        if len(rows) >= _FEWEST_TO_CALIBRATE:
            scale = calibration.fit_scale(self._options[Pooling()][rows], labels, task, by_class)
            found.append(Pooling(scale=scale))
            for kind, logits in self._options.items():
                found.append(_calibrated(kind, logits[rows], labels, weights, task))

        def loss_to_choose_by(pooling: Pooling) -> float:
            losses = task.losses(self.by(pooling)[rows], labels)
            fitted = len(pooling.shift) / task.choices
            fitted += [pooling.scale != 1, pooling.kind == "max"].count(True)
            return float(np.average(losses, weights=weights)) * (1 + 2 * fitted / len(rows))

        return min(found, key=loss_to_choose_by)

    def selected(self, together: Groups, usable: np.ndarray | None = None) -> Selection[Pooling]:
        """The best pooling, and each group's fair prediction. Both arguments are by photo."""
        firsts = self.members.firsts
        # Stratified, or a fold that is rich in one class would get a shift against that class.
        names, strata = list(map(str, range(len(firsts)))), self.task.strata(self.labels)
        folds = Folds.stratified(names, strata, np.asarray(together)[firsts], _FOLDS, seed=0)
        may_choose = np.ones(len(firsts), bool) if usable is None else usable[firsts]
        return select(
            folds, lambda among: self.best(among & may_choose), lambda one, own: self.by(one)[own]
        )


def _calibrated(
    kind: Pooling, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, task: Task
) -> Pooling:
    """That `kind` of pooling, with the scale and shifts of the least loss, by Newton's method.

    The labels are smoothed as in `calibration.fit_scale`.
    """
    targets, weights = (
        task.smoothed_targets(labels, 1 / (len(labels) + 2)),
        weights / weights.mean(),
    )

    def loss(scale: float, shift: np.ndarray) -> float:
        penalty = _SHIFT_PENALTY / 2 * shift @ shift
        return float(weights @ task.loss(scale * logits + shift, targets) + penalty)

    scale, shift = 1.0, np.zeros(logits.shape[1])
    least = loss(scale, shift)
    for _ in range(_MOST_STEPS):
        signals.check()
        now, slopes_by = scale * logits + shift, logits
        errors, curvature = weights[:, None] * task.slope(now, targets), np.ones(logits.shape)
        if task.has_confidence:
            curvature = task.link(now) * (1 - task.link(now)) + 1e-6
        if isinstance(task, OneLabel):  # a bound on softmax's curvature, and exact for two classes
            slopes_by = logits - (task.link(now) * logits).sum(axis=1, keepdims=True)
            curvature = 2 * curvature
        curvature = weights[:, None] * curvature
        # The shifts depend on each other only through the scale, so they are eliminated one by one.
        own, mixed = curvature.sum(axis=0) + _SHIFT_PENALTY, (curvature * slopes_by).sum(axis=0)
        by_shift = errors.sum(axis=0) + _SHIFT_PENALTY * shift
        by_scale = (errors * slopes_by).sum() - (mixed * by_shift / own).sum()
        firmness = (curvature * slopes_by**2).sum() - (mixed**2 / own).sum()
        scale_step = max(-by_scale / max(firmness, 1e-9), _LEAST_SCALE - scale)
        shift_step = -(by_shift + mixed * scale_step) / own
        for share in 0.5 ** np.arange(_MOST_HALVINGS):
            if (new := loss(scale + share * scale_step, shift + share * shift_step)) < least:
                break
        else:
            break
        scale, shift = scale + share * scale_step, shift + share * shift_step
        gain, least = least - new, new
        if gain < _NEAR_ENOUGH:
            break
    return replace(kind, scale=float(scale), shift=tuple(shift.tolist()))


def losses(
    task: Task,
    predicted: np.ndarray,
    labels: np.ndarray,
    subjects: np.ndarray | None,
    is_weighted: bool = False,
) -> np.ndarray:
    """Each photo's loss, or with a pooling its share of its group's, to choose a model by.

    Their mean is the mean loss of an answer.
    """
    if not task.pooling or subjects is None or not len(labels):
        return task.losses(predicted, labels)
    members = Members.of(subjects)
    answers = Answers(task, predicted, labels, members, is_weighted)
    of_groups = task.losses(answers.by(answers.best()), answers.labels)
    return (of_groups * members.sizes.mean() / members.sizes)[members.numbers]


def scores(
    task: Task,
    predicted: np.ndarray,
    labels: np.ndarray,
    groups: Groups,
    subjects: np.ndarray | None,
) -> Scores:
    """The photos' scores; or with a pooling the groups', each pooled as the other folds chose."""
    if not task.pooling or subjects is None:
        return selecting.scores(task, predicted, labels, groups)
    answers = Answers(task, predicted, labels, Members.of(subjects))
    together = np.asarray(groups)[answers.members.firsts]
    pooled = answers.selected(groups).held_out
    return selecting.scores(task.untuned(), pooled, answers.labels, together).of_groups()


def settled(
    task: Task, photos: HeldOut, fair: HeldOut, is_weighted: bool = False
) -> tuple[Task, HeldOut]:
    """`task` with the pooling and thresholds that the `fair` ones among the `photos` choose.

    The photos come back `pooled`: the fair ones by a choice in which their group had no say.
    """
    task = replace(task, pooling=Pooling())
    if not fair:
        return task, photos.with_pooled(task)
    answers = Answers(task, fair.probabilities, fair.labels, fair.members, is_weighted)
    learnable = fair.is_validation | task.learnable(fair.labels, fair.groups)
    chosen = answers.selected(fair.groups, learnable)
    task = replace(task, pooling=chosen.choice).tuned(chosen.held_out, answers.labels)
    of_fair = dict(zip(fair.answer_keys, chosen.held_out[answers.members.numbers], strict=True))
    pooled = photos.with_pooled(task).pooled
    assert pooled is not None
    rows = [of_fair.get(key, own) for key, own in zip(photos.answer_keys, pooled, strict=True)]
    return task, replace(photos, pooled=np.array(rows))
