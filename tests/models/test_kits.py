"""The kits' layers that no family has yet, and what all families have in common."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import python

from dogs_cats.config import architectures
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.family import Family, family_of
from dogs_cats.models.kit import BackboneOutputs
from dogs_cats.models.model import Model, weight_shapes
from dogs_cats.models.network import Network
from dogs_cats.models.onnx import backbone
from dogs_cats.models.openvino import library

REFERENCE = json.loads(Path(__file__).with_name("timm_reference.json").read_text())


class PooledTransformer(Family):
    """SigLIP's form: no class token, GELU by tanh, and pooling by attention."""

    mean = deviation = (0.5, 0.5, 0.5)
    int8_layers = "linear"

    def layers(self, kit, x):
        def with_mlp(x, norm, mlp):
            y = kit.gelu(kit.dense(kit.layer_norm(x, norm, 1e-6), f"{mlp}.fc1", 64), tanh=True)
            return kit.add(kit.dense(y, f"{mlp}.fc2", 16), x)

        x = kit.embed(x, 16, 8, 4, class_token=False)
        y = kit.attend(kit.layer_norm(x, "blocks.0.norm1", 1e-6), "blocks.0.attn.qkv", 2)
        x = kit.add(kit.dense(y, "blocks.0.attn.proj", 16), x)
        x = kit.layer_norm(with_mlp(x, "blocks.0.norm2", "blocks.0.mlp"), "norm", 1e-6)
        pooled = kit.dense(kit.attention_pool(x, "attn_pool", 2), "attn_pool.proj", 16)
        return BackboneOutputs(
            [kit.as_map(x)], [[with_mlp(pooled, "attn_pool.norm", "attn_pool.mlp")]]
        )


@pytest.fixture
def pooled(monkeypatch):
    """With the weights that scripts/record_timm_reference.py gives timm's."""
    monkeypatch.setitem(sys.modules, "pooled", SimpleNamespace(FAMILY=PooledTransformer))
    row = architectures.Architecture("pooled", "pooled", "pooled")
    monkeypatch.setattr(architectures, "ARCHITECTURES", [*architectures.ARCHITECTURES, row])
    weights = {}
    for name, shape in weight_shapes("pooled", 2).items():
        waves = np.sin(len(name) + np.arange(np.prod(shape)) ** 2 % 101)
        weights[name] = (waves / 2).astype(np.float32).reshape(shape)
    return Model(Backbone.named("pooled"), weights)


def generated_image(size):
    y, x, channel = np.indices((size, size, 3))
    return ((x * (channel + 1) + y * y // 37 + x * y // 53) % 256).astype(np.uint8)


def test_pooling_by_attention_on_keras_matches_timm(pooled):
    network = Network(pooled, "all")
    network.assign(pooled.weights)
    outputs = network(generated_image(32)[None])
    wanted = REFERENCE["pooled_transformer_features"]
    np.testing.assert_allclose(outputs.features[0], wanted, atol=3e-5)
    assert outputs.feature_map.shape == (1, 4, 4, 16)
    assert set(network.trainable) == set(pooled.weights)


def test_pooling_by_attention_on_onnx_matches_timm(pooled):
    (found,) = library.Compiled(backbone.alone(pooled, 32), 1)(generated_image(32))
    np.testing.assert_allclose(found[0], REFERENCE["pooled_transformer_features"], atol=3e-5)


@pytest.mark.parametrize(
    "name",
    ["resnet18", "resnet152", "resnet200", "resnet50_v2", "inception_v1", "vit_base"],
)
def test_the_table_and_the_family_agree_on_whether_there_are_published_weights(name):
    assert architectures.architecture(name).has_imagenet_weights == bool(family_of(name).published)


def test_a_family_is_read_without_tensorflow():
    code = "import sys; from dogs_cats.models.family import family_of\n"
    code += "print(family_of('dinov2_small').feature_widths(), 'tensorflow' in sys.modules)"
    assert python(code).out.strip() == "(384, 1536) False"
