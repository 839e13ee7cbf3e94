import numpy as np
import pytest
from scipy.stats import binom

from dogs_cats.evaluation import selective
from dogs_cats.tasks.one_label import OneLabel

TASK = OneLabel(("cat", "dog"))


@pytest.mark.parametrize(
    ("right", "count", "share"), [(45, 45, 0.95), (770, 800, 0.95), (8, 10, 0.5), (3, 9, 0.4)]
)
def test_the_chance_by_luck_is_the_binomial_tail(right, count, share):
    wanted = binom.sf(right - 1, count, share)
    assert selective.chance_by_luck(right, count, share) == pytest.approx(wanted, abs=0.003)


def dogs(random, count, size, mislabelled):
    """Predictions, labels and groups. A group shares most of its difficulty, and any mislabelling."""
    groups = np.repeat(np.arange(count), size)
    margins = random.normal(2.5, 1.6, count)[groups] + random.normal(0, 1.2, len(groups))
    dog = 1 / (1 + np.exp(-margins))
    labels = (random.random(count) >= mislabelled).astype(int)[groups]
    return np.stack([1 - dog, dog], axis=1), labels, groups


@pytest.mark.long
@pytest.mark.parametrize(
    ("count", "size", "mislabelled", "least_answered"),
    [(800, 1, 0, 0.6), (200, 10, 0, 0.55), (800, 1, 0.05, 0), (60, 20, 0.05, 0)],
)
def test_a_promised_precision_holds_on_new_images_nine_times_in_ten(
    count, size, mislabelled, least_answered
):
    random = np.random.default_rng(0)
    predicted, labels, _ = dogs(random, 100_000, 1, mislabelled)
    confidence, right = predicted.max(axis=1), predicted.argmax(axis=1) == labels
    short, answered = 0, 0
    for _ in range(150):
        curve = selective.Curve.of(TASK, *dogs(random, count, size, mislabelled))
        if (level := curve.last_level(0.95)) is not None:
            sure = confidence >= curve.confidence[level]
            short += right[sure].mean() < 0.95
            answered += sure.mean()
    assert short / 150 <= 0.1 and answered / 150 >= least_answered


@pytest.mark.parametrize(("size", "precision"), [(1, 0.95), (1, 0.99), (10, 0.95)])
def test_a_perfect_record_promises_from_the_images_needed(size, precision):
    def promises(count):
        groups = np.arange(count * size) // size
        predicted = np.tile([0.999, 0.001], (len(groups), 1))
        return selective.Curve.of(TASK, predicted, 0 * groups, groups).promises()

    needed = selective.images_needed(precision)
    assert promises(needed)[precision] == 1 and precision not in promises(round(0.97 * needed) - 1)
