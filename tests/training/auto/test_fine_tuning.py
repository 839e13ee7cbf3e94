"""The step of `best` that fine-tunes a ResNet and blends it in, on a tiny network."""

import signal
from functools import partial

import numpy as np
import pytest
from helpers import drawn_files, encoded, summary, write_tree
from PIL import Image

from dogs_cats import load_run
from dogs_cats.training.auto import search

pytestmark = pytest.mark.long
BEST = (
    "model.name=auto",
    "model.weights=imagenet",
    "model.thorough=true",
    "model.candidates=[{name: cifar_resnet8, weights: null}]",
    "data.validation_fraction=0",
    "phases=[{train: head, image_size: 16, eval_crop_fraction: null, frozen_precision: float32}]",
)
BLENDED = "blended with fine-tuned cifar_resnet8"


def speckled(number, contrast=20):
    """Faint stripes in noise, under a strong colour that says nothing. Odd ones stand upright."""
    random = np.random.default_rng(number)
    stripes = np.tile(np.sin(np.arange(32) * np.pi / 4 + random.uniform(0, 7)), (32, 1))
    grey = contrast * (stripes if number % 2 else stripes.T) + random.normal(0, 15, (32, 32))
    return Image.fromarray((grey[..., None] + random.uniform(50, 205, 3)).clip(0, 255).astype("u1"))


@pytest.fixture
def best(train, tmp_path):
    def run(draw, count, *words):
        source = write_tree(tmp_path / "in", drawn_files(draw, count))
        return train(*BEST, f"data.source={source}", *words)

    return run


def verdicts(run):
    return {each["model"]: each["verdict"] for each in summary(run)["choice"]["trials"]}


def test_where_frozen_features_fail_the_blend_wins_and_its_score_holds(best, command, tmp_path):
    assert best(speckled, 120).status == 0
    result = summary(tmp_path / "run")
    assert result["choice"]["chosen"].endswith(BLENDED)
    assert result["model"] == "tuned cifar_resnet8 and cifar_resnet8"
    frozen, blended = result["choice"]["trials"][0]["log_loss"], result["headline"]["log_loss"]
    assert blended < 0.8 * frozen
    new = np.arange(1000, 1200)
    predicted = load_run(tmp_path / "run").predict([speckled(n) for n in new])
    assert -np.log(predicted[np.arange(len(new)), new % 2]).mean() < blended + 0.1

    import onnxruntime

    file = tmp_path / "model.onnx"
    assert command("export", tmp_path / "run", "--format", "onnx", "--out", file).status == 0
    session, pixels = onnxruntime.InferenceSession(file), np.stack([speckled(n) for n in new])
    (exported,) = session.run(["probabilities"], {session.get_inputs()[0].name: pixels})
    np.testing.assert_allclose(exported, predicted, atol=0.03)


@pytest.mark.parametrize(
    ("heading", "cells", "words"),
    [("label", ("10.5", "30.5"), ["data.target=number"]), ("level,upright", ("1,0", "0,1"), [])],
    ids=["a number", "several labels"],
)
def test_other_targets_gain_too(train, tmp_path, heading, cells, words):
    files = {f"{n}.png": encoded(speckled(n, 40), "png") for n in range(90)}
    rows = [f"{n}.png,{'1,1' if n < 2 and not words else cells[n % 2]}\n" for n in range(90)]
    source = write_tree(tmp_path / "in", files | {"labels.csv": f"file,{heading}\n{''.join(rows)}"})
    assert train(*BEST, f"data.source={source}", *words).status == 0
    assert summary(tmp_path / "run")["choice"]["chosen"].endswith(BLENDED)
    predicted = load_run(tmp_path / "run").predict([speckled(n, 40) for n in range(1000, 1040)])
    upright = predicted.reshape(40, -1)[:, -1]
    assert np.mean(upright[1::2] > upright[::2]) >= 0.8


def test_labels_that_mean_nothing_are_not_flattered(best, tmp_path, monkeypatch):
    """The networks learn such images by heart, so any that one had seen would score well."""
    monkeypatch.setattr(search, "better", lambda _, old, new: new if new.plan.fine_tuned else old)
    meaningless, whole = partial(best, partial(speckled, contrast=0), 48), tmp_path / "whole"
    assert meaningless(f"model_dir={whole}").status == 0
    assert summary(whole)["choice"]["chosen"].endswith(BLENDED)
    assert summary(whole)["headline"]["log_loss"] > 0.6

    with monkeypatch.context() as patch:
        save = search.Job.save
        patch.setattr(search.Job, "save", lambda j: (save(j), signal.raise_signal(signal.SIGTERM)))
        assert meaningless().status == 143
    assert "Trying" not in meaningless().err
    for name in ("model.safetensors", "small_model.safetensors", "suspects.csv"):
        assert (tmp_path / "run" / name).read_bytes() == (whole / name).read_bytes()


def test_it_is_not_tried_where_frozen_features_do_well(best, tmp_path):
    assert best(lambda n: speckled(n).point(lambda x: x // 4 + 190 * (n % 2)), 60).status == 0
    assert verdicts(tmp_path / "run")["fine-tuning"] == "not tried: the model so far does well"


def test_it_is_not_tried_without_the_time(best, tmp_path):
    assert best(speckled, 60, "model.time_budget_seconds=10").status == 0
    assert "model.time_budget_seconds=" in verdicts(tmp_path / "run")["fine-tuning"]
