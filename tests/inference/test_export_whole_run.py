"""Runs of several models, put together by hand from tiny untrained ones, in TensorFlow's formats."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest
from helpers import cartoon, encoded
from PIL import Image
from tensorflow.lite.tools import flatbuffer_utils

from dogs_cats.config import Runtime, View
from dogs_cats.data.centre_crop import Crop, centre_pixels
from dogs_cats.evaluation import calibration
from dogs_cats.inference.exports import litert, saved_model
from dogs_cats.inference.exports.whole_run import Options, WholeRun
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.model import Model, initial_weights, weight_shapes
from dogs_cats.predictors.blend import Blend, FoldBlend
from dogs_cats.predictors.cascade import Cascade, Gate
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.clusters import Clusters
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.joined import Joined
from dogs_cats.predictors.loading import start_extractor
from dogs_cats.tasks.number import Number
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.several_labels import SeveralLabels

PIXELS = [np.asarray(cartoon(n % 2, n).resize((40, 40))) for n in range(16)]
FILES = [encoded(Image.fromarray(each), "png") for each in PIXELS]
IMAGES = Images.loose(FILES)
THREE = ("a", "b", "c")


@pytest.fixture(scope="module")
def extractor():
    return start_extractor(Runtime())


def head(task, extractor, backbone_seed=0, head_seed=0, name="cifar_resnet8"):
    """Its logits vary over `IMAGES` by about one."""
    count = len(task.classes)
    model = Model(Backbone.named(name), initial_weights(weight_shapes(name, count), backbone_seed))
    views = (View(size=32, crop_fraction=0.9, flip=bool(backbone_seed)),)
    found = Classifier(model.with_head({}), task, True, (), views, 1.5, False, {}, None)
    features = found.features(IMAGES, extractor)
    kernel = np.random.default_rng(head_seed).standard_normal((count, features.shape[1]), "f")
    kernel /= (features @ kernel.T).std()
    weights = {"fc.weight": kernel, "fc.bias": -kernel @ features.mean(axis=0)}
    return replace(found, model=model.with_head(weights))


def cascade(task, extractor, seed):
    """Its large model sees half of `IMAGES`."""
    small, large = (head(task, extractor, backbone, seed) for backbone in (0, 1))
    entropy = calibration.entropy(small.logits(IMAGES, extractor), small.scale, task)
    return Cascade(small, large, Gate(float(np.median(entropy)), 0.4, 1.2), True, task)


def abstaining(predictor, extractor):
    """With each reason for some of `IMAGES`, and each image's reason."""
    task, features = predictor.task, predictor.feature_model.features(IMAGES, extractor)
    centres = features[:8].reshape(2, 4, -1).mean(axis=1).astype(np.float16)
    clusters = Clusters(centres, np.ones(2, "f"), np.eye(2, features.shape[1], dtype=np.float16))
    predicted = predictor.probabilities(IMAGES, extractor)
    sure = task.confidence(predicted, task.decide(predicted))
    strangeness = clusters.strangeness(features)
    least, limit = float(np.median(sure)), float(np.quantile(strangeness, 0.7))
    reasons = np.where(strangeness >= limit, 2, sure < least)
    return WholeRun(predictor, least, None, clusters, limit), reasons


def answers(module, path):
    rows = list(map(module.load(path), FILES if module is saved_model else PIXELS))
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def output_names(path):
    """Of a LiteRT file, in the order in which a caller without signatures gets them."""
    model = flatbuffer_utils.read_model(str(path))
    names = {each.tensorIndex: each.name.decode() for each in model.signatureDefs[0].outputs}
    return [names[index] for index in model.subgraphs[0].outputs]


@pytest.mark.long
@pytest.mark.parametrize(
    ("module", "task"),
    [(saved_model, SeveralLabels(THREE, (0.3, 0.5, 0.7))), (litert, OneLabel(THREE))],
    ids=["savedmodel", "litert"],
)
def test_folds_of_cascades_in_a_blend_answer_as_the_run_does(module, task, extractor, tmp_path):
    folds = FoldBlend((cascade(task, extractor, 1), cascade(task, extractor, 2)), 1.0, task)
    joined = Joined(tuple(head(task, extractor, n, head_seed=4) for n in (0, 2)), 0.8, task)
    blend = Blend((folds, head(task, extractor, head_seed=3), joined), 1.7, task)
    whole, reasons = abstaining(blend, extractor)
    module.write(whole, tmp_path / "m", Options())
    found, wanted = answers(module, tmp_path / "m"), blend.probabilities(IMAGES, extractor)
    np.testing.assert_allclose(found["probabilities"], wanted, atol=3e-3)
    assert found["classes"].tolist() == task.decide(wanted).tolist()
    assert found["abstained"].tolist() == reasons.tolist() and set(reasons) == {0, 1, 2}
    features = blend.feature_model.features(IMAGES, extractor)
    np.testing.assert_allclose(found["features"], features, atol=1e-4)
    if module is litert:
        assert output_names(tmp_path / "m") == ["probabilities", "classes", "abstained", "features"]
        one_backbone = sum(each.nbytes for each in blend.main.model.weights.values())
        assert (tmp_path / "m").stat().st_size < 3.5 * one_backbone


class Counting:
    """A back end on NumPy's arrays, whose images are row numbers. It notes what it computes."""

    ops = np

    def __init__(self, extractor):
        self.extractor, self.computed = extractor, []

    def crop(self, images, crop):
        return images

    def features(self, classifier, pixels, size, flip):
        self.computed.append(pixels.tolist())
        return classifier.features(IMAGES.take(pixels), self.extractor)

    def on_rows(self, chosen, images, compute, width):
        found = np.zeros((len(images), width), "f")
        found[chosen] = compute(images[chosen])
        return found


def test_each_backbone_runs_once_and_the_large_one_only_where_a_fold_needs_it(extractor):
    task = OneLabel(THREE)
    members, backend = tuple(cascade(task, extractor, n) for n in (1, 2)), Counting(extractor)
    WholeRun(FoldBlend(members, 1.0, task)).outputs(backend, np.arange(16))
    unsure = [m.gate.unsure(m.small.logits(IMAGES, extractor), m.small) for m in members]
    assert backend.computed == [list(range(16)), np.union1d(*unsure).tolist()]
    assert len(backend.computed[1]) < 16


def test_with_a_size_a_litert_file_suits_a_gpu_and_mediapipe(extractor, tmp_path):
    task = Number(centre=50, spread=10, margin=3)
    pair = Cascade(*(head(task, extractor, n) for n in (0, 1)), Gate(-1, 0.5, 0.5), True, task)
    litert.write(WholeRun(pair), tmp_path / "m", Options(size=40))
    found, wanted = answers(litert, tmp_path / "m"), pair.probabilities(IMAGES, extractor)[:, 0]
    assert output_names(tmp_path / "m") == ["label", "low", "high", "abstained", "features"]
    np.testing.assert_allclose([found["label"], found["high"]], [wanted, wanted + 3], atol=0.03)
    assert {each.dtype.name for each in found.values()} == {"float32"}
    model = flatbuffer_utils.read_model(str(tmp_path / "m"))
    (graph,) = model.subgraphs
    assert all(each.shapeSignature is None for each in graph.tensors)
    (entry,) = [each for each in model.metadata if each.name == b"TFLITE_METADATA"]
    metadata = bytes(model.buffers[entry.buffer].data)
    assert metadata[4:8] == b"M001" and b"labels.txt" in metadata
    assert zipfile.ZipFile(tmp_path / "m").read("labels.txt") == b"value\n"


def test_an_int8_file_stores_the_clusters_in_half_precision(extractor, tmp_path):
    model = head(OneLabel(THREE), extractor)
    centres = np.random.default_rng(0).random((2000, 64)).astype(np.float16)
    whole = WholeRun(model, 0, None, Clusters(centres, np.ones(2000, "f"), centres[:0]), 1.0)
    litert.write(whole, tmp_path / "m", Options(int8=True))
    backbone = sum(each.nbytes for each in model.model.weights.values())
    assert (tmp_path / "m").stat().st_size < 0.7 * backbone + 1.1 * centres.nbytes
    found = answers(litert, tmp_path / "m")
    assert np.abs(found["probabilities"] - model.probabilities(IMAGES, extractor)).mean() < 0.05
    assert set(found["abstained"]) == {2}


@pytest.mark.parametrize("shape", [(9, 7), (50, 131), (200, 64), (16, 16)])
@pytest.mark.parametrize("fraction", [None, 1.0, 0.8])
def test_an_export_crops_as_pillow_does(shape, fraction):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    wanted = centre_pixels(encoded(Image.fromarray(pixels), "png"), 16, fraction)
    found = Crop(16, fraction, by_pillow=True).of_batch(pixels[None].astype("f"), *shape, np)[0]
    assert np.abs(found - wanted).max() <= 1
    if fraction or shape[0] <= shape[1]:  # some releases of Pillow resize a tall image down first
        assert np.mean(found == wanted) > 0.99


@pytest.mark.long
@pytest.mark.parametrize("module", [saved_model, litert], ids=["savedmodel", "litert"])
def test_a_tall_photo_is_resized_as_the_run_resizes_it(module, extractor, tmp_path):
    model = head(OneLabel(THREE), extractor)
    model = replace(model, views=(View(size=16, crop_fraction=None),), frozen_format="float32")
    module.write(WholeRun(model), tmp_path / "m", Options())
    predict = module.load(tmp_path / "m")
    for shape in ((97, 23, 3), (23, 97, 3)):
        pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        file = encoded(Image.fromarray(pixels), "png")
        found = predict(file if module is saved_model else pixels)["features"]
        wanted = model.features(Images.loose([file]), extractor)[0]
        np.testing.assert_allclose(found, wanted, atol=1e-4)
