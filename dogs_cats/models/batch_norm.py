"""BatchNorm for training, on TensorFlow's fused kernel, which Keras 3 does not use."""

from typing import Any

import keras
import tensorflow as tf


class FusedBatchNorm(keras.layers.BatchNormalization):
    """Returns the normalised batch, its mean and its variance, and updates nothing.

    The optimiser applies the statistics with the gradients. So they are averaged over devices and
    hosts, which Keras does not do, and a step that overflows leaves them alone.
    """

    def call(self, inputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
        scale, offset = tf.convert_to_tensor(self.gamma), tf.convert_to_tensor(self.beta)
        return tuple(tf.compat.v1.nn.fused_batch_norm(inputs, scale, offset, epsilon=self.epsilon))

    def compute_output_shape(self, shape: Any) -> tuple[Any, ...]:
        return shape, shape[-1:], shape[-1:]
