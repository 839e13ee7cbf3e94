"""An ONNX file is the whole run, in ONNX Runtime."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import HEAD, cartoon, encoded, python
from PIL import Image

from dogs_cats.config import Runtime, View
from dogs_cats.data.centre_crop import Crop
from dogs_cats.evaluation import calibration
from dogs_cats.inference.exports.onnx_backend import FileBuilder, OnnxBackend
from dogs_cats.inference.exports.whole_run import Options, WholeRun
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.model import Model, initial_weights, weight_shapes
from dogs_cats.models.onnx.ops import Ops
from dogs_cats.predictors import clusters
from dogs_cats.predictors.blend import FoldBlend
from dogs_cats.predictors.cascade import Cascade, Gate
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.joined import Joined
from dogs_cats.runtime import devices
from dogs_cats.runtime.hosts import Hosts
from dogs_cats.tasks.grade import Grade
from dogs_cats.tasks.number import Number
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.several_labels import SeveralLabels

pytestmark = pytest.mark.long
onnxruntime = pytest.importorskip("onnxruntime")
onnx_file = pytest.importorskip("dogs_cats.inference.exports.onnx_file")

ONE_VIEW = (View(size=32),)
TASK = OneLabel(("a", "b", "c"))
PIXELS = np.stack([cartoon(n % 2, n).convert("RGB").resize((48, 48)) for n in range(24)])
IMAGES = Images.loose([encoded(Image.fromarray(each), "png") for each in PIXELS])


@pytest.fixture(scope="module")
def extractor():
    return Extractor(devices.start_lazily(Runtime(num_gpus=0), Hosts()))


def classifier(seed, extractor, views=ONE_VIEW):
    """With a random backbone, and a head whose answers vary over `IMAGES`."""
    weights = initial_weights(weight_shapes("cifar_resnet8", 3), seed)
    model = Model(Backbone.named("cifar_resnet8"), weights, unit_features=True)
    found = Classifier(model, TASK, True, (1 / 3,) * 3, views, 1.0, True, {}, None, "float32")
    logits = found.logits(IMAGES, extractor)
    head = {
        "fc.weight": weights["fc.weight"] / logits.std(axis=0)[:, None],
        "fc.bias": -logits.mean(axis=0) / logits.std(axis=0),
    }
    return replace(found, model=model.with_head(head))


@pytest.fixture(scope="module")
def cascade(extractor):
    small, large = classifier(0, extractor), classifier(1, extractor, (View(size=40, flip=True),))
    entropy = calibration.entropy(small.logits(IMAGES, extractor), 1.0, TASK)
    return Cascade(small, large, Gate(float(np.median(entropy)), 0.4, 0.9), True, TASK)


def session_of(whole, path, **options):
    onnx_file.write(whole, path, Options(**options))
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


def graphs(graph):
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("g"):
            yield from graphs(attribute.g)


@pytest.mark.parametrize("kind", ["cascade", "pair", "joined", "folds"])
@pytest.mark.parametrize("size", [None, 48])
def test_a_file_gives_what_its_run_does(kind, size, cascade, extractor, tmp_path):
    other = replace(cascade, small=classifier(2, extractor))
    predictor = {
        "cascade": cascade,
        "pair": replace(cascade, gate=Gate(-1.0, 0.4, 0.9)),
        "joined": Joined((cascade.small, cascade.main, other.small), 0.7, TASK),
        "folds": FoldBlend((cascade, other), 1.0, TASK),
    }[kind]
    session = session_of(WholeRun(predictor), tmp_path / "m", size=size)
    wanted = predictor.probabilities(IMAGES, extractor)
    assert np.ptp(wanted[:, 0]) > 0.3
    for batches in [PIXELS[:, None]] if size else [PIXELS[:, None], [PIXELS]]:
        found = np.vstack([session.run(None, {"images": batch})[0] for batch in batches])
        np.testing.assert_allclose(found, wanted, atol=0.01)


@pytest.mark.parametrize(
    "task",
    [
        SeveralLabels(("a", "b", "c")),
        replace(Grade(("1", "2", "4")), metric="mae"),
        Number(("age",), centre=40.0, spread=10.0, margin=3.0),
    ],
)
def test_folds_of_every_task_give_its_outputs(task, cascade, extractor, tmp_path):
    def for_task(each):
        head = {
            key: each.model.weights[key][: len(task.classes)] for key in ("fc.weight", "fc.bias")
        }
        return replace(each, model=each.model.with_head(head), task=task)

    folds = FoldBlend((for_task(cascade.small), for_task(cascade.main)), 1.0, task)
    session = session_of(WholeRun(folds), tmp_path / "m")
    assert session.get_outputs()[0].name == task.prediction_key
    wanted = task.outputs(folds.probabilities(IMAGES, extractor))
    for name, found in zip(wanted, session.run(list(wanted), {"images": PIXELS}), strict=True):
        np.testing.assert_allclose(found, wanted[name], atol=0.01 * task.unit, err_msg=name)


def test_the_large_model_sees_only_the_unsure_photos(cascade, extractor, tmp_path):
    onnx_file.write(WholeRun(cascade), tmp_path / "m", Options())
    unsure = cascade.gate.is_unsure(cascade.small.logits(IMAGES, extractor), cascade.small)

    def batches_of_large_model(pixels):
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
        session = onnxruntime.InferenceSession(tmp_path / "m", options)
        session.run(None, {"images": pixels})
        events = [each["args"] for each in json.loads(Path(session.end_profiling()).read_text())]
        inputs = [
            e["input_type_shape"][0]["float"] for e in events if "Conv" in e.get("op_name", "")
        ]
        return {shape[0] for shape in inputs if shape[-1] == 40}

    assert batches_of_large_model(PIXELS) == {unsure.sum()} == {12}
    assert batches_of_large_model(PIXELS[~unsure]) == set()


def test_a_file_abstains_and_describes_itself(cascade, extractor, tmp_path):
    features = cascade.small.features(IMAGES, extractor)
    summary, _ = clusters.fit(features, np.zeros(24, int), np.arange(24))
    limit = float(np.median(summary.strangeness(features)))
    predicted = cascade.probabilities(IMAGES, extractor)
    least = float(np.median(predicted.max(axis=1)))
    whole = WholeRun(cascade, least, None, summary, limit, ("Too few images.",))
    session = session_of(whole, tmp_path / "m")
    names = [each.name for each in session.get_outputs()]
    assert names == ["probabilities", "classes", "abstained", "features"]
    _, classes, abstained, found = session.run(None, {"images": PIXELS})
    assert classes.dtype == abstained.dtype == np.int64
    assert classes.tolist() == predicted.argmax(axis=1).tolist()
    assert abstained.tolist() == whole.abstained(predicted, features, np).tolist()
    assert set(abstained) == {0, 1, 2}
    np.testing.assert_allclose(found, features, atol=1e-3)
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (facts["class_names"], facts["doubts"]) == (["a", "b", "c"], ["Too few images."])


@pytest.mark.parametrize("size", [None, 48])
def test_only_the_input_is_uint8_and_a_size_fixes_every_shape(size, cascade, tmp_path):
    onnx_file.write(WholeRun(cascade), tmp_path / "m", Options(size=size))
    model = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "m"), strict_mode=True)
    every = list(graphs(model.graph))
    types = {v.name: v.type.tensor_type for g in every for v in (*g.value_info, *g.output)}
    made = [types[name] for graph in every for node in graph.node for name in node.output]
    assert not {each.elem_type for each in made} & {onnx.TensorProto.UINT8, onnx.TensorProto.DOUBLE}
    assert {node.domain for graph in every for node in graph.node} == {""}
    if size:
        assert all(each.HasField("shape") for each in made)
        assert all(axis.dim_value for each in made for axis in each.shape.dim)


@pytest.mark.parametrize("int8", [False, True])
def test_more_views_take_no_more_weights(int8, extractor, tmp_path):
    def stored(*views):
        session_of(WholeRun(classifier(0, extractor, views)), tmp_path / "m", int8=int8)
        constants = onnx.load(tmp_path / "m").graph.initializer
        return sum(len(each.raw_data) for each in constants if len(each.dims) == 4)

    one = View(size=32)
    assert stored(one, View(size=32, flip=True), View(size=48)) < 1.05 * stored(one)


def test_a_cascade_in_int8_is_smaller_and_sees_alike(cascade, tmp_path):
    exact, rounded = (
        session_of(WholeRun(cascade), tmp_path / name, int8=name == "int8").run(
            ["features"], {"images": PIXELS}
        )[0]
        for name in ("float32", "int8")
    )
    assert (exact * rounded).sum(axis=1).min() > 0.995
    assert (tmp_path / "int8").stat().st_size < 0.45 * (tmp_path / "float32").stat().st_size


@pytest.mark.parametrize("shape", [(1, 1), (5, 90), (32, 32), (75, 50), (613, 1001)])
@pytest.mark.parametrize(("size", "fraction"), [(32, None), (21, 0.875), (56, 1.0)])
def test_a_photo_of_any_shape_is_cropped_as_in_other_formats(shape, size, fraction):
    photos = np.random.default_rng(0).integers(0, 256, (2, *shape, 3), np.uint8)
    ops, free = Ops(FileBuilder()), (None, None, None, 3)
    images = ops.value(ops.builder.input("images", np.float32, free), np.float32, free)
    crop = Crop(size, fraction, by_pillow=size > 30)
    ops.builder.output(
        OnnxBackend(ops, int8=False).crop(images, crop).name, "crop", np.float32, None
    )
    session = onnxruntime.InferenceSession(ops.builder.model().SerializeToString())
    (found,) = session.run(None, {"images": photos.astype(np.float32)})
    wanted = crop.of_batch(photos.astype(np.float32), *shape, np)
    if crop.order_varies and crop.goes_down_first(*shape):
        turned = photos.astype(np.float32).swapaxes(1, 2)
        wanted = crop.of_batch(turned, *shape[::-1], np).swapaxes(1, 2)
    differences = np.abs(found - wanted)
    assert differences.max() <= 2 and differences.mean() < 0.02


def test_a_pixel_range_takes_the_images_own_values(cascade, extractor, tmp_path):
    deep = replace(cascade.small, pixel_range=(100.0, 4095.0))
    session = session_of(WholeRun(deep), tmp_path / "m")
    values = np.interp(PIXELS, (0, 255), deep.pixel_range).astype(np.float32)
    values[PIXELS == 0] = np.nan
    found = session.run(None, {"images": values})[0]
    np.testing.assert_allclose(found, cascade.small.probabilities(IMAGES, extractor), atol=0.01)
    with pytest.raises(Exception, match="Unexpected input data type"):
        session.run(None, {"images": PIXELS})


EXPORT = """
import sys
from dogs_cats import cli
try:
    cli.main(["export", sys.argv[1], "--format", "onnx", "--out", sys.argv[2]])
finally:
    assert not {"tensorflow", "keras", "tf2onnx"} & set(sys.modules)
"""


def test_a_head_on_a_frozen_backbone_exports_without_tensorflow(train, tmp_path):
    head = HEAD.replace("}", ", frozen_precision: float32}")
    assert train(head).status == 0
    result = python(EXPORT, tmp_path / "run", tmp_path / "m.onnx")
    assert result.status == 0, result.err
    assert "100.0% of the labels" in result.out
