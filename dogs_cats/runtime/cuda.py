"""NVIDIA's driver and CUDA's libraries, looked at without TensorFlow."""

import ctypes
import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

INSTALL = "pip install '.[cuda]' in the project's folder (scripts/train does so by itself)"


def driver() -> str | None:
    """The driver's version and its cards, or None where there is no driver."""
    if program := shutil.which("nvidia-smi"):
        query = [program, "--query-gpu=driver_version,name", "--format=csv,noheader"]
        with suppress(OSError, subprocess.SubprocessError):
            answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
            return "; ".join(answer.stdout.strip().splitlines())
    with suppress(OSError):
        return Path("/proc/driver/nvidia/version").read_text().splitlines()[0]
    return None


def _library_names() -> list[str]:
    """What TensorFlow's CUDA 12 builds open, each after those that it depends on."""
    is_old = importlib.metadata.version("tensorflow").startswith("2.15.")
    return [
        "libcudart.so.12",
        "libnvJitLink.so.12",
        "libnvrtc.so.12",
        "libcublasLt.so.12",
        "libcublas.so.12",
        "libcufft.so.11",
        "libcurand.so.10",
        "libcusparse.so.12",
        "libcusolver.so.11",
        f"libcudnn.so.{8 if is_old else 9}",
        "libnccl.so.2",
        "libcupti.so.12",
    ]


def load_libraries() -> dict[str, str | None]:
    """Load each library, from pip's packages if it is there. Gives None for those that fail.

    TensorFlow's search path lacks some of pip's folders, but it finds what is already loaded.
    """
    if sys.platform != "linux":
        return {}
    package = importlib.util.find_spec("nvidia")
    roots = [Path(root) for root in (package and package.submodule_search_locations) or []]
    loaded: dict[str, str | None] = {}
    for name in _library_names():
        path = next((str(found) for root in roots for found in root.glob(f"*/lib/{name}")), name)
        try:
            ctypes.CDLL(path)
            loaded[name] = path
        except OSError:
            loaded[name] = None
    return loaded


def remedy() -> str:
    """What to do when a GPU is wanted and TensorFlow sees none."""
    if sys.platform == "win32":
        return "TensorFlow has no GPU build for native Windows; run this under WSL2."
    if not driver():
        return "No NVIDIA driver answers: install one, or give `docker run` the flag --gpus all."
    if missing := [name for name, path in load_libraries().items() if not path]:
        return f"{', '.join(missing)} did not load. Run {INSTALL}."
    return "Check CUDA_VISIBLE_DEVICES, and that the driver supports CUDA 12 (525 or newer)."
