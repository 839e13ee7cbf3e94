import json
from pathlib import Path

import numpy as np
import pytest
from helpers import cartoon, results, summary, tiny_config
from safetensors.numpy import load_file

from dogs_cats import UserError, load_run
from dogs_cats.config import ModelChoice
from dogs_cats.models.network import Network
from dogs_cats.models.onnx import backbone
from dogs_cats.models.openvino import library
from dogs_cats.models.pretrained import initial_model

pytestmark = pytest.mark.long
REFERENCE = json.loads(Path(__file__).with_name("transformers_reference.json").read_text())
CASES = [
    pytest.param(name, int(size), marks=[] if name == "dinov2_small" else [pytest.mark.slow])
    for name, by_size in REFERENCE["features"].items()
    for size in by_size
]


@pytest.mark.parametrize(("name", "size"), CASES)
def test_features_match_those_of_transformers(name, size):
    y, x, channel = np.indices((size, size, 3))
    image = ((x * (channel + 1) + y * y // 37 + x * y // 53) % 256).astype(np.uint8)
    model, _ = initial_model(ModelChoice(name=name), ("a", "b"), 0)
    network = Network(model)
    network.assign(model.weights)
    on_keras = network(image[None]).features.numpy()
    (on_openvino,) = library.Compiled(backbone.alone(model, size), 1)(image)
    for found in (on_keras, on_openvino):
        wanted = REFERENCE["features"][name][str(size)]
        np.testing.assert_allclose(found[0, :: REFERENCE["every"]], wanted, atol=2e-3)


def test_a_transformer_trains_its_stages_resumes_and_predicts(tiny_transformer, train, tmp_path):
    phases = "phases=[{train: stage4, image_size: 28, epochs: 1, batch_size: 16}]"
    settings, run = ("model.name=dinov2_small", phases), tmp_path / "run"
    assert train(*settings, f"model_dir={tmp_path / 'alone'}").status == 0
    train(*settings, "max_train_steps=2")
    assert train(*settings).status == 0
    assert results(run) == results(tmp_path / "alone")
    before, _ = initial_model(ModelChoice(name="dinov2_small", weights=None), ("cat", "dog"), 0)
    after = load_file(run / "model.safetensors")
    changed = {name for name, array in before.weights.items() if (array != after[name]).any()}
    assert changed == {n for n in after if n.startswith(("blocks.3.", "norm.", "fc."))}
    assert summary(run)["model"] == "dinov2_small"
    assert load_run(run).predict(cartoon(True, 0)).shape == (1, 2)


def test_an_image_smaller_than_a_patch_is_refused(tmp_path):
    with pytest.raises(UserError, match="at least one patch, 14 px"):
        tiny_config(tmp_path, "model.name=dinov2_small", "phases.0.image_size=8")
