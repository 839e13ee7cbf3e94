"""The head solver: a linear head on frozen features, its kind and strength cross-validated."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dogs_cats.base import messages, signals
from dogs_cats.evaluation import by_group, calibration
from dogs_cats.models.arithmetic import head_logits
from dogs_cats.models.model import Arrays
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.pooling import Members
from dogs_cats.tasks.task import Task
from dogs_cats.training import suggestions
from dogs_cats.training.heads import discriminant, multiple_instance
from dogs_cats.training.heads.regression import Block, Map, Regression, all_cores

_BLOCK_ROWS = 1024
_ENOUGH_TO_CHOOSE = 10_000  # held-out images; more folds would not change which C wins
_FEWEST_PRODUCTS_TO_SHARE = 4e6  # with fewer, handing work to threads takes longer than doing it
_PRIOR_WEIGHTS = (0.5, 1.0)  # the deviation of the logits that a prior alone gives
_UNJUDGED_PRIOR_WEIGHT = 1.0  # for one image of each class, which cannot compare weights
_LUCKY_NATS = 1.5  # what a meaningless prior saves of the summed log loss, about one time in twenty
_GAIN_TO_CHANGE_KIND = 0.05  # the share of the log loss that another kind of head must save
_ABSENT_SHARE = 1e-9  # of a class with no image to learn from
Fit = tuple[np.ndarray, np.ndarray]  # a kernel and a bias


class Setting(NamedTuple):
    """What cross-validation chooses."""

    c: float
    prior_weight: float = 0.0
    """Zero if there is no prior, or if it does not help."""
    is_discriminant: bool = False
    """Linear discriminant analysis in place of logistic regression. It has no use for `c`."""
    baseline: int | None = None
    """If set, it learns from each group's telling photos alone. See `multiple_instance.picked`."""

    def __str__(self) -> str:
        if self.is_discriminant:
            return "linear discriminant analysis"
        start = ", starting from the class names" if self.prior_weight else ""
        if self.baseline is not None:
            start = ", learning from each group's most telling photos"
        return f"the regularisation: C = {self.c:g}{start}"


@dataclass(frozen=True)
class Trial:
    """The heads of one setting, each on the fold that it was fitted without."""

    logits: np.ndarray
    losses: np.ndarray
    """Each image's calibrated log loss. NaN where there is none to judge."""
    image_weights: np.ndarray
    setting: Setting

    def loss(self, among: np.ndarray | bool = True) -> float:
        rows = ~np.isnan(self.losses) & among
        if not rows.any():
            return np.inf
        return float(np.average(self.losses[rows], weights=self.image_weights[rows]))

    def loss_to_choose_by(self, among: np.ndarray | bool = True) -> float:
        """`loss`, with a handicap, so that luck alone seldom replaces the plain regression."""
        loss, count = self.loss(among), np.count_nonzero(~np.isnan(self.losses) & among)
        if self.setting.is_discriminant or self.setting.baseline is not None:
            return loss / (1 - _GAIN_TO_CHANGE_KIND)
        if self.setting.prior_weight and count:
            return loss + min(_LUCKY_NATS / count, loss / 2)
        return loss


@dataclass(frozen=True)
class Solution:
    weights: Arrays
    """`fc.weight` and `fc.bias`."""
    setting: Setting
    out_of_fold_logits: np.ndarray
    learnable: np.ndarray
    """False for an image whose logits say nothing of the head: its class is in no other fold, or
    its label is a model's suggestion, or the head takes it to show nothing of its group's label."""
    learning_curve: list[tuple[int, float]]
    """Training images and the held-out log loss that they gave, for about half and for all."""
    trials: Sequence[Trial] = ()
    """One for each setting. Empty for so many images that the choice involves next to no luck."""
    fold_heads: dict[int, Arrays] = field(default_factory=dict)
    """For each fold, the `weights` that were fitted without it."""

    @property
    def c(self) -> float:
        return self.setting.c

    @property
    def prior_weight(self) -> float:
        return self.setting.prior_weight

    @property
    def log_loss(self) -> float:
        return self.learning_curve[-1][1]


def solve(
    features: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    task: Task,
    c_values: tuple[float, ...],
    class_weights: np.ndarray | None,
    accepted: np.ndarray | None = None,
    final_learns_accepted: bool = True,
    prior: np.ndarray | None = None,
    try_discriminant: bool = False,
    subjects: np.ndarray | None = None,
) -> Solution:
    """Chooses C by the calibrated log loss of out-of-fold predictions, then fits on everything.

    Images with an `accepted` suggestion for a label are predicted, but teach no fold's head.
    `prior` is a kernel, [classes, width], of any scale, for the first `width` features. The head
    is shrunk towards it, by a weight that is chosen along with C and may be zero.

    With one label for each image, `class_weights` shift the logits and do not weight the fit: a
    head that separates all its training images is barely moved by their weights.

    Given each image's group in `subjects`, heads are judged by their pooled answers for the groups.
    """
    accepted = np.zeros(len(labels), bool) if accepted is None else accepted
    with all_cores(features.size * len(task.classes) > _FEWEST_PRODUCTS_TO_SHARE) as spread:
        data = _Features(
            features, labels, folds, accepted, task, class_weights, spread, prior, subjects
        )
        numbers, settings = list(data.rows), data.settings(sorted(c_values), try_discriminant)
        sizes = [data.can_teach[rows].sum() for rows in data.rows.values()]
        enough = np.cumsum(sizes) >= _ENOUGH_TO_CHOOSE
        choosing_folds = numbers[: enough.argmax() + 1] if enough.any() else numbers
        halved = choosing_folds if len(numbers) > 2 else []
        others = {fold: numbers[at + 1 :] + numbers[:at] for at, fold in enumerate(numbers)}
        half = (len(numbers) - 1) // 2
        halves = {fold: others[fold][:half] for fold in halved}
        fit_count = len(choosing_folds) * (len(settings) - 1) + len(numbers) + len(halved) + 1
        with messages.progress("Solving the head", fit_count, "fits") as advance:
            paths = {fold: data.fits(others[fold], settings, advance) for fold in choosing_folds}
            trials, losses, judged = [], [], []
            for n, setting in enumerate(settings):
                fits = {fold: paths[fold][n] for fold in choosing_folds}
                trial = data.trial(data.shifted_folds(fits, setting, others), setting)
                losses.append(trial.loss())
                judged.append(trial.loss_to_choose_by())
                if choosing_folds == numbers:
                    trials.append(trial)
            best = int(np.argmin(judged))
            chosen = settings[best]

            def fit(trained_on: Sequence[int]) -> Fit:
                return data.fits(trained_on, [chosen], advance)[0]

            fits = {
                fold: paths[fold][best] if fold in paths else fit(others[fold]) for fold in numbers
            }
            on_half = data.shifted_folds(
                {fold: fit(halves[fold]) for fold in halved}, chosen, halves
            )
            final = fit(numbers)
            if final_learns_accepted and not data.can_teach.all():
                final = data.with_suggestions(final, chosen, advance)
            final = data.shifted_final(final, chosen, fits)
            fits = data.shifted_folds(fits, chosen, others)

        per_fold = int(data.can_teach.sum()) / len(numbers)
        curve = [(round(per_fold * half), data.trial(on_half, chosen).loss())] if halved else []
        curve.append((round(per_fold * (len(numbers) - 1)), losses[best]))
        logits = trials[best].logits if trials else data.out_of_fold(fits)
    head, heads = data.head(final), {fold: data.head(fit) for fold, fit in fits.items()}
    return Solution(
        head, chosen, logits, data.usable_for_calibration(logits, chosen), curve, trials, heads
    )


class _Features:
    """One copy of the features, standardised and in blocks, which every fit shares."""

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        folds: np.ndarray,
        accepted: np.ndarray,
        task: Task,
        class_weights: np.ndarray | None,
        spread: Map,
        prior: np.ndarray | None,
        subjects: np.ndarray | None,
    ) -> None:
        self._subjects = None if subjects is None else Members.of(subjects).numbers
        self._labels, self._task, self._map = labels, task, spread
        self._class_weights = class_weights
        self._weights = self._task.image_weights(class_weights, labels)
        self._has_one_label = isinstance(task, OneLabel)
        self._shifts_to_balance = self._has_one_label and class_weights is not None
        self.can_teach = can_teach = suggestions.can_teach(accepted, folds)
        # Accepted suggestions came from a model that knew the person's labels. If the heads must
        # learn from suggestions, they cannot predict those labels fairly.
        self._given_away = ~accepted & accepted[can_teach].any()
        self.learnable = np.zeros(len(labels), bool)
        self.learnable[can_teach] = task.learnable(labels[can_teach], folds[can_teach])
        self._only_prior_can_be_judged = prior is not None and task.are_mostly_alone(
            labels[can_teach], folds[can_teach]
        )
        if self._only_prior_can_be_judged:
            self.learnable = can_teach

        # One shift and one factor for all, so that C means the same for any network.
        self.centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.rows: dict[int, np.ndarray] = {}
        self._teaching: dict[int, list[Block]] = {}
        self._blocks: dict[int, list[Block]] = {}
        for fold in np.unique(folds).tolist():
            first, rest = (
                np.flatnonzero((folds == fold) & part) for part in (can_teach, ~can_teach)
            )
            self.rows[fold] = np.concatenate([first, rest])
            self._teaching[fold] = self._blocks_of(features, first)
            self._blocks[fold] = self._teaching[fold] + self._blocks_of(features, rest)
        centred = [block.features for blocks in self._blocks.values() for block in blocks]
        squares = sum(float(np.vdot(each, each)) for each in centred)
        self.spread = np.float32(max((squares / len(labels)) ** 0.5, 1e-6))
        for each in centred:
            each /= self.spread
        self._prior = None if prior is None else self._standardised(prior, centred)

    def _standardised(self, prior: np.ndarray, centred: list[np.ndarray]) -> np.ndarray:
        """[width, classes], with logits whose deviation is 1. No label has a say in it."""
        kernel = np.zeros((len(self.centre), len(prior)), np.float32)
        kernel[: prior.shape[1]] = self._task.evidence(prior).T[: len(kernel)]
        squares = sum(float(np.square(each @ kernel).sum()) for each in centred)
        deviation = (squares / len(self._labels) / len(prior)) ** 0.5
        return kernel / deviation if deviation > 0 else kernel

    def _blocks_of(self, features: np.ndarray, rows: np.ndarray) -> list[Block]:
        return [self._block(features, part) for part in _parts(rows)]

    def _block(self, features: np.ndarray, rows: np.ndarray) -> Block:
        signals.check()
        weights = np.ones(len(rows)) if self._shifts_to_balance else self._weights[rows]
        subjects = None if self._subjects is None else self._subjects[rows]
        centred = features[rows] - self.centre
        return Block(centred, self._labels[rows], weights.astype(np.float32), subjects)

    def settings(self, c_values: Sequence[float], try_discriminant: bool) -> list[Setting]:
        if self._only_prior_can_be_judged:
            return [Setting(c_values[0]), Setting(c_values[0], _UNJUDGED_PRIOR_WEIGHT)]
        found = [Setting(c) for c in c_values]
        if self._prior is not None:
            found += [Setting(c, weight) for weight in _PRIOR_WEIGHTS for c in c_values]
        sizes = int(self.can_teach.sum()), len(self._task.classes)
        if try_discriminant and self._has_one_label and discriminant.is_worth_trying(*sizes):
            found.append(Setting(math.inf, is_discriminant=True))
        return found + [Setting(c, baseline=each) for each in self._baselines() for c in c_values]

    def _baselines(self) -> list[int]:
        """None unless classes are given to groups of several photos."""
        if self._subjects is None or not self._task.has_confidence:
            return []
        members, blocks = Members.of(self._subjects), self._teaching.values()
        if members.sizes.max() < 2:
            return []
        first = self._first_head([block for own in blocks for block in own], signals.check)
        logits = self.out_of_fold(dict.fromkeys(self.rows, first))
        return multiple_instance.baselines(self._task, logits, self._labels, members)

    def _first_head(self, blocks: list[Block], on_step: Callable[[], object]) -> Fit:
        return Regression(blocks, self._task, self._map).fit(multiple_instance.FIRST_C, on_step)

    def usable_for_calibration(self, logits: np.ndarray, setting: Setting) -> np.ndarray:
        """The images on which the `logits` of that setting can be calibrated."""
        if setting.baseline is None or self._subjects is None:
            return self.learnable
        members = Members.of(self._subjects)
        return (
            self.learnable
            & multiple_instance.picked(logits, self._labels, members, setting.baseline)[0]
        )

    def fits(
        self, folds: Sequence[int], settings: Sequence[Setting], advance: Callable[[int], None]
    ) -> list[Fit]:
        """One for each setting, before any shift."""
        blocks = [block for fold in folds for block in self._teaching[fold]]
        if not blocks:
            advance(len(settings))
            kernel = np.zeros((len(self.centre), len(self._task.classes)), np.float32)
            return [(kernel, kernel[0])] * len(settings)
        # Such a fold's head would only learn never to answer the classes that are held out.
        keeps_prior = self._only_prior_can_be_judged and len(folds) < len(self.rows)
        fits, fitted = [], self._fitted(blocks, settings, lambda: advance(0))
        for setting, (kernel, bias) in zip(settings, fitted, strict=True):
            if keeps_prior and setting.prior_weight and self._prior is not None:
                fits.append((setting.prior_weight * self._prior, np.zeros_like(bias)))
            else:
                fits.append((kernel, bias))
            advance(1)
        return fits

    def _fitted(
        self, blocks: list[Block], settings: Sequence[Setting], on_step: Callable[[], object]
    ) -> Iterator[Fit]:
        kinds = groupby(settings, lambda s: (s.is_discriminant, s.prior_weight, s.baseline))
        for (is_discriminant, weight, baseline), alike in kinds:
            if is_discriminant:
                features = np.concatenate([block.features for block in blocks])
                labels = np.concatenate([block.labels for block in blocks])
                yield discriminant.fit(features, labels, len(self._task.classes))
                continue
            prior = weight * self._prior if weight and self._prior is not None else None
            taught = blocks
            if baseline is not None:
                taught = multiple_instance.of_blocks(
                    blocks, self._first_head(blocks, on_step), baseline
                )
            regression = Regression(taught, self._task, self._map, prior)
            for setting in alike:
                yield regression.fit(setting.c, on_step)

    def with_suggestions(
        self, without: Fit, setting: Setting, advance: Callable[[int], None]
    ) -> Fit:
        """A fit to all the images, whose logits are no larger than those of the fit `without`.

        Suggestions agree with a model, so they would make it surer than its calibration expects.
        """
        blocks = [block for own in self._blocks.values() for block in own]
        ((kernel, bias),) = self._fitted(blocks, [setting], lambda: advance(0))
        before, after = (
            sum(float(np.square(block.features @ each).sum()) for block in blocks)
            for each in (without[0], kernel)
        )
        factor = (before / after) ** 0.5 if 0 < before < after else 1.0
        return factor * kernel, factor * bias

    def shifted_folds(
        self, fits: dict[int, Fit], setting: Setting, trained_on: Mapping[int, Sequence[int]]
    ) -> dict[int, Fit]:
        """Each fold's fit, calibrated on the other folds and then shifted, if it needs a shift."""
        if not fits or not self._needs_shift(setting):
            return fits
        logits = self.out_of_fold(fits)
        scales = {fold: self._scale(logits, set(fits) - {fold}) for fold in fits}
        return {
            fold: self._shifted(fit, setting, scales[fold], trained_on[fold])
            for fold, fit in fits.items()
        }

    def shifted_final(self, final: Fit, setting: Setting, fold_fits: dict[int, Fit]) -> Fit:
        if not self._needs_shift(setting):
            return final
        scale = self._scale(self.out_of_fold(fold_fits), fold_fits)
        return self._shifted(final, setting, scale, self.rows)

    def _needs_shift(self, setting: Setting) -> bool:
        # With telling photos alone, it is the pooling that balances the classes.
        return setting.is_discriminant or (self._shifts_to_balance and setting.baseline is None)

    def _scale(self, logits: np.ndarray, folds: Container[int]) -> float:
        usable = np.zeros(len(logits), bool)
        for fold, rows in self.rows.items():
            usable[rows] = self.learnable[rows] if fold in folds else False
        return calibration.fit_scale(logits, self._labels, self._task, usable=usable)

    def _shifted(self, fit: Fit, setting: Setting, scale: float, trained_on: Iterable[int]) -> Fit:
        """Bayes' rule: adding log w to a calibrated logit makes that class w times as likely."""
        shift = np.zeros(len(self._task.classes), np.float32)
        if setting.is_discriminant:
            rows = np.concatenate([self.rows[fold] for fold in trained_on])
            counts = self._task.counts(self._labels[rows[self.can_teach[rows]]])
            shift += np.log(np.maximum(counts / max(counts.max(), 1), _ABSENT_SHARE))
        if self._class_weights is not None:
            shift += np.log(self._class_weights)
        return scale * fit[0], scale * fit[1] + shift

    def head(self, fit: Fit) -> Arrays:
        """For features that are not standardised."""
        weight = np.ascontiguousarray(fit[0].T) / self.spread
        return {"fc.weight": weight, "fc.bias": fit[1] - weight @ self.centre}

    def logits(self, fold: int, fit: Fit) -> np.ndarray:
        def of_block(block: Block) -> np.ndarray:
            signals.check()
            return head_logits(block.features, *fit, unit_features=False)

        return np.concatenate(list(self._map(of_block, self._blocks[fold])))

    def out_of_fold(self, fits: dict[int, Fit]) -> np.ndarray:
        logits = np.zeros((len(self._labels), len(self._task.classes)), np.float32)
        for fold, fit in fits.items():
            logits[self.rows[fold]] = self.logits(fold, fit)
        logits[self._given_away] = 0
        return logits

    def trial(self, fits: dict[int, Fit], setting: Setting) -> Trial:
        rows = np.concatenate([self.rows[fold] for fold in fits])
        rows, everything = rows[self.learnable[rows]], self.out_of_fold(fits)
        logits, labels = everything[rows], self._labels[rows]
        usable = self.usable_for_calibration(everything, setting)[rows]
        scale = calibration.fit_scale(logits, labels, self._task, self._class_weights, usable)
        losses = np.full(len(self._labels), np.nan)
        if self._subjects is not None:
            predicted = calibration.probabilities(logits, scale, self._task)
            pooled_by = self._subjects[rows], self._class_weights is not None
            losses[rows] = by_group.losses(self._task, predicted, labels, *pooled_by)
            return Trial(everything, losses, self._weights, setting)
        for part in _parts(np.arange(len(rows))):
            signals.check()
            predicted = calibration.probabilities(logits[part], scale, self._task)
            losses[rows[part]] = self._task.losses(predicted, labels[part])
        return Trial(everything, losses, self._weights, setting)


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // _BLOCK_ROWS)) if len(rows) else []
