import json
import shutil

import numpy as np
import pytest
from helpers import (
    COLOURS,
    results,
    rows,
    striped_source,
    stripes,
    summary,
    tiny_config,
    write_tree,
)
from sklearn.metrics import average_precision_score

from dogs_cats import load_run, train_and_evaluate

ON_OPENVINO = "phases=[{train: head, image_size: 24, frozen_precision: float32}]"
GRADIENT = "phases=[{train: all, image_size: 16, epochs: 5, batch_size: 16, learning_rate: 1e-2, min_crop_area: null, batch_norm_momentum: 0.5, class_weights: balanced}]"  # noqa: E501
PICTURES, TRUTH = map(list, zip(*(stripes(1000 + n) for n in range(12)), strict=True))
LISTED = [tuple(np.compress(own, COLOURS)) for own in TRUTH]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return striped_source(tmp_path_factory.mktemp("stripes"))


@pytest.fixture(scope="module")
def run(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("several") / "run"
    train_and_evaluate(tiny_config(folder, f"data.source={source}", ON_OPENVINO))
    return folder


def test_a_head_gives_each_image_the_labels_that_apply(run, source, command, tmp_path):
    assert [answer.labels for answer in load_run(run).classify(PICTURES)] == LISTED
    assert {0, 2} <= set(map(len, LISTED))
    command(
        "predict", run, source / "test", "--out", tmp_path / "p.csv", "--sort-into", tmp_path / "s"
    )
    heading, *found = rows(tmp_path / "p.csv")
    assert heading == ["file", "label", *COLOURS]
    assert [row[1] for row in found] == list(map("|".join, LISTED))
    assert np.array([row[2:] for row in found], float).round().tolist() == np.array(TRUTH).tolist()
    copies = {(path.parent.name, path.name) for path in tmp_path.glob("s/*/*")}
    assert copies == {(c, f"t{n}.png") for n, own in enumerate(LISTED) for c in own or ["no_label"]}
    assert "Each label" in (run / "report.html").read_text("utf-8")
    assert json.loads((run / "run.json").read_text())["format_version"] == 5


def test_evaluate_matches_labels_by_name(run, source, command, tmp_path):
    truth = np.array(TRUTH)
    truth[:3] = 1 - truth[:3]
    lines = (f"t{n}.png,{red},{blue},{green}\n" for n, (blue, green, red) in enumerate(truth))
    folder = shutil.copytree(source / "test", tmp_path / "photos")
    write_tree(folder, {"labels.csv": "file,red,blue,green\n" + "".join(lines)})
    scores = json.loads(command("evaluate", run, folder, "--json").out)
    wanted = average_precision_score(truth, load_run(run).predict(PICTURES), average=None)
    assert [scores["labels"][name]["average_precision"] for name in COLOURS] == pytest.approx(
        wanted
    )
    assert scores["accuracy"] == 9 / 12
    found = json.loads(command("evaluate", run, "--json").out)
    assert found.items() >= summary(run)["validation"].items()
    lines = (f"t{n}.png,{red},{blue}\n" for n, (blue, _, red) in enumerate(truth))
    write_tree(folder, {"labels.csv": "file,red,blue\n" + "".join(lines)})
    result = command("evaluate", run, folder, "--json")
    part = json.loads(result.out)
    assert "never gives green" in result.err and list(part["labels"]) == ["blue", "red"]
    each = [scores["labels"][name]["log_loss"] for name in ("blue", "red")]
    assert part["log_loss"] == pytest.approx(np.mean(each)) and part["accuracy"] == 9 / 12
    lines = (f"t{n}.png,{red},0,{n % 2}\n" for n, (*_, red) in enumerate(truth))
    write_tree(folder, {"labels.csv": "file,red,green,pink\n" + "".join(lines)})
    part = json.loads(command("evaluate", run, folder, "--json").out)
    assert (list(part["labels"]), part["unknown_classes"]) == (["green", "red"], {"pink": 6})


@pytest.mark.long
@pytest.mark.parametrize("listed", [True, False])
def test_the_submission_follows_the_sample(listed, source, train, tmp_path):
    heading, cell = ("id,labels", "blue red") if listed else ("id,red,green,blue", "0,0,0")
    sample = "\n".join([heading, *(f"t{n},{cell}" for n in range(12))])
    own = write_tree(shutil.copytree(source, tmp_path / "in"), {"sample_submission.csv": sample})
    assert train(f"data.source={own}", ON_OPENVINO, "submission.hard_labels=true").status == 0
    wanted = (
        [[" ".join(own)] for own in LISTED]
        if listed
        else np.array(TRUTH)[:, ::-1].astype(str).tolist()
    )
    assert [row[1:] for row in rows(tmp_path / "run" / "submission.csv")[1:]] == wanted


@pytest.mark.long
def test_a_wrong_label_leads_the_suspects(source, train, tmp_path):
    number = next(n for n in range(99) if stripes(n)[1].tolist() == [1, 0, 1])
    write_tree(tmp_path, {"wrong.csv": f"file,label\ntrain/{number}.png,blue\n"})
    train(f"data.source={source}", ON_OPENVINO, f"data.corrections={tmp_path / 'wrong.csv'}")
    assert rows(tmp_path / "run" / "suspects.csv")[1][:3] == [
        f"train/{number}.png",
        "blue",
        "blue|red",
    ]


@pytest.mark.long
def test_a_gradient_phase_learns_resumes_and_blends(run, source, trained, train, command, tmp_path):
    settings, own = (f"data.source={source}", GRADIENT), tmp_path / "run"
    train(*settings, f"model_dir={tmp_path / 'alone'}")
    train(*settings, "max_train_steps=12")
    assert train(*settings).status == 0
    assert results(own) == results(tmp_path / "alone")
    assert summary(own)["validation"]["mean_average_precision"] > 0.95
    assert [answer.labels for answer in load_run(own, run).classify(PICTURES)] == LISTED
    assert "mean average precision" in command("compare", own, run).out


@pytest.mark.estimator
def test_the_estimator_engine_learns_them(source, train, tmp_path):
    assert train(f"data.source={source}", GRADIENT, "engine=estimator").status == 0
    assert summary(tmp_path / "run")["validation"]["mean_average_precision"] > 0.95


@pytest.mark.long
def test_auto_joins_two_models_and_an_export_gives_the_labels(
    source, train, command, tmp_path, monkeypatch
):
    import onnxruntime as runtime

    monkeypatch.setattr("dogs_cats.training.auto.steps._MOST_TO_SELECT", 2)
    monkeypatch.setattr("dogs_cats.training.auto.steps._GAIN", -100)
    candidates = "[{name: cifar_resnet8, weights: null}, {name: cifar_resnet14, weights: null}]"
    model = f"model={{name: auto, candidates: {candidates}}}"
    assert train(f"data.source={source}", ON_OPENVINO, model).status == 0
    assert summary(tmp_path / "run")["model"] == "cifar_resnet8, then cifar_resnet14"
    assert [answer.labels for answer in load_run(tmp_path / "run").classify(PICTURES)] == LISTED
    assert (
        command("export", tmp_path / "run", "--format", "onnx", "--out", tmp_path / "m").status == 0
    )
    (found,) = runtime.InferenceSession(tmp_path / "m").run(
        ["classes"], {"images": np.stack(PICTURES)}
    )
    assert found.tolist() == np.array(TRUTH).tolist()
