"""Each function gives in an ONNX graph what it gives in NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from dogs_cats.evaluation import calibration
from dogs_cats.models.onnx.builder import Builder
from dogs_cats.models.onnx.ops import Ops
from dogs_cats.predictors import clusters
from dogs_cats.tasks.grade import Grade
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.several_labels import SeveralLabels

pytestmark = pytest.mark.long
onnxruntime = pytest.importorskip("onnxruntime")
X = np.random.default_rng(0).normal(0, 2, (40, 4)).astype(np.float32)
WIDE = np.random.default_rng(1).normal(size=(4, 300)).astype(np.float32)
ROW = np.array([0.5, -1.0, 2.0, 3.0])


def assert_as_in_numpy(function, given=X):
    builder = Builder()
    ops, shape = Ops(builder), (None, *given.shape[1:])
    value = function(ops.value(builder.input("x", given.dtype, shape), given.dtype, shape), ops)
    builder.output(value.name, "y", value.dtype, None)
    session = onnxruntime.InferenceSession(builder.model().SerializeToString())
    (found,), wanted = session.run(None, {"x": given}), function(given, np)
    assert (found.shape, found.dtype.kind) == (wanted.shape, wanted.dtype.kind)
    assert all(own in (None, real) for own, real in zip(value.shape, found.shape, strict=True))
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


FUNCTIONS = {
    "arithmetic": lambda x, ops: (1 - x) * 2 + ROW / (3 + x**2) - (-x) / np.float64(3),
    "array first": lambda x, ops: ROW * x + (ROW - x) + (x < ROW),
    "products": lambda x, ops: X[:3] @ ops.transpose(x @ X[:4], (1, 0)),
    "comparisons": lambda x, ops: ((x > 0) & ~(x >= ROW)) | (x < -2) | (x <= X[0]),
    "whole numbers": lambda x, ops: ops.maximum(ops.where(x > 0, 2, 0), np.arange(4)) * 2,
    "true division": lambda x, ops: ops.argmax(x, axis=1) / 2,
    "counting": lambda x, ops: ops.sum(x > 0, axis=1),
    "slices": lambda x, ops: x[1:-2, ::-1][::2, None, 1:],
    "backwards": lambda x, ops: x[30:3:-4],
    "numbers as indices": lambda x, ops: x[:, 0, None] + x[..., -1][:, None] + x[2],
    "curves": lambda x, ops: ops.log(ops.sqrt(ops.abs(x)) + ops.exp(x)),
    "rounding": lambda x, ops: ops.round(ops.floor(4 * x) / 2),
    "limits": lambda x, ops: ops.minimum(ops.clip(x, -1, 3), ROW),
    "reductions": lambda x, ops: ops.max(x, axis=1, keepdims=True) - ops.min(x, axis=0),
    "product": lambda x, ops: ops.prod(x, axis=1),
    "range": lambda x, ops: ops.arange(ops.floor(ops.max(ops.max(x, axis=1), axis=0))),
    "large constants": lambda x, ops: x @ WIDE + x @ WIDE.astype(np.float16),
    "taking": lambda x, ops: ops.take(ROW, ops.argmax(x, axis=1)),
    "equality": lambda x, ops: ops.equal(ops.argmax(x, axis=1)[:, None], np.arange(4)),
    "joining": lambda x, ops: ops.concatenate([x, 1 - x], axis=1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_numpys(name):
    assert_as_in_numpy(FUNCTIONS[name])


def test_a_value_cannot_steer_an_if():
    with pytest.raises(TypeError, match="until the graph runs"):
        bool(Ops(Builder()).constant(X) > 0)


CLASSES = ("0", "1", "2", "3")
TASKS = [
    OneLabel(CLASSES),
    replace(OneLabel(CLASSES), thresholds=(0.1, 0.5, 0.2, 0.2)),
    SeveralLabels(CLASSES),
    *(replace(Grade(CLASSES), metric=metric) for metric in ("kappa", "mae", "rmse")),
]


@pytest.mark.parametrize("task", TASKS)
def test_a_task_answers_alike(task):
    def predicted(x, ops):
        return calibration.probabilities(x, 1.5, task, ops)

    assert_as_in_numpy(predicted)
    assert_as_in_numpy(lambda x, ops: task.decide(predicted(x, ops), ops))
    assert_as_in_numpy(lambda x, ops: calibration.entropy(x, 1.5, task, ops))
    assert_as_in_numpy(lambda x, ops: task.logits_of(predicted(x / 2, ops), ops))
    assert_as_in_numpy(
        lambda x, ops: task.confidence(predicted(x, ops), task.decide(predicted(x, ops), ops), ops)
    )


def test_strangeness_is_alike():
    features = np.random.default_rng(0).normal(size=(200, 16)).astype(np.float32)
    summary, _ = clusters.fit(features, np.zeros(200, int), np.arange(200))
    assert len(summary.axes)
    assert_as_in_numpy(summary.strangeness, features)
