"""Trying devices as a run will use them, before the run depends on them.

A GPU is tried in a child process, since CUDA and XLA may abort the process that they fail in.
"""

import math
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from textwrap import indent
from typing import Any

import numpy as np

from dogs_cats.base import messages, signals
from dogs_cats.base.errors import UserError
from dogs_cats.config import NumberFormat, Runtime

Attempt = Callable[[Runtime], str | None]
"""Tries the devices with these settings. Gives what went wrong, if anything."""

_CHILD = (sys.executable, "-m", "dogs_cats.runtime.probe_child")
_PATIENCE_SECONDS = 900  # a driver may have to compile the kernels
_LAST_LINES = 8
_TOLERANCE = 0.03  # bfloat16 keeps two to three digits
_passed: set[str] = set()


def compute(tf: Any, name: str, number_format: NumberFormat, xla: bool) -> str | None:
    """A convolution, its gradient and an update on one device, in this process, against NumPy."""
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (2, 6, 6, 8), np.uint8)
    start = random.random((3, 3, 8, 8), np.float32) / 72
    patches = np.lib.stride_tricks.sliding_window_view(pixels / 256, (3, 3), (1, 2))
    outputs = np.einsum("nyxchw,hwco->nyxo", patches, start)
    scale = np.vectorize(math.erf)(start + 1) * np.power(3, start + 1) * np.cos(start + 1)
    wanted = start + scale * np.einsum("nyxchw,nyxo->hwco", patches, outputs)

    def step(images: Any, kernel: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(kernel)
            found = tf.nn.conv2d(images, tf.cast(kernel, number_format), 1, "VALID")
            loss = tf.reduce_sum(tf.square(tf.cast(found, tf.float32))) / 2
        # GELU, AdamW and the schedule need these three, for which XLA needs CUDA's libdevice.
        scale = tf.math.erf(kernel + 1) * tf.pow(3.0, kernel + 1) * tf.cos(kernel + 1)
        return kernel + scale * tape.gradient(loss, kernel)

    try:
        with tf.device(name):
            # Outside XLA, as parts of every run are. These use the kernels in TensorFlow's wheel.
            images = tf.cast(tf.cast(pixels, tf.float32) / 256, number_format)
            run = tf.function(step, jit_compile=True, autograph=False) if xla else step
            result = run(images, tf.constant(start))
            found = result.numpy()
    except tf.errors.OpError as error:
        return error.message.strip()
    if not result.device.endswith(name.removeprefix("/")):
        return f"it ran on {result.device} instead"
    return None if np.allclose(found, wanted, rtol=_TOLERANCE) else "it gives wrong numbers"


def in_child(runtime: Runtime) -> str | None:
    """The `Attempt` that survives an abort."""
    settings = runtime.model_dump_json()
    failure = None if settings in _passed else run_child([*_CHILD, settings])[1]
    if not failure:
        _passed.add(settings)
    return failure


def run_child(command: list[str], **variables: str) -> tuple[str, str | None]:
    """The child's standard output; and, if it failed, its last lines of errors and how it ended."""
    # Level 1 lets TensorFlow's warnings through, which is where it passes on the driver's errors.
    environment = {"TF_CPP_MIN_LOG_LEVEL": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        with signals.interruptible():
            done = subprocess.run(
                command,
                env=os.environ | environment | variables,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE_SECONDS,
            )
    except subprocess.TimeoutExpired:
        return "", f"no answer in {_PATIENCE_SECONDS} seconds"
    if done.returncode == 0:
        return done.stdout, None
    # An abort ends with a stack of addresses, which would crowd out the reason.
    lines = [line.strip()[:400] for line in done.stderr.splitlines()]
    words = [line for line in lines if line and not line.startswith("@")][-_LAST_LINES:]
    status = done.returncode
    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return done.stdout, "\n".join([*words, f"({ending})"])


def settle(runtime: Runtime, usual: NumberFormat, attempt: Attempt) -> tuple[NumberFormat, bool]:
    """The precision and XLA for GPUs: those of `runtime`, and the defaults that work.

    Raises UserError if nothing works that `runtime` allows.
    """
    formats: list[NumberFormat] = [runtime.precision] if runtime.precision else [usual, "float32"]
    compiling = [True, False] if runtime.xla is None else [runtime.xla]
    failures: dict[str, str] = {}
    for number_format in dict.fromkeys(formats):
        for xla in compiling:
            tried = f"{number_format} {'with' if xla else 'without'} XLA"
            failure = attempt(runtime.model_copy(update={"precision": number_format, "xla": xla}))
            if failure:
                failures[tried] = failure
                continue
            if failures:
                default, words = next(iter(failures.items()))
                messages.warn(
                    f"The GPU fails in {default}:\n{indent(words, '    ')}\nGoing on in {tried}, which "
                    f"is slower. runtime.precision={number_format} runtime.xla={str(xla).lower()} "
                    "skips this search."
                )
            return number_format, xla
    raise UserError(
        f"The GPU is listed, but a convolution on it fails in {', and in '.join(failures)}:\n"
        + indent(failures[tried], "    ")
    )
