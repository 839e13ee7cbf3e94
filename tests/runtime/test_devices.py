import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    HEAD,
    TINY,
    finish,
    logged_lines,
    metrics,
    python,
    spawn,
    spawn_training,
    summary,
    wait_for,
)
from safetensors.numpy import save_file

from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.models.model import initial_weights, weight_shapes
from dogs_cats.runtime import cuda

no_gpu = pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="there is a GPU")


@pytest.fixture
def driver(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho '570.1, Test Card'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


def test_asking_for_a_gpu_that_is_not_there_is_an_error(train):
    result = train("runtime.num_gpus=99")
    assert (result.status, "runtime.num_gpus is 99" in result.err) == (2, True)


@no_gpu
def test_a_driver_without_a_visible_gpu_is_a_loud_warning_and_a_fault_to_doctor(
    train, command, driver
):
    assert "RUNNING ON THE CPU" in train("runtime.num_gpus=null", HEAD).err
    result = command("doctor")
    assert result.status == 2 and "570.1, Test Card" in result.out
    assert cuda.remedy() in result.err


def test_native_windows_is_pointed_to_wsl2(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    assert "WSL2" in cuda.remedy()


@no_gpu
def test_doctor_reports_versions_libraries_and_a_working_cpu(command):
    result = command("doctor")
    assert result.status == 0
    assert all(part in result.out for part in (tf.__version__, "libcudnn", "gradient work"))


def test_a_device_that_fails_the_probe_stops_training_before_any_conversion(
    train, command, cache, monkeypatch
):
    def broken(*_):
        raise tf.errors.InternalError(None, None, "no kernel image")

    monkeypatch.setattr(tf.nn, "conv2d", broken)
    result = train()
    assert result.status == 2 and "no kernel image" in result.err
    assert not list(cache.iterdir())
    assert command("doctor").status == 2


def test_two_devices_evaluate_every_example_once_when_the_set_does_not_divide(
    train, tmp_path, cache
):
    settings = (HEAD, "data.source=drawn:50", "data.validation_fraction=0.26", "data.max_images=49")
    train(
        *settings,
        "phases=[{train: all, image_size: 16, batch_size: 2}]",
        "max_train_steps=0",
        f"model_dir={tmp_path / 'one'}",
    )
    train(
        *settings,
        "phases=[{train: all, image_size: 16, batch_size: 2}]",
        "max_train_steps=0",
        "runtime.cpu_devices=2",
        "runtime.inference_batch_size=4",
    )
    one, two = (HeldOut.load(tmp_path / name / "held_out.npz") for name in ("one", "run"))
    assert len(set(two.names)) == summary(tmp_path / "run")["validation"]["count"] == 12
    np.testing.assert_allclose(two.probabilities, one.probabilities, atol=1e-4)


def cluster():
    """`TF_CONFIG` for each of two workers on loopback."""
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        workers = [f"127.0.0.1:{server.getsockname()[1]}" for server in (one, two)]
    return [
        json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": n}})
        for n in (0, 1)
    ]


def test_a_malformed_tf_config_is_explained(train, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{worker")
    assert "TF_CONFIG should list workers" in train().err


WORKER = """
import sys
from dogs_cats import load_config, train_and_evaluate
from dogs_cats.runtime import devices
devices.load_tensorflow()
from dogs_cats.training.engines.native import NativeEngine
snapshot = NativeEngine.snapshot
def watched(engine):
    model, optimizer = snapshot(engine)
    print(model.backbone_digest)
    return model, optimizer
NativeEngine.snapshot = watched
train_and_evaluate(load_config("demo", sys.argv[1:]))
"""


@pytest.mark.long
def test_two_hosts_end_with_equal_weights_and_statistics_and_one_submission(tmp_path, cache):
    backbone = tmp_path / "backbone.safetensors"  # its head is new, so the hosts first solve one
    save_file(initial_weights(weight_shapes("cifar_resnet8", 5), seed=7), backbone)

    def worker(place):
        settings = (
            *TINY,
            f"model.weights={backbone}",
            "phases.1={train: head, image_size: 16}",
            f"model_dir={tmp_path / 'run'}",
        )
        return python(WORKER, *settings, env=os.environ | {"TF_CONFIG": place})

    with ThreadPoolExecutor() as pool:
        chief, other = pool.map(worker, cluster())
    assert (chief.status, other.status) == (0, 0), chief.err + other.err
    assert chief.out == other.out and len(set(chief.out.split())) == 2
    assert (chief.err + other.err).count("Reusing the records") == 1
    assert [line["step"] for line in metrics(tmp_path / "run")] == list(range(1, 9))
    assert metrics(tmp_path / "run", "validation")[0]["step"] == 0
    assert list(tmp_path.rglob("submission.csv")) == [tmp_path / "run" / "submission.csv"]


@pytest.mark.long
def test_two_hosts_train_every_fold_as_two_devices_of_one_host_do(train, tmp_path, cache):
    settings = (*TINY, "data.fold=all", "data.folds=2", "phases.0.optimizer=sgd")
    run, one_host = tmp_path / "run", tmp_path / "one host"

    def worker(place):
        return python(WORKER, *settings, f"model_dir={run}", env=os.environ | {"TF_CONFIG": place})

    with ThreadPoolExecutor() as pool:
        chief, other = pool.map(worker, cluster())
    assert (chief.status, other.status) == (0, 0), chief.err + other.err
    assert chief.out == other.out and len(set(chief.out.split())) == 4
    assert list(tmp_path.rglob("submission.csv")) == [run / "submission.csv"]
    assert len(list(cache.glob("records/*"))) == 1
    assert train(*settings, "runtime.cpu_devices=2", f"model_dir={one_host}").status == 0
    for fold in ("fold-0", "fold-1"):
        ours, theirs = ([line["loss"] for line in metrics(each / fold)] for each in (run, one_host))
        assert len(ours) == 5 and ours == pytest.approx(theirs, abs=1e-4)
    scores = summary(run)["out_of_fold"]
    assert scores == pytest.approx(summary(one_host)["out_of_fold"], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "number"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGTERM)]
)
def test_when_one_host_goes_the_other_exits_and_a_restart_resumes(victim, number, tmp_path):
    def start():
        settings = (
            "phases.0.epochs=40",
            "phases.0.epochs_between_evals=40",
            "checkpoint_every_steps=5",
        )
        return [spawn_training(tmp_path, *settings, TF_CONFIG=place) for place in cluster()]

    workers = start()
    wait_for(lambda: logged_lines(tmp_path) > 12, workers[0])
    workers[victim].send_signal(number)
    survivor = finish(workers[1 - victim], 200)
    finish(workers[victim])
    assert survivor.status == (1 if number == signal.SIGKILL else 143), survivor.err
    assert "Traceback" not in survivor.err
    chief, other = map(finish, start())
    assert (chief.status, other.status, "Resuming from step" in chief.err) == (0, 0, True)
    assert [line["step"] for line in metrics(tmp_path)] == list(range(1, 161))


@pytest.mark.gpu
def test_doctor_passes_on_every_gpu():
    result = finish(spawn("doctor"))
    assert result.status == 0, result.err
    assert "/GPU:0" in result.out


@pytest.mark.gpu
@pytest.mark.parametrize(
    "setting", ["seed=0", "runtime.precision=float16", "runtime.xla=false", "runtime.num_gpus=1"]
)
def test_gpus_learn_the_demo_after_a_resume_and_agree_with_the_cpu(setting, tmp_path):
    words = (
        "train",
        "--config",
        "demo",
        f"model_dir={tmp_path}",
        "phases.0.batch_size=48",
        "phases.1={train: head, image_size: 32}",
        setting,
    )
    for limit in (50, "null"):
        result = finish(spawn(*words, f"max_train_steps={limit}"), 900)
        assert result.status == 0, result.err
    found = summary(tmp_path)
    assert "CPU" not in found["device"] and found["precision"] != "float32"
    assert min(phase["accuracy"] for phase in found["phases"]) >= 0.95
    on_cpu = json.loads(
        finish(spawn("evaluate", tmp_path, "drawn:3000", "--json", CUDA_VISIBLE_DEVICES="-1")).out
    )
    on_gpu = json.loads(finish(spawn("evaluate", tmp_path, "drawn:3000", "--json")).out)
    assert on_cpu["log_loss"] == pytest.approx(on_gpu["log_loss"], abs=0.02)
