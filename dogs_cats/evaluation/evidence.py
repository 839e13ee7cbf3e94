"""The one body of evidence that a run's thresholds, intervals and promises rest on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dogs_cats.evaluation import bootstrap, intervals, selecting, selective
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.tasks.number import COVERAGE, Number, conformal_margin
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.task import Task

GUESSING = "The model does no better than guessing, so its answers mean little."
_FEWEST_TO_COMPARE, _STANDARD_ERRORS = 10, 2
_STANDARD_ERRORS_OF_SHARES = 3


@dataclass(frozen=True)
class Evidence:
    held_out: HeldOut
    """The predictions that thresholds are set on."""
    doubts: tuple[str, ...] = ()
    """Why they may be too good. Evidence that is in doubt promises nothing."""
    checks: Mapping[str, HeldOut] = field(default_factory=dict)
    """The source's own splits, by name. Each can show a promise to be broken."""

    def test_doubt(self, task: Task) -> str | None:
        """A sentence, if the source's labelled test images do worse than `held_out` beyond noise."""
        test = self.checks.get("test")
        if not test or len(test) < _FEWEST_TO_COMPARE or not self.held_out:
            return None
        for ours, theirs in zip(
            _losses_and_errors(task, test), _losses_and_errors(task, self.held_out), strict=True
        ):
            if ours.mean() > theirs.mean() and _means_differ(
                ours, test.groups, theirs, self.held_out.groups
            ):
                scores = selecting.scores(task, test.probabilities, test.labels, test.groups)
                return (
                    "The source's test images do clearly worse, so expect their score on new photos "
                    f"like them. {scores.line('Test')}"
                )
        return None

    def breach(
        self, share: float, outcomes: Callable[[HeldOut], tuple[np.ndarray, np.ndarray]]
    ) -> str | None:
        """Words for the first of the `checks` that falls short of `share` beyond noise, if any.

        `outcomes` gives two masks: the images that the promise is about, and those that keep it.
        """
        for name, part in self.checks.items():
            concerned, kept = outcomes(part)
            if not concerned.any():
                continue
            kept = kept[concerned]
            effect = intervals.design_effect(kept, np.zeros(len(kept)), part.groups[concerned])
            misses, count = (~kept).sum() / effect, len(kept) / effect
            if selective.chance_by_luck(misses, count, 1 - share) <= selective.RISK:
                return (
                    f"on the source's {name} images it is only {kept.mean():.1%} "
                    f"({kept.sum():,} of {len(kept):,})"
                )
        return None


def gathered(
    validation: HeldOut,
    crossed: HeldOut,
    test: HeldOut | None,
    validation_only: bool,
    own_validation: bool,
) -> Evidence:
    """The evidence in each split's fair predictions. `crossed` are the out-of-fold ones."""
    held_out = validation if validation_only else HeldOut.joined([validation, crossed])
    checks = {"test": test} if test else {}
    if own_validation and validation and crossed and not validation_only:
        checks["validation"] = validation
    return Evidence(held_out, held_out.doubts, checks)


def overrules(task: Task, validation: HeldOut, crossed: HeldOut) -> bool:
    """Whether a source's own validation images must be followed alone.

    They are what the user expects to meet. Cross-validation adds its many images to them only if
    it agrees with them, and has no doubt of its own.
    """
    if len(validation) < _FEWEST_TO_COMPARE or not crossed:
        return False
    if set(crossed.doubts) - set(validation.doubts):
        return True
    if is_more_even(task, validation.labels, crossed.labels):
        return True
    pairs = zip(
        _losses_and_errors(task, validation), _losses_and_errors(task, crossed), strict=True
    )
    return any(
        _means_differ(ours, validation.groups, theirs, crossed.groups) for ours, theirs in pairs
    )


def is_more_even(task: Task, validation: np.ndarray, train: np.ndarray) -> bool:
    """Whether the classes' shares of these labels differ beyond noise, and are more even."""
    if not isinstance(task, OneLabel):
        return False
    found, taught = task.counts(validation), task.counts(train)
    found, taught = found[taught > 0], taught[taught > 0]
    if len(found) < 2 or not found.any():
        return False
    expected, freedom = taught * found.sum() / taught.sum(), len(found) - 1
    chi_square = ((found - expected) ** 2 / expected).sum()
    differ = chi_square > freedom + _STANDARD_ERRORS_OF_SHARES * (2 * freedom) ** 0.5
    return bool(differ and found.var() < expected.var())


def _losses_and_errors(task: Task, part: HeldOut) -> list[np.ndarray]:
    """Each image's loss; and whether its answer is wrong, or by how much if it is a number."""
    predicted, labels = part.probabilities, part.labels
    answers = selecting.held_out_answers(task, predicted, labels, part.groups)
    errors = ~task.are_right(answers, labels) if task.has_confidence else np.abs(answers - labels)
    return [task.losses(predicted, labels), errors.astype(float)]


def _means_differ(
    ours: np.ndarray, our_groups: np.ndarray, theirs: np.ndarray, their_groups: np.ndarray
) -> bool:
    """Whether the means of `ours` and `theirs` differ beyond noise."""
    spread = np.concatenate([ours, theirs]).var()  # a few images may show none of their own

    def variance(values: np.ndarray, groups: np.ndarray) -> float:
        by_group = (np.bincount(groups, values - values.mean()) ** 2).sum() / len(values) ** 2
        return float(max(by_group, spread / len(values)))

    noise = (variance(ours, our_groups) + variance(theirs, their_groups)) ** 0.5
    return bool(abs(ours.mean() - theirs.mean()) > _STANDARD_ERRORS * noise)


def covering_new_groups(task: Task, held_out: HeldOut) -> Task:
    """`task`, with a number's interval wide enough for a group that it has not met.

    Conformal prediction leaves room for one more image with the largest error. Where images come
    in groups, that must be room for one more group.
    """
    sizes = np.bincount(held_out.groups)
    if not isinstance(task, Number) or sizes.max(initial=0) < 2:
        return task
    return task.tuned(
        held_out.probabilities, held_out.labels, bootstrap.usual_size(held_out.groups)
    )


def covering_the_sources_splits(task: Task, evidence: Evidence) -> tuple[Task, str | None]:
    """`task`, with a number's interval widened if it holds too few labels of the source's own splits.

    Also a sentence that says so. No score depends on the interval, so those images stay fair.
    """
    if not isinstance(task, Number):
        return task, None
    note = None
    for name, part in evidence.checks.items():
        if breach := replace(evidence, checks={name: part}).breach(
            COVERAGE, partial(_labels_within_interval, task)
        ):
            errors = task.errors(part.probabilities, part.labels)
            task = replace(task, margin=conformal_margin(errors, bootstrap.usual_size(part.groups)))
            note = (
                f"The interval from `low` to `high` is widened to hold {COVERAGE:.0%} of the {name} "
                f"labels too. Without that, {breach}."
            )
    return task, note


def _labels_within_interval(task: Number, part: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    return np.ones(len(part), bool), task.errors(part.probabilities, part.labels) <= task.margin
