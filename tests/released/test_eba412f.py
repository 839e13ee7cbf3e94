"""The records, runs and public surface of release eba412f. These tests stay for good.

They use only the public API, the command line and the files that the manual describes.
"""

import inspect
import json
from dataclasses import asdict
from operator import attrgetter

import numpy as np
import pytest
from released import observations
from released.comparing import (
    PREDICTING,
    TRAINING,
    assert_holds,
    assert_same_answers,
    assert_same_weights,
    contents,
    released_preset,
    without_siglip,
)
from safetensors.numpy import load_file

import dogs_cats
from dogs_cats import UserError, load_run

SOURCES = ("photos", "colours", "patients")
RUNS = ("plain", "cascade", "several_labels", "folds", "grouped_folds")


@pytest.fixture(scope="module")
def archive(unpacked):
    return unpacked("eba412f")


@pytest.fixture(scope="module")
def expected(archive):
    """What the release itself answered."""
    return json.loads((archive / "expected.json").read_text())


def without_hopeful_scores(files):
    """The release scored each fold's best epoch on the very images that chose it."""
    hopeful = {"headline", "validation", "out_of_fold", "folds", "beats_prior"}
    return files | {
        "held_out": {},
        "summary": {key: value for key, value in files["summary"].items() if key not in hopeful},
        "folds": list(map(without_hopeful_scores, files["folds"])),
        "metrics": [
            {"fold": each["fold"]} if "fold" in each else each for each in files["metrics"]
        ],
    }


def assert_same_result(run, name, archive, expected):
    """`run` ended as the release's run `name` did: its splits, models, scores and submission."""
    wanted = expected["runs"][name]
    found, pinned = observations.of_files(run), wanted["files"]
    if name == "folds":
        pinned = without_hopeful_scores(pinned)
        # The last fold's head is fitted today, with two copies as one group; see CHANGELOG.md.
        ours, theirs = (
            each["folds"][2]["metrics"][0]["cross_validation"] for each in (found, wanted["files"])
        )
        assert ours["log_loss"] == pytest.approx(theirs["log_loss"], rel=0.05)
        ours["log_loss"] = theirs["log_loss"]
    assert_holds(found, pinned, TRAINING)
    assert_same_weights(run, archive / name)
    predictions = observations.of_predictions(run, archive / wanted["source"])
    pinned = {key: value for key, value in wanted["predictions"].items() if key != "abstained"}
    assert_holds(predictions, pinned, TRAINING)  # a run that ends now has the new familiarity


@pytest.mark.parametrize("source", ["photos", "colours"])  # groups are now stratified otherwise
def test_the_same_photos_give_the_same_records(source, archive, expected, succeeding, tmp_path):
    wanted = expected["sources"][source]
    succeeding("convert", archive / source, *wanted["settings"], "--out", tmp_path / "records")
    assert_holds(observations.of_records(tmp_path / "records"), wanted["records"])


@pytest.mark.long
@pytest.mark.parametrize("source", SOURCES)
def test_records_open_whole_and_are_left_as_they_were(
    source, archive, expected, copy_of, succeeding, tmp_path
):
    records, run = copy_of(f"{source}_records"), tmp_path / "run"
    before, wanted = contents(records), expected["sources"][source]["records"]
    model = ("model.name=cifar_resnet8", f"model.weights={archive / 'narrow.safetensors'}")
    head = ("phases=[{train: head, image_size: 16}]", "runtime.num_gpus=0", f"model_dir={run}")
    succeeding("train", "--config", "finetune", f"data.source={records}", *model, *head)
    found = observations.of_files(run)
    assert found["summary"]["images"] == wanted["counts"]
    assert found["summary"]["classes"] == wanted["manifest"]["classes"]
    assert found["validation_images"] == sorted(
        record["image/filename"][0]
        for shard, listed in wanted["shards"].items()
        if shard.startswith("validation-")
        for record in listed
    )
    assert contents(records) == before


@pytest.mark.long
@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_predicts_abstains_and_scores_the_same(name, archive, expected, copy_of):
    run, wanted = copy_of(name), expected["runs"][name]
    source = archive / wanted["source"]
    found = observations.of_predictions(run, source)
    assert_same_answers(found, wanted["predictions"], is_in_doubt=name == "cascade")
    assert_holds(
        asdict(load_run(run).evaluate()), wanted["files"]["summary"]["validation"], PREDICTING
    )
    if name in ("plain", "several_labels"):  # of the source, only the validation images are unseen
        count = load_run(run).evaluate(source).count
        assert count == wanted["files"]["summary"]["images"]["validation"]
    else:  # too few are; see CHANGELOG.md
        with pytest.raises(UserError, match="new to the model"):
            load_run(run).evaluate(source)


@pytest.mark.long
@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_is_still_finished_and_makes_its_submission(
    name, archive, copy_of, train_as, succeeding, cache, tmp_path
):
    run = copy_of(name)
    models = contents(run, "*model.safetensors")
    assert "already finished" in train_as(name, run).err
    assert contents(run, "*model.safetensors") == models
    succeeding("submit", run, "--out", tmp_path / "s.csv")
    theirs = observations.table(archive / name / "submission.csv")
    assert_holds(observations.table(tmp_path / "s.csv"), theirs, PREDICTING)


@pytest.mark.long
def test_each_fold_is_a_run_of_its_own(archive, expected, copy_of, train_as, succeeding, tmp_path):
    run = copy_of("folds")
    for number, wanted in enumerate(expected["runs"]["folds"]["fold_predictions"]):
        fold = run / f"fold-{number}"
        assert_holds(observations.of_predictions(fold, archive / "photos"), wanted, PREDICTING)
    assert fold.name == "fold-2"
    scores = json.loads(succeeding("evaluate", fold, "--json").out)
    assert_holds(scores, wanted["held_out_scores"], PREDICTING)
    head = "phases=[{train: head, image_size: 16}]"
    train_as("plain", tmp_path / "next", f"model.weights={fold}", head)
    ours, theirs = (load_file(each / "model.safetensors") for each in (tmp_path / "next", fold))
    assert np.array_equal(ours["conv1.weight"], theirs["conv1.weight"])


@pytest.mark.long
def test_a_finished_run_exports(archive, expected, copy_of, succeeding, tmp_path):
    import tensorflow as tf

    succeeding("export", copy_of("plain"), "--format", "savedmodel", "--out", tmp_path / "saved")
    files = [path.read_bytes() for path in sorted(archive.glob("photos/test/*"))]
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    found = saved.signatures["serving_default"](tf.constant(files))["probabilities"]
    wanted = expected["runs"]["plain"]["predictions"]["probabilities"][: len(files)]
    np.testing.assert_allclose(found, wanted, atol=0.05)  # TensorFlow decodes and resizes


@pytest.mark.long
@pytest.mark.parametrize("name", ["plain", "cascade", "folds"])
def test_a_stopped_run_resumes_to_the_releases_result(
    name, archive, expected, copy_of, train_as, cache
):
    """They stopped at step 3; once `auto` had chosen; and at step 3 of the second fold."""
    run = copy_of(f"{name}_stopped")
    finished_models = contents(run, "model.safetensors")
    said = train_as(name, run).err
    assert "Trying models" not in said
    assert name == "cascade" or "Resuming from step 3" in said
    assert finished_models.items() <= contents(run, "model.safetensors").items()
    assert_same_result(run, name, archive, expected)


def test_presets_keep_their_meaning(expected):
    assert len(expected["presets"]) == 9
    for name, settings in expected["presets"].items():
        ours = without_siglip(released_preset(name).as_dict())
        for candidate in ours["model"].get("candidates", [])[:1]:  # see CHANGELOG.md
            candidate["name"] = candidate["name"].replace("mobilenet_v3_large", "resnet18")
        assert_holds(ours, settings, place=name)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("load_config", "config overrides"),
        ("train_and_evaluate", "config hooks restart"),
        ("load_run", "path others"),
        ("TrainedRun.predict", "self images"),
        ("TrainedRun.classify", "self images abstain precision"),
        ("TrainedRun.evaluate", "self source overrides"),
        ("TrainedRun.report", "self"),
        ("Hook.before_training", "self start"),
        ("Hook.after_step", "self step control"),
        ("Hook.after_evaluation", "self evaluation control"),
        ("Hook.after_training", "self summary"),
        ("Hook.close", "self"),
    ],
)
def test_public_functions_keep_their_parameters(name, parameters):
    found = inspect.signature(attrgetter(name)(dogs_cats)).parameters
    assert list(found)[: len(parameters.split())] == parameters.split()


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("TrainedRun", "classes multi_label can_abstain blend_scores"),
        ("Answer", "labels probabilities abstained"),
        ("Start", "config settings folder resumed is_chief"),
        ("Step", "phase step epoch batch_size logged input_wait_seconds loss learning_rate"),
        ("Evaluation", "phase step epoch validation cross_validation"),
        ("Control", "history batch_size end_phase"),
        ("Config", "model_dir data model phases runtime"),
    ],
)
def test_public_classes_keep_their_attributes(name, attributes):
    kind = getattr(dogs_cats, name)
    found = {*dir(kind), *inspect.signature(kind.__init__).parameters}
    for parent in kind.__mro__:
        found |= inspect.get_annotations(parent).keys()
    assert name in dogs_cats.__all__ and set(attributes.split()) <= found


@pytest.mark.long
@pytest.mark.parametrize("name", ["cascade", "folds"])
def test_a_run_of_several_models_exports_whole(name, copy_of, succeeding, tmp_path):
    said = succeeding("export", copy_of(name), "--format", "savedmodel", "--out", tmp_path / "m")
    assert "Agreement with the run" in said.out and "run's" in said.out
