"""Starting TensorFlow: quietly, on the right devices, at the right precision.

Call `start` before importing a module that imports TensorFlow.
"""

import ctypes
import errno
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from dogs_cats.base import messages, signals
from dogs_cats.base.errors import TrainingError, UserError
from dogs_cats.base.parallel import core_count
from dogs_cats.config import Precision, Runtime
from dogs_cats.runtime import cuda
from dogs_cats.runtime.hosts import Hosts

_VERBOSE = os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0"
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # glibc's malloc.h


@dataclass(frozen=True)
class Devices:
    runtime: Runtime
    names: tuple[str, ...]
    """This host's devices, as TensorFlow names them."""
    description: str
    precision: Precision
    xla: bool
    strategy: Any = field(repr=False)
    hosts: Hosts

    @property
    def on_gpu(self) -> bool:
        return "GPU" in self.names[0]

    @property
    def tiled(self) -> bool:
        """Whether to use Winograd's convolutions. cuDNN and XLA choose for themselves."""
        return not (self.on_gpu or self.xla) and self.precision == "float32"

    @property
    def count(self) -> int:
        """Over all hosts."""
        return len(self.names) * self.hosts.count


@contextmanager
def quietly() -> Iterator[None]:
    """TensorFlow's libraries print as they load, before any setting can stop them."""
    if _VERBOSE:
        yield
        return
    sys.stderr.flush()
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)


def load_tensorflow() -> Any:
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        os.environ["KERAS_BACKEND"] = "tensorflow"
        if platform.machine() in ("x86_64", "AMD64"):  # TensorFlow turns it on for some CPUs only
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        if cuda.driver():
            cuda.load_libraries()
    with quietly():
        import tensorflow as tf

        tf.config.list_physical_devices()
    if not _VERBOSE:
        tf.get_logger().setLevel(logging.ERROR)
    return tf


def keep_freed_memory() -> None:
    """Every step frees and takes the same large blocks; glibc would fault them in each time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_MAX, 0)


def default_precision(capabilities: list[tuple[int, int]]) -> Precision:
    """For GPUs of these compute capabilities; none means the CPU."""
    if not capabilities:
        return "float32"
    return "bfloat16" if min(capabilities) >= (8, 0) else "float16"


def start(runtime: Runtime, hosts: Hosts | None = None) -> Devices:
    """Configure TensorFlow, try a convolution on each device, and join the other hosts."""
    hosts = hosts or Hosts()
    tf = load_tensorflow()
    signals.check()
    gpus = _chosen_gpus(tf.config.list_physical_devices("GPU"), runtime.num_gpus)
    details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
    kind, count = ("GPU", len(gpus)) if gpus else ("CPU", runtime.cpu_devices)
    names = tuple(f"/{kind}:{index}" for index in range(count))
    with quietly():
        configured = _configure(tf, runtime, gpus, alone=hosts.count == 1)
    if not configured and len(tf.config.list_logical_devices(kind)) < count:
        raise UserError(
            f"TensorFlow has already started in this process with fewer than {count} {kind} "
            "devices. Restart Python to change them."
        )
    strategy = _strategy(names, hosts.count)
    hosts = replace(hosts, strategy=strategy)
    for name in names:
        if failure := probe(name):
            raise UserError(
                f"{name} is listed, but a convolution on it fails: {failure}\n"
                "Run `dogs-cats doctor`, or set runtime.num_gpus=0 to use the CPU."
            )
    capabilities = [detail.get("compute_capability", (0, 0)) for detail in details]
    precision = runtime.precision or default_precision(capabilities)
    xla = bool(gpus) if runtime.xla is None else runtime.xla
    models = ", ".join(sorted({detail.get("device_name", "GPU") for detail in details}))
    description = f"{count} x {models}" if gpus else f"CPU ({core_count()} cores)"
    description += f" on each of {hosts.count} hosts" if hosts.count > 1 else ""
    return Devices(runtime, names, description, precision, xla, strategy, hosts)


@cache  # a second strategy on the same devices would number its exchanges as the first did
def _strategy(names: tuple[str, ...], host_count: int) -> Any:
    distribute = load_tensorflow().distribute
    if host_count > 1:
        messages.say(f"Waiting for all {host_count} hosts to join")
        with signals.fatal(), quietly():
            return distribute.MultiWorkerMirroredStrategy()
    return distribute.get_strategy() if names == ("/CPU:0",) else distribute.MirroredStrategy(names)


def _chosen_gpus(visible: list[Any], wanted: int | None) -> list[Any]:
    if wanted and wanted > len(visible):
        advice = f"Set it to {len(visible)} or less." if visible else cuda.remedy()
        raise UserError(
            f"runtime.num_gpus is {wanted}, but TensorFlow sees {len(visible)} GPUs. {advice}"
        )
    if wanted is None and not visible and (driver := cuda.driver()):
        messages.warn(
            f"RUNNING ON THE CPU. There is an NVIDIA driver ({driver}), but TensorFlow sees no GPU. "
            f"{cuda.remedy()} See `dogs-cats doctor`; runtime.num_gpus=0 silences this."
        )
    return visible[:wanted]


def _configure(tf: Any, runtime: Runtime, gpus: list[Any], alone: bool) -> bool:
    """False if TensorFlow is already running, after which its settings are fixed."""
    # Convolutions fill the cores, and a second operation at a time fills the gaps between them.
    lone_cpu = alone and not gpus and runtime.cpu_devices == 1
    at_a_time = runtime.inter_op_threads or (2 if lone_cpu else 0)  # 0 is TensorFlow's choice
    with suppress(RuntimeError):
        tf.config.set_visible_devices(gpus, "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
        if runtime.cpu_devices > 1:
            parts = [tf.config.LogicalDeviceConfiguration()] * runtime.cpu_devices
            (cpu,) = tf.config.list_physical_devices("CPU")
            tf.config.set_logical_device_configuration(cpu, parts)
        threading = tf.config.threading
        threading.set_intra_op_parallelism_threads(runtime.intra_op_threads or core_count())
        threading.set_inter_op_parallelism_threads(at_a_time)
        return True
    if runtime.intra_op_threads or runtime.inter_op_threads:
        messages.warn(
            "TensorFlow has already started in this process, and keeps its thread counts."
        )
    return False


def probe(name: str) -> str | None:
    """Run a convolution and its gradient on a device. Returns what went wrong, if anything."""
    tf = load_tensorflow()
    try:
        with quietly(), tf.device(name):
            kernel = tf.ones((3, 3, 8, 8))
            with tf.GradientTape() as tape:
                tape.watch(kernel)
                total = tf.reduce_sum(tf.nn.conv2d(tf.ones((2, 6, 6, 8)), kernel, 1, "VALID"))
            gradient = tape.gradient(total, kernel).numpy()
    except tf.errors.OpError as error:
        return error.message.strip().splitlines()[0]
    # 2 x 4 x 4 places, and 8 outputs of 72 products at each.
    return None if total == 32 * 8 * 72 and (gradient == 32).all() else "it gives wrong numbers"


@contextmanager
def explained(hosts: Hosts, smaller_batch: str) -> Iterator[None]:
    """Say what running out of memory, or losing a host, means. `smaller_batch` is an override."""
    errors = load_tensorflow().errors
    try:
        yield
    except (errors.ResourceExhaustedError, MemoryError) as error:
        if os.strerror(errno.ENOSPC) in str(error):  # TensorFlow has one error for disk and memory
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        raise UserError(
            f"Out of memory. Saved work is intact: run the same command with {smaller_batch}"
        ) from None
    except (errors.UnavailableError, errors.AbortedError, errors.CancelledError) as error:
        if hosts.count == 1:
            raise
        raise TrainingError(
            f"Lost contact with another host ({error.message.strip().splitlines()[0]}). "
            "Start the same command on all hosts again to resume."
        ) from None
