import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    ROOT,
    TINY,
    cartoon,
    encoded,
    finish,
    logged_lines,
    metrics,
    rows,
    spawn_training,
    summary,
    wait_for,
    write_tree,
)
from safetensors.numpy import load_file

from dogs_cats import load_config
from dogs_cats.models.pretrained import weights_file
from dogs_cats.training import checkpoints
from dogs_cats.training.engines.native import NativeEngine

ESTIMATOR = "engine=estimator"
SGD = ("phases.0.optimizer=sgd", "phases.0.learning_rate=0.05", "phases.0.epochs=2.5")
needs_estimator = pytest.mark.estimator


def losses(run):
    return [line["loss"] for line in metrics(run)]


def in_current_tensorflow(*arguments):
    python = ROOT / ".venv" / "bin" / "python"
    if not python.exists():
        pytest.skip("needs .venv too")
    return subprocess.run(
        [python, "-m", "dogs_cats", *arguments], capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.skipif(tf.__version__.startswith("2.15."), reason="the engine runs here")
def test_without_the_extra_the_message_gives_the_command_and_the_python(train):
    result = train(ESTIMATOR)
    assert result.status == 2
    assert "Python 3.11" in result.err and "pip install '.[estimator]'" in result.err


def test_several_hosts_are_refused(train, monkeypatch):
    cluster = {
        "cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:2"]},
        "task": {"type": "worker", "index": 0},
    }
    monkeypatch.setenv("TF_CONFIG", json.dumps(cluster))
    assert "estimator runs on one host" in train(ESTIMATOR).err


@needs_estimator
def test_it_learns_the_demo_and_every_command_reads_the_run(command, tmp_path):
    run = tmp_path / "run"
    assert command("train", "--config", "demo", ESTIMATOR, f"model_dir={run}").status == 0
    validation = summary(run)["validation"]
    assert validation["accuracy"] >= 0.95
    new = {f"{('cat', 'dog')[n % 2]}/{n}.png": encoded(cartoon(n % 2, n), "png") for n in range(40)}
    scoring = ("evaluate", run, write_tree(tmp_path / "new", new), "--json")
    there, here = json.loads(in_current_tensorflow(*scoring)), json.loads(command(*scoring).out)
    for key in ("count", "accuracy", "balanced_accuracy", "log_loss"):
        assert there[key] == pytest.approx(here[key], abs=1e-4)
    command("submit", run, "--out", tmp_path / "again.csv")
    assert rows(tmp_path / "again.csv") == rows(run / "submission.csv")
    cartoon(True, 0).save(tmp_path / "a.png")
    assert "a.png,dog," in command("predict", run, tmp_path / "a.png").out
    assert command("convert", "drawn:20", "--out", tmp_path / "records").status == 0


@needs_estimator
def test_the_engines_agree_over_ten_steps_of_momentum_sgd(train, tmp_path):
    train(ESTIMATOR, *SGD)
    in_current_tensorflow(
        "train", "--config", "demo", *TINY, *SGD, f"model_dir={tmp_path / 'native'}"
    )
    assert len(losses(tmp_path / "run")) == 10
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "native"), abs=2e-3)
    ours, theirs = (
        checkpoints.load_newest(tmp_path / n / "checkpoints").model for n in ("run", "native")
    )
    np.testing.assert_allclose(
        ours.weights["bn1.running_var"], theirs.weights["bn1.running_var"], rtol=1e-2
    )


@needs_estimator
@pytest.mark.parametrize(
    "settings",
    [
        [
            "phases.0.batch_size={0: 8, 3: 24}",
            "phases.0.moving_average_decay=0.9",
            "phases.0.optimizer=rmsprop",
        ],
        ["runtime.cpu_devices=2", "phases.0.freeze_batch_norm=true", "phases.0.epochs=1"],
        ["runtime.precision=float16", "phases.0.image_size=8", "phases.0.epochs=1"],
    ],
    ids=["schedule", "two devices", "float16"],
)
def test_settings_mean_what_they_do_on_the_native_engine(settings, train, tmp_path, monkeypatch):
    native, estimator = tmp_path / "native", tmp_path / "猫 [1]"
    assert train(*settings, f"model_dir={native}").status == 0
    monkeypatch.delattr(NativeEngine, "train")
    assert train(*settings, f"model_dir={estimator}", ESTIMATOR).status == 0
    assert losses(estimator) == pytest.approx(losses(native), abs=5e-3)
    assert summary(estimator)["validation"] == pytest.approx(
        summary(native)["validation"], abs=0.02
    )


@needs_estimator
def test_it_resumes_at_the_right_place_from_its_own_checkpoint_or_without_it(
    train, tmp_path, monkeypatch
):
    restored, restore = [], tf.compat.v1.train.Saver.restore

    def watched(saver, session, path):
        restored.append(Path(path).name)
        restore(saver, session, path)

    monkeypatch.setattr(tf.compat.v1.train.Saver, "restore", watched)
    run, alone = tmp_path / "run", tmp_path / "alone"
    train(ESTIMATOR, *SGD, f"model_dir={alone}")
    train(ESTIMATOR, *SGD, "max_train_steps=3")
    own = run / "checkpoints" / "estimator"
    assert tf.train.load_variable(str(own), "global_step") == 3
    restored.clear()
    train(ESTIMATOR, *SGD, "max_train_steps=6")
    assert restored[0] == "model.ckpt-3"
    shutil.rmtree(own)
    restored.clear()
    train(ESTIMATOR, *SGD)
    assert "model.ckpt-6" not in restored
    assert losses(run) == pytest.approx(losses(alone), abs=1e-5)


@needs_estimator
def test_every_fold_trains_and_resumes_as_on_the_native_engine(train, tmp_path, monkeypatch):
    settings, run, native = (
        (*SGD, "data.fold=all", "data.folds=2"),
        tmp_path / "run",
        tmp_path / "native",
    )
    assert train(*settings, f"model_dir={native}").status == 0
    monkeypatch.delattr(NativeEngine, "train")
    assert train(*settings, ESTIMATOR, "max_train_steps=3").status == 0
    assert train(*settings, ESTIMATOR).err.count("Resuming from step 3") == 2
    for fold in ("fold-0", "fold-1"):
        assert len(losses(run / fold)) == 6
        assert losses(run / fold) == pytest.approx(losses(native / fold), abs=5e-3)
    assert summary(run)["out_of_fold"] == pytest.approx(summary(native)["out_of_fold"], abs=0.02)


@needs_estimator
def test_pretrained_frozen_stages_stay_frozen(train, tmp_path):
    choice = ("model.name=resnet18", "model.weights=imagenet")
    phase = ("phases.0.train=stage4", "phases.0.image_size=64", "phases.0.freeze_batch_norm=false")
    train(ESTIMATOR, *choice, *phase, "max_train_steps=2")
    before = load_file(weights_file(load_config("demo", choice).model))
    # The run's own model is the solved head, unless two steps have bettered it.
    stepped = checkpoints.load_newest(tmp_path / "run" / "checkpoints").model
    for name, after in stepped.weights.items():
        assert np.array_equal(after, before[name]) != name.startswith(("layer4", "fc")), name


@needs_estimator
def test_sigterm_saves_and_exits_cleanly(tmp_path):
    process = spawn_training(
        tmp_path, ESTIMATOR, "phases.0.epochs=9999", "phases.0.epochs_between_evals=9999"
    )
    wait_for(lambda: logged_lines(tmp_path) > 2, process)
    os.killpg(process.pid, signal.SIGTERM)
    result = finish(process, 60)
    assert (result.status, "Traceback" in result.err) == (143, False)
    assert (
        checkpoints.load_newest(tmp_path / "checkpoints").progress.step
        == metrics(tmp_path)[-1]["step"]
    )


@pytest.mark.parametrize(
    "engine",
    [
        pytest.param("native", marks=pytest.mark.slow),
        pytest.param("estimator", marks=needs_estimator),
    ],
)
def test_the_official_preset_runs(engine, command, tmp_path):
    small = (
        "data.source=drawn:40",
        "phases.0.image_size=32",
        "phases.0.batch_size=4",
        "max_train_steps=2",
    )
    command(
        "train",
        "--config",
        "official",
        f"engine={engine}",
        f"model_dir={tmp_path}",
        "log_every_steps=1",
        *small,
    )
    rates = [line["learning_rate"] for line in metrics(tmp_path)]
    assert rates == pytest.approx([0.128 * 4 / 256 * step * 4 / (5 * 36) for step in (1, 2)])


@needs_estimator
def test_the_manuals_own_estimator_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "guides.md").read_text(), re.DOTALL
    )
    (code,) = (block for block in blocks if "Estimator" in block)
    exec(code, names := {})
    assert names["scores"]["accuracy"] > 0.9 and names["scores"]["global_step"] == 250
    assert (
        len({each["filename"] for each in names["predictions"]}) == len(names["predictions"]) == 300
    )


@needs_estimator
def test_their_own_estimator_resumes_in_the_stream_and_evaluates_moving_averages(tmp_path):
    from dogs_cats.estimator import input_fn, make_params, model_fn

    def estimator(folder, decay):
        config = load_config("demo", [*TINY, *SGD, f"phases.0.moving_average_decay={decay}"])
        return tf.estimator.Estimator(model_fn, str(tmp_path / folder), params=make_params(config))

    whole = estimator("whole", 0.5).train(input_fn, max_steps=5).evaluate(input_fn)
    parts = estimator("parts", 0.5).train(input_fn, max_steps=2).train(input_fn, max_steps=5)
    assert parts.evaluate(input_fn) == pytest.approx(whole, abs=1e-5)
    assert estimator("parts", "null").evaluate(input_fn)["log_loss"] != pytest.approx(
        whole["log_loss"], abs=1e-4
    )


@needs_estimator
@pytest.mark.parametrize("name", ["dinov2_small", "mobilenet_v3_large"])
def test_other_layers_take_the_same_steps_on_both_engines(name, tiny_transformer, train, tmp_path):
    settings = (f"model.name={name}", "phases.0.image_size=28", *SGD, "phases.0.epochs=1")
    assert train(ESTIMATOR, *settings).status == 0
    assert train(*settings, f"model_dir={tmp_path / 'native'}").status == 0
    assert len(losses(tmp_path / "run")) == 4
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "native"), abs=2e-3)
