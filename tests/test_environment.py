"""`scripts/environment.py`, on a stand-in project whose packages are empty files."""

import errno
import fcntl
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


def test_the_lock_excludes_others_and_is_open_for_writing_as_nfs_requires(
    script, tmp_path, monkeypatch
):
    flock, path = fcntl.flock, tmp_path / ".venv.lock"

    def on_nfs(file, how):
        if not file.writable():
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, how)

    monkeypatch.setattr(fcntl, "flock", on_nfs)
    with script.locked(path), path.open("a") as other, pytest.raises(BlockingIOError):
        flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_without_locks_the_set_up_goes_on_and_names_its_lock(script, tmp_path, monkeypatch, capfd):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    set_up = []
    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(script, "set_up", lambda folder, *_: set_up.append(folder))
    script.prepare(False, set())
    assert set_up == [tmp_path / ".venv"]
    assert f"cannot lock {tmp_path / '.venv.lock'}" in capfd.readouterr().err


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
