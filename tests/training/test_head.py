import signal
import threading
import time

import numpy as np
import pytest
from helpers import one_of
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.utils import compute_class_weight
from threadpoolctl import threadpool_info

from dogs_cats import Stopped
from dogs_cats.base import signals
from dogs_cats.evaluation import calibration
from dogs_cats.tasks import class_weights
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.training.heads import cross_validation, regression


def blobs(counts, gap):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(counts)), counts)
    return (random.normal(3, 1, (len(labels), 6)) + gap * np.eye(6)[labels]).astype(
        np.float32
    ), labels


@pytest.mark.parametrize("counts", [(60, 60), (40, 40, 40)])
def test_the_head_is_scikit_learns_logistic_regression(counts):
    features, labels = blobs(counts, 2)
    solved = cross_validation.solve(
        features, labels, np.arange(120) % 5, one_of(len(counts)), (10.0,), None
    ).weights
    reference = LogisticRegression(C=10 / features.var(axis=0).sum(), tol=1e-8, max_iter=999).fit(
        np.float64(features), labels
    )
    ours = one_of(len(counts)).link(features @ solved["fc.weight"].T + solved["fc.bias"])
    np.testing.assert_allclose(ours, reference.predict_proba(features), atol=2e-3)


def test_cross_validation_chooses_a_weak_penalty_where_a_faint_feature_decides():
    features, labels = blobs((100, 100), 0)
    features[:, 0] = 0.02 * labels
    assert (
        cross_validation.solve(features, labels, np.arange(200) % 5, one_of(2), (0.01, 1e4), None).c
        == 1e4
    )


def test_cross_validation_chooses_a_strong_penalty_where_most_features_are_noise():
    random, labels = np.random.default_rng(0), np.arange(120) % 2
    features = random.normal(size=(120, 60)).astype(np.float32) + 0.3 * labels[:, None]
    assert (
        cross_validation.solve(
            features, labels, np.arange(120) // 2 % 5, one_of(2), (0.1, 1e4), None
        ).c
        == 0.1
    )


def test_out_of_fold_scores_know_nothing_of_random_labels():
    features = np.random.default_rng(0).normal(size=(100, 500)).astype(np.float32)
    labels = np.arange(100) % 2
    solution = cross_validation.solve(
        features, labels, np.arange(100) % 5, one_of(2), (100.0,), None
    )
    assert (solution.out_of_fold_logits.argmax(axis=1) == labels).mean() < 0.65


def test_class_weights_raise_the_recall_of_a_rare_class():
    features, labels = blobs((300, 20), 1)

    def recall(weights):
        solution = cross_validation.solve(
            features, labels, np.arange(320) % 5, one_of(2), (10.0,), weights
        )
        return solution.out_of_fold_logits[300:].argmax(axis=1).mean()

    assert recall(np.array([320 / 600, 8])) > recall(None) + 0.3


@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize(("strays", "most"), [(1, 1.05), (2, 1.1)])
def test_a_stray_photo_in_a_class_of_its_own_leaves_the_others_alone(strays, most, balance):
    features, labels = blobs((80, 50, 30, strays), 2)
    features[160:] = features[:strays] + 0.1

    def loss_of_the_others(count):
        own = labels[:count]
        weights = class_weights.balanced(np.bincount(own)) if balance else None
        solution = cross_validation.solve(
            features[:count], own, np.arange(count) % 5, one_of(own.max() + 1), (1, 10), weights
        )
        logits, task = solution.out_of_fold_logits, one_of(own.max() + 1)
        predicted = calibration.calibrate(
            logits, own, task, range(count), weights, solution.learnable
        ).held_out
        return -np.log(predicted[range(160), labels[:160]]).mean()

    assert loss_of_the_others(len(labels)) < most * loss_of_the_others(160)


def test_balanced_weights_are_scikit_learns_unless_a_class_is_tiny():
    labels = np.repeat([0, 1, 2], [300, 20, 10])
    wanted = compute_class_weight("balanced", classes=np.arange(3), y=labels)
    assert class_weights.balanced(np.bincount(labels)) == pytest.approx(wanted)
    assert class_weights.balanced(np.array([2, 6])) == pytest.approx([2, 2 / 3])
    large, stray, _ = class_weights.balanced(np.array([100, 1, 0]))
    assert stray == pytest.approx(large)


def test_the_learning_curve_falls_where_images_are_scarce_and_not_where_they_abound():
    def curve(count, width):
        labels = np.arange(count) // 5 % 2
        features = np.random.default_rng(0).normal(
            labels[:, None] * 4 / width**0.5, 1, (count, width)
        )
        return cross_validation.solve(
            np.float32(features), labels, np.arange(count) % 5, one_of(2), (1,), None
        ).learning_curve

    (half, before), (whole, after) = curve(100, 300)
    assert (half, whole) == (40, 80) and after < 0.85 * before
    (_, before), (_, after) = curve(3000, 3)
    assert after == pytest.approx(before, rel=0.03)


def test_a_large_job_chooses_on_one_fold_and_still_predicts_every_image_out_of_fold():
    (features, labels), folds, task = blobs((17_000,) * 3, 2), np.arange(51_000) % 5, one_of(3)
    found = cross_validation.solve(features, labels, folds, task, (1.0, 10.0), None)
    reference = LogisticRegression(C=found.c / features.var(axis=0).sum(), tol=1e-8, max_iter=999)
    wanted = cross_val_predict(
        reference, np.float64(features), labels, cv=PredefinedSplit(folds), method="predict_proba"
    )
    np.testing.assert_allclose(task.link(found.out_of_fold_logits), wanted, atol=5e-3)


@pytest.fixture
def large_problem():
    features = np.random.default_rng(0).normal(size=(2000, 128)).astype(np.float32)
    return features, np.arange(2000) // 5 % 40, np.arange(2000) % 5, one_of(40), (1.0,), None


def test_threads_share_the_work_each_with_one_blas_thread_and_give_the_same_bits(
    large_problem, monkeypatch
):
    seen, slope, solutions = {}, OneLabel.slope, []

    def watched(*given):
        # The main thread only calibrates.
        if threading.get_ident() not in {threading.main_thread().ident, *seen}:
            seen[threading.get_ident()] = {
                pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
            }
        return slope(*given)

    monkeypatch.setattr(OneLabel, "slope", watched)
    for cores in (1, 3):
        seen.clear()
        monkeypatch.setattr(regression, "core_count", lambda cores=cores: cores)
        solutions.append(cross_validation.solve(*large_problem).weights["fc.weight"])
        assert list(seen.values()) == [{1}] * cores
    assert np.array_equal(*solutions)


def test_a_signal_stops_the_solver_within_a_fit(large_problem, monkeypatch):
    calls, slope = [], OneLabel.slope

    def interrupted(*given):
        calls.append(1)
        if not signals.received():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
            time.sleep(0.2)  # for the main thread to handle it
        return slope(*given)

    monkeypatch.setattr(OneLabel, "slope", interrupted)
    with pytest.raises(Stopped), signals.handled():
        cross_validation.solve(*large_problem)
    assert len(calls) <= 4  # the blocks of one pass
