"""Each class's figures, and `--recall`, on simulated predictions."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

from dogs_cats import UserError
from dogs_cats.data.identities import IDENTITY
from dogs_cats.evaluation import intervals, recall, selecting, selective
from dogs_cats.evaluation.evidence import Evidence
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.inference import abstention
from dogs_cats.report.scorecard import Scorecard
from dogs_cats.tasks import thresholds
from dogs_cats.tasks.grade import Grade
from dogs_cats.tasks.number import Number
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.several_labels import SeveralLabels

TWO = OneLabel(("benign", "malignant"))
TASKS = [
    TWO,
    OneLabel(("a", "malignant", "z"), (0.2, 0.5, 0.3), "f1"),
    Grade(("mild", "malignant", "severe"), (0.6, 1.4)),
    SeveralLabels(("a", "malignant", "z"), (0.4, 0.5, 0.6)),
]


def promising(task, held_out, name, share):
    return recall.promising(task, Evidence(held_out), name, share)


def simulated(task, count, seed=0, size=1, skill=1.5):
    """A group of `size` images shares its label, and most of its noise."""
    random, width = np.random.default_rng(seed), len(task.classes)
    groups, shape = np.arange(count) // size, (count, width)
    labels = (
        random.integers(2, size=shape) if task.multi_label else random.integers(width, size=count)
    )
    labels = labels[groups]
    noise = 0.9 * random.normal(size=shape)[groups] + 0.44 * random.normal(size=shape)
    predicted = task.link(skill * (task.targets(labels) - 0.5) + noise)
    images, flags = np.zeros(count, IDENTITY), np.ones(count, bool)
    images["together"] = groups
    return HeldOut(np.arange(count), labels, predicted, flags, flags, images)


def found_share(task, own, answers):
    has = task.targets(own.labels)[:, 1] == 1
    return task.targets(answers)[has, 1].mean()


@pytest.mark.parametrize("task", TASKS)
def test_each_class_is_scored_as_scikit_learn_does(task):
    own = simulated(task, 300)
    card, answers = Scorecard(Scored(own, task), {}), task.decide(own.probabilities)
    wanted = {
        "recall": reference.recall_score(own.labels, answers, average=None),
        "precision": reference.precision_score(own.labels, answers, average=None),
        "auc": reference.roc_auc_score(task.targets(own.labels), own.probabilities, average=None),
    }
    found = card.as_json()
    for key, values in wanted.items():
        for name, value in zip(task.classes, values, strict=True):
            low, high = found["per_class_intervals"][name][key]
            assert found["per_class"][name][key] == pytest.approx(value) and low < value < high
    assert f"{wanted['auc'][1]:.3f} (" in next(x for x in card.lines("") if "  malignant" in x)
    assert ("sensitivity" in found) == (task is TWO)


def test_sensitivity_and_the_curve_are_for_the_positive_class():
    own = simulated(TWO, 200)
    recalls = reference.recall_score(own.labels, own.probabilities.argmax(axis=1), average=None)
    for task, numbers, positive in (
        (TWO, {}, 1),
        (TWO, {"malignant": 0, "benign": 1}, 0),
        (replace(TWO, positive_class="benign"), {}, 0),
    ):
        card = Scorecard(Scored(own, task), numbers)
        found, (roc,) = card.as_json(), card.roc()
        assert found["positive_class"] == TWO.classes[positive]
        assert (found["sensitivity"], found["specificity"]) == tuple(
            recalls[[positive, 1 - positive]]
        )
        wanted = reference.roc_curve(
            own.labels == positive, own.probabilities[:, positive], drop_intermediate=False
        )
        np.testing.assert_allclose(thresholds.roc(roc.scores, roc.has), wanted[:2])


def test_a_class_without_images_has_no_figures():
    own = simulated(TWO, 50, skill=20)
    found = Scorecard(Scored(own.where(own.labels == 0), TWO), {}).as_json()
    assert found["per_class"]["malignant"] == {"recall": None, "precision": None, "auc": None}


@pytest.mark.long
@pytest.mark.parametrize(("count", "size", "skill"), [(200, 1, 1.5), (3000, 10, 1.5), (40, 1, 2.8)])
def test_the_intervals_of_a_class_hold(count, size, skill):
    def figures(own):
        return intervals.of_classes(TWO, own.probabilities, own.labels, own.groups)["malignant"]

    true = figures(simulated(TWO, 200_000, 999, skill=skill))
    tries = [figures(simulated(TWO, count, seed, size, skill)) for seed in range(300)]
    for key, (value, _) in true.items():
        held = np.mean([each[key].ends[0] <= value <= each[key].ends[1] for each in tries])
        assert 0.92 <= held <= (0.99 if count == 200 else 1), key


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "count", "size"), [(TWO, 130, 1), (TWO, 1500, 10), *((t, 400, 1) for t in TASKS)]
)
def test_a_recall_holds_nine_times_in_ten_and_is_not_wasteful(task, count, size):
    new, found = simulated(task, 30_000, 999), []
    if task.metric:  # tuning anew for each try is slow, and the grades cover it
        task = replace(task, metric=None)
    for seed in range(200):
        seeking = promising(task, simulated(task, count, seed, size), "malignant", 0.95)
        found.append(found_share(task, new, seeking.decide(new.probabilities)))
    assert found_share(task, new, task.decide(new.probabilities)) < 0.9
    assert np.mean(np.array(found) >= 0.95) >= 0.9 and np.median(found) < 0.992


def test_the_cost_is_said_and_no_other_answer_changes(capsys):
    task = TASKS[1]
    own = simulated(task, 600)
    usual = selecting.held_out_answers(task, own.probabilities, own.labels, own.groups)
    seeking = promising(task, own, "malignant", 0.95)
    answers = selecting.held_out_answers(seeking, own.probabilities, own.labels, own.groups)
    assert set(answers[answers != usual]) == {1} and seeking.saved() == task.saved()
    said, alarms = " ".join(capsys.readouterr().err.split()), (answers[own.labels != 1] == 1).sum()
    assert f"false alarms on {alarms} of the {(own.labels != 1).sum()}" in said


@pytest.mark.parametrize("share", [0.8, 0.9, 0.95, 0.99])
def test_too_few_images_are_refused_with_the_number_needed(share):
    own, needed = simulated(TWO, 2000), selective.images_needed(share)
    own = own.where(own.labels == 1)
    assert promising(TWO, own.where(np.arange(needed)), "malignant", share).recall_target
    for few in (own.where(np.arange(needed - 1)), simulated(TWO, 2000, size=400)):
        with pytest.raises(UserError, match=f"needs at least {needed} unrelated"):
            promising(TWO, few, "malignant", share)


def test_a_recall_that_makes_no_sense_is_refused():
    own = simulated(TWO, 300)
    for task, name, share, cause in (
        (TWO, "cancer", 0.9, "It has benign"),
        (TWO, "benign", 95, "between 0 and 1"),
        (Number(("value",)), "value", 0.9, "gives numbers"),
    ):
        with pytest.raises(UserError, match=cause):
            promising(task, own, name, share)


def test_no_image_is_scored_by_a_threshold_that_its_group_set():
    own = simulated(TWO, 600, size=5)
    group = own.groups == own.groups[own.labels.argmax()]
    own.probabilities[group] = (0.9999, 0.0001)
    seeking = promising(TWO, own, "malignant", 0.96)
    assert seeking.decide(own.probabilities)[group].all()
    fair = recall.cross_fitted(seeking, own, own.is_validation)
    answers = selecting.answers_to_score(fair, own.probabilities, own.labels, own.groups)
    assert not answers[group].any() and found_share(TWO, own, answers) > 0.95


def test_abstaining_keeps_its_promise_for_the_changed_answers():
    own, new = simulated(TWO, 2000), simulated(TWO, 50_000, 1)
    seeking = promising(TWO, own, "malignant", 0.99)
    answers = seeking.decide(new.probabilities)
    least = abstention.threshold_for(seeking, Evidence(own), 0.8).confidence
    assert (answers == new.labels).mean() < 0.8
    assert (answers == new.labels)[
        seeking.confidence(new.probabilities, answers) >= least
    ].mean() > 0.8


@pytest.mark.parametrize("task", TASKS)
def test_tensors_get_the_same_answers(task):
    import tensorflow as tf

    from dogs_cats.models.model_fn import TASK_OPS

    seeking = promising(task, simulated(task, 600), "malignant", 0.95)
    predicted = simulated(task, 200, 1).probabilities.astype(np.float32)
    found = tf.function(lambda p: seeking.decide(p, TASK_OPS), autograph=False)(predicted)
    assert (
        found.numpy().tolist()
        == seeking.decide(predicted).tolist()
        != task.decide(predicted).tolist()
    )
    assert seeking.exported_thresholds is None
