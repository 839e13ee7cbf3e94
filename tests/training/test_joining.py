"""A head on the joined features of several backbones, from its fit to the run that holds it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import cartoon, encoded, results, summary, tiny_config, write_tree
from PIL import Image

from dogs_cats import UserError, load_run, train_and_evaluate
from dogs_cats.config import Pretrained, View
from dogs_cats.models import pretrained
from dogs_cats.predictors.cascade import load
from dogs_cats.runs.folder import RunFolder
from dogs_cats.training import head_phase
from dogs_cats.training.heads import fitting, joining
from dogs_cats.training.heads.fitting import Sample
from dogs_cats.web.serve.model import ServedRun, Upload

pytestmark = pytest.mark.long
SETTINGS = (
    "data.source=drawn:120",
    "phases=[{train: head, image_size: 32, frozen_precision: float32, c_values: [10]}]",
)
VIEWS = (View(size=32), View(size=24, flip=True), View(size=16, crop_fraction=None))
PICTURES = [cartoon(n % 2, n) for n in range(6)]


def members(job):
    """Three random backbones, each with a view of its own."""
    choice = Pretrained(name="cifar_resnet8", weights=None)
    return [
        (pretrained.initial_model(choice, job.records.classes, seed)[0], (view,), "float32")
        for seed, view in enumerate(VIEWS)
    ]


def always_join(patch, seen=None):
    """In place of the search, which would not choose random backbones."""

    def fit(job, index, model):
        sample = Sample.of_all(job, 5)
        if seen is not None:
            seen.extend([job, sample])
        return joining.fit(job, members(job), sample)

    patch.setattr(head_phase, "fit", fit)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A finished run, its job and its sample."""
    folder, seen = tmp_path_factory.mktemp("joined") / "run", []
    with pytest.MonkeyPatch.context() as patch:
        always_join(patch, seen)
        train_and_evaluate(tiny_config(folder, *SETTINGS))
    return folder, *seen


@pytest.fixture
def run(made, monkeypatch):
    always_join(monkeypatch)
    return made[0]


def test_the_parts_logits_add_up_to_one_head_on_the_scaled_features(made):
    folder, job, sample = made
    joined, blocks = load(RunFolder(folder))[0], []
    for part in joined.parts:
        features = part.features(sample.images, job.extractor)
        features = features - features.mean(axis=0)
        deviations = features.std(axis=0)
        features /= np.sqrt(np.maximum(deviations, 0.01 * deviations.mean()))
        blocks.append(features / np.sqrt(np.square(features).sum(axis=1).mean()))
    features = np.hstack(blocks)
    head = fitting.solve(job, job.config.phases[0], [features], sample)[0].weights
    wanted = features @ head["fc.weight"].T + head["fc.bias"]
    assert np.ptp(wanted) > 1
    np.testing.assert_allclose(joined.logits(sample.images, job.extractor), wanted, atol=0.03)
    assert [part.views for part in joined.parts] == [(view,) for view in VIEWS]


def test_a_prior_speaks_of_the_first_members_plain_features(made):
    """A kernel that was fitted to all the images lifts a head that has only a few."""
    _, job, sample = made
    first, phase = members(job)[0], job.config.phases[0]
    taught = fitting.fit(job, phase, first[0], first[2], sample).classifier.model
    few = sample.take(sample.spread_rows(15, 5))
    with_prior, without = (
        joining.fit(job, members(job), few, prior) for prior in (taught.weights["fc.weight"], None)
    )
    better, worse = (
        sample.task.losses(each.out_of_fold, few.labels).mean() for each in (with_prior, without)
    )
    assert better < 0.9 * worse


def test_a_checkpoint_resumes_to_the_same_bytes(run, train, tmp_path, monkeypatch):
    shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("*model.*", "summary.*"))
    monkeypatch.setattr(head_phase, "fit", None)  # the checkpoint must hold every part
    assert train(*SETTINGS).status == 0
    assert results(tmp_path / "run") == results(run)
    others = [(each / "small_model.safetensors").read_bytes() for each in (run, tmp_path / "run")]
    assert others[0] == others[1]


@pytest.mark.parametrize("lost", ["small_model.safetensors", "held_out.npz checkpoints"])
def test_a_lost_file_is_rebuilt(lost, run, train, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    for name in lost.split():
        (shutil.rmtree if name == "checkpoints" else type(copy).unlink)(copy / name)
    if "small" in lost:
        with pytest.raises(UserError, match=r"small_model\.safetensors is missing"):
            load_run(copy)
    assert train(*SETTINGS).status == 0
    assert results(copy) == results(run)
    assert load_run(copy).evaluate() == load_run(run).evaluate()


def test_parts_of_another_run_are_refused(run, tmp_path):
    copy = RunFolder(shutil.copytree(run, tmp_path / "run"))
    joined, record = load(copy)
    replace(joined, parts=joined.parts[::-1]).save(copy, record)
    shutil.copy(run / "model.safetensors", copy.model)
    with pytest.raises(UserError, match="does not belong with"):
        load_run(copy.path)


def test_it_blends_exports_and_lends_its_weights(run, command, train, tmp_path, monkeypatch):
    assert summary(run)["model"] == "cifar_resnet8 joined with cifar_resnet8 and cifar_resnet8"
    assert load_run(run, run).predict(PICTURES).shape == (6, 2)
    exported = command("export", run, "--format", "onnx", "--out", tmp_path / "model.onnx")
    assert exported.status == 0 and "100.0% of the labels" in exported.out, exported.err
    monkeypatch.undo()
    assert train(*SETTINGS, "model.name=cifar_resnet8", f"model.weights={run}").status == 0


def test_each_of_k_folds_has_its_joined_head(run, train, tmp_path):
    assert train(*SETTINGS, "data.folds=2", "data.fold=all").status == 0
    folds = [load_run(tmp_path / "run" / f"fold-{n}").predict(PICTURES) for n in range(2)]
    wanted = np.sqrt(folds[0] * folds[1])
    wanted /= wanted.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(load_run(tmp_path / "run").predict(PICTURES), wanted, atol=0.01)


def test_a_served_answer_is_the_runs_and_has_a_map(run):
    upload, loaded = Upload("", encoded(PICTURES[0], "png"), with_map=True), load_run(run)
    (answer,) = ServedRun.warmed_up(loaded, None).predict([upload])
    np.testing.assert_allclose(answer["probabilities"], loaded.predict(PICTURES[:1])[0], atol=1e-5)
    assert answer["pictures"]["map"]


def tinted(number):
    """An image, and its shares of red and of blue."""
    random = np.random.default_rng(number)
    red, blue = random.random(2)
    pixels = random.normal((40 + 170 * red, 120, 40 + 170 * blue), 15, (32, 32, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), red, blue


@pytest.mark.parametrize(
    ("columns", "cells", "setting"),
    [
        ("label", lambda red, blue: f"{1000 + 50 * red:.2f}", "data.target=number"),
        ("label", lambda red, blue: int(3 * red), "data.target=grade"),
        ("red,blue", lambda red, blue: f"{red > 0.5:d},{blue > 0.5:d}", "data.target=class"),
    ],
    ids=["number", "grade", "several_labels"],
)
def test_every_target_is_learned(columns, cells, setting, run, train, tmp_path):
    images, reds, blues = zip(*map(tinted, range(120)), strict=True)
    files = {f"{n}.png": encoded(images[n], "png") for n in range(90)}
    lines = [f"file,{columns}", *(f"{n}.png,{cells(reds[n], blues[n])}" for n in range(90))]
    write_tree(tmp_path / "in", files | {"train.csv": "\n".join(lines).encode()})
    result = train(*SETTINGS, f"data.source={tmp_path / 'in'}", setting)
    assert result.status == 0, result.err
    assert summary(tmp_path / "run")["beats_prior"]
    loaded = load_run(tmp_path / "run")
    predicted = loaded.predict(images[90:]).reshape(30, -1)
    if "number" in setting:
        np.testing.assert_allclose(predicted[:, 0], 1000 + 50 * np.array(reds[90:]), atol=10)
    else:
        column = loaded.classes.index("red" if "red" in columns else "2")
        assert np.corrcoef(predicted[:, column], reds[90:])[0, 1] > 0.7
