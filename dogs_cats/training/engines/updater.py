"""One training step, the same for both engines: gradients, optimiser and moving averages.

The optimisers are TensorFlow's own kernels, called directly. Keras's differ from the official
ResNet's, and from one Keras version to the next; these do not, and their state has plain names.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from dogs_cats.config import Phase
from dogs_cats.data import device_resize
from dogs_cats.models.model import Arrays, Model
from dogs_cats.models.model_fn import decays, model_fn
from dogs_cats.models.network import Network, keras_layout, timm_layout
from dogs_cats.training.engines.schedule import learning_rate
from dogs_cats.training.state import AVERAGE

_ADAM_BETA_2 = 0.999
_RMSPROP_DECAY = 0.9
_FIRST_LOSS_SCALE = 2.0**15
_STEPS_TO_DOUBLE_LOSS_SCALE = 2000
Tensors = dict[str, tf.Tensor]


class Updater:
    """Owns the network and the optimiser's variables.

    `params` holds `model`, `phase`, `records`, `precision`, `xla`, `tiled` and `class_weights`.
    Build it under the strategy, fill `variables` from `values`, and call `step` on each replica.
    A `network` of the caller's own takes the place of the one that the phase describes.
    """

    def __init__(self, params: Mapping[str, Any], network: Network | None = None) -> None:
        self._phase: Phase = params["phase"]
        self._epoch_size = len(params["records"].splits["train"])
        self._scales_loss = params["precision"] == "float16"
        self._model: Model = params["model"]
        phase = self._phase
        network = network or Network(
            self._model,
            phase.train,
            "folded" if phase.freeze_batch_norm else "batch",
            params["precision"],
            params["tiled"],
        )
        self._network, self._params = network, {**params, "network": network}
        self._changing = network.trainable | network.moving_statistics

        self._slots: dict[str, tf.Variable] = {}
        counters = {"examples": 0, "updates": 0, "good_steps": 0, "loss_scale": _FIRST_LOSS_SCALE}
        for name, first in counters.items():
            self._add_slot(name, (), first, tf.float64)
        for name, variable in network.trainable.items():
            self._add_slot(f"momentum/{name}", variable.shape, 0)
            if phase.optimizer != "sgd":  # TensorFlow 1's RMSProp starts its mean square at 1
                self._add_slot(f"square/{name}", variable.shape, phase.optimizer == "rmsprop")
        for name, variable in self._changing.items() if phase.moving_average_decay else ():
            self._add_slot(f"{AVERAGE}{name}", variable.shape, 0)

        self.variables = network.variables | self._slots
        self.changing = self._changing | self._slots
        """The variables that a step writes."""

    def _add_slot(self, name: str, shape: Any, first: float, dtype: Any = tf.float32) -> None:
        self._slots[name] = tf.Variable(
            lambda: tf.fill(shape, tf.constant(float(first), dtype)), trainable=False, name=name
        )

    def values(self, weights: Arrays, optimizer: Arrays) -> Arrays:
        """What to assign to `variables`. An empty `optimizer` leaves its variables as they begin."""
        if self._phase.moving_average_decay and not optimizer:
            optimizer = {f"{AVERAGE}{name}": weights[name] for name in self._changing}
        slots = {name: keras_layout(value) for name, value in optimizer.items()}
        return self._network.values(weights) | slots

    def unpack(self, fetched: Arrays) -> tuple[Model, Arrays]:
        """The model and the optimiser's state, from the values of `changing`."""
        arrays = {name: timm_layout(value) for name, value in fetched.items()}
        weights = self._model.weights | {name: arrays.pop(name) for name in self._changing}
        return replace(self._model, weights=weights), arrays

    def step(self, features: Tensors, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Updates the variables. Returns the global batch's loss, and the learning rate."""
        replica = tf.distribute.get_replica_context()
        replicas, xla = replica.num_replicas_in_sync, self._params["xla"]
        batch_size = labels.shape[0] * replicas

        def whole(features: Tensors, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return self._apply(*self._gradients(features, labels), batch_size)

        if xla and replicas == 1:
            return _function(whole, xla)(features, labels)
        # XLA cannot take the exchange between devices, so it compiles what is on either side.
        results = (_function(self._gradients, xla) if xla else self._gradients)(features, labels)
        if replicas > 1:
            results = replica.all_reduce("MEAN", results)
        # As a function, its reads and writes keep their order in an Estimator's graph too.
        return _function(self._apply, xla)(*results, batch_size)

    def _gradients(
        self, features: Tensors, labels: tf.Tensor
    ) -> tuple[tf.Tensor, Tensors, Tensors]:
        trainable = self._network.trainable
        scale = tf.cast(self._slots["loss_scale"], tf.float32) if self._scales_loss else None
        images = features["image"]
        if "crop_size" in features:
            images = device_resize.resize(features, self._phase.training_size)
        # Frozen stages are not watched, so no gradient is taken below the first that trains.
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(list(trainable.values()))
            spec = model_fn({"image": images}, labels, "train", self._params)
            scaled = spec.loss if scale is None else spec.loss * scale
        gradients = tape.gradient(scaled, trainable)
        if scale is not None:
            gradients = {name: gradient / scale for name, gradient in gradients.items()}
        return spec.loss, gradients, spec.statistics

    def _apply(
        self, loss: tf.Tensor, gradients: Tensors, statistics: Tensors, batch_size: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        seen = tf.identity(self._slots["examples"])
        rate = learning_rate(self._phase, seen, batch_size, self._epoch_size)
        _assign(self._slots["examples"], seen + batch_size)

        finite = None
        if self._scales_loss:
            finite = tf.reduce_all(
                [tf.reduce_all(tf.math.is_finite(g)) for g in gradients.values()]
            )
            self._adjust_loss_scale(finite)
        self._update(gradients, statistics, tf.cast(rate, tf.float32), finite)
        return tf.identity(loss), rate

    def _adjust_loss_scale(self, finite: tf.Tensor) -> None:
        scale, good_steps = self._slots["loss_scale"], self._slots["good_steps"]
        streak = (good_steps + 1) * tf.cast(finite, tf.float64)
        grown = tf.where(streak >= _STEPS_TO_DOUBLE_LOSS_SCALE, scale * 2, scale)
        _assign(scale, tf.where(finite, grown, tf.maximum(scale / 2, 1)))
        _assign(good_steps, streak % _STEPS_TO_DOUBLE_LOSS_SCALE)

    def _update(
        self, gradients: Tensors, statistics: Tensors, rate: tf.Tensor, finite: tf.Tensor | None
    ) -> None:
        """Where `finite` is false, the step overflowed and must change nothing.

        A branch would make the host wait for the device. So the same operations run, with no
        gradient, a rate of 0, and decays of 1.
        """
        phase, updates = self._phase, self._slots["updates"]
        count = tf.cast(updates, tf.float32) + 1
        _assign(updates, updates + tf.cast(_where(finite, 1.0, 0.0), tf.float64))
        descend = self._optimizer(_where(finite, rate, 0.0), count, finite)
        for name, variable in self._network.trainable.items():
            descend(name, variable, _where(finite, gradients[name], 0.0))
        # Early on, averages forget fast; else a short run would end with its starting values.
        young = count / (count + 9)
        decay = _where(finite, tf.minimum(young, phase.batch_norm_momentum), 1.0)
        for name, variable in self._network.moving_statistics.items():
            _blend(variable, _where(finite, statistics[name], 0.0), decay)
        if phase.moving_average_decay:
            decay = _where(finite, tf.minimum(young, phase.moving_average_decay), 1.0)
            for name, variable in self._changing.items():
                _blend(self._slots[f"{AVERAGE}{name}"], variable, decay)

    def _optimizer(
        self, rate: tf.Tensor, count: tf.Tensor, finite: tf.Tensor | None
    ) -> Callable[[str, tf.Variable, tf.Tensor], None]:
        """What moves one variable along its gradient, in this step."""
        phase, slots = self._phase, self._slots
        is_rmsprop = phase.optimizer == "rmsprop"
        # RMSProp subtracts its momentum whatever the rate, so a skipped step sets that aside.
        momentum = _where(finite, phase.momentum, 0.0 if is_rmsprop else 1.0)
        square_decay = _where(finite, _RMSPROP_DECAY if is_rmsprop else _ADAM_BETA_2, 1.0)
        shrinking = 1 - rate * phase.weight_decay
        powers = {"beta1_power": phase.momentum**count, "beta2_power": _ADAM_BETA_2**count}

        def descend(name: str, variable: tf.Variable, gradient: tf.Tensor) -> None:
            mean = slots[f"momentum/{name}"]
            shared = {"var": variable.handle, "lr": rate, "grad": gradient}
            if phase.optimizer == "sgd":
                tf.raw_ops.ResourceApplyMomentum(accum=mean.handle, momentum=momentum, **shared)
                return
            square = slots[f"square/{name}"].handle
            shared["epsilon"] = phase.epsilon
            if is_rmsprop:
                before = None if finite is None else tf.identity(mean)
                tf.raw_ops.ResourceApplyRMSProp(
                    ms=square, mom=mean.handle, rho=square_decay, momentum=momentum, **shared
                )
                if finite is not None:
                    _assign(mean, tf.where(finite, mean, before))
                return
            if phase.weight_decay and decays(variable):
                _assign(variable, variable * shrinking)
            tf.raw_ops.ResourceApplyAdam(
                m=mean.handle, v=square, beta1=momentum, beta2=square_decay, **powers, **shared
            )

        return descend


def _function(body: Callable[..., Any], xla: bool) -> Any:
    """A new one for each replica, since tracing binds it to that replica's variables."""
    return tf.function(body, jit_compile=xla or None, autograph=False)


def _where(finite: tf.Tensor | None, usual: Any, if_overflowed: float) -> Any:
    return usual if finite is None else tf.where(finite, usual, if_overflowed)


def _assign(variable: tf.Variable, value: tf.Tensor) -> None:
    """Writes this replica's copy alone. Every replica writes the same, so none need wait."""
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


def _blend(average: tf.Variable, value: tf.Tensor, decay: tf.Tensor) -> None:
    _assign(average, decay * average + (1 - decay) * value)
