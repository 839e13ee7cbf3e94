"""The command that made a released run finds it finished, or resumes it. These tests stay for good.

Each runs with the records that the run trained on still in the cache, and with them gone.
"""

import json
import shutil
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from helpers import serving, summary
from released import archives, observations
from released.comparing import TRAINING, assert_holds, assert_same_weights, contents

from dogs_cats import load_config

# These archives lack the cached records of their runs, so those have an archive of their own.
RECORDS_APART = ("88f1ca5", "eba412f")


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@dataclass(frozen=True)
class OldRun:
    folder: Path
    """A copy of the run, which the test may change."""
    command: list[str]
    finished: Path
    """The run as the release itself finished it."""


@pytest.fixture(params=["records kept", "records gone"])
def old_run(request, unpacked, cache, tmp_path):
    def copy(release, name):
        archive = unpacked(release)
        expected = json.loads((archive / "expected.json").read_text())
        folder = shutil.copytree(archive / name, tmp_path / name)
        if request.param == "records kept":
            holder = unpacked(f"{release}_records") if release in RECORDS_APART else archive
            archives.restore_records(folder, holder, cache)
        if release == "88f1ca5":
            finished, source = "finished", f"data.source={archive / 'photos'}"
            arguments = ["--config", "demo", *expected["settings"], source]
        else:
            finished = name.removesuffix("_stopped").removesuffix("_searching")
            arguments = expected["runs"][finished]["arguments"]
        return OldRun(folder, ["train", *arguments, f"model_dir={folder}"], archive / finished)

    return copy


def saved_settings(folder):
    """Without those that are null, which a later release may fill in."""

    def stated(value):
        if isinstance(value, dict):
            return {key: stated(each) for key, each in value.items() if each is not None}
        return list(map(stated, value)) if isinstance(value, list) else value

    return stated(load_config(folder / "config.yaml", ["model_dir=anywhere"]).as_dict())


def held_out_images(folder):
    """Those of the run, and then those of each fold."""
    found = []
    for each in [folder, *sorted(folder.glob("fold-*"))]:
        with np.load(each / "held_out.npz") as held_out:
            found.append(sorted(held_out["names"][held_out["is_validation"]].tolist()))
    return found


def assert_same_headline(run, name):
    """But for a doubt about a local file of weights, and for groups; see CHANGELOG.md."""
    ours, theirs = (summary(each)["headline"] for each in (run.folder, run.finished))
    if name == "numbers_stopped":  # the release let a patient's photos calibrate one another
        assert ours["count"] == theirs["count"]
        assert theirs["rmse"] < ours["rmse"] < 1.05 * theirs["rmse"]
    else:
        doubts = [d for d in ours["doubts"] if ".safetensors learned from are not known" not in d]
        assert_holds(ours | {"doubts": doubts}, theirs, TRAINING)


def without_candidates(command):
    return [word for word in command if not word.startswith("model.candidates=")]


@pytest.mark.parametrize(
    ("release", "name"),
    [
        ("88f1ca5", "finished"),
        ("eba412f", "plain"),
        ("eba412f", "cascade"),
        ("eba412f", "several_labels"),
        ("eba412f", "folds"),
        ("eba412f", "grouped_folds"),
        ("bfee0f3", "cascade"),
        ("bfee0f3", "numbers"),
        ("bfee0f3", "grades"),
        ("bfee0f3", "corrected"),
        ("bfee0f3", "several_labels"),
        long("bfee0f3_best", "best"),
    ],
)
def test_a_finished_run_is_found_finished(release, name, old_run, succeeding):
    run = old_run(release, name)
    settings, models = saved_settings(run.folder), contents(run.folder, "*model.safetensors")
    assert "already finished" in succeeding(*run.command).err
    assert contents(run.folder, "*model.safetensors") == models
    assert_holds(saved_settings(run.folder), settings)
    assert held_out_images(run.folder) == held_out_images(run.finished)


@pytest.mark.long
@pytest.mark.parametrize(
    ("release", "name", "resumes_a_gradient_phase"),
    [
        ("88f1ca5", "stopped", True),
        long("eba412f", "plain_stopped", True),
        long("eba412f", "folds_stopped", True),
        long("eba412f", "cascade_stopped", False),
        ("bfee0f3", "numbers_stopped", True),
        ("bfee0f3", "corrected_stopped", True),
        ("bfee0f3", "grades_stopped", True),
        ("bfee0f3", "cascade_stopped", False),
    ],
)
def test_a_stopped_run_resumes_to_the_releases_result(
    release, name, resumes_a_gradient_phase, old_run, succeeding
):
    """They stopped at step 3, of the second fold if they have folds; or once `auto` had chosen."""
    run = old_run(release, name)
    settings, done = saved_settings(run.folder), contents(run.folder, "model.safetensors")
    said = succeeding(*run.command).err
    assert "Trying models" not in said
    assert ("Resuming from step 3" in said) == resumes_a_gradient_phase
    assert done.items() <= contents(run.folder, "model.safetensors").items()
    assert_holds(saved_settings(run.folder), settings)
    assert held_out_images(run.folder) == held_out_images(run.finished)
    assert_same_weights(run.folder, run.finished)
    ours, theirs = (
        observations.table(each / "submission.csv") for each in (run.folder, run.finished)
    )
    assert_holds(ours, theirs, TRAINING)
    if release not in RECORDS_APART:  # the earlier ones scored otherwise
        assert_same_headline(run, name)
    assert "already finished" in succeeding(*run.command).err


@pytest.mark.long
def test_a_run_stopped_after_choosing_a_tuned_model_offers_a_restart(old_run, command):
    """See CHANGELOG.md."""
    run = old_run("bfee0f3_best", "best_stopped")
    saved = contents(run.folder, "checkpoints/*")
    result = command(*run.command)
    assert result.status == 2 and "--restart" in result.err
    assert saved and contents(run.folder, "checkpoints/*") == saved


@pytest.mark.long
@pytest.mark.parametrize("release", ["eba412f", "bfee0f3"])
def test_a_finished_auto_run_keeps_candidates_that_are_not_the_default(
    release, old_run, succeeding
):
    """As does a run whose command names none, once a release has changed the default."""
    run = old_run(release, "cascade")
    settings = saved_settings(run.folder)
    assert "already finished" in succeeding(*without_candidates(run.command)).err
    assert_holds(saved_settings(run.folder), settings)


@pytest.mark.long
@pytest.mark.parametrize(
    ("release", "name"),
    [
        ("eba412f", "cascade_stopped"),
        long("bfee0f3", "cascade_stopped"),
        ("bfee0f3", "cascade_searching"),
    ],
)
def test_a_stopped_auto_run_goes_on_with_the_candidates_that_it_saved(
    release, name, old_run, succeeding
):
    run = old_run(release, name)
    settings = saved_settings(run.folder)
    succeeding(*without_candidates(run.command))
    assert_holds(saved_settings(run.folder), settings)
    assert summary(run.folder)["finished"]
    assert "cifar_resnet14" in summary(run.folder)["choice"]["chosen"]


def test_a_run_that_took_two_spellings_for_two_patients_is_finished_or_offers_a_restart(
    old_run, command
):
    """Its table has `007` and `7`, and `Pat 1` and `pat 1`."""
    run = old_run("bfee0f3", "respelt_groups")
    models = contents(run.folder, "*model.safetensors")
    result = command(*run.command)
    assert {0: "already finished", 2: "--restart"}[result.status] in result.err
    assert contents(run.folder, "*model.safetensors") == models
    assert held_out_images(run.folder) == held_out_images(run.finished)


@pytest.mark.parametrize("name", ["finished", long("stopped")])
def test_a_run_whose_settings_hold_the_whole_path_of_a_url_goes_on(
    name, old_run, succeeding, tmp_path
):
    run = old_run("88f1ca5", name)
    photos = run.finished.with_name("photos")
    shutil.make_archive(tmp_path / "site/data/2024/photos", "zip", photos)
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as address:
        url, config = f"{address}/data/2024/photos.zip", run.folder / "config.yaml"
        config.write_text(config.read_text().replace(photos.as_posix(), url))
        said = succeeding(*run.command, f"data.source={url}").err
    assert {"finished": "already finished", "stopped": "Resuming from step 3"}[name] in said
    assert_same_weights(run.folder, run.finished)
