"""Promises rest on the headline's evidence, and doubts reach whoever uses the run."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from helpers import HEAD, encoded, summary, tiny_config, write_tree
from PIL import Image

from dogs_cats import UserError, load_run, train_and_evaluate
from dogs_cats.data.identities import IDENTITY
from dogs_cats.evaluation import evidence
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.tasks.number import Number
from dogs_cats.web.serve.model import ServedRun, Upload


def tinted(seed, kind, dark=False):
    """Noise that is redder or greener, of any brightness. If `dark`, kind 1 is darker instead."""
    random = np.random.default_rng(seed)
    pixels = random.integers(60, 130, (6, 6, 3))
    tint = (1 - 2 * kind) * np.array([45, -35, 0]) + random.integers(70)
    pixels = pixels // (1 + kind) if dark else pixels + tint
    return encoded(Image.fromarray(np.uint8(pixels)).resize((24, 24)), "png")


def split(name, seeds, misleading=0.0, dark=False):
    """That share of the images has the look of the other class."""
    wrong = np.random.default_rng(seeds[0]).random(len(seeds)) < misleading
    return {
        f"{name}/{'ab'[n % 2]}/{n}.png": tinted(n, (n + int(is_wrong)) % 2, dark)
        for n, is_wrong in zip(seeds, wrong, strict=True)
    }


def fitted(folder, files, *settings):
    source = write_tree(folder / "in", files)
    train_and_evaluate(tiny_config(folder / "run", f"data.source={source}", HEAD, *settings))
    return folder / "run"


TRAIN, PHOTO = split("train", range(200)), tinted(9000, 0)


@pytest.mark.long
def test_own_validation_images_that_disagree_set_calibration_and_promises(tmp_path):
    run = fitted(tmp_path, TRAIN | split("val", range(200, 320), misleading=0.25))
    found, model = summary(run), load_run(run)
    assert found["cross_validation"]["accuracy"] > 0.97 and found["evidence"]["validation_only"]
    new = [tinted(5000 + n, n % 2) for n in range(40)]
    confidence = model.predict(new).max(axis=1).mean()
    assert confidence == pytest.approx(found["headline"]["accuracy"], abs=0.06)
    assert all(answer.abstained for answer in model.classify(new, abstain=True, precision=0.95))
    assert model.evaluate().log_loss == pytest.approx(found["headline"]["log_loss"])


@pytest.mark.long
def test_test_images_withdraw_a_promise_and_choose_nothing(tmp_path, command):
    alike, unlike = (
        fitted(tmp_path / name, TRAIN | split("test", range(200, 300), misleading))
        for name, misleading in (("alike", 0), ("unlike", 0.08))
    )
    assert load_run(alike).predict(PHOTO).tolist() == load_run(unlike).predict(PHOTO).tolist()
    photos = write_tree(tmp_path / "new", {"a.png": PHOTO})
    for promise in (("--abstain", "--precision", "0.97"), ("--recall", "a=0.97")):
        assert command("predict", alike, photos, *promise).status == 0
    for runs in ([unlike], [unlike, unlike]):
        refused = command("predict", *runs, photos, "--abstain", "--precision", "0.97")
        assert (refused.status, refused.out) == (2, "") and "withdrawn" in refused.err
    with pytest.raises(UserError, match="withdrawn: on the source's test images"):
        load_run(unlike).with_recall("a", 0.97)


@pytest.mark.long
def test_a_model_that_guesses_promises_nothing(tmp_path):
    files = {f"{'ab'[n % 10 == 0]}/{n}.png": tinted(n, 0) for n in range(200)}
    model = load_run(fitted(tmp_path, files))
    (answer,) = model.classify(PHOTO, abstain=True, precision=0.7)
    assert answer.abstained and evidence.GUESSING in answer.doubts
    with pytest.raises(UserError, match="guessing"):
        model.with_recall("a", 0.8)


@pytest.fixture(scope="module")
def by_brightness(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("dark"), split("train", range(160), dark=True))


@pytest.mark.long
def test_a_doubt_reaches_predict_python_and_the_server(by_brightness, command, tmp_path):
    (doubt,) = summary(by_brightness)["headline"]["doubts"]
    photos = write_tree(tmp_path, {"a.png": PHOTO})
    assert doubt in " ".join(command("predict", by_brightness, photos).err.split())
    assert "% right" not in command("predict", by_brightness, photos, "--abstain").err
    model = load_run(by_brightness)
    (answer,) = model.classify(PHOTO)
    assert model.doubts == answer.doubts == (doubt,)
    assert ServedRun(model, None, True).predict([Upload("", PHOTO)])[0]["doubts"] == (doubt,)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["savedmodel", "litert", "onnx"])
def test_a_doubt_is_in_an_export(kind, by_brightness, command, tmp_path):
    onnx, out = kind == "onnx" and pytest.importorskip("onnx"), tmp_path / "model"
    assert command("export", by_brightness, "--format", kind, "--out", out).status == 0
    if onnx:
        facts = {each.key: each.value for each in onnx.load(out).metadata_props}
        found = json.loads(facts["doubts"])
    else:
        folder = zipfile.Path(out) if kind == "litert" else out / "assets.extra"
        found = (folder / "doubts.txt").read_text().splitlines()
    assert found == summary(by_brightness)["headline"]["doubts"]


def measured(random, groups, size):
    """The prediction is always 0, and a group shares most of its error."""
    images, flags = np.zeros(groups * size, IDENTITY), np.ones(groups * size, bool)
    images["together"] = np.arange(groups).repeat(size)
    labels = random.normal(size=groups).repeat(size) + 0.1 * random.normal(size=len(flags))
    return HeldOut(np.arange(len(flags)), labels, np.zeros((len(flags), 1)), flags, flags, images)


def test_the_interval_of_a_number_covers_new_groups_and_the_sources_test_images():
    random = np.random.default_rng(0)
    new, by_image, by_group = np.abs(measured(random, 5000, 1).labels), [], []
    for _ in range(300):
        own = measured(random, 12, 20)
        task = Number().tuned(own.probabilities, own.labels)
        by_image.append((new <= task.margin).mean())
        by_group.append((new <= evidence.covering_new_groups(task, own).margin).mean())
    assert np.mean(by_image) < 0.88 and 0.9 <= np.mean(by_group) < 0.96
    test, task = measured(random, 200, 1), Number(margin=1.8)
    for part, is_broken in ((test, False), (replace(test, labels=2 * test.labels), True)):
        found = evidence.Evidence(own, checks={"test": part})
        covering, note = evidence.covering_the_sources_splits(task, found)
        assert bool(note) == is_broken == (covering != task)
        assert 0.88 < (np.abs(part.labels) <= covering.margin).mean() < 0.97
