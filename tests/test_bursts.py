"""Photos in bursts, and altered copies, stay on one side of every split."""

import json
import shutil

import numpy as np
import pytest
from helpers import HEAD, encoded, summary, write_tree
from PIL import Image, ImageOps

from dogs_cats.evaluation import bursts
from dogs_cats.runs import run_records
from dogs_cats.runs.folder import RunFolder


def views(subjects, each, spread):
    """Features of `each` photos of every subject, and the subject of each photo."""
    chance, subject = np.random.default_rng(0), np.repeat(np.arange(subjects), each)
    features = chance.normal(size=(subjects, 40))[subject]
    return features + spread * chance.normal(size=features.shape), subject


def found(features, classes, groups=None):
    groups = np.arange(len(features)) if groups is None else groups
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    pairs = np.array(bursts.pairs(unit, classes, groups), int).reshape(-1, 2)
    return bursts.merged(len(features), pairs)


@pytest.mark.parametrize(("subjects", "each"), [(60, 2), (40, 5), (12, 30), (6, 6), (400, 6)])
def test_each_subject_becomes_a_burst(subjects, each):
    features, subject = views(subjects, each, 0.3)
    groups = found(features, subject % 2)
    assert (groups == groups[subject * each]).mean() >= 0.98
    assert len(set(groups)) >= 0.9 * subjects


@pytest.mark.parametrize("count", [2, 20, 40, 600])
def test_independent_photos_are_no_burst(count):
    features, subject = views(count, 1, 0)
    assert len(set(found(features, subject % 2))) == count


def test_photos_that_stay_together_already_are_no_sign_of_bursts():
    features, subject = views(60, 3, 0.01)
    assert len(set(found(features, subject % 2, subject))) == len(subject)


def test_bursts_are_found_in_a_part_of_a_class():
    features, subject = views(200, 4, 0.1)
    kept = (subject < 12) | (np.arange(len(subject)) % 4 == 0)
    groups = found(features[kept], np.zeros(kept.sum()))
    assert len(set(groups[:48])) == 12
    assert len(set(groups)) == 200


@pytest.fixture
def mirrored(tmp_path):
    """Thirty pictures under arbitrary labels, each with a mirrored copy."""
    files = {}
    for n in range(30):
        pixels = np.random.default_rng(n).integers(0, 255, (10, 10, 3), np.uint8)
        photo = Image.fromarray(pixels).resize((96, 96), Image.Resampling.BICUBIC)
        for number, each in ((n, photo), (n + 100, ImageOps.mirror(photo))):
            files[f"{'ab'[n % 2]}/{number}.jpg"] = encoded(each)
    write_tree(tmp_path / "photos", files)
    return tmp_path / "photos"


def originals(names):
    return {int(name.split("/")[1].removesuffix(".jpg")) % 100 for name in names}


@pytest.mark.long
@pytest.mark.parametrize("split", ["data.validation_fraction=0.3", "data.fold=1", "data.fold=all"])
def test_copies_share_a_side_and_later_commands_see_that_split(
    split, mirrored, train, tmp_path, cache
):
    words = (f"data.source={mirrored}", HEAD, split, "data.folds=2")
    assert train(*words).status == 0
    run = RunFolder(tmp_path / "run")
    shutil.rmtree(cache / "records")
    for each in run.folds or [run]:
        own = run_records.own(each)
        trained, held = (own.splits[name].names for name in ("train", "validation"))
        with np.load(each.held_out) as saved:
            assert list(held) == saved["names"][saved["is_validation"]].tolist()
        assert originals(held)
        assert originals(held).isdisjoint(originals(trained))
        assert len(set(own.groups("train"))) == len(originals(trained))
    assert "already finished" in train(*words).err


@pytest.mark.long
def test_a_run_with_a_new_split_resumes_to_the_same_model(mirrored, train, tmp_path):
    words = (f"data.source={mirrored}", "data.validation_fraction=0.3")
    assert train(*words, f"model_dir={tmp_path / 'whole'}").status == 0
    train(*words, "max_train_steps=2")
    assert json.loads((tmp_path / "run/run.json").read_text())["related"]["validation"]
    assert "Resuming from step 2" in train(*words).err
    assert summary(tmp_path / "run")["validation"] == summary(tmp_path / "whole")["validation"]


@pytest.mark.slow
def test_real_bursts_are_held_out_whole_unless_the_user_says_otherwise(photos, command, tmp_path):
    if not (photos / "cartons").is_dir():
        pytest.skip("needs the cartons")
    headlines = {}
    for name, words in {"found": (), "none": ("data.group_column=none",)}.items():
        given = (f"model_dir={tmp_path / name}", "model.name=mobilenet_v3_large", *words)
        result = command("train", photos / "cartons/train", *given)
        assert ("whole bursts are held out" in result.err) == (name == "found")
        headlines[name] = summary(tmp_path / name)["headline"]
    assert headlines["found"]["accuracy"] < headlines["none"]["accuracy"] - 0.16
    assert any("New subjects may score lower" in each for each in headlines["found"]["doubts"])
