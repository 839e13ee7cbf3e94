"""A number's scale, interval, bounds and suspects, on simulated predictions."""

import io
import json

import numpy as np
import pytest

from dogs_cats import tasks
from dogs_cats.base import tables
from dogs_cats.base.text import number_text
from dogs_cats.evaluation.folds import Folds
from dogs_cats.tasks.number import Number
from dogs_cats.training.number_scale import log_wins


def world(kind, random, count):
    """Predictions and labels."""
    signal, noise = random.normal(size=(2, count))
    predicted, labels = {
        "prices": (np.exp(13 + 0.6 * signal), np.exp(13 + 0.6 * signal + 0.45 * noise)),
        "shares": (1 / (1 + np.exp(-2 * signal)), 1 / (1 + np.exp(-2 * signal - 0.8 * noise))),
        "counts": (np.exp(signal), random.poisson(np.exp(signal)).astype(float)),
    }[kind]
    return predicted[:, None], labels


def task_of(labels, is_log):
    return Number.of(labels).on_log_scale(labels) if is_log else Number.of(labels)


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("kind", ["prices", "shares", "counts"])
def test_intervals_cover_low_and_high_predictions_within_the_bounds(kind, is_log):
    random, covered = np.random.default_rng(0), []
    for _ in range(20):
        predicted, labels = world(kind, random, 400)
        task = task_of(labels, is_log).tuned(predicted, labels)
        predicted, labels = world(kind, random, 900)
        low, high = task.ends(predicted)
        assert low.min() >= 0 and (kind != "shares" or high.max() <= 1)
        held = ((low <= labels) & (labels <= high))[predicted[:, 0].argsort()]
        covered.append(held.reshape(3, -1).mean(axis=1))
    assert np.mean(covered, axis=0) == pytest.approx([0.9] * 3, abs=0.035)
    assert tasks.restored(task.classes, json.loads(json.dumps(task.saved()))) == task


@pytest.mark.parametrize(
    ("labels", "bounds"),
    [
        (np.linspace(3, 97, 50), (0, 100)),
        (np.linspace(3, 40, 50), (0, None)),
        (np.linspace(-9, -2, 50), (None, 0)),
        (np.linspace(-9, 90, 50), (None, None)),
        (np.arange(50) % 5 + 1.0, (1, 5)),
    ],
)
def test_only_plain_bounds_are_kept(labels, bounds):
    task = Number.of(labels)
    assert (task.lowest, task.highest) == bounds


@pytest.mark.parametrize("is_log", [False, True])
def test_the_suspect_is_the_wrong_price_and_not_the_dearest(is_log):
    predicted, labels = world("prices", np.random.default_rng(0), 500)
    cheap = predicted[:, 0].argsort()[20]
    labels[cheap] = 20 * predicted[cheap, 0]
    chances = task_of(labels, is_log).rivals(predicted, labels)[1]
    assert chances.argmax() == cheap and np.delete(chances, cheap).max() < 0.6


@pytest.mark.parametrize("multiplies", [False, True])
def test_the_log_scale_wins_only_where_effects_multiply(multiplies):
    random = np.random.default_rng(0)
    features = random.normal(size=(300, 10)).astype(np.float32)
    total = features[:, :4].sum(axis=1) / 2 + 0.3 * random.normal(size=300)
    labels = np.exp(total) if multiplies else 4 + total
    both = task_of(labels, False), task_of(labels, True)
    assert log_wins(features, labels, Folds.of_groups(np.arange(300), 5), *both) == multiplies


def test_numbers_are_written_as_people_write_them():
    values = (32934.2, 0.539845, 1987.2, 2e7, 0.00001234, -0.0, 12.5)
    written = ["32,934", "0.5398", "1987", "20,000,000", "0.00001234", "0", "12.5"]
    assert list(map(number_text, values)) == written
    assert Number(centre=2e7, spread=30).shown("20000012.3456") == "20,000,012.35"
    tables.write(stream := io.StringIO(), [[0.00001, 2e16, 20000012.34]])
    assert stream.getvalue() == "0.00001,20000000000000000,20000012.34\n"
