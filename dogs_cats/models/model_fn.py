"""The one definition of loss and predictions, which both engines run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from dogs_cats.config import Phase
from dogs_cats.models.network import Network


@dataclass(frozen=True)
class ModelSpec:
    predictions: dict[str, tf.Tensor]
    """`classes`, `probabilities` and `logits`."""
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

    `params` holds the `network`, and for training the `phase` and any `class_weights`.
    """
    network: Network = params["network"]
    outputs = network(features["image"])
    logits = outputs.logits  # [batch, classes], float32 at every precision
    predictions = {
        "classes": tf.argmax(logits, axis=1),
        "probabilities": tf.nn.softmax(logits),
        "logits": logits,
    }
    if mode == "infer":
        return ModelSpec(predictions)
    class_count = logits.shape[1]
    targets = tf.one_hot(labels, class_count)
    if mode == "eval":
        real = tf.cast(features["mask"], tf.float32)
        losses = tf.nn.softmax_cross_entropy_with_logits(targets, logits)
        loss = tf.math.divide_no_nan(tf.reduce_sum(losses * real), tf.reduce_sum(real))
        return ModelSpec(predictions, loss)

    phase: Phase = params["phase"]
    smoothed = targets * (1 - phase.label_smoothing) + phase.label_smoothing / class_count
    losses = -tf.reduce_sum(smoothed * tf.nn.log_softmax(logits), axis=1)
    if params.get("class_weights") is not None:
        losses *= tf.reduce_sum(targets * np.asarray(params["class_weights"], np.float32), axis=1)
    loss = tf.reduce_mean(losses)
    if phase.optimizer != "adamw" and phase.weight_decay:
        kernels = [v for v in network.trainable.values() if decays(v)]
        loss += phase.weight_decay * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])
    return ModelSpec(predictions, loss, outputs.statistics)


def decays(variable: tf.Variable) -> bool:
    """Weight decay spares vectors: BatchNorm's parameters and biases."""
    return len(variable.shape) > 1
