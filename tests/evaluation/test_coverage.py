"""Intervals and verdicts against the truth of simulated worlds."""

from statistics import NormalDist
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from dogs_cats.evaluation import intervals, paired, weighted
from dogs_cats.evaluation.headline import Scored
from dogs_cats.tasks.grade import Grade
from dogs_cats.tasks.number import Number
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.several_labels import SeveralLabels

TWO, FIVE = OneLabel(("a", "b")), tuple("01234")
GRADES = Grade(FIVE, thresholds=(0.5, 1.5, 2.5, 3.5))
LABELS = SeveralLabels(FIVE, thresholds=(0.5,) * 5)
NUMBER = Number(("weight",))


def world(random, task, count, group_count, accuracy, sharpness=1.0):
    """Predictions, labels and groups. A group shares its label and most of its noise."""
    groups, width = np.arange(count) * group_count // count, len(task.classes)
    noise = 0.9 * random.normal(size=(group_count, width))[groups]
    noise += 0.19**0.5 * random.normal(size=(count, width))
    if not task.has_confidence:
        labels = random.normal(size=count)
        return labels[:, None] + noise, labels, groups
    skill = NormalDist().inv_cdf(accuracy ** (1 / task.choices))
    margins = 2 * skill * (skill + noise) * sharpness
    if task.multi_label:
        labels = (random.random((group_count, width)) < 0.3)[groups].astype(np.int32)
        return task.floored(task.link(margins * (2 * labels - 1))), labels, groups
    labels, rows = random.integers(width, size=group_count)[groups], np.arange(count)
    logits = np.full((count, width), -12.0)
    logits[rows, (labels + random.integers(1, width, size=count)) % width] = 0
    logits[rows, labels] = margins[:, 0]
    return task.floored(task.link(logits)), labels, groups


def scored(task, predicted, labels, groups):
    held_out = type("Images", (SimpleNamespace,), {"__len__": lambda own: len(own.labels)})
    return Scored(held_out(probabilities=predicted, labels=labels, groups=groups), task)


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "count", "group_count", "accuracy", "widest"),
    [
        (TWO, 100, 100, 0.99, 0.3),
        (TWO, 50, 50, 0.997, 0.45),
        (TWO, 200, 8, 0.8, 1.2),
        (GRADES, 100, 100, 0.97, 0.25),
        (LABELS, 50, 50, 0.8, 0.2),
        (NUMBER, 200, 8, None, 1.5),
    ],
)
def test_every_interval_covers_and_the_first_is_narrow(task, count, group_count, accuracy, widest):
    random = np.random.default_rng(0)
    truth = task.score(*world(random, task, 100_000, 100_000, accuracy)[:2]).figures()
    samples = (world(random, task, count, group_count, accuracy) for _ in range(150))
    found = [intervals.of_scores(task, *sample) for sample in samples]
    for key, value in truth.items():
        assert np.mean([each[key][0] <= value <= each[key][1] for each in found]) >= 0.92, key
    assert np.median([np.ptp(each[next(iter(truth))]) for each in found]) < widest


@pytest.mark.parametrize("count", [50, 100, 300, 2000])
def test_a_share_is_covered_at_every_accuracy(count):
    rights = np.arange(count + 1)
    low, high = np.array([intervals.wilson(right, count) for right in rights]).T
    for share in np.linspace(0.8, 0.997, 400):
        assert binom.pmf(rights, count, share)[(low <= share) & (share <= high)].sum() >= 0.92


def test_on_many_images_an_interval_is_about_two_standard_errors_each_way():
    predicted, labels, groups = world(np.random.default_rng(0), TWO, 5000, 5000, 0.8)
    width = np.ptp(intervals.of_scores(TWO, predicted, labels, groups)["log_loss"])
    assert width == pytest.approx(3.92 * TWO.losses(predicted, labels).std() / 5000**0.5, rel=0.15)


@pytest.mark.parametrize("task", [OneLabel(FIVE), GRADES, LABELS, NUMBER])
def test_a_weight_counts_as_that_many_copies_of_the_image(task):
    random = np.random.default_rng(0)
    predicted, labels, rows = world(random, task, 80, 80, 0.7, sharpness=3)
    own = weighted.Answered(task, predicted, task.decide(predicted), labels)
    copies = random.integers(1, 4, 80)
    weights = weighted.Weights(copies[:, None].astype(float), rows, np.ones(80))
    repeated = own.take(rows.repeat(copies))
    for metric in {name.replace("@K", "@2") for name in task.measures}:
        judged = type(task)(task.classes, metric=metric)
        scores = judged.score_answers(repeated.predicted, repeated.answers, repeated.labels)
        for key, value in scores.figures().items():
            found = weighted.figure(key, own, weights, weighted.counted_classes(key, own))
            assert found == pytest.approx([value], rel=1e-5), key


def test_one_figure_has_one_interval():
    task = OneLabel(TWO.classes, metric="auc")
    sample = world(np.random.default_rng(0), task, 200, 40, 0.8)
    found = intervals.of_scores(task, *sample)
    assert tuple(found["auc"]) == intervals.of_classes(task, *sample)["b"]["auc"].ends
    backwards = intervals.of_scores(TWO, *(each[::-1] for each in sample))
    assert backwards["log_loss"] == pytest.approx(found["log_loss"])


def test_a_mean_over_classes_that_each_have_one_group_has_no_interval():
    task, labels = OneLabel(FIVE, metric="f1"), np.arange(100) // 20
    found = intervals.of_scores(task, task.floored(np.eye(5)[labels]), labels, labels)
    assert "f1" not in found and "accuracy" in found


@pytest.mark.parametrize(("count", "group_count"), [(50, 50), (150, 150), (200, 10)])
def test_an_overconfident_model_is_seldom_called_better(count, group_count):
    def pair(seed, *sizes):
        return [world(np.random.default_rng(seed), TWO, *sizes, 0.98, sharp) for sharp in (1, 2)]

    old, new = (TWO.score(*each[:2]).log_loss for each in pair(0, 100_000, 100_000))
    assert new > 1.1 * old
    pairs = ([scored(TWO, *each) for each in pair(n, count, group_count)] for n in range(100))
    assert sum(paired.difference(*each).verdict().startswith("better") for each in pairs) <= 5


def test_a_clear_gain_is_found():
    old, new = (world(np.random.default_rng(0), TWO, 200, 200, share) for share in (0.8, 0.95))
    assert paired.difference(scored(TWO, *old), scored(TWO, *new)).verdict().startswith("better")


@pytest.mark.parametrize(("won", "lost"), [(5, 0), (6, 0), (7, 1), (9, 1), (14, 5), (20, 6)])
def test_accuracy_is_compared_by_mcnemars_exact_test(won, lost):
    task, rows = OneLabel(TWO.classes, metric="accuracy"), np.arange(200)
    labels = rows % 2

    def wrong_on(wrong):
        predicted = task.floored(np.eye(2)[np.where(wrong, 1 - labels, labels)])
        return scored(task, predicted, labels, rows)

    verdict = paired.difference(wrong_on(rows < won), wrong_on(rows >= 200 - lost)).verdict()
    assert verdict.startswith("better") == (binomtest(won, won + lost).pvalue <= 0.05)
