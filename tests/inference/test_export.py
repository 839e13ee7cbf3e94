import json
import os
import re
import shutil
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from helpers import HEAD, cartoon, class_files, encoded, python, tiny_config, write_tree
from PIL import Image

from dogs_cats import load_run, train_and_evaluate
from dogs_cats.config import View
from dogs_cats.inference.exports import agreement, litert, saved_model
from dogs_cats.inference.exports.whole_run import Options, WholeRun
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.model import Model, initial_weights, weight_shapes
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.familiarity import Familiarity, Neighbours
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.task import FLOOR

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
AROUND = """
import json, sys, numpy, PIL.Image
path, *files = sys.argv[1:]
pixels = numpy.stack([PIL.Image.open(name) for name in files])
{}
assert "dogs_cats" not in sys.modules
print(json.dumps([names, *(numpy.asarray(out[key]).tolist() for key in ("classes", "probabilities"))]))
"""


def with_views(trained, folder, views):
    settings = (f"model.weights={trained}", f"phases=[{{train: head, eval_views: {views}}}]")
    train_and_evaluate(tiny_config(folder, *settings))
    # Surer than so few images allow, so that some answers meet the probability floor.
    classifier = Classifier.read(folder / "model.safetensors")[0]
    replace(classifier, scale=5 * classifier.scale).write(folder / "model.safetensors")
    return folder


def untrained(name="cifar_resnet8", pixel_range=None):
    model = Model(Backbone.named(name), initial_weights(weight_shapes(name, 2), 0))
    views = (View(size=32),)
    return Classifier(
        model, OneLabel(("a", "b")), True, (0.5, 0.5), views, 1.0, False, {}, pixel_range
    )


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


@pytest.mark.long
@pytest.mark.parametrize("kind", RUNTIMES)
def test_an_export_agrees_with_predict_in_its_own_runtime(kind, two_sizes, command, tmp_path):
    run, size = two_sizes, (71, 50)
    paths = [tmp_path / f"{n}.{('png', 'jpeg')[n % 2]}" for n in range(41)]
    for n, path in enumerate(
        paths
    ):  # blends of a cat and a dog, so that answers are not all certain
        image = Image.blend(cartoon(False, n), cartoon(True, n), n / 40).resize(size)
        path.write_bytes(encoded(image, path.suffix[1:]))
    exported = command("export", run, "--format", kind, "--out", tmp_path / "model")
    assert re.search(r"Size .* MB; speed .* ms.*\n.*100.0% of the labels", exported.out), exported
    result = python(AROUND.format(RUNTIMES[kind]), tmp_path / "model", *paths)
    assert result.status == 0, result.err
    names, classes, probabilities = json.loads(result.out)
    wanted = load_run(run).predict(paths)
    assert (names, classes) == (["cat", "dog"], wanted.argmax(axis=1).tolist())
    assert wanted.min() == pytest.approx(FLOOR, rel=0.01) and wanted.min(axis=1).max() > 0.02
    np.testing.assert_allclose(probabilities, wanted, rtol=1e-3 if kind == "savedmodel" else 0.03)


@pytest.mark.parametrize("kind", RUNTIMES)
@pytest.mark.long
def test_a_transformer_exports(kind, tiny_transformer, train, command, tmp_path):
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


@pytest.mark.long
def test_a_savedmodel_gives_a_lone_image_no_slow_convolution_on_an_older_cpu(tmp_path):
    saved_model.write(WholeRun(untrained()), tmp_path / "m", Options())
    cartoon(True, 0).save(tmp_path / "a.png")
    older_cpu = {"ONEDNN_MAX_CPU_ISA": "AVX2", "CUDA_VISIBLE_DEVICES": "-1"}
    settings = os.environ | older_cpu | {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_VERBOSE": "1"}
    code = AROUND.format(RUNTIMES["savedmodel"])
    result = python(code, tmp_path / "m", tmp_path / "a.png", env=settings)
    assert result.status == 0, result.err
    if "isa:Intel AVX2" not in result.out:
        pytest.skip("needs oneDNN on a CPU with AVX2")
    kinds = re.findall(r"exec,cpu,convolution,(\w+)", result.out)
    assert kinds and "ref" not in kinds


def test_what_an_export_cannot_carry_is_refused(mirrored, command, tmp_path):
    asked = ("--format", "savedmodel", "--size", "32", "--out", tmp_path / "m")
    assert "--size is for" in command("export", mirrored, *asked).err
    asked = ("--format", "savedmodel", "--quantize", "int8", "--out", tmp_path / "m")
    assert "onnx or litert" in command("export", mirrored, *asked).err
    assert (
        "already exists"
        in command("export", mirrored, "--format", "savedmodel", "--out", mirrored).err
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.long
@pytest.mark.parametrize("kind", ["litert", "onnx"])
def test_int8_is_smaller_and_agrees_with_its_run(kind, trained, command, tmp_path):
    run = with_views(trained, tmp_path / "run", "[{size: 32, crop_fraction: 0.75}]")
    result = command("export", run, "--format", kind, "--quantize", "int8", "--out", tmp_path / "m")
    assert result.status == 0, result.err
    assert (tmp_path / "m").stat().st_size < 0.7 * (run / "model.safetensors").stat().st_size
    photos = [cartoon(n % 2, n).resize((40, 52)) for n in range(20)]
    paths = [tmp_path / f"{n}.png" for n in range(20)]
    for image, path in zip(photos, paths, strict=True):
        image.save(path)
    found = json.loads(python(AROUND.format(RUNTIMES[kind]), tmp_path / "m", *paths).out)[2]
    assert np.abs(found - load_run(run).predict(photos)).mean() < 0.05
    if kind == "litert":
        from ai_edge_litert.interpreter import Interpreter

        (details,) = Interpreter(str(tmp_path / "m")).get_input_details()
        assert details["shape"].tolist() == [1, 32, 32, 3]


@pytest.mark.parametrize("kind", ["litert", "onnx"])
@pytest.mark.long
def test_the_phone_preset_gives_a_small_file_that_takes_whole_photos(kind, command, tmp_path):
    run, out = tmp_path / "run", tmp_path / "m"
    settings = ("data.source=drawn:60", "phases.0.image_size=96", f"model_dir={run}")
    assert command("train", "--config", "phone", *settings).status == 0
    assert command("export", run, "--format", kind, "--quantize", "int8", "--out", out).status == 0
    assert out.stat().st_size < 4e6
    paths = [tmp_path / f"{n}.png" for n in range(11)]
    for n, path in enumerate(paths):
        Image.blend(cartoon(False, n), cartoon(True, n), n / 10).resize((200, 100)).save(path)
    found = json.loads(python(AROUND.format(RUNTIMES[kind]), out, *paths).out)[2]
    wanted = load_run(run).predict(paths)
    assert np.ptp(wanted[:, 0]) > 0.5 and np.abs(found - wanted).mean() < 0.05


@pytest.mark.long
def test_an_export_that_disagrees_is_not_kept(trained, command, tmp_path, monkeypatch):
    write = litert.write

    def less_sure(whole, *rest):
        write(
            replace(whole, predictor=replace(whole.predictor, scale=0.8 * whole.predictor.scale)),
            *rest,
        )

    monkeypatch.setattr(litert, "write", less_sure)
    (tmp_path / "m").write_text("an earlier export")
    result = command("export", trained, "--format", "litert", "--out", tmp_path / "m")
    assert result.status == 2 and "disagrees with the run" in result.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["an earlier export"]


@pytest.mark.long
def test_without_its_images_a_run_exports_but_an_int8_file_has_no_score(
    train, command, cache, tmp_path
):
    source = write_tree(tmp_path / "in", class_files("a", "b"))
    train(HEAD, f"data.source={source}")
    for folder in (source, cache):
        shutil.rmtree(folder)
    asked = ("export", tmp_path / "run", "--format", "litert", "--out", tmp_path / "m")
    assert "no score of its own" in command(*asked, "--quantize", "int8").out
    (tmp_path / "m").chmod(0o600)
    assert "20 drawn images" in command(*asked).out
    assert (tmp_path / "m").stat().st_mode & 0o777 == 0o600


def test_a_savedmodel_is_checked_on_the_sources_own_files(train, command, tmp_path, monkeypatch):
    deep = [
        Image.fromarray(np.asarray(cartoon(n % 2, n))[..., 0] * np.uint16(16)) for n in range(12)
    ]
    kinds = ["tiff", *["png"] * 11]
    files = {f"{'ab'[n % 2]}/{n}.{k}": encoded(deep[n], k) for n, k in enumerate(kinds)}
    source = write_tree(tmp_path / "in", files)
    train(HEAD, f"data.source={source}", "data.validation_fraction=0")
    sent, load = [], saved_model.load

    def watched(*arguments):
        predict = load(*arguments)
        return lambda file: sent.append(file) or predict(file)

    monkeypatch.setattr(saved_model, "load", watched)
    result = command("export", tmp_path / "run", "--format", "savedmodel", "--out", tmp_path / "m")
    assert "100.0% of the labels are the same, and probabilities differ by 0.0000" in result.out
    assert set(sent) >= set(files.values())
    assert "refuses 1 of 12 files" in result.err
    shutil.rmtree(source)
    run = RunFolder(tmp_path / "run")
    assert len(agreement.samples(run, with_originals=True).check) == 12


@pytest.mark.long
@pytest.mark.parametrize("kind", ["litert", "onnx"])
def test_a_run_with_a_pixel_range_takes_the_files_values_and_not_8_bits(kind, tmp_path):
    module = litert if kind == "litert" else import_module("dogs_cats.inference.exports.onnx_file")
    module.write(WholeRun(untrained(pixel_range=(100, 1120))), tmp_path / "m", Options())
    predict, pixels = module.load(tmp_path / "m"), np.array(cartoon(True, 0))
    values = 100 + 4 * pixels.astype(np.float32)
    values[20:30], values[30:40], pixels[20:30], pixels[30:40] = np.nan, 5000, 0, 255
    module.write(WholeRun(untrained()), tmp_path / "plain", Options())
    wanted = module.load(tmp_path / "plain")(pixels)["features"]
    np.testing.assert_allclose(predict(values)["features"], wanted, atol=1e-4)
    with pytest.raises(Exception, match=r"(?i)uint8"):
        predict(pixels)


@pytest.mark.long
def test_a_blend_exports_with_a_size_and_abstains_as_predict_does(
    mirrored, two_sizes, command, tmp_path
):
    asked = ("--format", "litert", "--size", "48", "--precision", "0.6", "--out", tmp_path / "m")
    result = command("export", mirrored, two_sizes, *asked)
    assert result.status == 0, result.err
    noise = np.random.default_rng(0).integers(0, 256, (4, 48, 48, 3), np.uint8)
    photos = [*(np.asarray(cartoon(n % 2, 900 + n).resize((48, 48))) for n in range(12)), *noise]
    answers = load_run(mirrored, two_sizes).classify(photos, abstain=True, precision=0.6)
    predict = litert.load(tmp_path / "m")
    found = [("", "unsure", "unfamiliar")[int(predict(each)["abstained"])] for each in photos]
    assert found == [each.abstained for each in answers] and "unfamiliar" in found


@pytest.mark.long
def test_single_photos_features_never_leave_a_run(train, command, cache, tmp_path):
    source, run = write_tree(tmp_path / "in", class_files("a", "b")), RunFolder(tmp_path / "run")
    train(HEAD, f"data.source={source}")
    usual = Familiarity.load(run.familiar, Classifier.read(run.model)[0])
    known = np.random.default_rng(0).random((20, 64)).astype(np.float16)
    replace(usual, summary=Neighbours(known, np.ones(20))).save(run.familiar)
    before = run.familiar.read_bytes()
    asked = ("export", run.path, "--format", "litert", "--out", tmp_path / "m")
    result = command(*asked)
    assert result.status == 0 and "cannot mark" not in result.out
    content = (tmp_path / "m").read_bytes()
    secrets = [known[0], known[0].astype(np.float32), *usual.trained]
    assert not any(each.tobytes() in content for each in secrets)
    assert run.familiar.read_bytes() == before
    for folder in (source, cache):
        shutil.rmtree(folder)
    assert "It cannot mark unfamiliar photos" in command(*asked).out


@pytest.mark.long
def test_an_int8_file_states_its_own_score(trained, command, tmp_path, monkeypatch):
    asked = ("export", trained, "--format", "litert", "--quantize", "int8", "--out", tmp_path / "m")
    load = litert.load

    def less_sure(path):
        predict = load(path)
        return lambda pixels: (
            (o := predict(pixels)) | {"probabilities": 0.9 * o["probabilities"] + 0.05}
        )

    monkeypatch.setattr(litert, "load", less_sure)
    said = command(*asked).out
    own, runs = map(float, re.findall(r"score.*log loss ([\d.]+)", said))
    assert "This file's own score" in said and 0.002 < abs(own - runs) < 0.2
