import hashlib
import json
import os
import shutil
import sys
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import HEAD, cartoon, python, results, serving, write_tree
from safetensors.numpy import load_file, save

from dogs_cats import UserError, load_run
from dogs_cats.config import ModelChoice, architectures
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.family import Family
from dogs_cats.models.kit import BackboneOutputs
from dogs_cats.models.model import Model, initial_weights, weight_shapes
from dogs_cats.models.network import Network
from dogs_cats.models.preprocessing import with_preprocessing
from dogs_cats.models.pretrained import initial_model, weights_file
from dogs_cats.predictors.classifier import Classifier

NAME, MEAN, DEVIATION = "cifar_resnet8", (0.5, 0.25, 0.75), (0.5, 1.0, 0.125)
WEIGHTS = initial_weights(weight_shapes(NAME, 2), 0)
TIMM = {"pretrained_cfg": {"mean": MEAN, "std": DEVIATION, "input_size": [3, 40, 40]}}
CONFIGS = {
    "timm": {"config.json": TIMM},
    "older timm": {"config.json": TIMM["pretrained_cfg"]},
    "transformers": {
        "config.json": {"depths": [1]},
        "preprocessor_config.json": {"image_mean": MEAN, "image_std": DEVIATION},
    },
}


def repo_files(configs):
    texts = {name: json.dumps(content).encode() for name, content in configs.items()}
    return texts | {"model.safetensors": save(WEIGHTS)}


def backbone_of(weights):
    return initial_model(ModelChoice(name=NAME, weights=weights), ("a", "b"), 0)[0].backbone


@pytest.mark.parametrize("form", CONFIGS)
@pytest.mark.parametrize("file", ["", "model.safetensors"])
def test_downloaded_weights_bring_their_own_normalisation(form, file, tmp_path, capsys):
    found = backbone_of(write_tree(tmp_path, repo_files(CONFIGS[form])) / file)
    assert (found.mean, found.deviation) == (MEAN, DEVIATION)
    assert found.image_size == (32 if form == "transformers" else 40)
    assert "mean [0.5, 0.25, 0.75]" in capsys.readouterr().err


def test_weights_in_bfloat16_are_read_exactly(tmp_path):
    halves = {name: (a.view("<u4") >> 16).astype("<u2") for name, a in WEIGHTS.items()}
    content = save(halves)
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end].replace(b'"U16"', b'"BF16"')
    write_tree(tmp_path, {"a": len(header).to_bytes(8, "little") + header + content[end:]})
    # In a process without TensorFlow, which would teach NumPy the type.
    code = "import sys; from dogs_cats.models.pretrained import *\n"
    code += f"model = initial_model(ModelChoice(name='{NAME}', weights=sys.argv[1]), 'ab', 0)[0]\n"
    result = python(code + "print(model.weights['conv1.weight'].tobytes().hex())", tmp_path / "a")
    wanted = halves["conv1.weight"].astype("<u4") << 16
    assert result.out.strip() == wanted.tobytes().hex(), result.err


def test_imagenets_weights_are_the_pinned_ones_unless_only_others_can_be_had(
    tmp_path, monkeypatch, capsys
):
    import huggingface_hub.constants

    pinned, asked = "491b427b45c94c7fb0e78b5474cc919aff584bbf", []

    def offline(repo, name, revision):
        asked.append(revision)
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    cached = tmp_path / "models--timm--resnet18.a1_in1k"
    write_tree(cached, {"refs/main": "b" * 40, f"snapshots/{'b' * 40}/model.safetensors": ""})
    assert weights_file(ModelChoice(name="resnet18")).parent.name == "b" * 40
    assert asked == [pinned] and "Could not download revision" in capsys.readouterr().err
    write_tree(cached, {f"snapshots/{pinned}/model.safetensors": ""})
    assert weights_file(ModelChoice(name="resnet18")).parent.name == pinned
    assert len(asked) == 1


@pytest.mark.long
@pytest.mark.parametrize(
    ("form", "failing", "wanted"),
    [
        ("timm", None, f"mean={MEAN}, deviation={DEVIATION}, image_size=40"),
        ("timm", "config.json", "could not download config.json of a/b"),
        (None, None, "mean=(0.485, 0.456, 0.406)"),
    ],
)
def test_a_repo_on_the_hub_brings_its_own_normalisation(form, failing, wanted, tmp_path):
    files = repo_files(CONFIGS.get(form, {}))

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.rpartition("/")[2]
            body = files.get(name, b"")
            self.send_response(403 if name == failing else 200 if body else 404)
            if not body:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    code = "from dogs_cats.models.pretrained import *\n"
    code += f"print(initial_model(ModelChoice(name='{NAME}', weights='a/b'), 'ab', 0)[0].backbone)"
    with serving(Hub) as address:
        result = python(
            code, env=os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": address}
        )
    assert wanted in result.out + result.err


@pytest.mark.parametrize(
    "config",
    [
        TIMM | {"architecture": "cifar_resnetaa8"},
        {"architecture": "cifar_resnet8_gn"},
        {"model_type": "vit"},
    ],
)
def test_weights_of_another_architecture_are_refused_though_they_fit(config, tmp_path):
    with pytest.raises(UserError, match=f"names the architecture .*, but model.name is {NAME}"):
        backbone_of(write_tree(tmp_path, repo_files({"config.json": config})))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("resnet50", {"architecture": "resnet50.a1_in1k", "model_type": "timm_wrapper"}),
        ("dinov2_small", {"architecture": "vit_small_patch14_dinov2"}),
        ("dinov2_base", {"model_type": "dinov2", "architectures": ["Dinov2Model"]}),
        ("vit_base", {"architecture": "vit_base_patch16_224"}),
        ("vit_base", {"model_type": "vit"}),
    ],
)
def test_a_publishers_name_for_the_same_architecture_is_accepted(name, config, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TIMM | config))
    assert with_preprocessing(Backbone.named(name), "a/b", tmp_path.joinpath).mean == MEAN


def test_weights_without_a_config_say_what_is_assumed(tmp_path, capsys):
    assert backbone_of(write_tree(tmp_path, repo_files({}))) == Backbone.named(NAME)
    assert "assumes mean [0.485, 0.456, 0.406]" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        '{"mean": [0, 0, 0], "std": [1, 0, 1]}',
        '{"mean": [127, 127, 127], "std": [64, 64, 64]}',
        '{"mean": 1}',
        "[]",
        "{",
    ],
)
def test_an_unusable_config_is_named(text, tmp_path):
    with pytest.raises(UserError, match=r"config\.json of"):
        backbone_of(write_tree(tmp_path, repo_files({}) | {"config.json": text}))


def test_the_network_normalises_as_its_backbone_says():
    def features(mean, deviation, pixels):
        network = Network(Model(Backbone(NAME, mean, deviation, 32, ("stage1",)), WEIGHTS))
        network.assign(WEIGHTS)
        return network(pixels).features

    pixels = np.random.default_rng(0).integers(0, 100, (2, 8, 8, 3), np.uint8)
    shifted = pixels * np.uint8([2, 1, 2]) + np.uint8([51, 0, 0])
    wanted = features((0, 0, 0), (0.5, 0.5, 0.25), pixels)
    np.testing.assert_allclose(features((0.2, 0, 0), (1, 0.5, 0.5), shifted), wanted, atol=1e-4)


@pytest.mark.long
def test_a_run_keeps_its_normalisation_to_resume_predict_and_be_built_on(train, tmp_path):
    repo = write_tree(tmp_path / "repo", repo_files(CONFIGS["timm"]))
    run, alone = tmp_path / "run", tmp_path / "alone"
    train(f"model.weights={repo}", f"model_dir={alone}")
    train(f"model.weights={repo}", "max_train_steps=3")
    shutil.rmtree(repo)
    train(f"model.weights={repo}")
    assert results(run) == results(alone)
    assert Classifier.read(run / "model.safetensors")[0].model.backbone == backbone_of(run)
    assert backbone_of(run) == Backbone(NAME, MEAN, DEVIATION, 40, ("stage1", "stage2", "stage3"))


@pytest.mark.long
def test_a_new_architecture_is_one_module_and_one_row(train, tmp_path, monkeypatch):
    class TwoLayers(Family):
        def layers(self, kit, x):
            x = kit.relu(kit.conv(x, "first", 4, 3, 2, "first_norm"))
            kit.stage = "stage1"
            x = kit.relu(kit.conv(x, "second", 8, 3, 1, None))
            return BackboneOutputs([x], [[kit.mean(x)]])

    monkeypatch.setitem(sys.modules, "two_layers", SimpleNamespace(FAMILY=TwoLayers))
    row = architectures.Architecture("mine", "mine", "two_layers", stages=("stage1",))
    monkeypatch.setattr(architectures, "ARCHITECTURES", [*architectures.ARCHITECTURES, row])
    assert train("model.name=mine", HEAD, "phases.1={train: stage1, image_size: 16}").status == 0
    assert load_file(tmp_path / "run" / "model.safetensors")["fc.weight"].shape == (2, 8)
    assert load_run(tmp_path / "run").predict(cartoon(True, 0)).shape == (1, 2)
