import numpy as np
import pytest
import tensorflow as tf

from dogs_cats.models import winograd


@pytest.mark.parametrize("side", [1, 4, 7, 9, 14])
def test_outputs_and_gradients_are_those_of_a_direct_convolution(side):
    random = np.random.default_rng(side)
    inputs, kernel, upstream = (
        tf.constant(random.normal(size=shape), tf.float32)
        for shape in ((3, side, side, 5), (3, 3, 5, 2), (3, side, side, 2))
    )

    def results(convolve):
        with tf.GradientTape() as tape:
            tape.watch([inputs, kernel])
            outputs = convolve()
        return outputs, *tape.gradient(outputs, [inputs, kernel], upstream)

    tiled = results(lambda: winograd.convolve(inputs, winograd.transform_kernel(kernel)))
    direct = results(lambda: tf.nn.conv2d(inputs, kernel, 1, "SAME"))
    for one, other in zip(tiled, direct, strict=True):
        np.testing.assert_allclose(one, other, atol=5e-4)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((8, 28, 28, 128), True),
        ((8, 7, 7, 512), True),
        ((1, 7, 7, 512), False),
        ((64, 2, 2, 512), False),
        ((8, 128, 128, 128), False),
        ((8, 14, 28, 256), False),
        ((None, 14, 14, 256), False),
    ],
)
def test_it_is_chosen_only_where_it_saves_work(shape, expected):
    assert winograd.pays_in_training(tf.TensorShape(shape)) == expected
