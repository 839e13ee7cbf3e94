"""A lone CPU, described without starting TensorFlow, which takes seconds and may not be needed."""

from dogs_cats.base.parallel import core_count
from dogs_cats.config import Runtime
from dogs_cats.runtime import cuda, devices
from dogs_cats.runtime.devices import Devices
from dogs_cats.runtime.hosts import Hosts


def start_lazily(runtime: Runtime, hosts: Hosts) -> Devices:
    """As `devices.start`. But where there can be only one CPU, the result has no `strategy`."""
    may_use_gpu = runtime.num_gpus or (runtime.num_gpus is None and cuda.driver())
    if may_use_gpu or hosts.count > 1 or runtime.cpu_devices > 1:
        return devices.start(runtime, hosts)
    precision, description = runtime.precision or "float32", f"CPU ({core_count()} cores)"
    return Devices(runtime, ("/CPU:0",), description, precision, bool(runtime.xla), None, hosts)
