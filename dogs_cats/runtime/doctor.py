"""What is installed, which devices work, and what to do about those that do not."""

import importlib.metadata
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from dogs_cats.base import cache
from dogs_cats.runtime import cuda, devices


@dataclass(frozen=True)
class Finding:
    subject: str
    state: str
    remedy: str = ""
    """Empty unless something is wrong."""


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in ("dogs-cats", "tensorflow", "keras", "openvino", "numpy", "pillow"):
        with suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def examine(expect_cuda: bool) -> Iterator[Finding]:
    """With `expect_cuda`, a missing library is a fault even where there is no driver."""
    yield Finding("system", platform.platform())
    yield from (Finding(name, version) for name, version in versions().items())
    folder = cache.folder()
    writable = os.access(next(p for p in (folder, *folder.parents) if p.exists()), os.W_OK)
    yield Finding(
        "cache", str(folder), "" if writable else "Set DOGS_CATS_CACHE to a writable folder."
    )

    driver = cuda.driver()
    yield Finding("NVIDIA driver", driver or "none, so training uses the CPU")
    for name, path in cuda.load_libraries().items():
        needed = not path and (driver or expect_cuda)
        yield Finding(
            name, f"found: {path}" if path else "missing", f"Run {cuda.INSTALL}." * bool(needed)
        )

    tf = devices.load_tensorflow()
    gpus = tf.config.list_physical_devices("GPU")
    if driver and not gpus:
        yield Finding("GPU", "TensorFlow sees none", cuda.remedy())
    labels = {"/CPU:0": platform.machine()}
    for index, gpu in enumerate(gpus):
        with suppress(RuntimeError):
            tf.config.experimental.set_memory_growth(gpu, True)
        labels[f"/GPU:{index}"] = tf.config.experimental.get_device_details(gpu).get("device_name")
    for name, label in labels.items():
        if failure := devices.probe(name):
            remedy = f"Free the card's memory, update the driver, or run {cuda.INSTALL}."
            yield Finding(name, f"{label}: {failure}", remedy)
        else:
            yield Finding(name, f"{label}: a convolution and its gradient work")
