"""The one definition of loss and predictions, which both engines run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from dogs_cats.config import Phase
from dogs_cats.models.network import Network
from dogs_cats.tasks.task import Task

DISTILLATION_TEMPERATURE = 2.0
"""Divides both models' logits, so that the student also learns which wrong answers are near."""

TASK_OPS = SimpleNamespace(
    abs=tf.abs,
    add_float64=lambda values, number: tf.cast(values, tf.float64) + number,
    arange=tf.range,
    argmax=tf.argmax,
    equal=tf.equal,
    exp=tf.exp,
    floor=tf.floor,
    log=tf.math.log,
    max=tf.reduce_max,
    maximum=tf.maximum,
    min=tf.reduce_min,
    minimum=tf.minimum,
    prod=tf.reduce_prod,
    round=tf.round,
    sqrt=tf.sqrt,
    sum=tf.reduce_sum,
    take=tf.gather,
    transpose=tf.transpose,
    where=tf.where,
)
"""The functions of NumPy that tasks and exports use, for tensors. Keras 2 lacks some of them."""


@dataclass(frozen=True)
class ModelSpec:
    predictions: dict[str, tf.Tensor]
    """`logits`, and `classes` and `probabilities`, or for a number `label`."""
    loss: tf.Tensor | None = None
    """The mean over this batch's real examples; in training, with any L2 term."""
    statistics: dict[str, tf.Tensor] = field(default_factory=dict)
    """What this batch contributes to BatchNorm's moving statistics."""


def model_fn(
    features: Mapping[str, tf.Tensor],
    labels: tf.Tensor | None,
    mode: str,
    params: Mapping[str, Any],
) -> ModelSpec:
    """`mode` is "train", "eval" or "infer", the values of `tf.estimator.ModeKeys`.

    `params` holds the `network` and the `records`, whose task gives `labels` their form; and for
    training the `phase` and any `class_weights`.
    """
    network: Network = params["network"]
    task: Task = params["records"].task
    outputs = network(features["image"])
    logits = outputs.logits  # [batch, classes], float32 at every precision
    predictions = with_int64(task.outputs(task.link(logits, TASK_OPS), TASK_OPS)) | {
        "logits": logits
    }
    if mode == "infer":
        return ModelSpec(predictions)
    task, standard_labels = task.standardised(labels, TASK_OPS)
    if mode == "eval":
        targets = tf.cast(task.targets(standard_labels, TASK_OPS), tf.float32)
        real = tf.cast(features["mask"], tf.float32)
        total = tf.reduce_sum(task.loss(logits, targets, TASK_OPS) / task.choices * real)
        return ModelSpec(predictions, tf.math.divide_no_nan(total, tf.reduce_sum(real)))

    phase: Phase = params["phase"]
    temperature = 1.0
    if params["records"].labels_are_logits:
        temperature = DISTILLATION_TEMPERATURE
        targets = task.link(tf.divide(labels, temperature), TASK_OPS)
    else:
        targets = tf.cast(task.targets(standard_labels, TASK_OPS), tf.float32)
    even = task.link(np.zeros((1, logits.shape[1]), np.float32))
    targets = targets * (1 - phase.label_smoothing) + phase.label_smoothing * even
    # The square keeps the gradients' size the same at any temperature (Hinton et al., 2015).
    losses = temperature**2 * task.loss(logits / temperature, targets, TASK_OPS) / task.choices
    if (weights := params.get("class_weights")) is not None:
        losses *= task.weights_by_class(np.asarray(weights, np.float32), labels, TASK_OPS)
    loss = tf.reduce_mean(losses)
    if phase.optimizer != "adamw" and phase.weight_decay:
        kernels = [v for v in network.trainable.values() if decays(v)]
        loss += phase.weight_decay * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])
    return ModelSpec(predictions, loss, outputs.statistics)


def with_int64(outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    return {k: tf.cast(v, tf.int64) if v.dtype.is_integer else v for k, v in outputs.items()}


def decays(variable: tf.Variable) -> bool:
    """Weight decay spares vectors: BatchNorm's parameters and biases."""
    return len(variable.shape) > 1
