import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from dogs_cats.scoring import calibration
from dogs_cats.training import head


def blobs(counts, gap):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(counts)), counts)
    return (random.normal(3, 1, (len(labels), 6)) + gap * np.eye(6)[labels]).astype(
        np.float32
    ), labels


@pytest.mark.parametrize("counts", [(60, 60), (40, 40, 40)])
def test_the_head_is_scikit_learns_logistic_regression(counts):
    features, labels = blobs(counts, 2)
    solved = head.solve(features, labels, np.arange(120) % 5, len(counts), (10.0,), None).weights
    reference = LogisticRegression(C=10 / features.var(axis=0).sum(), tol=1e-8, max_iter=999).fit(
        np.float64(features), labels
    )
    ours = calibration.softmax(features @ solved["fc.weight"].T + solved["fc.bias"])
    np.testing.assert_allclose(ours, reference.predict_proba(features), atol=2e-3)


def test_cross_validation_chooses_a_weak_penalty_where_a_faint_feature_decides():
    features, labels = blobs((100, 100), 0)
    features[:, 0] = 0.02 * labels
    assert head.solve(features, labels, np.arange(200) % 5, 2, (0.01, 1e4), None).c == 1e4


def test_cross_validation_chooses_a_strong_penalty_where_most_features_are_noise():
    random, labels = np.random.default_rng(0), np.arange(120) % 2
    features = random.normal(size=(120, 60)).astype(np.float32) + 0.3 * labels[:, None]
    assert head.solve(features, labels, np.arange(120) // 2 % 5, 2, (0.1, 1e4), None).c == 0.1


def test_out_of_fold_scores_know_nothing_of_random_labels():
    features = np.random.default_rng(0).normal(size=(100, 500)).astype(np.float32)
    labels = np.arange(100) % 2
    solution = head.solve(features, labels, np.arange(100) % 5, 2, (100.0,), None)
    assert (solution.out_of_fold_logits.argmax(axis=1) == labels).mean() < 0.65


def test_class_weights_raise_the_recall_of_a_rare_class():
    features, labels = blobs((300, 20), 1)

    def recall(weights):
        solution = head.solve(features, labels, np.arange(320) % 5, 2, (10.0,), weights)
        return solution.out_of_fold_logits[300:].argmax(axis=1).mean()

    assert recall(np.array([320 / 600, 8])) > recall(None) + 0.3
