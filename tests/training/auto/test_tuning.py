"""The step of `best` that tunes a transformer's last stage, on tiny networks."""

import math
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from helpers import drawn_files, picture, summary, write_tree

from dogs_cats import load_run
from dogs_cats.predictors.cascade import load
from dogs_cats.runs.folder import RunFolder
from dogs_cats.training.auto import search, steps, tuning

pytestmark = pytest.mark.long
BEST = (
    "model.name=auto",
    "model.weights=imagenet",
    "model.thorough=true",
    "model.candidates=[{name: cifar_resnet8, weights: null}, {name: dinov2_small, weights: null}]",
    "data.validation_fraction=0",
    "phases=[{train: head, image_size: 28, frozen_precision: float32, c_values: [10], folds: 3}]",
)
PHOTO = partial(picture, size=(28, 28))


@pytest.fixture
def best(train, tiny_transformer, monkeypatch, tmp_path):
    """On labels that mean nothing, where tuning would never win by itself."""
    monkeypatch.setattr(search, "better", lambda _, old, new: new if new.plan.tuned else old)
    monkeypatch.setattr(steps, "_LOSS_WORTH_FINE_TUNING", math.inf)  # it has tests of its own
    return partial(
        train, *BEST, f"data.source={write_tree(tmp_path / 'in', drawn_files(PHOTO, 60))}"
    )


def test_tuning_is_scored_on_images_that_it_did_not_learn(best, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "_PEAK_RATE", 1e-3)
    monkeypatch.setattr(tuning, "_EPOCHS", 40)
    assert best().status == 0
    assert summary(tmp_path / "run")["headline"]["log_loss"] > 0.6
    predictor, _ = load(RunFolder(tmp_path / "run"))
    assert predictor.name.startswith("tuned dinov2_small and ")
    predicted = load_run(tmp_path / "run").predict([PHOTO(n) for n in range(60)])
    np.testing.assert_allclose(predicted.sum(axis=1), np.ones(60), atol=1e-5)


def test_a_run_stopped_after_choosing_tunes_to_the_same_bytes(best, tmp_path, monkeypatch):
    whole = tmp_path / "whole"
    best(f"model_dir={whole}")
    with monkeypatch.context() as patch:
        save = search.Job.save
        patch.setattr(search.Job, "save", lambda j: (save(j), signal.raise_signal(signal.SIGTERM)))
        assert best().status == 143
    assert "Trying" not in best().err
    for name in ("model.safetensors", "small_model.safetensors", "suspects.csv"):
        assert (tmp_path / "run" / name).read_bytes() == (whole / name).read_bytes()


_TINY_TRANSFORMER_CLI = """
import sys
from dogs_cats import cli
from dogs_cats.models.architectures import transformer
transformer._DESIGNS["dinov2_small"] = transformer._Design(64, 4, 3)
cli.main(sys.argv[1:])
"""


def test_two_devices_with_xla_tune_as_one_does(train, tiny_transformer, tmp_path):
    settings = (
        *BEST,
        "model.candidates=[{name: dinov2_small, weights: null}, {name: dinov2_small, weights: null}]",
        "data.source=drawn:60",
    )
    assert train(*settings).status == 0
    devices = ("runtime.num_gpus=0", "runtime.cpu_devices=2", "runtime.xla=true")
    words = ("train", "--config", "demo", f"model_dir={tmp_path / 'two'}", *settings, *devices)
    subprocess.run([sys.executable, "-c", _TINY_TRANSFORMER_CLI, *words], check=True)
    one, two = (_change_by_tuning(tmp_path / run) for run in ("run", "two"))
    assert abs(one) > 1e-3 and two == pytest.approx(one, rel=0.05)


def _change_by_tuning(run):
    losses = {each["model"]: each["log_loss"] for each in summary(run)["choice"]["trials"]}
    return losses["tuned dinov2_small and dinov2_small together"] - losses["dinov2_small"]
