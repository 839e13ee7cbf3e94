import json
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from helpers import cartoon, python, summary
from safetensors.numpy import save_file

from dogs_cats import load_run
from dogs_cats.base import tensor_files
from dogs_cats.config import ModelChoice
from dogs_cats.models import phrases, published
from dogs_cats.models.family import family_of
from dogs_cats.models.network import Network
from dogs_cats.models.onnx import backbone
from dogs_cats.models.openvino import library
from dogs_cats.models.pretrained import initial_model

RECORDED = json.loads(Path(__file__).with_name("transformers_reference.json").read_text())
REFERENCE, EVERY = RECORDED["siglip2_base"], RECORDED["every"]


@pytest.mark.long
def test_features_of_images_match_those_of_transformers():
    model, _ = initial_model(ModelChoice(name="siglip2_base"), ("a", "b"), 0)
    network = Network(model)
    network.assign(model.weights)
    for size, wanted in REFERENCE["images"].items():
        y, x, channel = np.indices((int(size), int(size), 3))
        image = ((x * (channel + 1) + y * y // 37 + x * y // 53) % 256).astype(np.uint8)
        (on_openvino,) = library.Compiled(backbone.alone(model, int(size)), 1)(image)
        for found in (network(image[None]).features.numpy(), on_openvino):
            np.testing.assert_allclose(found[0, ::EVERY], wanted, atol=2e-3)


@pytest.mark.long
def test_features_of_phrases_match_those_of_transformers_without_tensorflow(cache):
    code = "import sys; from dogs_cats.models import phrases\n"
    code += f"phrases.features({list(REFERENCE['phrases'])!a}); print('tensorflow' in sys.modules)"
    assert python(code).out.strip().endswith("False")
    assert phrases.are_cached(list(REFERENCE["phrases"]))
    found = phrases.features(list(REFERENCE["phrases"]))
    np.testing.assert_allclose(found[:, ::EVERY], list(REFERENCE["phrases"].values()), atol=2e-5)
    assert pytest.approx(REFERENCE["logit_scale"], abs=0.01) == phrases.LOGIT_SCALE


def test_the_text_tower_is_not_read_with_the_vision_tower(tmp_path):
    names = ("vision_model.head.probe", "text_model.head.bias", "logit_scale")
    save_file(dict.fromkeys(names, np.ones(1)), tmp_path / "both")
    arrays, _ = tensor_files.read(tmp_path / "both", family_of("siglip2_base").needs)
    assert list(arrays) == ["vision_model.head.probe"]


def test_the_only_patch_of_an_image_explains_all_its_features(tiny_siglip):
    model, _ = initial_model(ModelChoice(name="siglip2_base"), ("a", "b"), 0)
    image = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    features, maps = library.Compiled(backbone.alone(model, 16), 1)(image, outputs=2)
    by_place = model.backbone.family.features_by_place(maps, model.weights)
    np.testing.assert_allclose(by_place[:, 0, 0], features, atol=1e-5)


@pytest.mark.long
def test_a_run_predicts_and_starts_another(tiny_siglip, train, tmp_path):
    settings = ("model.name=siglip2_base", "phases=[{train: head, image_size: 32}]")
    first = tmp_path / "run"
    assert train(*settings, "model.weights=imagenet").status == 0
    assert summary(first)["model"] == "siglip2_base"
    assert load_run(first).predict(cartoon(True, 0)).shape == (1, 2)
    second = train(*settings, f"model.weights={first}", f"model_dir={tmp_path / 'second'}")
    assert second.status == 0


def test_without_a_network_the_size_is_said_first_and_then_the_remedy(cache, monkeypatch, capsys):
    said_by_then = []

    def offline(*arguments, **options):
        said_by_then.append("".join(capsys.readouterr()))
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(published.DownloadError, match=r"the text model.*HF_ENDPOINT"):
        phrases.of_classes(["cat", "dog"])
    assert "1.5 GB" in said_by_then[0]


def test_cached_names_need_no_text_model(tiny_siglip):
    assert not phrases.are_cached(phrases.prompts(["cat", "dog"]))
    first = phrases.of_classes(["cat", "dog"])
    np.testing.assert_allclose(np.linalg.norm(first, axis=1), 1, rtol=1e-5)
    tiny_siglip.offline = True
    assert phrases.are_cached(phrases.prompts(["dog"]))
    np.testing.assert_array_equal(phrases.of_classes(["dog", "cat"]), first[::-1])
    with pytest.raises(published.DownloadError):
        phrases.of_classes(["cat", "cow"])


def test_a_damaged_phrase_in_the_cache_is_computed_again(tiny_siglip, cache):
    first = phrases.features(["a can", "a can"])
    (path,) = cache.glob("features/*/*")
    path.write_bytes(path.read_bytes()[:-4] + b"1234")
    np.testing.assert_array_equal(phrases.features(["a can", "a can"]), first)
    assert tiny_siglip.encoded == ["a can", "a can"]


def test_a_description_replaces_a_name(tiny_siglip):
    tiny_siglip.teach({"dog": [cartoon(True, 0)], "cat": [cartoon(False, 0)]}, size=32)
    found = phrases.of_classes(["c1", "cat"], {"c1": "A {small} dog."})
    np.testing.assert_allclose(found, list(tiny_siglip.meanings.values()), atol=1e-6)
    assert "a photo of a {small} dog." in tiny_siglip.encoded


@pytest.mark.parametrize(
    ("classes", "words"),
    [
        (["sea_lion", "SeaLion", "Sour-Milk", "PET"], ["sea lion", "sea lion", "sour milk", "pet"]),
        (["Tomato___Late_blight", "GrünerÄpfel"], ["tomato late blight", "grüner äpfel"]),
        (["1_health", "2_rust"], ["health", "rust"]),
        (["001.Albatross", "002.Auklet"], ["albatross", "auklet"]),
        (["1_star", "2_stars"], ["1 star", "2 stars"]),
        (["5_euros", "10_dollars"], ["5 euros", "10 dollars"]),
        (["A-", "A", "-1", "0", "_"], ["a-", "a", "-1", "0", "_"]),
    ],
)
def test_names_become_plain_words(classes, words):
    assert phrases.in_words(classes) == words
