"""A shared model gives nothing away, and its run still knows what it saw."""

import json
import shutil
import stat

import pytest
from helpers import HEAD, encoded, picture, summary, tiny_config, write_tree
from PIL import ImageOps

from dogs_cats import train_and_evaluate
from dogs_cats.base import tensor_files
from dogs_cats.data import identities
from dogs_cats.runs import memory_file

GROUPS = "data.group_pattern=(p[0-9]+)_"


def files_of(patients, shot=0, folder=""):
    return {
        f"{folder}{'ab'[n % 2]}/p{n}_{shot}.png": encoded(picture(f"{n} {shot}"), "png")
        for n in patients
    }


def mirrored(patients, folder=""):
    """Under the ids of other patients."""
    return {
        f"{folder}{'ab'[n % 2]}/p{n + 1000}_0.png": encoded(
            ImageOps.mirror(picture(f"{n} 0")), "png"
        )
        for n in patients
    }


@pytest.fixture(scope="module")
def twins(tmp_path_factory, shared_cache):
    """Two runs of one command. Ten validation images and ten test images are mirrored copies."""
    folder = tmp_path_factory.mktemp("twins")
    files = files_of(range(60), folder="train/")
    files |= files_of(range(100, 140), folder="val/") | mirrored(range(10), "val/")
    files |= files_of(range(200, 240), folder="test/") | mirrored(range(10, 20), "test/")
    source = write_tree(folder / "in", files)
    for name in ("one", "other"):
        train_and_evaluate(tiny_config(folder / name, f"data.source={source}", HEAD, GROUPS))
    return folder / "one", folder / "other"


@pytest.mark.long
def test_the_memory_is_private_and_salted_and_the_model_has_none_of_it(twins):
    models = [run / "model.safetensors" for run in twins]
    assert models[0].read_bytes() == models[1].read_bytes()
    assert len(json.dumps(tensor_files.read(models[0])[1])) < 5000  # 60 signatures take 15,000
    assert stat.S_IMODE((twins[0] / "memory.safetensors").stat().st_mode) == 0o600
    stored = (twins[0] / "memory.safetensors").read_bytes()
    for guess in ("p7", "b/p7_0.png", "train/b/p7_0.png"):
        assert identities.hashed(guess).to_bytes(8, "little") not in stored
    one, other = (set(memory_file.read(model).train["stated_group"]) for model in models)
    assert len(one) == 60 and not one & other
    assert summary(twins[0])["headline"] == summary(twins[1])["headline"]


def test_mirrored_copies_in_the_sources_own_splits_are_not_scored(twins):
    found = summary(twins[0])
    assert found["validation"]["count"] == found["test"]["count"] == 40


def test_runs_with_different_salts_know_their_patients_and_copies(twins, command, tmp_path, cache):
    files = files_of(range(300, 340)) | files_of(range(20), shot=1) | mirrored(range(20, 40))
    source = write_tree(tmp_path / "new", files)
    for runs in (twins[:1], twins):
        found = json.loads(command("evaluate", *runs, source, "--json").out)
        assert (found["count"], found["doubts"]) == (40, [])


def test_a_lost_memory_is_a_doubt_until_training_rebuilds_it(twins, command, tmp_path, cache):
    run = shutil.copytree(twins[0], tmp_path / "run")
    (run / "memory.safetensors").unlink()
    source = write_tree(tmp_path / "new", files_of(range(300, 340)))
    assert (
        "are not known" in json.loads(command("evaluate", run, source, "--json").out)["doubts"][0]
    )
    source = twins[0].with_name("in")
    train_and_evaluate(tiny_config(run, f"data.source={source}", HEAD, GROUPS))
    assert len(memory_file.read(run / "model.safetensors").train) == 60


def test_the_memory_of_other_weights_is_not_taken(twins, tmp_path):
    shutil.copy(twins[0] / "memory.safetensors", tmp_path)
    arrays, description = tensor_files.read(twins[0] / "model.safetensors")
    changed = {name: array + 1 for name, array in arrays.items()}
    tensor_files.write(tmp_path / "model.safetensors", changed, description)
    assert memory_file.read(tmp_path / "model.safetensors") is None
