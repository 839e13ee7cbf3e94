"""3x3 convolutions with a quarter of the multiplications, by Winograd's F(4x4, 3x3).

A CPU spends a ResNet's time on arithmetic, and oneDNN convolves directly. Here the map is cut
into 6x6 tiles, each of which gives 4x4 outputs. Tiles and kernels are transformed so that the
convolution is 36 matrix products. It is all made of TensorFlow's operations, so gradients follow.
The method is from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016).
"""

import numpy as np
import tensorflow as tf

_FEWEST_TILES = 32  # in a batch
_STEP, _TILE = 4, 6
POINTS = _TILE * _TILE


def _evaluation(terms: int) -> np.ndarray:
    """From a polynomial's terms to its values at five points, chosen to round well, and infinity."""
    return np.vstack([np.vander([0, 1, -1, 2, -0.5], terms, increasing=True), np.eye(terms)[-1]])


def transform_kernel(kernel: tf.Tensor) -> tf.Tensor:
    """From [3, 3, in, out] to [36, in, out]."""
    both_axes = np.kron(_evaluation(3), _evaluation(3)).astype(np.float32)
    return tf.reshape(
        tf.matmul(both_axes, tf.reshape(kernel, (9, -1))), (POINTS, *kernel.shape[2:])
    )


def _tiles(side: int) -> int:
    return -(-side // _STEP)


def _side_transforms(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Matrices that pad, cut and transform a whole side at once, and that put one together."""
    tiles = _tiles(side)
    into = np.zeros((_TILE, tiles, tiles * _STEP + 2), np.float32)
    back = np.zeros((tiles * _STEP, _TILE, tiles), np.float32)
    for tile in range(tiles):
        start = tile * _STEP
        into[:, tile, start : start + _TILE] = np.linalg.inv(_evaluation(_TILE)).T
        back[start : start + _STEP, :, tile] = _evaluation(_STEP).T
    return into[..., 1 : side + 1].reshape(-1, side), back[:side].reshape(side, -1)


def pays(shape: tf.TensorShape) -> bool:
    """Whether inputs of this shape need at most 60% of a direct convolution's arithmetic.

    The number of images plays no part, so an image's features do not depend on its batch.
    """
    if not shape.is_fully_defined() or shape[1] != shape[2]:
        return False
    _, side, _, channels = shape
    spread = _TILE * _tiles(side)
    per_channel = spread**2 * channels + 2 * spread * side * (side + spread)
    return per_channel <= 0.6 * 9 * side**2 * channels


def pays_in_training(shape: tf.TensorShape) -> bool:
    """A kernel that trains is transformed at every step, which only a large batch repays."""
    return pays(shape) and shape[0] * _tiles(shape[1]) ** 2 >= _FEWEST_TILES


def convolve(inputs: tf.Tensor, transformed_kernel: tf.Tensor) -> tf.Tensor:
    """As `conv2d` with stride 1 and "SAME" padding, for square maps of a known shape."""
    count, side, _, channels = inputs.shape
    width, tiles = transformed_kernel.shape[-1], _tiles(side)
    spread = _TILE * tiles
    into, back = _side_transforms(side)
    x = tf.matmul(into, tf.reshape(inputs, (count, side, side * channels)))  # rows
    x = tf.matmul(into, tf.reshape(x, (count * spread, side, channels)))  # columns
    x = tf.reshape(x, (count, _TILE, tiles, _TILE, tiles * channels))
    x = tf.reshape(tf.transpose(x, (1, 3, 0, 2, 4)), (POINTS, -1, channels))
    y = tf.reshape(tf.matmul(x, transformed_kernel), (_TILE, _TILE, count, tiles, tiles * width))
    y = tf.reshape(tf.transpose(y, (2, 0, 3, 1, 4)), (count * spread, spread, width))
    y = tf.reshape(tf.matmul(back, y), (count, spread, side * width))
    return tf.reshape(tf.matmul(back, y), (count, side, side, width))
