from types import SimpleNamespace

import numpy as np
import pytest
from helpers import HEAD, one_of, summary

from dogs_cats.config import Phase
from dogs_cats.evaluation import calibration
from dogs_cats.evaluation.folds import Folds
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.runtime.hosts import from_environment
from dogs_cats.training import selection
from dogs_cats.training.heads import fitting
from dogs_cats.training.state import Candidate, Evaluation, RunState

TASK = one_of(4)
MODEL = SimpleNamespace(task=TASK)


def calibrated(logits, labels):
    return calibration.calibrate(logits, labels, TASK, range(len(labels))).held_out


def head(logits, labels):
    """Calibrated elsewhere, and rightly."""
    predictions = calibration.probabilities(logits, 1, TASK)
    scores = TASK.score(predictions, labels)
    return Candidate(MODEL, Evaluation(0, 0, 0, scores, scores), predictions, logits)


def gradient(logits, labels):
    predictions = calibrated(logits, labels)
    return Candidate(
        MODEL, Evaluation(1, 9, 1, TASK.score(predictions, labels)), predictions, logits
    )


def draw(seed, count):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (count, 4))
    return random, logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


class Split(SimpleNamespace):
    subjects = None

    def __len__(self):
        return len(self.labels)

    @property
    def rows(self):
        return [SimpleNamespace(accepted=False)] * len(self)


def records_of(labels, split="validation", group_size=1):
    names = [str(n) for n in range(len(labels))]
    return SimpleNamespace(
        task=TASK,
        splits={"validation": Split(labels=[])} | {split: Split(labels=labels, names=names)},
        groups=lambda _: [n // group_size for n in range(len(labels))],
    )


def considered(candidates, records):
    state = RunState(None)
    for candidate in candidates:
        selection.consider(candidate, state, records)
    return state


def is_better(new, kept, labels):
    return considered([kept, new], records_of(labels)).best is new


def accuracy(predictions, labels):
    return np.mean(predictions.argmax(axis=1) == labels)


def test_the_same_model_never_wins_by_being_calibrated_on_the_images_that_score_it():
    for seed in range(30):
        _, logits, labels = draw(seed, 12)
        assert not is_better(gradient(3 * logits, labels), head(logits, labels), labels)


def test_a_better_model_wins_and_a_worse_one_does_not():
    random, logits, labels = draw(0, 200)
    noisy = logits + random.normal(0, 1.5, logits.shape)
    for earlier in (head, gradient):
        assert is_better(gradient(logits, labels), earlier(noisy, labels), labels)
        assert not is_better(gradient(noisy, labels), earlier(logits, labels), labels)


def test_an_images_label_has_no_say_in_its_own_calibration():
    _, logits, labels = draw(0, 15)
    changed = labels.copy()
    changed[4] = logits[4].argmin()
    before, after = (calibrated(logits, each) for each in (labels, changed))
    assert np.array_equal(before[4], after[4]) and not np.allclose(before[5], after[5])


@pytest.mark.long
@pytest.mark.parametrize("split_seed", [0, 1])
def test_a_gradient_phase_that_changes_nothing_leaves_the_head(split_seed, train, tmp_path):
    idle = "phases.1={train: all, image_size: 16, epochs: 1, learning_rate: 1e-12, freeze_batch_norm: true}"
    assert "The model is that of phase 1." in train(HEAD, idle, f"data.split_seed={split_seed}").out
    assert summary(tmp_path / "run")["best"] == {"phase": 0, "step": 0}


@pytest.mark.long
def test_the_best_of_many_epochs_is_reported_at_chance_on_meaningless_labels():
    """Each photo has three copies, which must not choose for one another."""
    labels, chosen, reported = np.repeat(np.arange(20) % 4, 3), [], []
    for seed in range(12):
        epochs = np.random.default_rng(seed).normal(size=(10, 20, 4)).repeat(3, axis=1)
        records = records_of(labels, group_size=3)
        state = considered([gradient(logits, labels) for logits in epochs], records)
        chosen.append(accuracy(state.best.predictions, labels))
        reported.append(accuracy(state.reported, labels))
    assert np.mean(reported) < 0.28 and np.mean(chosen) > 0.3


def test_a_clear_winner_is_reported_as_it_is():
    random, logits, labels = draw(0, 100)
    epochs = [gradient(logits + random.normal(0, noise, (100, 4)), labels) for noise in (4, 0, 4)]
    assert np.array_equal(considered(epochs, records_of(labels)).reported, epochs[1].predictions)


def test_the_best_of_many_head_phases_is_reported_at_chance_on_meaningless_labels():
    labels, reported = np.arange(40) % 4, []
    for seed in range(40):
        state, records = RunState(None), records_of(labels, "train")
        for logits in np.random.default_rng(seed).normal(size=(8, 40, 4)):
            state.out_of_fold = selection.between_heads(TASK.link(logits), state, records)
        reported.append(accuracy(state.out_of_fold, labels))
    assert np.mean(reported) == pytest.approx(0.25, abs=0.025)


def fitted_head(features, labels, c_values, widths):
    """Fitted as in a run, on these features in place of a network's."""
    model = SimpleNamespace(backbone=SimpleNamespace(feature_widths=widths), weights={})
    model.with_head = lambda _: model
    job = SimpleNamespace(
        class_weights=lambda _: None,
        config=SimpleNamespace(phases=[Phase(train="head")]),
        extractor=SimpleNamespace(features=lambda *_: features.astype(np.float32)),
        devices=SimpleNamespace(hosts=from_environment()),
        records=records_of(labels),
        classifier=lambda _, __, scale: Classifier(None, TASK, True, (), (), scale, True, {}, None),
    )
    folds = Folds.of_groups(range(len(labels)), 5)
    sample = fitting.Sample(None, labels, folds, TASK, np.zeros(len(labels), bool))
    return fitting.fit(job, Phase(train="head", c_values=c_values), model, None, sample).alone


@pytest.mark.long
@pytest.mark.parametrize("options", [((0.1, 1000.0), (8,)), ((10.0,), (4, 8))], ids=["c", "width"])
def test_a_fold_is_reported_by_the_head_that_the_other_folds_choose(options):
    random, labels = np.random.default_rng(1), np.arange(100) % 4
    c_values, widths = options
    changed = 0
    for _ in range(8):
        features = random.normal(size=(100, 8)) + np.eye(4)[labels] @ np.eye(4, 8, 0) * 0.8
        features[:, 4:] += 0.4 * np.eye(4)[labels]
        found = fitted_head(features, labels, c_values, widths)
        each = [fitted_head(features, labels, (c,), (n,)) for c in c_values for n in widths]
        for fold in range(5):
            own = np.arange(100) % 5 == fold
            if not np.array_equal(found.reported[own], found.out_of_fold[own]):
                changed += 1
                kept, other = sorted(
                    each, key=lambda h: abs(h.out_of_fold - found.out_of_fold).sum()
                )
                assert abs(found.reported - other.out_of_fold)[own].mean() < 0.02
                losses = [TASK.losses(h.out_of_fold, labels)[own].mean() for h in (kept, other)]
                assert losses[0] < losses[1]  # it was this fold that tipped the choice
    assert changed
