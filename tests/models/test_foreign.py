"""A backbone from any ONNX file. ONNX Runtime, on the user's own file, is the reference."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from helpers import ROOT, cartoon, encoded
from onnx import TensorProto, helper, numpy_helper

from dogs_cats import load_config
from dogs_cats.base.errors import UserError
from dogs_cats.config import Pretrained, Runtime, View
from dogs_cats.inference.exports.onnx_backend import FileBuilder, OnnxBackend
from dogs_cats.models import pretrained
from dogs_cats.models.onnx import backbone
from dogs_cats.models.onnx.builder import Builder
from dogs_cats.models.onnx.ops import Ops
from dogs_cats.models.openvino.library import Compiled
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.runtime import devices
from dogs_cats.runtime.hosts import Hosts

pytestmark = pytest.mark.long
onnxruntime = pytest.importorskip("onnxruntime")

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDE, WIDTH = 32, 12
HEAD = "phases=[{train: head, image_size: 24}]"


def write(folder, outputs=("vector",), shape=(1, 3, SIDE, SIDE), opset=17, dtype="f4", **saving):
    """A convolution, with these of its outputs. Its `vector` works only on a batch of 1."""
    kernel = np.random.default_rng(0).normal(0, 0.1, (WIDTH, 3, 8, 8)).astype(dtype)
    constants = {"kernel": kernel, "flat": np.array([1, -1]), "rows": np.array([0, WIDTH, -1])}
    node, kind = helper.make_node, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        node("Conv", ["pixels", "kernel"], ["raw"], strides=[8, 8], doc_string="/home/someone"),
        node("Gelu" if opset >= 20 else "Relu", ["raw"], ["map"]),
        node("Transpose", ["map"], ["channels_last"], perm=[0, 2, 3, 1]),
        node("Reshape", ["map", "rows"], ["columns"]),
        node("Transpose", ["columns"], ["tokens"], perm=[0, 2, 1]),
        node("GlobalAveragePool", ["map"], ["pooled"]),
        node("Reshape", ["pooled", "flat"], ["vector"]),
        node("Identity", ["vector"], ["pooler_output"]),
        node("Neg", ["vector"], ["logits"]),
        node("Neg", ["tokens"], ["other_tokens"]),
    ]
    ranks = {"map": 4, "channels_last": 4, "pooled": 4, "tokens": 3, "other_tokens": 3}
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("pixels", kind, shape)],
        [helper.make_tensor_value_info(n, kind, [None] * ranks.get(n, 2)) for n in outputs],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    folder.mkdir(exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    onnx.save(model, folder / "model.onnx", **saving)
    return folder / "model.onnx"


def loaded(path):
    return pretrained.initial_model(Pretrained(name="onnx", weights=str(path)), ("a", "b"), 0)[0]


def photos(count, side=SIDE):
    return np.random.default_rng(1).integers(0, 256, (count, side, side, 3), np.uint8)


def normalised(pixels, mean, deviation):
    return ((pixels / 255 - mean) / deviation).transpose(0, 3, 1, 2).astype(np.float32)


def on_openvino(model, pixels):
    network = Compiled(backbone.alone(model, pixels.shape[1]), 1)
    return np.concatenate([network(each)[0] for each in pixels])


def as_exported(model, pixels):
    builder, side = Builder(), pixels.shape[1]
    batch = builder.input("pixels", np.float32, ["batch", side, side, 3])
    builder.output(backbone.add(builder, model, batch, side)[0], "out", np.float32, ["batch", None])
    onnx.checker.check_model(graph := builder.model(), full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return session.run(None, {"pixels": pixels.astype(np.float32)})[0]


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"outputs": ["map"]},
        {"outputs": ["channels_last"]},
        {"outputs": ["pooled"]},
        {"outputs": ["tokens"]},
        {"outputs": ["other_tokens", "vector"]},
        {"outputs": ["logits", "other_tokens", "pooler_output"]},
        {"shape": ["batch", "channels", "height", "width"]},
        {"opset": 9},
        {"opset": 20},
        {"opset": 22},
        {"dtype": "f2"},
        {"save_as_external_data": True, "location": "model.onnx.data"},
    ],
    ids=str,
)
def test_each_form_of_file_gives_its_own_features_in_a_run_and_in_an_export(form, tmp_path):
    plain = onnxruntime.InferenceSession(write(tmp_path / "plain", opset=form.get("opset", 17)))
    model, pixels = loaded(write(tmp_path / "file", **form)), photos(3)
    images = normalised(pixels, *IMAGENET)
    wanted = np.concatenate([plain.run(None, {"pixels": each[None]})[0] for each in images])
    tolerance = 2e-3 if "dtype" in form else 1e-5
    assert model.backbone.feature_widths == (WIDTH,)
    np.testing.assert_allclose(on_openvino(model, pixels), wanted, atol=tolerance)
    np.testing.assert_allclose(as_exported(model, pixels), wanted, atol=tolerance)
    assert as_exported(model, pixels[:0]).shape == (0, WIDTH)
    assert b"someone" not in model.weights["graph"].tobytes()


@pytest.mark.parametrize(
    ("name", "config", "mean", "deviation"),
    [
        ("config.json", {"pretrained_cfg": {"mean": [0.1] * 3, "std": [0.2] * 3}}, 0.1, 0.2),
        ("preprocessor_config.json", {"image_mean": 0.5, "image_std": [0.25] * 3}, 0.5, 0.25),
        ("preprocessor_config.json", {"do_normalize": False, "image_mean": [0.5] * 3}, 0, 1),
        ("preprocessor_config.json", {"do_normalize": False, "do_rescale": False}, 0, 1 / 255),
        ("config.json", {"rescale_factor": 2 / 255, "image_mean": 1, "image_std": 1}, 0.5, 0.5),
    ],
)
def test_a_config_beside_the_file_gives_the_normalisation(name, config, mean, deviation, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "beit"}')
    (tmp_path / name).write_text(json.dumps(config))
    found = loaded(write(tmp_path)).backbone
    np.testing.assert_allclose([found.mean, found.deviation], [[mean] * 3, [deviation] * 3], 1e-6)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("[1", "not a JSON object"),
        ('{"mean": [124, 116, 104], "std": [58, 57, 57]}', "scale of 0 to 1"),
        ('{"mean": [0.5, 0.5, 0.5]}', "`std` is not usable"),
        ('{"do_rescale": true, "do_flip_channel_order": true}', "do_flip_channel_order"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(config, said, tmp_path):
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(UserError, match=said):
        loaded(write(tmp_path))


@pytest.mark.parametrize(
    ("form", "said"),
    [
        ({"shape": ["batch", SIDE, SIDE, 3]}, "takes float [any, 32, 32, 3]"),
        ({"shape": [1, 1, SIDE, SIDE]}, "takes float [1, 1, 32, 32]"),
        ({"shape": [4, 3, SIDE, SIDE]}, "takes float [4, 3, 32, 32]"),
        ({"shape": [1, 3, 64, SIDE]}, "square"),
        ({"dtype": "u1"}, "takes uint8"),
        ({"outputs": ["logits", "vector"]}, "logits [1, 12], vector [1, 12]"),
    ],
    ids=str,
)
def test_a_file_of_another_shape_is_refused(form, said, tmp_path):
    with pytest.raises(UserError, match=re.escape(said)):
        loaded(write(tmp_path, **form))


def test_a_damaged_or_incomplete_file_is_refused(tmp_path):
    path = write(tmp_path, save_as_external_data=True, location="model.onnx.data")
    (data := tmp_path / "model.onnx.data").write_bytes(data.read_bytes()[:100])
    with pytest.raises(UserError, match="not a readable ONNX file"):
        loaded(path)
    data.unlink()
    with pytest.raises(UserError, match=r"keeps its weights in model\.onnx\.data"):
        loaded(path)
    for content in (path.read_bytes()[:200], b"", b"version https://git-lfs.github.com/spec/v1"):
        path.write_bytes(content)
        with pytest.raises(UserError, match="not a readable ONNX file"):
            loaded(path)
    with pytest.raises(UserError, match="does not exist"):
        loaded(tmp_path / "other.onnx")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (["model.name=onnx", "model.weights=a.onnx", "phases.0.train=all"], "stays frozen"),
        (["model.name=onnx"], "model.weights=FILE.onnx"),
        (
            ["model.candidates=[{name: onnx, weights: a.onnx}]", "phases.1.train=stage4"],
            "phases.1.train: a backbone from an ONNX file stays frozen",
        ),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(settings, said):
    with pytest.raises(UserError, match=said):
        load_config("auto", settings)


def test_a_run_takes_the_graphs_size_and_outlives_the_file(train, command, tmp_path):
    path, run = write(tmp_path / "file"), tmp_path / "run"
    settings = ("model.name=onnx", f"model.weights={path}", HEAD)
    result = train(*settings)
    assert result.status == 0, result.err
    assert result.err.count("assumes ImageNet's") == 1
    assert f"The images that {path} learned from" in (run / "summary.json").read_text()
    assert Classifier.read(run / "model.safetensors")[0].views == (View(size=SIDE),)
    report = (run / "report.html").read_text()
    assert ">32 px</td>" in report
    assert "activation map" not in report

    (photo := tmp_path / "photo.jpg").write_bytes(encoded(cartoon(1, 0)))
    no_map = command("predict", run, photo, "--explain", tmp_path / "maps")
    assert (no_map.status, no_map.out, "has no heat maps" in no_map.err) == (2, "", True)
    before = command("predict", run, photo)
    shutil.rmtree(path.parent)
    after = command("predict", run, photo)
    assert (after.status, after.out) == (0, before.out)
    assert train(*settings).status == 0
    for options in ([], ["--quantize", "int8"], ["--size", 40]):  # each is checked against the run
        exported = command(
            "export", run, "--format", "onnx", "--out", tmp_path / "a.onnx", *options
        )
        assert exported.status == 0, exported.err
    for kind in ("savedmodel", "litert"):
        refused = command("export", run, "--format", kind, "--out", tmp_path / kind)
        assert (refused.status, "--format onnx" in refused.err) == (2, True)
    again = train("model.name=onnx", f"model.weights={run}", HEAD, f"model_dir={tmp_path / 'next'}")
    assert again.status == 0, again.err


def test_it_runs_on_openvino_where_tensorflow_would_run_another_backbone(tmp_path):
    model, images = loaded(write(tmp_path)), Images.loose([encoded(cartoon(1, 0))])
    alone = Extractor(devices.start_lazily(Runtime(), Hosts()))
    beside_gpu = Extractor(SimpleNamespace(runtime=Runtime(), hosts=Hosts(), on_gpu=True, count=1))
    ours, wanted = (
        each.features(model, [View(size=64)], images, False) for each in (beside_gpu, alone)
    )
    np.testing.assert_array_equal(ours, wanted)


def test_a_change_of_the_external_weights_is_noticed(train, tmp_path):
    path = write(tmp_path / "file", ["map"], save_as_external_data=True, location="weights")
    settings = ("model.name=onnx", f"model.weights={path}", HEAD, "data.fold=all", "data.folds=2")
    assert (result := train(*settings)).status == 0, result.err
    assert "activation map" in (tmp_path / "run" / "report.html").read_text()
    (data := path.with_name("weights")).write_bytes(bytes(data.stat().st_size))
    assert "weights changed after" in train(*settings).err


def test_auto_tries_files_of_different_sizes(train, tmp_path):
    files = write(tmp_path / "one"), write(tmp_path / "two", shape=["batch", 3, "side", "side"])
    listed = json.dumps([{"name": "onnx", "weights": str(path)} for path in files])
    result = train("model.name=auto", "model.weights=imagenet", f"model.candidates={listed}", HEAD)
    assert result.status == 0, result.err
    trials = json.loads((tmp_path / "run" / "summary.json").read_text())["choice"]["trials"]
    assert len({trial["log_loss"] for trial in trials} - {None}) >= 2


def test_two_files_that_answer_together_are_exported(train, command, tmp_path):
    runs = tmp_path / "one", tmp_path / "two"
    for run, side in zip(runs, (SIDE, 48), strict=True):
        path = write(tmp_path / f"file{side}", shape=[1, 3, side, side])
        settings = ("model.name=onnx", f"model.weights={path}", f"model_dir={run}", HEAD)
        assert (
            train(*settings, "phases.0.eval_views=[{size: 8}, {size: 8, flip: true}]").status == 0
        )
    result = command("export", *runs, "--format", "onnx", "--out", tmp_path / "both.onnx")
    assert result.status == 0, result.err


def test_it_can_be_the_model_that_a_cascade_runs_on_some_images(tmp_path):
    model, pixels = loaded(write(tmp_path)), photos(3)
    backend = OnnxBackend(ops := Ops(builder := FileBuilder()), int8=False)
    images = builder.input("images", np.float32, ["batch", SIDE, SIDE, 3])
    chosen = builder.input("chosen", np.bool_, ["batch"])
    result = backend.on_rows(
        ops.value(chosen, np.bool_, [None]),
        ops.value(images, np.float32, [None, SIDE, SIDE, 3]),
        lambda some: backend.features(SimpleNamespace(model=model), some, SIDE, False),
        WIDTH,
    )
    builder.output(result.name, "features", np.float32, ["batch", WIDTH])
    session = onnxruntime.InferenceSession(builder.model().SerializeToString())
    given = {"images": pixels.astype(np.float32), "chosen": np.array([True, False, True])}
    features = session.run(None, given)[0]
    np.testing.assert_allclose(features[::2], on_openvino(model, pixels[::2]), atol=1e-5)
    assert not features[1].any()


def test_a_size_that_is_open_only_in_name_is_refused_before_training(train, tmp_path):
    model = onnx.load(path := write(tmp_path / "file", ["tokens"], [1, 3, "side", "side"]))
    places = numpy_helper.from_array(np.ones((1, 28 * 28, WIDTH), np.float32), "places")
    model.graph.initializer.append(places)
    model.graph.node.append(helper.make_node("Add", ["tokens", "places"], ["placed"]))
    placed = helper.make_tensor_value_info("placed", TensorProto.FLOAT, [None] * 3)
    model.graph.output[0].CopyFrom(placed)
    onnx.save(model, path)
    result = train("model.name=onnx", f"model.weights={path}", HEAD)
    assert (result.status, "phases.0.image_size=224" in result.err) == (2, True)
    assert not (tmp_path / "run" / "config.yaml").exists()


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_the_manuals_exports_give_the_models_features(library, tmp_path, monkeypatch):
    torch, module, _ = map(pytest.importorskip, ("torch", library, "onnxscript"))
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)
    code = next(block for block in blocks if f"{library}." in block)
    if library == "timm":
        code = code.replace("convnext_nano.in12k", "test_vit").replace("=True", "=False")
    else:
        config = module.Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2)
        module.Dinov2Model(config).save_pretrained("tiny")
        module.BitImageProcessor(image_mean=[0.5] * 3, image_std=[0.5] * 3).save_pretrained("tiny")
        code = code.replace("facebook/dinov2-small", "tiny")
    exec(code, names := {})
    model = loaded(tmp_path / "backbone" / "model.onnx")
    pixels = photos(2, model.backbone.image_size)
    with torch.no_grad():
        output = names["model"](torch.from_numpy(normalised(pixels, 0.5, 0.5)))
    wanted = (output if library == "timm" else output.pooler_output).numpy()
    np.testing.assert_allclose(on_openvino(model, pixels), wanted, atol=1e-4)
    np.testing.assert_allclose(as_exported(model, pixels), wanted, atol=1e-4)
