from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from dogs_cats.config import ModelChoice
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.models.kit import BackboneOutputs
from dogs_cats.models.onnx import backbone, drawn_scenes
from dogs_cats.models.onnx.builder import Builder
from dogs_cats.models.onnx.layers import OnnxKit
from dogs_cats.models.openvino import library
from dogs_cats.models.pretrained import initial_model

pytestmark = pytest.mark.long
onnxruntime = pytest.importorskip("onnxruntime")

SIZE = 70


def model_named(name, weights=None):
    return initial_model(ModelChoice(name=name, weights=weights), ("a", "b"), 0)[0]


def for_batches(model, int8=None):
    graph = Builder()
    pixels = graph.input("pixels", np.float32, ["batch", SIZE, SIZE, 3])
    features, feature_map = backbone.add(graph, model, pixels, SIZE, int8)
    graph.output(features, "features", np.float32, ["batch", None])
    graph.output(feature_map, "map", np.float32, ["batch", None, None, None])
    return graph.model()


def run(graph, pixels, options=None):
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return session.run(None, {"pixels": pixels.astype(np.float32)})


@pytest.mark.parametrize(
    "name",
    ["cifar_resnet8_v2", "inception_v1", "mobilenet_v3_large", "dinov2_small", "convnext_tiny"],
)
def test_onnx_runtime_gives_a_batch_what_openvino_gives_each_image(name, tiny_transformer):
    model, scenes = model_named(name), drawn_scenes.scenes(3, SIZE)
    graph, compiled = for_batches(model), library.Compiled(backbone.alone(model, SIZE), 1)
    onnx.checker.check_model(graph, full_check=True)
    singly = zip(*(compiled(scene, outputs=2) for scene in scenes), strict=True)
    for found, wanted in zip(run(graph, scenes), map(np.concatenate, singly), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("name", "least", "in_float"),
    [
        ("resnet18", 0.95, {"Conv": 0}),
        ("dinov2_small", 0.97, {"Conv": 1}),
        ("mobilenet_v3_large", 0.99, {"Cast": 0}),
    ],
)
def test_an_int8_graph_is_small_near_float32_and_safe_without_vnni(name, least, in_float, tmp_path):
    model, scenes = model_named(name, "imagenet"), drawn_scenes.scenes(3, SIZE, seed=1)
    exact, rounded = for_batches(model), for_batches(model, backbone.int8_of(model, SIZE))
    assert rounded.ByteSize() < 0.3 * exact.ByteSize()
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "as_run.onnx")
    wanted, found = run(exact, scenes)[0], run(rounded, scenes, options)[0]
    assert least < (unit_length(wanted) * unit_length(found)).sum(axis=1).min() < 0.99999
    as_run = Counter(node.op_type for node in onnx.load(tmp_path / "as_run.onnx").graph.node)
    assert {kind: as_run[kind] for kind in in_float} == in_float
    multiplied = {n.input[0] for n in rounded.graph.node if n.op_type == "DequantizeLinear"}
    for tensor in rounded.graph.initializer:
        if tensor.name in multiplied and tensor.data_type == onnx.TensorProto.INT8:
            assert 2 * 255 * int(np.abs(onnx.numpy_helper.to_array(tensor)).max()) < 2**15


def test_attention_pooling_of_tokens_without_a_class_token():
    width, heads, random = 8, 2, np.random.default_rng(0)
    shapes = {
        "patch_embed.proj.weight": (width, 3, 1, 1),
        "patch_embed.proj.bias": (width,),
        "pos_embed": (4, width),
        "pool.latent": (width,),
        "pool.q.weight": (width, width),
        "pool.q.bias": (width,),
        "pool.kv.weight": (2 * width, width),
        "pool.kv.bias": (2 * width,),
    }
    weights = {
        name: random.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()
    }

    def outputs(kit, x):
        tokens = kit.embed(x, width, 1, 2, class_token=False)
        pooled = kit.gelu(kit.attention_pool(tokens, "pool", heads), tanh=True)
        return BackboneOutputs([kit.as_map(tokens)], [[pooled]])

    graph, images = Builder(), random.standard_normal((3, 3, 2, 2), np.float32)
    design = SimpleNamespace(outputs=outputs, family=SimpleNamespace(int8_layers="linear"))
    model = SimpleNamespace(backbone=design, weights=weights)
    pixels = graph.input("pixels", np.float32, ["batch", 3, 2, 2])
    graph.output(OnnxKit(graph, model, 2, None).outputs(pixels)[0], "features", np.float32, None)

    def linear(x, name):
        return x @ weights[f"{name}.weight"].squeeze().T + weights[f"{name}.bias"]

    tokens = (
        linear(images.reshape(3, 3, 4).swapaxes(1, 2), "patch_embed.proj") + weights["pos_embed"]
    )
    query = linear(weights["pool.latent"], "pool.q").reshape(heads, -1)
    keys, values = np.moveaxis(linear(tokens, "pool.kv").reshape(3, 4, 2, heads, -1), 2, 0)
    shares = np.exp(np.einsum("hc,bthc->bth", query, keys) / np.sqrt(width / heads))
    x = np.einsum("bth,bthc->bhc", shares / shares.sum(1, keepdims=True), values).reshape(3, -1)
    wanted = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(run(graph.model(), images)[0], wanted, atol=2e-5)
