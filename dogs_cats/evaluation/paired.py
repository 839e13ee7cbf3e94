"""Two models on the same images, which shows a difference far sooner than two intervals do."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dogs_cats.evaluation import bootstrap, selecting, weighted
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.weighted import Answered
from dogs_cats.tasks import metrics
from dogs_cats.tasks.scores import figure

FEWEST_IMAGES = 10
_FLIPS = 1999
_MOST_GAPS = 1000
_ONE_SIDE = 0.025


@dataclass(frozen=True)
class Difference:
    count: int
    metric: str
    scores: tuple[float, float]
    difference: float
    """New less old."""
    interval: tuple[float, float]

    def verdict(self, unit: str = "images") -> str:
        (low, high), shown = self.interval, figure(self.metric)
        is_better = (high < 0) == (self.metric in metrics.LOWER_IS_BETTER)
        finding = f"{'better' if is_better else 'worse'}, beyond noise"
        return (
            f"{finding if low > 0 or high < 0 else 'within noise'}. Its {shown.name} differs by "
            f"{shown.text(self.difference, True)} (95% interval {shown.text(low, True)} to "
            f"{shown.text(high, True)}) on the {self.count:,} {unit}"
        )


def difference(old: Scored, new: Scored) -> Difference:
    """The new score less the old, in the new run's metric or else the old one's.

    Both runs must have the same images, in the same order.

    Each end of the interval allows for a group, not in the sample, on which only one model is wrong.
    Where there is an exact test, the interval also holds 0 unless that test rules it out.
    """
    metric = new.task.metric or old.task.judged_by
    before, after = _Model.of(old, metric, new), _Model.of(new, metric, old)
    scores, count = (before.score, after.score), len(new.predictions)
    if not np.isfinite(scores).all():
        return Difference(count, metric, scores, np.nan, (np.nan, np.nan))
    sample = bootstrap.Bootstrap(after.answered, new.predictions.groups)
    new_errs, old_errs = _gaps(metric, after, before, sample), -_gaps(metric, before, after, sample)
    if metric in metrics.LOWER_IS_BETTER:
        low, high = bootstrap.ends(old_errs, new_errs)
    else:
        low, high = bootstrap.ends(new_errs, old_errs)
    first, second = (weighted.of_each_image(metric, each.answered) for each in (before, after))
    if first is not None and second is not None:
        gaps = np.bincount(sample.groups, second - first)
        if np.count_nonzero(gaps) > _MOST_GAPS:  # pools of groups give an exact test too
            gaps = np.bincount(sample.units, second - first)
        if _sign_flip_p_value(gaps) > _ONE_SIDE:
            low, high = min(low, 0.0), max(high, 0.0)
    gap = after.score - before.score
    return Difference(count, metric, scores, gap, (min(low, gap), max(high, gap)))


@dataclass(frozen=True)
class _Model:
    answered: Answered
    classes: np.ndarray | None
    """The classes that its score is a mean over."""
    score: float

    @classmethod
    def of(cls, own: Scored, metric: str, other: Scored) -> "_Model":
        """A run answers as it always does, whatever the metric."""
        predicted, labels = own.predictions.probabilities, own.predictions.labels
        answers = selecting.answers_to_score(own.task, predicted, labels, own.predictions.groups)
        task = replace(own.task, metric=metric)
        answered = Answered(task, predicted, answers, labels)
        classes = weighted.counted_classes(metric, answered)
        if classes is not None and metric == "f1" and not task.multi_label:
            # A class that only this run has would add an F1 of 0 to its mean, for one wrong answer.
            shared = np.isin(task.classes, other.task.classes) | (task.counts(labels) > 0)
            classes = classes & shared
            score = metrics.f1(answered.called()[:, classes], answered.targets()[:, classes])
        else:
            score = task.score_answers(predicted, answers, labels).figures()[metric]
        return cls(answered, classes, score)


def _gaps(metric: str, erring: _Model, other: _Model, sample: bootstrap.Bootstrap) -> np.ndarray:
    """Draws of the first score less the second, with an imagined group that the first gets wrong."""
    mistakes = sample.mistakes(metric, erring.answered)
    unchanged = mistakes._replace(answered=other.answered.take(mistakes.rows))
    first = sample.draws(metric, erring.answered, mistakes, erring.classes)
    second = sample.draws(metric, other.answered, unchanged, other.classes)
    shared = min(len(first), len(second))
    return first[:shared] - second[:shared]


def _sign_flip_p_value(gaps: np.ndarray) -> float:
    """The one-sided p-value of the gaps' total, if each were as likely to have either sign.

    Gaps of one size give McNemar's exact test. Other gaps have their signs flipped at random.
    """
    gaps = gaps[gaps != 0]
    if len(np.unique(np.abs(gaps))) <= 1:
        fewer = int(min((gaps > 0).sum(), (gaps < 0).sum()))
        return sum(math.comb(len(gaps), n) for n in range(fewer + 1)) / 2 ** len(gaps)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_FLIPS, len(gaps)))
    as_far = signs @ gaps >= abs(gaps.sum()) * (1 - 1e-9)
    return float((1 + as_far.sum()) / (1 + _FLIPS))
