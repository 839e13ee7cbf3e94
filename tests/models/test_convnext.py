import json
from pathlib import Path

import numpy as np
import pytest
from helpers import HEAD, cartoon, summary, tiny_config
from safetensors.numpy import load_file

from dogs_cats import UserError, load_run
from dogs_cats.config import ModelChoice
from dogs_cats.models.architectures import convnext
from dogs_cats.models.network import Network
from dogs_cats.models.onnx import backbone
from dogs_cats.models.openvino import library
from dogs_cats.models.pretrained import initial_model

pytestmark = pytest.mark.long
REFERENCE = json.loads(Path(__file__).with_name("timm_reference.json").read_text())
NAME = "convnext_tiny"


@pytest.fixture
def tiny_convnext(monkeypatch):
    monkeypatch.setattr(convnext, "_WIDTHS", (8, 16, 16, 32))
    monkeypatch.setattr(convnext, "_BLOCKS", (1, 1, 1, 1))


@pytest.mark.parametrize(("size", "train"), [(224, "head"), (75, "stage3")])
def test_features_match_timms(size, train):
    y, x, channel = np.indices((size, size, 3))
    image = ((x * (channel + 1) + y * y // 37 + x * y // 53) % 256).astype(np.uint8)
    model, _ = initial_model(ModelChoice(name=NAME), ("a", "b"), 0)
    network = Network(model, train, "folded")
    network.assign(model.weights)
    on_keras = network(image[None])
    features, maps = library.Compiled(backbone.alone(model, size), 1)(image, outputs=None)
    for found in (on_keras.features, features):
        np.testing.assert_allclose(found[0], REFERENCE["convnext_features"][str(size)], atol=1e-3)
    assert maps.shape == (1, size // 32, size // 32, 768)
    np.testing.assert_allclose(maps, on_keras.feature_map, atol=2e-3)


def test_it_takes_a_head_is_fine_tuned_and_exported(tiny_convnext, train, command, tmp_path):
    tuning = "phases.1={train: stage4, image_size: 32, epochs: 1, batch_size: 16}"
    run, head = tmp_path / "run", (HEAD, "phases.0.image_size=32")
    assert train(f"model.name={NAME}", *head, tuning).status == 0
    assert summary(run)["model"] == NAME
    assert load_run(run).predict(cartoon(True, 0)).shape == (1, 2)
    exported = command("export", run, "--format", "onnx", "--out", tmp_path / "model.onnx")
    assert exported.status == 0, exported.err


def test_a_phase_trains_every_weight_of_its_stages_alone(tiny_convnext, train, tmp_path):
    phases = "phases=[{train: stage4, image_size: 32, epochs: 1, batch_size: 16}]"
    assert train(f"model.name={NAME}", phases).status == 0
    before, _ = initial_model(ModelChoice(name=NAME, weights=None), ("cat", "dog"), 0)
    after = load_file(tmp_path / "run" / "model.safetensors")
    changed = {name for name, array in before.weights.items() if (array != after[name]).any()}
    assert changed == {n for n in after if n.startswith(("stages.3.", "head.norm.", "fc."))}


def test_an_image_too_small_for_its_last_stage_is_refused(tmp_path):
    with pytest.raises(UserError, match="32 px"):
        tiny_config(tmp_path, f"model.name={NAME}", "phases.0.image_size=31")
