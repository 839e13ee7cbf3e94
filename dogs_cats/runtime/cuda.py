"""NVIDIA's driver and CUDA's libraries, looked at without TensorFlow."""

import ctypes
import importlib.metadata
import importlib.util
import os
import re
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


def driver_version() -> tuple[int, ...] | None:
    found = re.search(r"\b(\d{3})\.(\d+)", driver() or "")
    return tuple(map(int, found.groups())) if found else None


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def driver_library_loads() -> bool:
    """A container can see the kernel's driver, and still lack this half of it."""
    return _loads("libcuda.so.1")


def tensorflow_release() -> tuple[int, ...]:
    """The installed one, such as (2, 22)."""
    return tuple(map(int, importlib.metadata.version("tensorflow").split(".")[:2]))


def _cudnn_name() -> str:
    return f"libcudnn.so.{9 if tensorflow_release() >= (2, 18) else 8}"


def cudnn_version() -> tuple[int, ...] | None:
    """The version of the cuDNN that TensorFlow will use, whether from pip or from the system."""
    if not (path := load_libraries().get(_cudnn_name())):
        return None
    number = ctypes.CDLL(path).cudnnGetVersion()
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
    return major, *divmod(rest, 100)


def _library_names() -> list[str]:
    """What TensorFlow's CUDA 12 builds open, each after those that it depends on."""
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
        _cudnn_name(),
        "libnccl.so.2",
        "libcupti.so.12",
    ]


def _from_pip(pattern: str) -> Path | None:
    package = importlib.util.find_spec("nvidia")
    roots = [Path(root) for root in (package and package.submodule_search_locations) or []]
    return next((found for root in roots for found in root.glob(pattern)), None)


def load_libraries() -> dict[str, str | None]:
    """Load each library, from pip's packages if it is there. Gives None for those that fail.

    TensorFlow's search path lacks some of pip's folders, but it finds what is already loaded.
    """
    if sys.platform != "linux":
        return {}
    paths = {name: str(_from_pip(f"*/lib/{name}") or name) for name in _library_names()}
    return {name: path if _loads(path) else None for name, path in paths.items()}


def choose_ptxas() -> str | None:
    """Point XLA at pip's toolkit, unless the user has named one. Gives the `ptxas` that it will use."""
    flags = os.environ.get("XLA_FLAGS", "")
    with suppress(OSError):  # the variable may name a file of flags
        flags = Path(flags).read_text()
    named = re.findall(r"""--xla_gpu_cuda_data_dir=(".*?"|'.*?'|\S*)""", flags)
    # XLA would take the machine's own first, and CUDA 13 cannot compile for a V100 or a P100.
    if not named and (pips := _from_pip("cuda_nvcc/bin/ptxas")):
        os.environ["XLA_FLAGS"] = f'{flags} --xla_gpu_cuda_data_dir="{pips.parents[1]}"'
        return str(pips)
    users = shutil.which(named[-1].strip("\"'") + "/bin/ptxas") if named else None
    return users or shutil.which("ptxas") or shutil.which("/usr/local/cuda/bin/ptxas")


def remedy() -> str:
    """What to do when a GPU is wanted and TensorFlow sees none."""
    if sys.platform == "win32":
        return "TensorFlow has no GPU build for native Windows; run this under WSL2."
    if not driver():
        return "No NVIDIA driver answers: install one, or give `docker run` the flag --gpus all."
    if not driver_library_loads():
        return (
            "The driver's libcuda.so.1 does not load. In a container, give `docker run` the flag "
            "--gpus all (Apptainer: --nv); elsewhere, install the driver's CUDA library."
        )
    if missing := [name for name, path in load_libraries().items() if not path]:
        return f"{', '.join(missing)} did not load. Run {INSTALL}."
    return "Check CUDA_VISIBLE_DEVICES, and that the driver suits the card (see docs/machines.md)."


def shared_memory_concerns() -> list[str]:
    """For several cards. NCCL joins them through shared memory, of which Docker gives 64 MB."""
    with suppress(OSError):
        if (megabytes := shutil.disk_usage("/dev/shm").total // 2**20) < 1024:
            return [
                f"/dev/shm has {megabytes} MB, which may be too little for NCCL to join several "
                "cards. Give `docker run` the flag --shm-size=1g."
            ]
    return []
