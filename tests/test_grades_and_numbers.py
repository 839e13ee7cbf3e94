import json
from importlib import import_module

import numpy as np
import pytest
from helpers import HEAD, encoded, picture, summary, write_tree
from PIL import Image

from dogs_cats import load_run, tasks
from dogs_cats.config import Data
from dogs_cats.inference.exports import agreement
from dogs_cats.tasks.one_label import OneLabel

STEPS = "{train: all, image_size: 16, epochs: 2, batch_size: 16, learning_rate: 1e-3}"
GRADES = ("none", "mild", "bad")


def reddened(seed):
    """An image, and how red it is from 0 to 1. Its brightness does not tell."""
    share = np.random.default_rng(seed).random()
    pixels = np.asarray(picture(seed)) // 3 + np.uint8([150 * share, 0, 150 * (1 - share)])
    return encoded(Image.fromarray(pixels)), share


def source(folder, label, seeds=range(150)):
    rows = "".join(f"{n}.jpg,{label(reddened(n)[1])}\n" for n in seeds)
    files = {f"{n}.jpg": reddened(n)[0] for n in seeds} | {"labels.csv": "file,label\n" + rows}
    return f"data.source={write_tree(folder, files)}"


def price(share):
    return round(1000 + 300 * share, 2)


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [[HEAD], [HEAD, "data.fold=all", "data.folds=2"], [HEAD, f"phases.1={STEPS}"]],
    ids=["head", "folds", "gradient"],
)
def test_a_number_is_learned_in_its_own_units(settings, train, command, tmp_path):
    result = train(source(tmp_path / "in", price), "data.target=number", *settings)
    assert result.status == 0, result.err
    found = summary(tmp_path / "run")
    lead = found["headline"]
    low, high = lead["intervals"]["rmse"]
    assert low < lead["rmse"] < high < 40 and "accuracy" not in lead  # guessing gives 87
    assert found["beats_prior"] and found["format_version"] == 5
    assert all(each["rmse"] < 60 for each in found["phases"])
    images, shares = zip(*map(reddened, range(500, 540)), strict=True)
    errors = load_run(tmp_path / "run").predict(images)[:, 0] - np.array(list(map(price, shares)))
    low, high = np.array([each.interval for each in load_run(tmp_path / "run").classify(images)]).T
    assert (np.abs(errors) <= (high - low) / 2).mean() > 0.75
    new = source(tmp_path / "new", price, range(500, 540)).partition("=")[2]
    scores = json.loads(command("evaluate", tmp_path / "run", new, "--json").out)
    assert scores["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-3)
    assert "Predicted against true" in (tmp_path / "run" / "report.html").read_text()


def test_fractions_are_asked_about_and_whole_numbers_noted(train, tmp_path):
    result = train(source(tmp_path / "prices", price, range(30)), HEAD)
    assert result.status == 2 and "data.target=number" in result.err
    result = train(source(tmp_path / "whole", lambda share: int(3 * share), range(30)), HEAD)
    assert result.status == 0 and "data.target=grade" in result.err
    assert summary(tmp_path / "run")["format_version"] == 5
    assert "target" not in (tmp_path / "run" / "config.yaml").read_text()


def test_grades_take_their_order_from_the_user(train, tmp_path):
    settings = (source(tmp_path / "in", lambda share: GRADES[int(3 * share)]), HEAD, "metric=kappa")
    assert "data.classes=" in train(*settings).err
    printed = train(*settings, "data.classes=[none,mild,bad]", f"phases.1={STEPS}").out
    found = summary(tmp_path / "run")
    assert found["classes"] == list(GRADES) and "quadratic kappa" in printed.splitlines()[0]
    assert 0.8 < found["headline"]["kappa"] <= found["headline"]["intervals"]["kappa"][1]
    images, shares = zip(*map(reddened, range(500, 540)), strict=True)
    answers = [answer.labels[0] for answer in load_run(tmp_path / "run").classify(images)]
    assert np.mean([GRADES[int(3 * s)] == a for s, a in zip(shares, answers, strict=True)]) > 0.7


def test_a_metric_that_does_not_suit_the_target_is_refused(train, tmp_path):
    result = train(source(tmp_path / "in", price, range(30)), "data.target=number", "metric=auc")
    assert result.status == 2 and "Choose from rmse, mae" in result.err


@pytest.mark.long
@pytest.mark.parametrize(("kind", "metric"), [("onnx", "kappa"), ("litert", "mae")])
def test_an_export_decides_a_grade_as_its_run_does(kind, metric, train, command, tmp_path):
    def noisy(share):
        return int(1e6 * share) % 5 // 2 + (share > 0.7)

    assert not train(
        source(tmp_path / "in", noisy), HEAD, "data.target=grade", f"metric={metric}"
    ).status
    assert not command("export", tmp_path / "run", "--format", kind, "--out", tmp_path / "m").status
    module = "onnx_file" if kind == "onnx" else kind
    decide = import_module(f"dogs_cats.inference.exports.{module}").load(tmp_path / "m")
    images = [reddened(seed)[0] for seed in range(500, 540)]
    answers = load_run(tmp_path / "run").classify(images)
    found = np.array([decide(agreement.photo(image, None))["classes"] for image in images])
    assert np.mean(found == [int(*each.labels) for each in answers]) > 0.9
    assert np.mean(found == [each.probabilities.argmax() for each in answers]) < 0.9


def test_a_label_is_matched_by_its_value():
    task = tasks.for_target(OneLabel(("2.0", "0.5", "2")), np.arange(3), Data(target="grade"), {})
    assert len(task.classes) == 2 and task.encoded([("2",), ("2.00",), (".5",)]).tolist() == [
        1,
        1,
        0,
    ]
    assert task.knows("2.00") and not task.knows("3")
