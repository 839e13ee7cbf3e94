"""Tuning a transformer's last stage on tokens that are computed once, and kept in memory.

Each fold is tuned apart, under the head that the other folds fitted, so that its images are held
out from both. The model that is kept has the mean of the folds' weights.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dogs_cats.base import messages
from dogs_cats.base.parallel import parallel_map
from dogs_cats.config import Phase, View
from dogs_cats.data.centre_crop import centre_pixels
from dogs_cats.evaluation import calibration
from dogs_cats.models.arithmetic import head_logits
from dogs_cats.models.model import Arrays, Model
from dogs_cats.models.network import TENSOR_OPS, Network, Outputs, timm_layout
from dogs_cats.predictors.images import Images
from dogs_cats.runtime import devices
from dogs_cats.runtime.devices import Devices
from dogs_cats.training.auto.blending import Tuned
from dogs_cats.training.engines.engine import engine_params
from dogs_cats.training.engines.updater import Updater
from dogs_cats.training.heads.fitting import FittedHead, Sample
from dogs_cats.training.job import Job

_EPOCHS, _BATCH_SIZE, _PEAK_RATE = 2, 16, 2e-4
_PATCHES_KEPT = 0.5  # in a step. Dropping the others halves its time, and is the only augmentation


def tuned(job: Job, frozen: FittedHead, sample: Sample, on: Devices) -> Tuned:
    """`frozen`, which was fitted to `sample`, with its last stage tuned for its first view.

    `on` are the job's devices, with TensorFlow started.
    """
    start, heads = frozen.classifier, frozen.solution.fold_heads
    logits, mean = np.empty_like(frozen.solution.out_of_fold_logits), Arrays()
    random = np.random.default_rng(job.config.seed)
    # Every fold takes the same steps, so that one compiled step and its schedule serve them all.
    shown = _EPOCHS * sample.can_teach.sum() * (len(heads) - 1) / len(heads)
    with devices.explained(on.hosts, "model.thorough=false --restart"):
        tuner = _Tuner(job, start.model, sample, start.views[0], shown, on)
        with messages.progress(f"Tuning {start.name}", tuner.shown * len(heads)) as advance:
            for fold, head in heads.items():
                own = sample.folds.numbers == fold
                weights = tuner.tune(np.flatnonzero(~own & sample.can_teach), head, random, advance)
                logits[own] = tuner.logits(np.flatnonzero(own))
                mean = {name: mean.get(name, 0) + w / len(heads) for name, w in weights.items()}
    calibration.require_finite(logits)
    classifier = replace(
        start,
        model=replace(start.model, weights=start.model.weights | mean),
        views=start.views[:1],
        from_head=False,
        frozen_format=start.frozen_format and "float32",  # as it was tuned
    )
    return Tuned((classifier,), logits, frozen.solution.learnable)


class _LastStage(Network):
    """A network that is given, in place of images, what `front` makes of them."""

    def __init__(self, model: Model, number_format: str) -> None:
        super().__init__(model, model.backbone.stages[-1], number_format=number_format)
        assert self.last_stage is not None
        entering, leaving = self.last_stage
        self._front = keras.Model(self.keras_model.input, [entering, self.keras_model.output[1]])
        self._back = keras.Model(entering, leaving)
        # The last norm also serves the earlier stages' means, which must stay as they are.
        self.trainable = {n: v for n, v in self.trainable.items() if n.startswith("blocks.")}

    def front(self, images: Any) -> tuple[Any, Any]:
        """The tokens that enter the last stage, in float16, and the earlier stages' features."""
        tokens, features = self._front(images)
        width = tokens.shape[-1]
        return tf.cast(tokens, tf.float16), features[:, width:-width]

    def __call__(self, images: Any) -> Outputs:
        tokens, earlier_means = images
        last = self._back(tf.cast(tokens, self._back.inputs[0].dtype))
        features = tf.concat([last[:, 0], earlier_means, tf.reduce_mean(last[:, 1:], axis=1)], 1)
        kernel, bias = self.variables["fc.weight"], self.variables["fc.bias"]
        return Outputs(last, features, head_logits(features, kernel, bias, True, TENSOR_OPS), {})


class _Tuner:
    """Each fold is `shown` about that many images, in whole batches."""

    def __init__(
        self, job: Job, model: Model, sample: Sample, view: View, shown: float, on: Devices
    ) -> None:
        self._on, self._batch_size = on, max(1, _BATCH_SIZE // on.count) * on.count
        self.shown = int(np.ceil(shown / self._batch_size)) * self._batch_size
        phase = Phase(
            train="stage4",
            epochs=self.shown / len(job.records.splits["train"]),
            batch_size=self._batch_size,
            learning_rate=_PEAK_RATE,
            weight_decay=0,
            class_weights=job.config.phases[0].class_weights,
        )
        config = job.config.model_copy(update={"phases": (phase,)})
        with on.strategy.scope():
            network = self._network = _LastStage(model, on.number_format)
            network.assign(model.weights)
            updater = Updater(engine_params(config, 0, job.records, model, on), network)
        # The loss scale that one fold has found suits the next.
        self._first_values = [
            (variable, self._value(variable))
            for name, variable in updater.changing.items()
            if name != "loss_scale"
        ]
        self._step = tf.function(partial(on.strategy.run, updater.step), autograph=False)
        self._logits = self._on_every_device(lambda *inputs: network(inputs).logits)
        self._labels = sample.task.for_tensors(sample.labels)
        self._tokens, self._earlier_means = self._inputs(sample.images, view)

    def tune(
        self,
        rows: np.ndarray,
        head: Arrays,
        random: np.random.Generator,
        advance: Callable[[int], None],
    ) -> Arrays:
        """Starts anew from the pretrained weights. Returns those that differ, with `head`."""
        variables, kernel = self._network.variables, head["fc.weight"]
        unread = variables["fc.weight"].shape[0] - kernel.shape[1]
        variables["fc.weight"].assign(np.pad(kernel, ((0, 0), (0, unread))).T)
        variables["fc.bias"].assign(head["fc.bias"])
        for variable, value in self._first_values:
            variable.assign(value)
        epochs = [random.permutation(rows) for _ in range(-(-self.shown // len(rows)))]
        patches = self._tokens.shape[1] - 1
        for batch in self._batches(np.concatenate(epochs)[: self.shown]):
            ranks = random.random((len(batch), 1 + patches))
            ranks[:, 0] = -1  # the class token is always kept
            kept = ranks.argsort(axis=1)[:, : 2 + int(_PATCHES_KEPT * patches)]
            tokens, means = self._tokens[batch[:, None], kept], self._earlier_means[batch]
            features = {"image": (self._spread(tokens), self._spread(means))}
            self._step((features, self._spread(self._labels[batch])))
            advance(len(batch))
        names = [*self._network.trainable, *head]
        return {name: timm_layout(self._value(variables[name])) for name in names}

    def logits(self, rows: np.ndarray) -> np.ndarray:
        parts = [
            self._logits(self._tokens[batch], self._earlier_means[batch])
            for batch in self._batches(rows)
        ]
        return np.concatenate(parts)[: len(rows)]

    def _inputs(self, images: Images, view: View) -> tuple[np.ndarray, np.ndarray]:
        def pixels_of(row: int) -> np.ndarray:
            pixels = centre_pixels(images.read(row), view.size, view.crop_fraction)
            return pixels[:, ::-1] if view.flip else pixels

        front, count = self._on_every_device(self._network.front), len(images)
        threads, tokens, means = self._on.runtime.num_preprocessing_threads, None, []
        with (
            messages.progress("Tokens to tune on", count) as advance,
            closing(parallel_map(pixels_of, range(count), self._batch_size, threads)) as decoded,
        ):
            for start in range(0, count, self._batch_size):
                self._on.hosts.check_signals()
                size = min(self._batch_size, count - start)
                pixels = np.stack([next(decoded) for _ in range(size)])
                entering, earlier = front(pixels[np.arange(self._batch_size) % size])
                if tokens is None:
                    tokens = np.empty((count, *entering.shape[1:]), np.float16)
                tokens[start : start + size] = entering[:size]
                means.append(earlier[:size])
                advance(size)
        assert tokens is not None
        return tokens, np.concatenate(means)

    def _batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """All of one size, for XLA to compile once. The last is filled with repeats."""
        for start in range(0, len(rows), self._batch_size):
            self._on.hosts.check_signals()
            yield np.resize(rows[start : start + self._batch_size], self._batch_size)

    def _spread(self, batch: np.ndarray) -> Any:
        shares = np.split(batch, self._on.count)
        return self._on.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(shares[context.replica_id_in_sync_group])
        )

    def _on_every_device(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        """`compute` as a function from arrays to arrays, of which each device takes its share."""
        strategy, xla = self._on.strategy, self._on.xla

        def on_device(*inputs: Any) -> Any:
            """A function of its own for each device, since XLA binds it to that one's variables."""
            return tf.function(compute, jit_compile=xla, autograph=False)(*inputs)

        @tf.function(autograph=False)
        def everywhere(*inputs: Any) -> Any:
            shares = strategy.run(on_device, inputs)
            return tf.nest.map_structure(partial(strategy.gather, axis=0), shares)

        return lambda *arrays: tf.nest.map_structure(
            np.asarray, everywhere(*map(self._spread, arrays))
        )

    def _value(self, variable: tf.Variable) -> np.ndarray:
        return self._on.strategy.experimental_local_results(variable)[0].numpy()
