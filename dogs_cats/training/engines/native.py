"""The native engine: a `tf.function` under a `tf.distribute` strategy."""

import time
from typing import Any

import tensorflow as tf

from dogs_cats.data.dataset import input_fn
from dogs_cats.models.model import Arrays, Model
from dogs_cats.runtime.devices import Devices
from dogs_cats.training.engines.engine import AfterStep
from dogs_cats.training.engines.updater import Updater


class NativeEngine:
    def __init__(self, params: dict[str, Any], optimizer: Arrays, on: Devices) -> None:
        self._params = {"resize_on_device": on.on_gpu} | params
        self._strategy = on.strategy
        with on.strategy.scope():
            updater = self._updater = Updater(params)
            for name, value in updater.values(params["model"].weights, optimizer).items():
                updater.variables[name].assign(value)

        @tf.function(autograph=False)  # shapes are static, so it is traced once a batch size
        def step(features: Any, labels: Any) -> tuple[tf.Tensor, tf.Tensor]:
            results = on.strategy.run(updater.step, (features, labels))
            return on.strategy.experimental_local_results(results)[0]

        self.step = step
        self._batches: Any = None
        self._next: tuple[int, int] | None = None  # the position and size that `_batches` is at

    def train(self, position: int, batch_size: int, after_step: AfterStep) -> None:
        if self._next != (position, batch_size):
            params = self._params | {"position": position, "batch_size": batch_size}
            self._batches = iter(
                self._strategy.distribute_datasets_from_function(
                    lambda context: input_fn("train", params, context)
                )
            )
        going = True
        while going:
            started = time.perf_counter()
            features, labels = next(self._batches)
            waited = time.perf_counter() - started
            position += batch_size
            self._next = (position, batch_size)
            loss, rate = self.step(features, labels)
            going = after_step(loss, rate, waited)

    def snapshot(self) -> tuple[Model, Arrays]:
        # Every copy is the same, so the first will do, and no other host need take part.
        local = self._strategy.experimental_local_results
        return self._updater.unpack(
            {name: local(v)[0].numpy() for name, v in self._updater.changing.items()}
        )
