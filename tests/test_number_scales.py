"""Skewed labels, and large ones with a small spread, from training to an export."""

import re

import numpy as np
import pytest
from helpers import HEAD, summary, write_tree
from test_grades_and_numbers import STEPS, price, reddened, source
from test_using_numbers import exported

from dogs_cats import load_run

pytestmark = pytest.mark.long
IMAGES, SHARES = zip(*map(reddened, range(500, 540)), strict=True)


def skewed(share):
    return round(20_000 * 200**share)


def far(share):
    return round(2e7 + 3 * share, 3)


def error_of(run, label, relative=False):
    true = np.array(list(map(label, SHARES)))
    return np.median(np.abs(run.predict(IMAGES)[:, 0] - true) / (true if relative else 1))


@pytest.mark.parametrize(
    ("more", "kind"),
    [
        ([f"phases.1={STEPS}"], "litert"),
        (["data.fold=all", "data.folds=2"], "onnx"),
    ],
    ids=["gradient", "folds"],
)
def test_skewed_prices_are_learned_on_a_log_scale(more, kind, train, command, tmp_path):
    result = train(source(tmp_path / "in", skewed), "data.target=number", HEAD, *more)
    assert result.status == 0 and result.err.count("log scale") == 1, result.err
    assert re.search(r"guessing the mean gives RMSE [\d,]{7,9}, MAE", result.out)
    assert not re.search(r"\de[-+]\d\d", result.out)
    run = load_run(tmp_path / "run")
    assert summary(tmp_path / "run")["task"]["log_scale"] and error_of(run, skewed, True) < 0.25
    answers = run.classify(IMAGES)
    cheap, dear = (answers[n] for n in (np.argmin(SHARES), np.argmax(SHARES)))
    assert cheap.interval[0] > 0 and np.ptp(dear.interval) > 10 * np.ptp(cheap.interval)
    done = command("export", tmp_path / "run", "--format", kind, "--out", tmp_path / "model")
    assert done.status == 0, done.err
    found = list(map(exported(kind, tmp_path / "model", IMAGES[0]).get, ("label", "low", "high")))
    assert found == pytest.approx([*answers[0].probabilities, *answers[0].interval], rel=0.02)


def test_a_run_keeps_its_scale_and_blends_with_a_plain_one(train, tmp_path, monkeypatch):
    settings = (source(tmp_path / "in", skewed), "data.target=number", HEAD)
    assert not train(*settings).status
    monkeypatch.setattr("dogs_cats.training.number_scale.log_wins", lambda *_: False)
    assert "log scale" in train(*settings, "phases.1={train: head, image_size: 24}").err
    assert "log scale" not in train(*settings, "--restart").err
    blend = load_run(tmp_path / "run.old-1", tmp_path / "run")
    assert blend.predict(IMAGES).min() >= 0
    assert error_of(blend, skewed) < error_of(load_run(tmp_path / "run"), skewed)


@pytest.mark.parametrize(
    ("phase", "kind"),
    [
        ([HEAD], "onnx"),
        ([f"phases=[{STEPS}]", "phases.0.epochs=8", "phases.0.learning_rate=1e-2"], "savedmodel"),
    ],
    ids=["head", "gradient"],
)
def test_large_labels_with_a_small_spread_are_learned(phase, kind, train, command, tmp_path):
    assert not train(source(tmp_path / "in", far), "data.target=number", *phase).status
    run = load_run(tmp_path / "run")
    assert error_of(run, far) < 0.25  # guessing gives 0.75, and float32 has steps of 2
    done = command("export", tmp_path / "run", "--format", kind, "--out", tmp_path / "model")
    assert done.status == 0, done.err
    found = exported(kind, tmp_path / "model", IMAGES[0])["label"]
    assert found - 2e7 == pytest.approx(run.predict(IMAGES[0]).item() - 2e7, abs=0.03)


def test_an_interval_that_the_test_images_break_is_widened(train, tmp_path):
    source(tmp_path / "in" / "train", price)
    source(tmp_path / "in" / "test", lambda share: price(share) + 100, range(200, 260))
    result = train(f"data.source={tmp_path / 'in'}", "data.target=number", HEAD)
    assert result.status == 0 and "is widened" in result.out, result.err
    answers = load_run(tmp_path / "run").classify(IMAGES, abstain=True)
    low, high = np.array([each.interval for each in answers]).T
    true = np.array(list(map(price, SHARES))) + 100
    assert ((low <= true) & (true <= high)).mean() > 0.8


def test_a_house_of_several_photos_is_priced_on_a_log_scale(train, tmp_path):
    seeds = sorted(range(240), key=lambda seed: reddened(seed)[1])
    rows = (
        f"{seed}.jpg,{skewed(reddened(seeds[n - n % 3])[1])},house{n // 3}\n"
        for n, seed in enumerate(seeds)
    )
    files = {f"{seed}.jpg": reddened(seed)[0] for seed in seeds}
    folder = write_tree(
        tmp_path / "in", files | {"labels.csv": "file,label,house\n" + "".join(rows)}
    )
    by_house = ("data.group_column=house", "data.answer_per=group")
    result = train(f"data.source={folder}", "data.target=number", HEAD, *by_house)
    assert result.status == 0, result.err
    found = summary(tmp_path / "run")
    assert found["task"]["log_scale"] and found["task"]["pooling"]
    assert found["headline"]["mae"] < found["headline"]["guessing"]["mae"] / 3
    table = np.genfromtxt(tmp_path / "run" / "held_out.csv", delimiter=",", names=True)
    held = (table["low"] <= table["truth"]) & (table["truth"] <= table["high"])
    assert len(table) == 80 and table["low"].min() > 0 and 0.85 < held.mean() < 1
