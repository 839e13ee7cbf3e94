"""A model that is trained again with a new class, and set against the old one."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import cartoon, encoded, picture, rows, tiny_config, write_tree
from sklearn.metrics import f1_score, recall_score

from dogs_cats import load_run, train_and_evaluate
from dogs_cats.data.identities import IDENTITY
from dogs_cats.evaluation import paired
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.tasks.one_label import OneLabel

DRAW = {"cat": lambda n: cartoon(0, n), "dog": lambda n: cartoon(1, n + 500)}
DRAW["bars"] = lambda n: picture(n, (40, 2)).resize((40, 32))  # no two look alike


def photos(numbers, classes=DRAW):
    return {f"{name}/{n}.png": encoded(DRAW[name](n), "png") for name in classes for n in numbers}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two runs, and a source with images that each learned from and 20 new ones of each class."""
    folder = tmp_path_factory.mktemp("later")
    phases = "phases=[{train: head, image_size: 24, frozen_precision: float32}]"
    for name, files, setting in (
        ("old", photos(range(8), ["cat", "dog"]), "data.classes=[cat,dog]"),
        ("new", photos(range(8, 40)), "metric=f1"),
    ):
        source = f"data.source={write_tree(folder / f'{name}-in', files)}"
        config = tiny_config(folder / name, source, phases, setting, "data.validation_fraction=0")
        train_and_evaluate(config)
    seen = photos([0, 1, 8, 9], ["cat", "dog"])
    write_tree(folder / "test", seen | photos(range(100, 120)))
    return folder


@pytest.mark.long
def test_evaluate_scores_the_classes_that_the_run_knows_and_counts_the_others(folder, command):
    result = command("evaluate", folder / "old", folder / "test", "--json")
    found = json.loads(result.out)
    assert (found["count"], found["unknown_classes"]) == (44, {"bars": 20})
    assert "bars (20 images)" in " ".join(result.err.split())


@pytest.mark.long
def test_compare_tests_both_on_the_images_that_neither_has_seen(folder, command, tmp_path):
    asked = ("compare", folder / "old", folder / "new", "--on", folder / "test")
    found = json.loads(command(*asked, "--json").out)
    names = np.array(list(photos(range(100, 120))))
    truth = np.array([name.partition("/")[0] for name in names])
    paths = [folder / "test" / name for name in names]
    old, new = (np.array(load_run(folder / run).table(paths)["label"]) for run in ("old", "new"))
    pets = ["cat", "dog"]
    wanted = [f1_score(truth[:40], own[:40], labels=pets, average="macro") for own in (old, new)]
    assert (found["count"], found["metric"], found["scores"]) == (40, "f1", pytest.approx(wanted))
    assert found["difference"] == pytest.approx(wanted[1] - wanted[0])
    assert found["interval"][0] < found["difference"] < found["interval"][1]
    recalls = [recall_score(truth == "dog", own == "dog") for own in (old, new)]
    assert found["per_class"]["dog"] == {"count": 20, "recall": pytest.approx(recalls)}
    assert found["per_class"]["bars"]["recall"][0] is None
    changed = np.stack([names, truth, old, new], axis=1)[old != new].tolist()
    assert sorted(rows(folder / "new" / "changed_answers.csv")[1:]) == sorted(changed)
    assert f"{len(changed)} answers changed" in command(*asked, "--out", tmp_path / "c.csv").out
    for refused in (("--out", paths[0]), ("--on", folder / "new-in"), (folder / "old",)):
        assert command(*asked, *refused)[:2] == (2, "")
    assert "--on SOURCE" in command(*asked[:3]).out


def answering(answers, labels, groups, classes=("a", "b")):
    images, flags = np.zeros(len(labels), IDENTITY), np.ones(len(labels), bool)
    images["together"] = groups
    predicted = 0.1 + np.eye(len(classes))[answers]
    predicted /= predicted.sum(axis=1, keepdims=True)
    own = HeldOut(groups, labels, predicted, flags, flags, images)
    return Scored(own, OneLabel(classes, (1.0,) * len(classes), "accuracy"))


def test_a_gain_in_one_group_is_within_noise():
    rows = np.arange(200)
    labels = rows % 2
    worse = np.where(rows < 20, 1 - labels, labels)
    for groups, finding in ((rows, "better"), (rows // 20, "within noise")):
        old, new = answering(worse, labels, groups), answering(labels, labels, groups)
        assert paired.difference(old, new).verdict().startswith(finding)


def test_one_answer_of_an_added_class_costs_one_mistake():
    labels, rows = np.arange(100) % 2, np.arange(100)
    new = answering(np.where(rows == 0, 2, labels), labels, rows, ("a", "b", "c"))
    new = replace(new, task=replace(new.task, metric="f1"))
    assert -0.01 < paired.difference(answering(labels, labels, rows), new).difference < 0
