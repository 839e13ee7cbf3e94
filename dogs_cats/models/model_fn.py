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

    `params` holds the `network`, and for training the `phase` and any `class_weights`. If its
    `records` have several labels for an image, `labels` and `classes` are 0 or 1 for each.
    """
    network: Network = params["network"]
    outputs = network(features["image"])
    logits = outputs.logits  # [batch, classes], float32 at every precision
    several = "records" in params and params["records"].task.several
    predictions = {
        "classes": tf.cast(logits > 0, tf.int64) if several else tf.argmax(logits, axis=1),
        "probabilities": tf.sigmoid(logits) if several else tf.nn.softmax(logits),
        "logits": logits,
    }
    if mode == "infer":
        return ModelSpec(predictions)
    losses_of = _label_losses if several else _class_losses
    if mode == "eval":
        real = tf.cast(features["mask"], tf.float32)
        total = tf.reduce_sum(losses_of(logits, labels, 0, None) * real)
        return ModelSpec(predictions, tf.math.divide_no_nan(total, tf.reduce_sum(real)))

    phase: Phase = params["phase"]
    weights = params.get("class_weights")
    weights = None if weights is None else np.asarray(weights, np.float32)
    loss = tf.reduce_mean(losses_of(logits, labels, phase.label_smoothing, weights))
    if phase.optimizer != "adamw" and phase.weight_decay:
        kernels = [v for v in network.trainable.values() if decays(v)]
        loss += phase.weight_decay * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])
    return ModelSpec(predictions, loss, outputs.statistics)


def _class_losses(
    logits: tf.Tensor, labels: tf.Tensor, smoothing: float, weights: np.ndarray | None
) -> tf.Tensor:
    targets = tf.one_hot(labels, logits.shape[1])
    smoothed = targets * (1 - smoothing) + smoothing / logits.shape[1]
    losses = -tf.reduce_sum(smoothed * tf.nn.log_softmax(logits), axis=1)
    return losses if weights is None else losses * tf.reduce_sum(targets * weights, axis=1)


def _label_losses(
    logits: tf.Tensor, labels: tf.Tensor, smoothing: float, weights: np.ndarray | None
) -> tf.Tensor:
    """`SeveralLabels.losses` and its `image_weights`, from logits."""
    targets = tf.cast(labels, tf.float32)
    smoothed = targets * (1 - smoothing) + smoothing / 2
    losses = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(smoothed, logits), axis=1)
    if weights is None:
        return losses
    return losses * tf.maximum(tf.reduce_max(targets * weights, axis=1), weights.min())


def decays(variable: tf.Variable) -> bool:
    """Weight decay spares vectors: BatchNorm's parameters and biases."""
    return len(variable.shape) > 1
