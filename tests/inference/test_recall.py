"""`--recall` through each command."""

import json
from importlib import import_module

import numpy as np
import pytest
from helpers import cartoon, encoded, rows, tiny_config, write_tree

from dogs_cats import load_run, train_and_evaluate
from dogs_cats.web.serve.model import ServedRun, Upload

RECALL = ("--recall", "dog=0.95")
NEW = [encoded(cartoon(n % 2, 5000 + n), "png") for n in range(60)]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    files = {
        f"{('cat', 'dog')[n % 2]}/{n}.png": encoded(cartoon(n % 2, n), "png") for n in range(200)
    }
    return write_tree(tmp_path_factory.mktemp("source"), files)


@pytest.fixture(scope="module")
def weak(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weak") / "run"
    phases = "phases=[{train: head, image_size: 16, frozen_precision: float32}]"
    train_and_evaluate(tiny_config(folder, f"data.source={source}", phases))
    return folder


@pytest.mark.long
def test_predict_and_serve_change_labels_alike_and_no_probability(weak, command, tmp_path):
    photos = write_tree(tmp_path / "in", {f"{n}.png": each for n, each in enumerate(NEW)})
    command("predict", weak, photos, "--out", tmp_path / "a.csv")
    done = command("predict", weak, photos, "--out", tmp_path / "b.csv", "--abstain", *RECALL)
    assert "false alarms" in done.err
    usual, found = (np.array(rows(tmp_path / name)[1:]) for name in ("a.csv", "b.csv"))
    assert (usual[:, 2:4] == found[:, 2:4]).all()
    assert set(found[found[:, 1] != usual[:, 1], 1]) == {"dog"}
    served = ServedRun(load_run(weak).with_recall("dog", 0.95), None, False)
    replies = served.predict([Upload("", each) for each in NEW])
    assert [("cat", "dog")[each["classes"]] for each in replies] == found[:, 1].tolist()


def test_evaluate_scores_the_threshold_only_on_other_images(weak, source, command):
    usual, found = (json.loads(command("evaluate", weak, "--json", *x).out) for x in ((), RECALL))
    assert found["sensitivity"] >= usual["sensitivity"]
    assert found["specificity"] < usual["specificity"] and found["log_loss"] == usual["log_loss"]
    assert "only 0 of its images are new" in command("evaluate", weak, source, *RECALL).err
    assert "needs at least 230" in command("evaluate", weak, "--recall", "dog=0.99").err
    for words in (("--recall", "dog"), ("--recall", "dog=95%"), (*RECALL, *RECALL)):
        assert "Give --recall once" in command("evaluate", weak, *words).err
    assert "Finding dog" in (weak / "report.html").read_text("utf-8")


def test_both_operating_points_agree_in_the_terminal_json_python_and_page(weak, command, tmp_path):
    files = {f"{('cat', 'dog')[n % 2]}/{n}.png": each for n, each in enumerate(NEW)}
    new, page = write_tree(tmp_path / "new", files), tmp_path / "study.html"
    whole = json.loads(command("evaluate", weak, new, "--json", *RECALL).out)
    found, run = whole["operating_points"], load_run(weak)
    assert found == json.loads(json.dumps(run.operating_points("dog", 0.95, new).as_json()))
    assert (found["sensitivity"], found["specificity"]) == (
        whole["sensitivity"],
        whole["specificity"],
    )
    on = found["set_on"]
    assert (on["validation"] + on["cross_validation"], on["of_class"]) == (200, 100)
    cats, dogs = (run.predict(NEW[start::2])[:, 1] for start in (0, 1))
    assert whole["count"] == 60 and found["sensitivity"] == (dogs >= found["threshold"]).mean()
    assert found["specificity_at_recall"] == pytest.approx((cats < np.sort(dogs)[1]).mean())
    exact = f"At exactly 95% sensitivity: specificity {found['specificity_at_recall']:.1%}"
    out = command("evaluate", weak, new, "--report", page, *RECALL).out
    for text in (out, page.read_text("utf-8")):
        assert exact in text and "None of them is scored here" in text
    assert "set without its group" in command("evaluate", weak, *RECALL).out
    assert "At exactly 95% sensitivity" in (weak / "report.html").read_text("utf-8")
    assert "not replaced" in command("evaluate", weak, "--report", weak / "report.html").err


@pytest.mark.long
@pytest.mark.parametrize("kind", ["onnx", "litert"])
def test_an_export_carries_the_threshold(kind, weak, command, tmp_path):
    runtime = import_module({"onnx": "onnxruntime", "litert": "ai_edge_litert.interpreter"}[kind])
    path = str(tmp_path / "model")
    assert command("export", weak, "--format", kind, "--out", path, *RECALL).status == 0
    pixels = np.stack([cartoon(n % 2, 5000 + n) for n in range(60)])
    if kind == "onnx":
        (found,) = runtime.InferenceSession(path).run(["classes"], {"images": pixels})
    else:
        found = runtime.Interpreter(path).get_signature_runner()(images=pixels)["classes"]
    wanted = [a.labels == ("dog",) for a in load_run(weak).with_recall("dog", 0.95).classify(NEW)]
    assert (found == wanted).mean() > 0.96 and found.sum() > load_run(weak).predict(NEW).argmax(
        1
    ).sum()
