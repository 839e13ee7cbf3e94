"""What every contestant is timed by. It needs only the standard library."""

import sys
import time
from collections.abc import Callable
from typing import Any

WHOLE_NETWORK = ("phases.1.train=all", "phases.1.epochs=2", "phases.1.learning_rate=1e-4")
"""Overrides of `kaggle_finetune` for a step that trains what a peer's step does."""
STEP_BATCH_SIZE = 16
ANSWER = "seconds: "
WARM_UP_CALLS = 2
_STEPS_QUEUED = 20


def images_per_second(step: Callable[[], object], images: int, seconds: float = 8) -> float:
    """Calls `step`, which handles that many `images`, for at least `seconds` after warming up."""
    for _ in range(WARM_UP_CALLS):
        step()
    calls, started = 0, time.perf_counter()
    while calls < 2 or time.perf_counter() - started < seconds:
        step()
        calls += 1
    return calls * images / (time.perf_counter() - started)


def queued_images_per_second(step: Callable[[], Any], images: int, on_gpu: bool) -> float:
    """For a `step` that gives its loss without waiting. A GPU is kept busy for several at a time."""
    count = _STEPS_QUEUED if on_gpu else 1
    return images_per_second(lambda: float([step() for _ in range(count)][-1]), images * count)


def step_on_request(step: Callable[[], object]) -> None:
    """Calls `step` for each line of standard input, and answers with its seconds."""
    for _ in sys.stdin:
        started = time.perf_counter()
        step()
        answer(time.perf_counter() - started)


def answer(seconds: float) -> None:
    print(f"\n{ANSWER}{seconds}", flush=True)


def run_named(functions: dict[str, Any]) -> None:
    """Calls the function that the command line names, and prints its result as the last line."""
    print(f"\n{functions[sys.argv[1]](*sys.argv[2:])}")
