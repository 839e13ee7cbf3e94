"""Records and run folders that a release wrote. These tests stay for good."""

import json
import shutil

import numpy as np
import pytest
from helpers import HEAD, convert, labels_of, metrics, rows, summary
from safetensors.numpy import load_file

from dogs_cats import UserError, load_run


def original_command(expected, run, source="photos"):
    places = (f"model_dir={run}", f"data.source={source}")
    return "train", "--config", "demo", *expected["settings"], *places


def submitted(path):
    return {key: float(value) for key, value in rows(path)[1:]}


@pytest.mark.long
def test_records_open_whole_and_are_left_as_they_were(released, train, command):
    before = {path: path.read_bytes() for path in (released / "records").iterdir()}
    records = convert("records")
    assert [len(split) for split in records.splits.values()] == [72, 8, 6]
    labels = labels_of(records)
    assert labels == {f"train/{p.name}": p.name[:3] for p in released.glob("photos/train/*")}
    assert records.images(set(labels)) == {
        n: (released / "photos" / n).read_bytes() for n in labels
    }
    assert json.loads(command("inspect", "records", "--json").out)["count"] == 86
    assert train("data.source=records", HEAD).status == 0
    assert {path: path.read_bytes() for path in (released / "records").iterdir()} == before


def test_the_same_photos_give_the_same_records(released):
    assert convert("photos").manifest.digest == convert("records").manifest.digest


def test_a_finished_run_predicts_the_same(expected):
    run, wanted = load_run("finished"), expected["probabilities"]
    predicted = run.predict([f"photos/{name}" for name in wanted])
    np.testing.assert_allclose(predicted, list(wanted.values()), atol=1e-4)
    with pytest.raises(UserError, match="new to the model"):  # see CHANGELOG.md
        run.evaluate("photos")


@pytest.mark.long
def test_a_finished_run_is_still_finished_and_takes_another_phase(released, expected, command):
    run, words = released / "finished", original_command(expected, "finished")
    model, submission = (run / "model.safetensors").read_bytes(), submitted(run / "submission.csv")
    assert "already finished" in command(*words).err
    assert (run / "model.safetensors").read_bytes() == model
    assert command("submit", run, "--source", "photos", "--out", "s.csv").status == 0
    assert submitted("s.csv") == pytest.approx(submission, abs=1e-4)
    assert command(*words, "phases.2={train: stage3, image_size: 24, epochs: 1}").status == 0
    assert summary(run)["finished"] and len(summary(run)["phases"]) == 3


@pytest.mark.parametrize("source", ["photos", "records"])
def test_a_stopped_run_resumes_to_the_releases_result(source, released, expected, command):
    resumed, alone = released / "stopped", released / "finished"
    result = command(*original_command(expected, "stopped", source))
    assert (result.status, "Resuming from step 3" in result.err) == (0, True)
    for ours, theirs in zip(metrics(resumed), metrics(alone), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)
    ours, theirs = (load_file(run / "model.safetensors") for run in (resumed, alone))
    assert ours.keys() == theirs.keys()
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-3, err_msg=name)
    assert submitted(resumed / "submission.csv") == pytest.approx(
        submitted(alone / "submission.csv"), abs=1e-3
    )
    assert summary(resumed).keys() >= summary(alone).keys()


@pytest.mark.long
def test_a_released_run_is_a_starting_point(released, train):
    assert train("model.weights=finished", "data.source=photos", HEAD).status == 0
    ours, theirs = (load_file(released / n / "model.safetensors") for n in ("run", "finished"))
    assert np.array_equal(ours["conv1.weight"], theirs["conv1.weight"])


@pytest.mark.long
def test_a_finished_runs_outputs_are_rebuilt_from_its_model(released, expected, command):
    run = released / "finished"
    model, submission = (run / "model.safetensors").read_bytes(), submitted(run / "submission.csv")
    shutil.rmtree(run / "checkpoints")
    for _ in range(2):
        (run / "submission.csv").unlink()
        assert command(*original_command(expected, "finished"), "max_train_steps=2").status == 0
        assert (run / "model.safetensors").read_bytes() == model
        assert submitted(run / "submission.csv") == pytest.approx(submission, abs=1e-4)
        assert (summary(run)["finished"], summary(run)["steps"]) == (True, 9)
