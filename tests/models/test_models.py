import json
import os
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from helpers import python, serving
from safetensors.numpy import load_file, save_file

from dogs_cats import UserError
from dogs_cats.config import ModelChoice, Phase
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.model import Model, initial_weights, weight_shapes
from dogs_cats.models.model_fn import model_fn
from dogs_cats.models.network import Network
from dogs_cats.models.pretrained import initial_model, weights_file
from dogs_cats.tasks.one_label import OneLabel

REFERENCE = json.loads(Path(__file__).with_name("timm_reference.json").read_text())
CLASSES = ("cat", "dog")


def waves():
    y, x, channel = np.indices((224, 224, 3))
    return ((x * (channel + 1) + y * y // 37 + x * y // 53) % 256).astype(np.uint8)[None]


def parameter_count(name, class_count):
    shapes = weight_shapes(name, class_count)
    return sum(np.prod(shape) for key, shape in shapes.items() if "running" not in key)


@pytest.mark.parametrize("name", REFERENCE["parameters"])
def test_parameter_counts_match_timms_and_torchvisions(name):
    assert parameter_count(name, 1000) == REFERENCE["parameters"][name]


@pytest.mark.parametrize(
    ("name", "class_count", "millions", "digits"),
    [
        ("cifar_resnet20", 10, 0.27, 2),
        ("cifar_resnet44", 10, 0.66, 2),
        ("cifar_resnet110_v2", 10, 1.7, 1),
        ("resnet200_v2", 1000, 64.7, 1),
    ],
)
def test_parameter_counts_match_he_et_al(name, class_count, millions, digits):
    assert round(parameter_count(name, class_count) / 1e6, digits) == millions


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "train", "norm"),
    [
        ("resnet18", "head", "moving"),
        ("resnet18", "all", "moving"),
        ("resnet18", "stage3", "folded"),
        ("resnet50", "head", "moving"),
    ],
)
def test_logits_match_timms(name, train, norm):
    model = Model(Backbone.named(name), load_file(weights_file(ModelChoice(name=name))))
    network = Network(model, train, norm)
    network.assign(model.weights)
    np.testing.assert_allclose(network(waves()).logits[0], REFERENCE["logits"][name], atol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize(("train", "norm"), [("stage4", "moving"), ("stage3", "folded")])
def test_mobilenets_features_are_the_means_of_timms_blocks(train, norm):
    model, _ = initial_model(ModelChoice(name="mobilenet_v3_large"), CLASSES, 0)
    network = Network(model, train, norm)
    network.assign(model.weights)
    *earlier, last = REFERENCE["mobilenet_means"]
    wanted = np.concatenate([last, np.concatenate(earlier) / 4])
    np.testing.assert_allclose(network(waves()).features[0], wanted, atol=1e-3)
    assert model.backbone.feature_widths == (len(last), len(wanted))


@pytest.mark.long
@pytest.mark.parametrize(
    ("train", "norm"), [("head", "moving"), ("stage3", "folded"), ("stage3", "batch")]
)
def test_a_tiled_network_gives_the_direct_ones_features(train, norm):
    model = Model(Backbone.named("resnet18"), initial_weights(weight_shapes("resnet18", 2), 0))
    images = tf.constant(np.random.default_rng(0).integers(0, 256, (8, 112, 112, 3), np.uint8))
    features, products = [], []
    for tiled in (False, True):
        network = Network(model, train, norm, tiled=tiled)
        network.assign({name: w + 0.5 * (w.ndim == 1) for name, w in model.weights.items()})
        traced = tf.function(lambda n=network: n(images).features).get_concrete_function()
        features.append(traced().numpy())
        products.append(sum("BatchMatMul" in op.type for op in traced.graph.get_operations()))
    # Five for each of the six in stages 2 and 3. Stage 4's three have too few tiles to train so.
    assert products == [0, 45 if train == "head" else 30]
    np.testing.assert_allclose(*features, atol=1e-4 * features[0].max())


def test_model_fn_gives_the_smoothed_weighted_loss_with_l2_on_kernels_alone():
    weights = initial_weights(weight_shapes("cifar_resnet8", 3), 0)
    weights["fc.bias"] += [1, 0, -1]
    network = Network(Model(Backbone.named("cifar_resnet8"), weights), "all")
    network.assign(weights)
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    labels, class_weights = np.array([0, 1, 2, 2]), np.array([1.0, 2.0, 0.5])
    phase = Phase(train="all", optimizer="sgd", label_smoothing=0.3, weight_decay=0.01)
    params = {"network": network, "phase": phase, "class_weights": class_weights}
    params["records"] = SimpleNamespace(task=OneLabel(("a", "b", "c")), labels_are_logits=False)
    spec = model_fn({"image": images}, labels, "train", params)
    logs = np.log(spec.predictions["probabilities"])
    losses = -(0.7 * logs[range(4), labels] + 0.1 * logs.sum(axis=1)) * class_weights[labels]
    l2 = sum((w**2).sum() / 2 for w in weights.values() if w.ndim > 1)
    assert float(spec.loss) == pytest.approx(losses.mean() + 0.01 * l2, rel=1e-5)
    masked = model_fn(
        {"image": images, "mask": tf.constant([True, True, False, False])}, labels, "eval", params
    )
    assert float(masked.loss) == pytest.approx(-logs[[0, 1], [0, 1]].mean(), rel=1e-5)
    assert masked.predictions["classes"].numpy().tolist() == logs.argmax(axis=1).tolist()


def test_weights_load_from_a_local_file_that_fits(tmp_path):
    stored = initial_weights(weight_shapes("cifar_resnet8", 1000), 7)
    save_file(stored, path := tmp_path / "w.safetensors")
    model, _ = initial_model(ModelChoice(name="cifar_resnet8", weights=path), CLASSES, 0)
    assert np.array_equal(model.weights["conv1.weight"], stored["conv1.weight"])
    assert model.weights["fc.bias"].shape == (2,)
    with pytest.raises(UserError, match="does not fit cifar_resnet14"):
        initial_model(ModelChoice(name="cifar_resnet14", weights=path), CLASSES, 0)


def test_an_earlier_run_gives_its_head_only_to_the_same_classes(trained):
    choice, stored = (
        ModelChoice(name="cifar_resnet8", weights=trained),
        load_file(trained / "model.safetensors"),
    )
    same, other = (
        initial_model(choice, classes, 0)[0].weights for classes in (CLASSES, ("ant", "bee"))
    )
    assert np.array_equal(same["fc.weight"], stored["fc.weight"])
    assert np.array_equal(other["conv1.weight"], stored["conv1.weight"])
    assert not np.array_equal(other["fc.weight"], stored["fc.weight"])


@pytest.mark.parametrize("name", ["", "model.ckpt-100", "model.ckpt-100.index"])
def test_a_tensorflow_1_checkpoint_gets_advice(name, tmp_path):
    (tmp_path / "model.ckpt-100.index").touch()
    with pytest.raises(UserError, match=r"TensorFlow 1 checkpoint.*model\.weights=imagenet"):
        initial_model(ModelChoice(weights=tmp_path / name), CLASSES, 0)


def test_an_unreachable_hub_says_how_to_give_a_file_or_a_mirror(tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        do_GET = do_HEAD

    code = "from dogs_cats.models.pretrained import *; weights_file(ModelChoice())"
    with serving(Refusing) as address:
        result = python(
            code, env=os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": address}
        )
    message = result.err.strip().splitlines()[-1]
    assert (
        "DownloadError" in message
        and "HF_ENDPOINT" in message
        and "model.weights=model.safetensors" in message
    )
