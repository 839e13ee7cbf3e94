"""Create or mend the project's virtual environment, and print the path of its Python.

    python3 scripts/environment.py [--estimator] [EXTRA...]

It uses the standard library alone, and runs on Pythons too old for the project, to say so.
"""

import errno
import fcntl
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parents[1]
PYTHON, STAMP, UNFINISHED = "bin/python", "ready.json", "installing"
NEEDED = "dogs_cats tensorflow keras numpy PIL pydantic yaml typer rich safetensors"
FINDS = "import importlib.util as u, sys; sys.exit(not all(u.find_spec(n).origin for n in sys.argv[1:]))"


def fail(message: str) -> NoReturn:
    print("Error: " + message, file=sys.stderr)
    sys.exit(2)


def works(*command: object) -> bool:
    try:
        quiet = subprocess.DEVNULL
        return subprocess.call([str(part) for part in command], stdout=quiet, stderr=quiet) == 0
    except OSError:
        return False


def base_python(estimator: bool) -> str:
    """PYTHON if it is set; else this Python, or another on the PATH that TensorFlow supports."""
    test = "== (3, 11)" if estimator else ">= (3, 11)"
    chosen = os.environ.get("PYTHON")
    others = ["python3." + minor for minor in ("13", "12", "11", "14")]
    for python in [chosen] if chosen else [sys.executable, *others]:
        if works(python, "-c", "import sys; sys.exit(not sys.version_info[:2] " + test + ")"):
            return python
    needs = (
        "The estimator engine needs Python 3.11" if estimator else "This needs Python 3.11 or later"
    )
    fail(
        needs
        + ": TensorFlow has no build that it can use for Python "
        + platform.python_version()
        + ". Install one, and if it is not on the PATH, set PYTHON to it."
    )


def create(folder: Path, estimator: bool) -> None:
    if not works(base_python(estimator), "-m", "venv", "--clear", folder):
        fail(
            "Python could not create "
            + str(folder)
            + ". On Debian or Ubuntu, install python3-venv."
        )


def install(python: Path, extras: "list[str]", constraints: Path) -> None:
    target = str(ROOT) + ("[" + ",".join(extras) + "]" if extras else "")
    command = [str(python), "-m", "pip", "install", "-c", constraints.name, "-e", target]
    result = subprocess.run(command, cwd=ROOT, stdout=sys.stderr, stderr=subprocess.PIPE, text=True)
    if result.returncode == 0:
        return
    print(result.stderr, file=sys.stderr)
    offline = "Retrying" in result.stderr or "connection" in result.stderr.lower()
    if "tensorflow" in result.stderr.lower() and "No space" not in result.stderr and not offline:
        version = subprocess.check_output([str(python), "--version"], text=True).strip()
        shutil.rmtree(python.parents[1])  # so that the next try can use another Python
        fail(
            "TensorFlow has no build for "
            + version
            + " on "
            + platform.platform()
            + ". Install Python 3.11, 3.12 or 3.13, and set PYTHON to it."
        )
    fail("pip could not install the project; its message is above. Check the network and the disk.")


@contextmanager
def locked(path: Path) -> "Iterator[None]":
    """Two commands may start at once. NFS locks only a file that is open for writing."""
    try:
        lock = path.open("a")
    except OSError as error:
        fail("Could not make the lock " + str(path) + ": " + str(error.strerror) + ".")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                print("Waiting for another process, which holds " + str(path), file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            else:
                print(
                    "Warning: this file system cannot lock "
                    + str(path)
                    + ", so start no other command here until the set-up is done.",
                    file=sys.stderr,
                )
        yield


def prepare(estimator: bool, extras: "set[str]") -> Path:
    suffix = "-estimator" if estimator else ""
    folder, constraints = ROOT / (".venv" + suffix), ROOT / ("constraints" + suffix + ".txt")
    # A whole environment needs no lock, so the clone may then be read-only.
    if to_install(folder, constraints, extras):
        with locked(ROOT / (folder.name + ".lock")):
            wanted = to_install(folder, constraints, extras)  # the last holder may have done it
            if wanted:
                set_up(folder, constraints, wanted, estimator)
    return folder / PYTHON


def to_install(folder: Path, constraints: Path, extras: "set[str]") -> "dict[str, Any] | None":
    """What the environment's stamp should say, or None if it is whole and says that already."""
    recipe = (ROOT / "pyproject.toml").read_bytes() + constraints.read_bytes() + bytes(ROOT)
    digest = hashlib.sha256(recipe).hexdigest()
    try:
        ready = json.loads((folder / STAMP).read_text())
    except (OSError, ValueError):
        ready = {"digest": "", "extras": []}
    wanted = {"digest": digest, "extras": sorted(extras | set(ready["extras"]))}
    whole = (
        ready == wanted
        and not (folder / UNFINISHED).exists()
        and works(folder / PYTHON, "-I", "-c", FINDS, *NEEDED.split())
    )
    return None if whole else wanted


def set_up(folder: Path, constraints: Path, wanted: "dict[str, Any]", estimator: bool) -> None:
    python, stamp, unfinished = folder / PYTHON, folder / STAMP, folder / UNFINISHED
    print(
        "Setting up " + str(folder) + ", which takes a few minutes the first time", file=sys.stderr
    )
    # pip trusts its own records, so what an interrupted install left must go.
    mendable = not unfinished.exists() and works(python, "-m", "pip", "--version")
    for afresh in (False, True) if mendable else (True,):
        if afresh:
            create(folder, estimator)
        unfinished.touch()
        install(python, list(wanted["extras"]), constraints)
        if works(python, "-I", "-c", "import " + ", ".join(NEEDED.split())):
            stamp.write_text(json.dumps(wanted))
            unfinished.unlink()
            return
    fail(
        "TensorFlow installed but does not load. To see why: "
        + str(python)
        + " -c 'import tensorflow'"
    )


def main() -> None:
    estimator = "--estimator" in sys.argv
    extras = {word.lstrip("-") for word in sys.argv[1:]}
    extras |= set(os.environ.get("DOGS_CATS_EXTRAS", "").replace(",", " ").split())
    if sys.platform == "linux" and (Path("/proc/driver/nvidia").exists() or works("nvidia-smi")):
        extras.add("cuda")
    print(prepare(estimator, extras))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
