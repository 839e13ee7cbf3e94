"""Running contestants in turn, each in a process of its own, and printing how they did."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, NoReturn

from benchmarks.timing import ANSWER, STEP_BATCH_SIZE, WARM_UP_CALLS

ROOT = Path(__file__).resolve().parents[1]
TUNED = {
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_MMAP_MAX_": "0",
    "TF_ENABLE_ONEDNN_OPTS": "1",
}
"""What this project sets for itself, for the peers that it helps too."""
_PEER_PACKAGES = {
    "peers": [
        "torch==2.14.1",
        "torchvision==0.29.1",
        "timm==1.0.32",
        "fastai==2.8.12",
        "jax",
        "scikit-learn",
        "transformers",
    ],
    "official": ["tf-models-official==2.20.0"],
}
Figures = dict[str, float]


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_gigabytes: float
    last_line: str


@cache
def python_of(environment: str) -> str:
    """Sets the environment up on first use."""
    if environment == "estimator":
        command = [sys.executable, str(ROOT / "scripts" / "environment.py"), "--estimator"]
        return subprocess.check_output(command, text=True).strip()
    python = ROOT / f".venv-{environment}" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *_PEER_PACKAGES[environment]], check=True)
    return str(python)


def _fail(command: list[str], errors: IO[str]) -> NoReturn:
    errors.seek(0)
    sys.exit(f"{' '.join(command)} failed:\n{errors.read()[-3000:]}")


def run(python: str, module: str, *arguments: object, **variables: str) -> Finished:
    return run_command([python, "-m", module, *map(str, arguments)], variables)


def run_command(command: list[str], variables: dict[str, str]) -> Finished:
    """Python finds `dogs_cats` in its working folder first, so this runs the checkout's code."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | variables, stdout=out, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            _fail(command, errors)
        out.seek(0)
        return Finished(
            seconds, usage.ru_maxrss * 1024 / 1e9, out.read().strip().rpartition("\n")[2]
        )


@contextmanager
def stepper(
    python: str, module: str, *arguments: str, **variables: str
) -> Iterator[Callable[[], Figures]]:
    """A process that stays up and takes one training step when asked.

    A shared machine's speed drifts within seconds, so contestants must alternate that often.
    """
    command, pipe = [python, "-m", module, *arguments], subprocess.PIPE
    environment = os.environ | variables
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            command, cwd=ROOT, env=environment, stdin=pipe, stdout=pipe, stderr=errors, text=True
        ) as process,
    ):

        def step() -> Figures:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            for line in process.stdout:
                if line.startswith(ANSWER):
                    return {"rate": STEP_BATCH_SIZE / float(line.removeprefix(ANSWER))}
            _fail(command, errors)

        for _ in range(WARM_UP_CALLS):
            step()
        yield step


def contest(
    title: str, repeats: int, contestants: dict[str, Callable[[], Figures]]
) -> dict[str, Figures]:
    """Takes turns, so that a slow spell of the machine falls on all. Returns the medians."""
    print(f"\n{title} (median and range of {repeats})", flush=True)
    seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for repeat in range(1, repeats + 1):
        for name, measure in contestants.items():
            for figure, value in measure().items():
                seen[name][figure].append(value)
            if repeat == repeats:
                texts = (
                    f"{figure} {statistics.median(values):.4g}"
                    + f" ({min(values):.4g} to {max(values):.4g})" * (repeats > 1)
                    for figure, values in seen[name].items()
                )
                print(f"  {name}: {', '.join(texts)}", flush=True)
    return {
        name: {key: statistics.median(v) for key, v in own.items()} for name, own in seen.items()
    }


def ratio(what: str, value: float) -> None:
    print(f"  => {what}: {value:.2f}", flush=True)
