"""Several hosts under `TF_CONFIG`: who is the chief, and how all stay in step with it."""

import json
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dogs_cats.base import signals
from dogs_cats.base.errors import Stopped, TrainingError, UserError

Result = TypeVar("Result")


@dataclass(frozen=True)
class Hosts:
    count: int = 1
    index: int = 0
    """This host's place among them. The chief comes first."""
    strategy: Any = None

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def _total(self, values: np.ndarray) -> np.ndarray:
        """The sum over hosts. Each waits here for the others."""
        import tensorflow as tf

        local = self.strategy.num_replicas_in_sync // self.count

        def once_for_each_host(context: Any) -> Any:
            is_first_device = context.replica_id_in_sync_group % local == 0
            return tf.constant(values if is_first_device else np.zeros_like(values))

        spread = self.strategy.experimental_distribute_values_from_function(once_for_each_host)
        return self.strategy.reduce("SUM", spread, axis=None).numpy()

    def any(self, *numbers: int) -> list[int]:
        """For each of `numbers`, its value on the hosts where it is not zero; or else zero."""
        if self.count == 1:
            return list(numbers)
        sums, holders = self._total(np.array([numbers, np.sign(numbers)], np.int64))
        return (sums // np.maximum(holders, 1)).tolist()

    def check_signals(self) -> None:
        """Raise `Stopped` on every host if one got a signal."""
        if number := self.any(signals.received())[0]:
            raise Stopped(number)

    def from_chief(self, compute: Callable[[], Result]) -> Result:
        """Run `compute` on the chief alone; every host gets its result or its error."""
        if self.count == 1:
            return compute()
        message = b""
        if self.is_chief:
            try:
                message = pickle.dumps((compute(), None))
            except (UserError, TrainingError, OSError, Stopped) as error:
                message = pickle.dumps((None, error))
        words = np.frombuffer(message + bytes(-len(message) % 8), np.int64)
        (length,) = self.any(len(words))
        words = self._total(words if self.is_chief else np.zeros(length, np.int64))
        result, failure = pickle.loads(words.tobytes())
        if failure:
            raise failure
        return result


def from_environment() -> Hosts:
    """This process's place in the cluster, before there is a strategy."""
    try:
        settings = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = settings.get("cluster", {})
        count = sum(map(len, cluster.values()))
        if count <= 1:
            return Hosts()
        kind, index = settings["task"]["type"], int(settings["task"]["index"])
        valid = set(cluster) <= {"chief", "worker"} and 0 <= index < len(cluster[kind])
        valid = valid and all(isinstance(addresses, list) for addresses in cluster.values())
    except (ValueError, KeyError, TypeError, AttributeError):
        valid = False
    if not valid:
        raise UserError(
            "TF_CONFIG should list workers (and at most one chief) and name this one, as in "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        )
    if kind == "worker":
        index += len(cluster.get("chief", ()))
    return Hosts(count, index)
