"""`scripts/environment.py`, on a stand-in project whose packages are empty files."""

import importlib.util
import shutil

import pytest
from helpers import ROOT


@pytest.fixture
def script(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location(
        "environment", ROOT / "scripts" / "environment.py"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "x"\nversion = "1"\n')
    (tmp_path / "constraints.txt").touch()
    monkeypatch.setattr(module, "ROOT", tmp_path)
    return module


def test_a_half_built_environment_is_mended_and_a_whole_one_left_alone(
    script, tmp_path, monkeypatch
):
    installs = []

    def install(python, extras, constraints):
        installs.append(extras)
        for name in script.NEEDED.split():
            (next(tmp_path.glob(".venv/lib/*/site-packages")) / f"{name}.py").touch()

    monkeypatch.setattr(script, "install", install)
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    python = script.prepare(False, {"dev"})
    script.prepare(False, set())
    assert installs == [["dev"]]
    next(tmp_path.rglob("tensorflow.py")).unlink()
    script.prepare(False, {"cuda"})
    assert installs[1:] == [["cuda", "dev"]]
    assert script.works(python, "-c", "import tensorflow")


def test_a_python_without_a_tensorflow_build_is_named(script, tmp_path, capfd):
    python = tmp_path / ".venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo Python 3.99.0\n'
        'echo "ERROR: No matching distribution found for tensorflow" >&2; exit 1\n'
    )
    python.chmod(0o755)
    with pytest.raises(SystemExit, match="2"):
        script.install(python, [], tmp_path / "constraints.txt")
    assert "TensorFlow has no build for Python 3.99.0" in capfd.readouterr().err


def test_the_estimator_environment_asks_for_python_3_11(script, monkeypatch, capfd):
    monkeypatch.setenv("PYTHON", shutil.which("false"))
    with pytest.raises(SystemExit, match="2"):
        script.base_python(estimator=True)
    assert "needs Python 3.11" in capfd.readouterr().err
