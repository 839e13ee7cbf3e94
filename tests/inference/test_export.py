import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import cartoon, encoded, python, tiny_config
from PIL import Image

from dogs_cats import load_run, train_and_evaluate
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.scoring.calibration import FLOOR

RUNTIMES = {
    "savedmodel": """
import tensorflow as tf
serve = tf.saved_model.load(path).signatures["serving_default"]
out = serve(image_bytes=tf.constant([open(name, "rb").read() for name in files]))
names = [name.decode() for name in out["class_names"][0].numpy()]
""",
    "litert": """
import zipfile
from ai_edge_litert.interpreter import Interpreter
out = Interpreter(path).get_signature_runner()(images=pixels)
names = zipfile.ZipFile(path).read("labels.txt").decode().split()
""",
    "onnx": """
import onnxruntime
session = onnxruntime.InferenceSession(path)
out = dict(zip(("classes", "probabilities"), session.run(["classes", "probabilities"], {"images": pixels})))
names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
""",
}
PACKAGES = {"savedmodel": "tensorflow", "litert": "ai_edge_litert", "onnx": "onnxruntime"}
AROUND = """
import json, sys, numpy, PIL.Image
path, *files = sys.argv[1:]
pixels = numpy.stack([PIL.Image.open(name).resize((32, 32)) for name in files])
{}
assert "dogs_cats" not in sys.modules
print(json.dumps([names, *(numpy.asarray(out[key]).tolist() for key in ("classes", "probabilities"))]))
"""


def with_views(trained, folder, views):
    settings = (f"model.weights={trained}", f"phases=[{{train: head, eval_views: {views}}}]")
    train_and_evaluate(tiny_config(folder, *settings))
    # Surer than so few images allow, so that some answers meet the probability floor.
    classifier = Classifier.load(folder / "model.safetensors")
    replace(classifier, scale=5 * classifier.scale).save(folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def mirrored(trained, tmp_path_factory):
    return with_views(
        trained, tmp_path_factory.mktemp("run"), "[{size: 32}, {size: 32, flip: true}]"
    )


@pytest.fixture(scope="module")
def two_sizes(trained, tmp_path_factory):
    return with_views(
        trained,
        tmp_path_factory.mktemp("run"),
        "[{size: 32, crop_fraction: null}, {size: 40, flip: true}]",
    )


@pytest.mark.parametrize("kind", RUNTIMES)
def test_an_export_agrees_with_predict_in_its_own_runtime(
    kind, mirrored, two_sizes, command, tmp_path
):
    pytest.importorskip(PACKAGES[kind])
    run, size = (two_sizes, (71, 50)) if kind == "savedmodel" else (mirrored, (32, 32))
    paths = [tmp_path / f"{n}.{('png', 'jpeg')[n % 2]}" for n in range(41)]
    for n, path in enumerate(
        paths
    ):  # blends of a cat and a dog, so that answers are not all certain
        image = Image.blend(cartoon(False, n), cartoon(True, n), n / 40).resize(size)
        path.write_bytes(encoded(image, path.suffix[1:]))
    assert command("export", run, "--format", kind, "--out", tmp_path / "model").status == 0
    result = python(AROUND.format(RUNTIMES[kind]), tmp_path / "model", *paths)
    assert result.status == 0, result.err
    names, classes, probabilities = json.loads(result.out)
    wanted = load_run(run).predict(paths)
    assert (names, classes) == (["cat", "dog"], wanted.argmax(axis=1).tolist())
    assert wanted.min() == pytest.approx(FLOOR, rel=0.01) and wanted.min(axis=1).max() > 0.02
    np.testing.assert_allclose(probabilities, wanted, rtol=1e-3)


@pytest.mark.parametrize("kind", RUNTIMES)
def test_a_transformer_exports(kind, tiny_transformer, train, command, tmp_path):
    pytest.importorskip(PACKAGES[kind])
    train(
        "model.name=dinov2_small", "phases=[{train: head, image_size: 32}]", "data.source=drawn:200"
    )
    paths = [tmp_path / f"{n}.png" for n in range(6)]
    for n, path in enumerate(paths):
        cartoon(n % 2, n).resize((32, 32)).save(path)
    assert (
        command("export", tmp_path / "run", "--format", kind, "--out", tmp_path / "m").status == 0
    )
    result = python(AROUND.format(RUNTIMES[kind]), tmp_path / "m", *paths)
    assert result.status == 0, result.err
    wanted = load_run(tmp_path / "run").predict(paths)
    assert np.ptp(wanted[:, 0]) > 0.01
    np.testing.assert_allclose(json.loads(result.out)[2], wanted, atol=1e-3)


def test_what_an_export_cannot_carry_is_refused(mirrored, two_sizes, command, tmp_path):
    assert (
        "blend"
        in command(
            "export", mirrored, two_sizes, "--format", "savedmodel", "--out", tmp_path / "m"
        ).err
    )
    assert (
        "several crops or sizes"
        in command("export", two_sizes, "--format", "litert", "--out", tmp_path / "m").err
    )
    assert (
        "already exists"
        in command("export", mirrored, "--format", "savedmodel", "--out", mirrored).err
    )
    assert not list(tmp_path.iterdir())
