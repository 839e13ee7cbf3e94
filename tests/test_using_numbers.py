"""A run of numbers, in each command that takes a run."""

import importlib
import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import HEAD, encoded, rows, summary, tiny_config, write_tree
from PIL import Image
from test_grades_and_numbers import STEPS, price, reddened, source

from dogs_cats import load_run, train_and_evaluate
from dogs_cats.inference.exports import agreement
from dogs_cats.inference.exports.agreement import Agreement
from dogs_cats.tasks.number import Number

MODULES = {"savedmodel": "saved_model", "onnx": "onnx_file", "litert": "litert"}
NEW = range(500, 540)


def debt(share):
    """Negative, and with more digits than a probability is written with."""
    return round(-2_000_000 + 300 * share, 2)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    settings = (source(folder / "in", debt), "data.target=number", HEAD)
    train_and_evaluate(tiny_config(folder / "run", *settings))
    return folder / "run"


@pytest.fixture
def new(tmp_path):
    return write_tree(tmp_path / "new", {f"{n}.jpg": reddened(n)[0] for n in NEW})


@pytest.mark.long
def test_predict_gives_each_number_an_interval(run, new, command, tmp_path):
    assert command("predict", run, new, "--out", tmp_path / "out.csv").status == 0
    heading, *table = rows(tmp_path / "out.csv")
    assert heading == ["file", "label", "low", "high"]
    label, low, high = np.array(table)[:, 1:].astype(float).T
    true = np.array([debt(reddened(n)[1]) for n in NEW])
    assert np.abs(label - true).mean() < 30 and (high - low).max() < 120
    assert ((low <= true) & (true <= high)).mean() > 0.75
    (answer,) = load_run(run).classify(new / "500.jpg")
    assert (float(*answer.labels), *answer.interval) == pytest.approx(
        (label[0], low[0], high[0]), abs=0.01
    )


def test_numbers_are_sorted_into_ranges_and_never_unsure(run, new, command, tmp_path):
    noise = np.random.default_rng(0).integers(0, 2, (8, 8, 3), np.uint8) * 255
    (new / "noise.png").write_bytes(encoded(Image.fromarray(noise), "png"))
    out, into = tmp_path / "out.csv", tmp_path / "sorted"
    assert command("predict", run, new, "--abstain", "--sort-into", into, "--out", out).status == 0
    table = rows(out)[1:]
    assert {row[4] for row in table} == {"", "unfamiliar"}
    assert (into / "unfamiliar" / "noise.png").exists()
    for row in (row for row in table if not row[4]):
        (copy,) = into.glob(f"*/{row[0].rpartition('/')[2]}")
        low, high = map(float, copy.parent.name.split(" to "))
        assert low <= float(row[1]) < high == low + 40
    refused = command("predict", run, new, "--abstain", "--precision", "0.9")
    assert refused.status == 2 and "interval" in refused.err


@pytest.mark.long
def test_runs_are_blended_and_compared_in_the_labels_units(run, new, train, command, tmp_path):
    other = tmp_path / "run"
    settings = (source(tmp_path / "in", debt), "data.target=number", HEAD, "phases.0.image_size=24")
    assert train(*settings).status == 0
    each = [load_run(runs).predict(new / "500.jpg").item() for runs in (run, other, [run, other])]
    assert each[2] == pytest.approx((each[0] + each[1]) / 2, abs=15)
    assert "the blend's RMSE" in str(load_run(run, other).blend_scores)
    printed = command("compare", run, other).out
    change = float(re.search(r"RMSE differs by ([-+][\d.]+) \(95%", printed)[1])
    before, after = (load_run(folder)._loaded.evidence().held_out for folder in (run, other))
    rmse = [np.mean((h.probabilities[:, 0] - h.labels) ** 2) ** 0.5 for h in (before, after)]
    assert change == pytest.approx(rmse[1] - rmse[0], abs=0.01)


def test_auto_joins_two_models_and_a_wrong_number_is_corrected(train, tmp_path, monkeypatch):
    monkeypatch.setattr("dogs_cats.training.auto.steps._GAIN_OF_JOINING", -100)
    candidates = "[{name: cifar_resnet8, weights: null}, {name: cifar_resnet14, weights: null}]"
    wrong = max(range(150), key=lambda seed: reddened(seed)[1])
    right = f"{reddened(wrong)[1]:.8f}"
    data = source(tmp_path / "in", lambda share: f"{share:.8f}".replace(right, "0.0"))
    settings = (data, "data.target=number", HEAD, "data.validation_fraction=0")
    result = train(*settings, f"model={{name: auto, candidates: {candidates}}}")
    assert summary(tmp_path / "run")["model"] == "cifar_resnet14 joined with cifar_resnet8"
    page = re.sub(
        r"<pre>.*</pre>|data:[^\"]+", "", (tmp_path / "run" / "report.html").read_text(), flags=re.S
    )
    assert not re.search(r"(?i)log loss|probabilit|accuracy", result.out + result.err + page)
    suspects = (tmp_path / "run" / "suspects.csv").read_text()
    assert suspects.splitlines()[1].startswith(f"{wrong}.jpg,0,")
    (tmp_path / "copy.csv").write_text(suspects.replace(".jpg,0,", f".jpg,{right},"))
    result = train(*settings, f"data.corrections={tmp_path / 'copy.csv'}", "--restart")
    assert "changes 1 of them" in result.err and "adds the class" not in result.err


def exported(kind, path, photo):
    """The outputs for one photo, from the format's own runtime."""
    module = importlib.import_module(f"dogs_cats.inference.exports.{MODULES[kind]}")
    given = photo if kind == "savedmodel" else agreement.photo(photo, None)
    return module.load(path)(given)


@pytest.mark.long
@pytest.mark.parametrize("kind", MODULES)
def test_an_export_gives_the_number_and_its_interval(kind, run, command, tmp_path):
    result = command("export", run, "--format", kind, "--out", tmp_path / "model")
    assert result.status == 0 and "the numbers differ by" in result.out, result.err
    (answer,) = load_run(run).classify(photo := reddened(500)[0])
    found = list(map(exported(kind, tmp_path / "model", photo).get, ("label", "low", "high")))
    assert found == pytest.approx([*answer.probabilities, *answer.interval], abs=2)


def test_numbers_agree_by_their_own_spread():
    wanted, task = np.zeros((20, 1)), Number(("value",), spread=100)
    assert not Agreement.of(wanted + 5, wanted, task).is_bad
    assert Agreement.of(wanted + 0.005, wanted, replace(task, spread=0.01)).is_bad


def test_label_refuses_numbers(run, command):
    result = command("label", run.parent / "in", "--run", run)
    assert result.status == 2 and "these labels are numbers" in result.err


@pytest.mark.estimator
def test_the_estimator_engine_learns_a_number(train, tmp_path):
    from dogs_cats.estimator import input_fn, make_params, model_fn, tf

    settings = (source(tmp_path / "in", price), "data.target=number", f"phases=[{STEPS}]")
    settings += ("phases.0.epochs=8", "phases.0.learning_rate=1e-2")
    assert train(*settings, "engine=estimator").status == 0
    assert summary(tmp_path / "run")["validation"]["rmse"] < 50  # guessing gives 87
    params = make_params(tiny_config(tmp_path / "own", *settings))
    own = tf.estimator.Estimator(model_fn, str(tmp_path / "own"), params=params)
    assert own.train(input_fn, max_steps=60).evaluate(input_fn)["rmse"] < 50


def test_evaluate_takes_a_number_however_it_is_written(run, tmp_path):
    data = source(tmp_path / "new", lambda share: f"{round(debt(share), 1):.4f}", NEW)
    scores = load_run(run).evaluate(data.partition("=")[2])
    assert scores.count == len(NEW) and scores.rmse < 40
