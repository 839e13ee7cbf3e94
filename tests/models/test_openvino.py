import os
from dataclasses import replace

import numpy as np
import pytest
from helpers import cartoon, encoded, python, summary, write_tree

from dogs_cats import UserError, load_run
from dogs_cats.config import ModelChoice, Runtime, View
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.models.network import Network
from dogs_cats.models.onnx import drawn_scenes
from dogs_cats.models.onnx.builder import Builder
from dogs_cats.models.openvino import frozen, library
from dogs_cats.models.pretrained import initial_model
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.runtime import devices

INT8 = ("phases=[{train: head, image_size: 32, frozen_precision: int8}]", "data.source=drawn:200")


def drawings(*seeds):
    return Images.loose([encoded(cartoon(seed % 2, seed), "png") for seed in seeds])


def features(model, view, images, precision, **runtime):
    extractor = Extractor(devices.start(Runtime(num_gpus=0, **runtime)))
    return extractor.features(model, [view], images, False, precision)


def model_named(name, weights=None):
    return initial_model(ModelChoice(name=name, weights=weights), ("a", "b"), 0)[0]


@pytest.mark.parametrize("name", ["resnet18", "cifar_resnet8_v2", "inception_v1", "dinov2_small"])
def test_float32_gives_tensorflows_features(name, tiny_transformer):
    model, view = model_named(name), View(size=42, crop_fraction=0.8, flip=True)
    ours, theirs = (features(model, view, drawings(0, 1), each) for each in ("float32", None))
    np.testing.assert_allclose(ours, theirs, atol=0.01 * np.abs(theirs).max())


@pytest.mark.long
def test_mobilenet_gives_tensorflows_features_and_never_in_int8(capsys):
    model, view = model_named("mobilenet_v3_large", "imagenet"), View(size=70)
    pixels, images, network = drawn_scenes.scenes(2, 70), drawings(0, 1), Network(model)
    network.assign(model.weights)
    ours = frozen.Frozen(model, 70, 1).network("float32")(pixels[0])[0]
    np.testing.assert_allclose(ours[0], network(pixels).features[0], atol=1e-3)
    extractor = Extractor(devices.start(Runtime(num_gpus=0)))
    assert extractor.choose_frozen_format(model, [view], images, "auto") != "int8"
    assert "int8" not in capsys.readouterr().err
    assert extractor.choose_frozen_format(model, [view], images, "int8") != "int8"
    assert "Warning: mobilenet_v3_large does not use int8" in capsys.readouterr().err


@pytest.mark.long
@pytest.mark.parametrize(("name", "least"), [("resnet18", 0.96), ("dinov2_small", 0.98)])
def test_int8_is_near_float32_and_the_same_in_any_batch(name, least):
    model, view = model_named(name, "imagenet"), View(size=112)
    exact, rounded = (features(model, view, drawings(*range(6)), p) for p in ("float32", "int8"))
    cosines = (unit_length(exact) * unit_length(rounded)).sum(axis=1)
    assert least < cosines.min() and cosines.max() < 0.9999
    assert np.array_equal(features(model, view, drawings(4, 1), "int8"), rounded[[4, 1]])


@pytest.mark.long
def test_int8_does_not_overflow_without_vnni(cache):
    code = """
from dogs_cats.config import ModelChoice
from dogs_cats.models.network import Network
from dogs_cats.models.onnx import drawn_scenes
from dogs_cats.models.openvino import frozen, library
from dogs_cats.models.pretrained import initial_model
frozen._LEAST_COSINE = 0.97
model, _ = initial_model(ModelChoice(name="resnet18"), "ab", 0)
print(library.weight_bits(), frozen.Frozen(model, 96, 1).fault("int8"))
"""
    result = python(code, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert result.out.split() in (["7", "None"], ["8", "None"]), result


@pytest.mark.parametrize(
    ("processor", "bits", "expected"),
    [("x86_64", 8, [True, True]), ("x86_64", 7, [True, False]), ("aarch64", 8, [False, False])],
)
def test_the_kind_of_cpu_decides_on_int8(processor, bits, expected, monkeypatch, tiny_transformer):
    monkeypatch.setattr(frozen.library.platform, "machine", lambda: processor)
    monkeypatch.setattr(frozen.library, "weight_bits", lambda: bits)
    monkeypatch.setattr(frozen.Frozen, "fault", lambda *_: None)
    extractor = Extractor(devices.start(Runtime(num_gpus=0)))
    formats = [
        extractor.choose_frozen_format(model_named(name), [View(size=28)], drawings(0), "auto")
        for name in ("cifar_resnet8", "dinov2_small")
    ]
    assert [each == "int8" for each in formats] == expected


@pytest.mark.long
def test_int8_that_fails_a_check_is_not_used(train, cache, monkeypatch, tmp_path):
    monkeypatch.setattr(frozen, "_LEAST_COSINE", 1000)
    result = train(*INT8)
    assert "Warning: cifar_resnet8 does not use int8" in result.err and "cosine" in result.err
    assert summary(tmp_path / "run")["precision"] == "float32"


def test_int8_is_checked_on_the_users_own_photos(cache):
    model = model_named("cifar_resnet8")
    # These are all nearly black: closer to each other than one step of the rounding.
    plain = replace(model, backbone=replace(model.backbone, mean=(0, 0, 0)))
    dim = np.random.default_rng(0).integers(0, 2, (8, 1, 1, 3), np.uint8) * np.ones(
        (32, 32, 1), np.uint8
    )
    checked = frozen.Frozen(plain, 32, 1)
    assert checked.fault("int8") is None
    assert "these photos" in checked.fault("int8", dim)


@pytest.mark.long
def test_a_run_is_set_up_once_and_predicts_without_openvino(
    train, cache, monkeypatch, tmp_path, capsys
):
    assert train(*INT8).err.count("Setting up") == 1
    assert summary(tmp_path / "run")["precision"] == "int8"
    pictures = [cartoon(n % 2, n) for n in range(20)]
    wanted = load_run(tmp_path / "run").predict(pictures)
    assert "Setting up" not in capsys.readouterr().err
    monkeypatch.setattr(library, "is_installed", lambda: False)
    found = load_run(tmp_path / "run").predict(pictures)
    assert "OpenVINO does not load" in capsys.readouterr().err
    assert 0 < np.abs(found - wanted).mean() < 0.05


@pytest.mark.long
def test_a_run_loads_neither_tensorflow_nor_openvinos_telemetry(tmp_path):
    write_tree(tmp_path, {"a.png": encoded(cartoon(True, 0), "png")})
    code = """
import sys, dogs_cats
dogs_cats.train_and_evaluate(dogs_cats.load_config("demo", ["model_dir=run", "runtime.num_gpus=0", *sys.argv[1:]]))
dogs_cats.load_run("run").predict("a.png")
print([name for name in ("openvino", "openvino_telemetry", "tensorflow", "torch") if name in sys.modules])
"""
    result = python(code, *INT8, cwd=tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert result.out.strip() == "['openvino']", result.err


@pytest.mark.long
def test_a_mobilenet_run_has_a_format_that_earlier_releases_refuse(train, tmp_path):
    assert train("model.name=mobilenet_v3_large", *INT8).status == 0
    assert summary(tmp_path / "run")["format_version"] == 5


def test_a_graph_whose_cores_always_disagree_is_refused():
    graph = Builder()
    values = graph.cast(graph.input("pixels", np.uint8, [1, 4, 4, 3]), np.float32)
    noise = graph.op("RandomUniformLike", values, high=99.0)
    graph.output(graph.op("Add", values, noise), "features", np.float32, None)
    with pytest.raises(UserError, match="different features on different cores"):
        library.Compiled(graph, 2)


def copies_from(compile_for, cores):
    """Here a compiled graph is the list of its copies' answers."""
    return library.sound_copies(compile_for, lambda answers, _: answers, cores)


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 2.0])
@pytest.mark.parametrize("place", [0, 1])
def test_a_wrong_copy_is_compiled_again(wrong, place):
    unlucky, sound = list(np.ones((2, 3))), list(np.ones((2, 3)))
    unlucky[place][1] = wrong
    graphs = iter([unlucky, sound])
    assert [each is sound for each in copies_from(lambda _: next(graphs), 2)] == [True, True]


def test_nan_in_every_copy_is_left_to_the_check_of_the_weights():
    assert len(copies_from(lambda cores: [np.full(3, np.nan)] * cores, 4)) == 4


def test_many_cores_are_refused_no_more_often_than_two():
    random = np.random.default_rng(0)

    def compile_for(cores):
        return list(np.where(random.random((cores, 1)) < 0.3, random.uniform(2, 99, (cores, 1)), 1))

    def refusals(cores):
        count = 0
        for _ in range(100):
            try:
                assert (np.concatenate(copies_from(compile_for, cores)) == 1).all()
            except UserError:
                count += 1
        return count

    # A pair fails five times in a row in 3.5% of cases. All of 64 copies are almost never sound.
    assert refusals(2) < 8 and refusals(64) < 8 and refusals(7) < 8


def test_every_core_gets_a_copy_though_large_groups_fail():
    def compile_for(cores):
        return [np.ones(1)] * (cores - 1) + [np.full(1, np.nan if cores > 16 else 1)]

    assert [len(group) for group in copies_from(compile_for, 64)] == [16] * 64
