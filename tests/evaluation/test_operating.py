"""The specificity at exactly a sensitivity, and its interval."""

from statistics import NormalDist

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from dogs_cats.evaluation.intervals import Estimate
from dogs_cats.evaluation.operating import specificity_at


def patients(seed, count, size=1):
    """A third are ill, and score 2.5 deviations higher. A patient's photos share most of their noise."""
    random, groups = np.random.default_rng(seed), np.arange(count * size) // size
    has = groups % 3 == 0
    noise = 0.9**0.5 * random.normal(size=count)[groups] + 0.1**0.5 * random.normal(size=len(has))
    return 2.5 * has + noise, has, groups


@pytest.mark.parametrize("decimals", [9, 1, 0])
@pytest.mark.parametrize("share", [0.5, 0.93, 0.999])
def test_it_lies_on_scikit_learns_curve_with_and_without_ties(decimals, share):
    scores, has, groups = patients(0, 111)
    alarms, found, _ = roc_curve(has, scores.round(decimals), drop_intermediate=False)
    value, (low, high) = specificity_at(share, scores.round(decimals), has, groups)
    assert value == pytest.approx(1 - np.interp(share, found, alarms)) and low <= value <= high


def test_a_sensitivity_that_is_met_exactly_takes_no_further_false_alarms():
    has = np.array([True] * 7 + [False] * 2 + [True] * 18 + [False] * 2)
    assert specificity_at(0.28, -np.arange(29.0), has, np.arange(29)).value == 1  # 0.28 * 25 > 7


def test_equal_scores_are_guessing_and_one_class_has_no_figure():
    has, groups = np.arange(50) < 20, np.arange(50)
    assert specificity_at(0.9, np.ones(50), has, groups).value == pytest.approx(0.1)
    assert specificity_at(0.9, np.ones(50), np.ones(50, bool), groups) == Estimate()


def test_copies_of_a_photo_do_not_narrow_the_interval_and_order_does_not_matter():
    scores, has, groups = patients(1, 300)
    alone, rows = specificity_at(0.9, scores, has, groups), np.tile(np.arange(300), 5)[::-1]
    copied = specificity_at(0.9, scores[rows], has[rows], 299 - groups[rows])
    assert copied.ends == pytest.approx(alone.ends)


def test_the_interval_holds_the_truth_for_patients_with_several_photos():
    truth = NormalDist().cdf(2.5 - NormalDist().inv_cdf(0.9))
    low, high = np.array([specificity_at(0.9, *patients(n, 240, 4)).ends for n in range(40)]).T
    assert ((low <= truth) & (truth <= high)).mean() >= 0.92 and (high - low).mean() < 0.3
