import os
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import TINY, Result
from hypothesis import settings

from dogs_cats import cli, load_config, train_and_evaluate
from dogs_cats.config import Runtime
from dogs_cats.models.architectures import transformer
from dogs_cats.runtime import devices

pytest_plugins = ["browsers", "clouds", "tiny_siglip"]
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

# A test that uses one of these needs Chromium or an extra, so it is long without saying so.
LONG_FIXTURES = {"browser", "cloud", "kaggle", "with_demo_run_and_photos"}
# Modules that import these are skipped where they are missing. Any other missing extra fails a test.
NEEDED_BY_WHOLE_MODULES = ("fastapi", "onnxruntime")

# Under nohup, the commands that tests start would ignore SIGHUP too. A handler is not inherited.
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

# TensorFlow's devices are fixed once it starts, and some tests need two.
tf = (
    devices.start(Runtime(num_gpus=0, cpu_devices=2, inter_op_threads=2))
    and devices.load_tensorflow()
)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the rest of what CI runs")
    parser.addoption("--slow", action="store_true", help="run every test")


def pytest_configure(config):
    missing = [name for name in NEEDED_BY_WHOLE_MODULES if not find_spec(name)]
    if missing and config.getoption("--long"):
        raise pytest.UsageError(f"--long needs {' and '.join(missing)}. Use scripts/test --long.")


@pytest.hookimpl(tryfirst=True)  # so that `-m long` sees the marks that are added here
def pytest_collection_modifyitems(config, items):
    slow, long = config.getoption("--slow"), config.getoption("--long")
    reasons = {
        "slow": not slow and "needs --slow",
        "long": not (long or slow) and "needs --long",
        "gpu": not tf.config.list_physical_devices("GPU") and "needs a CUDA GPU",
        "estimator": not tf.__version__.startswith("2.15.") and "needs scripts/test --estimator",
    }
    for item in items:
        if LONG_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.long)
        marks = {mark.name for mark in item.iter_markers()}
        if "estimator" in marks:  # scripts/test --estimator runs the long ones too
            marks.discard("long")
        for marker, reason in reasons.items():
            if reason and marker in marks:
                item.add_marker(pytest.mark.skip(reason))


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOGS_CATS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache, for this test alone."""
    folder = tmp_path_factory.mktemp("own_cache")
    monkeypatch.setenv("DOGS_CATS_CACHE", str(folder))
    return folder


@pytest.fixture
def tiny_transformer(monkeypatch):
    """Makes `dinov2_small` four narrow blocks."""
    monkeypatch.setitem(transformer._DESIGNS, "dinov2_small", transformer._Design(64, 4, 3))


@pytest.fixture
def command(capsys):
    """Runs `dogs-cats ARGS` in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            cli.main([str(argument) for argument in arguments])
        return Result(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def train(command, tmp_path):
    """Trains a tiny model into `tmp_path / "run"`, unless the overrides say otherwise."""
    return lambda *words: command(
        "train", "--config", "demo", f"model_dir={tmp_path / 'run'}", *TINY, *words
    )


@pytest.fixture(scope="session")
def trained(tmp_path_factory, shared_cache):
    """A finished run that has learned the drawings. Tests must not change it."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    settings = [
        "data.source=drawn:800",
        "phases.0.epochs=4",
        "log_every_steps=5",
        "runtime.num_gpus=0",
    ]
    train_and_evaluate(load_config("demo", [f"model_dir={folder}", *settings]))
    return folder


@pytest.fixture(scope="session")
def photos():
    if not os.environ.get("DOGS_CATS_PHOTOS"):
        pytest.skip("needs real photos in DOGS_CATS_PHOTOS")
    return Path(os.environ["DOGS_CATS_PHOTOS"])
