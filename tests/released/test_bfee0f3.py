"""The records, runs and public surface of release bfee0f3. These tests stay for good.

They use only the public API, the command line and the files that the manual describes.
`test_own_commands.py` runs each run's own command again.
"""

import csv
import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from helpers import summary
from released import observations
from released.comparing import (
    PREDICTING,
    assert_holds,
    assert_same_answers,
    contents,
    released_preset,
    without_siglip,
)
from safetensors.numpy import load_file

from dogs_cats import UserError, load_run

RUNS = [
    "cascade",
    "numbers",
    "respelt_groups",
    "grades",
    "corrected",
    "several_labels",
    pytest.param("best", marks=pytest.mark.long),
]


@pytest.fixture
def archive(unpacked, request):
    """The runs of `best` have an archive of their own."""
    is_best = "name" in request.fixturenames and request.getfixturevalue("name") == "best"
    return unpacked("bfee0f3_best" if is_best else "bfee0f3")


@pytest.fixture
def expected(archive):
    """What the release itself answered."""
    return json.loads((archive / "expected.json").read_text())


@pytest.fixture
def fit_a_head(archive, succeeding, tmp_path):
    def fit(source, *settings):
        model = ("model.name=cifar_resnet8", f"model.weights={archive / 'narrow.safetensors'}")
        head = ("phases=[{train: head, image_size: 16}]", "runtime.num_gpus=0")
        places = (f"data.source={source}", f"model_dir={tmp_path / 'run'}")
        succeeding("train", "--config", "finetune", *places, *model, *head, *settings)
        return tmp_path / "run"

    return fit


def validation_images(records):
    return sorted(
        record["image/filename"][0]
        for shard, listed in records["shards"].items()
        if shard.startswith("validation-")
        for record in listed
    )


@pytest.mark.parametrize("source", ["photos", "colours", "rashes", "pets"])
def test_the_same_photos_give_the_same_records(source, archive, expected, succeeding, tmp_path):
    wanted = expected["sources"][source]
    succeeding("convert", archive / source, *wanted["settings"], "--out", tmp_path / "records")
    assert_holds(observations.of_records(tmp_path / "records"), wanted["records"])


@pytest.mark.long
@pytest.mark.parametrize(
    ("source", "settings", "classes"),
    [
        ("photos", [], ["cat", "dog"]),
        ("colours", [], ["blue", "green", "red"]),
        ("gauges", ["data.target=number"], ["value"]),
        ("rashes", ["data.target=grade"], ["mild", "moderate", "severe"]),
        ("pets", [], ["cat", "dog", "hare"]),
    ],
)
def test_records_open_whole_and_are_left_as_they_were(
    source, settings, classes, expected, copy_of, fit_a_head
):
    records = copy_of(f"{source}_records")
    before, wanted = contents(records), expected["sources"][source]["records"]
    found = observations.of_files(fit_a_head(records, *settings))
    assert found["summary"]["images"] == wanted["counts"]
    assert found["summary"]["classes"] == classes
    assert found["validation_images"] == validation_images(wanted)
    assert contents(records) == before


def test_records_of_numbers_keep_their_values(archive, expected, copy_of, fit_a_head):
    """The release stored each number as the name of a class, such as `3.10`."""
    with (archive / "gauges/train.csv").open() as file:
        readings = {f"train/{row['file']}": float(row["label"]) for row in csv.DictReader(file)}
    run = load_run(fit_a_head(copy_of("gauges_records"), "data.target=number"))
    names = validation_images(expected["sources"]["gauges"]["records"])
    predicted = run.predict([archive / "gauges" / name for name in names])[:, 0]
    errors = np.abs(predicted - [readings[name] for name in names])
    assert run.evaluate().metrics["mae"] == pytest.approx(errors.mean(), abs=1e-3)
    assert errors.mean() < 0.8 * np.std(list(readings.values()))


def test_records_keep_their_groups_when_they_are_split_anew(archive, copy_of, fit_a_head):
    with (archive / "gauges/train.csv").open() as file:
        patients = {f"train/{row['file']}": row["patient_id"] for row in csv.DictReader(file)}
    records = copy_of("gauges_records")
    run = fit_a_head(records, "data.target=number", "data.max_images=100", "data.split_seed=5")
    held_out = set(observations.of_files(run)["validation_images"])
    learned_from = {patients[name] for name in patients.keys() - held_out}
    assert held_out and not learned_from & {patients[name] for name in held_out}


@pytest.mark.long
@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_predicts_abstains_and_scores_the_same(name, archive, expected, copy_of):
    run, wanted = copy_of(name), expected["runs"][name]
    source = archive / wanted["source"]
    found = observations.of_predictions(run, source)
    assert_same_answers(found, wanted["predictions"], is_in_doubt=name == "cascade")
    for number, of_fold in enumerate(wanted["fold_predictions"]):
        assert_holds(
            observations.of_predictions(run / f"fold-{number}", source), of_fold, PREDICTING
        )


@pytest.mark.long
@pytest.mark.parametrize(
    "name", [each for each in RUNS if each not in ("corrected", "respelt_groups")]
)
def test_a_finished_run_scores_its_source_the_same(name, archive, expected, copy_of):
    wanted = expected["runs"][name]
    run, source = load_run(copy_of(name)), archive / wanted["source"]
    if wanted["scores"]["count"] < wanted["files"]["summary"]["images"]["train"]:
        assert_holds(asdict(run.evaluate(source)), wanted["scores"], PREDICTING)
    else:  # the release scored its training images; see CHANGELOG.md
        with pytest.raises(UserError, match="new to the model"):
            run.evaluate(source)


@pytest.mark.long
@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_makes_the_same_submission(name, archive, copy_of, succeeding, tmp_path):
    succeeding("submit", copy_of(name), "--out", tmp_path / "s.csv")
    theirs = observations.table(archive / name / "submission.csv")
    assert_holds(observations.table(tmp_path / "s.csv"), theirs, PREDICTING)


@pytest.mark.long
@pytest.mark.parametrize("name", ["numbers", "grades", "corrected"])
def test_a_finished_runs_results_are_rebuilt(name, archive, copy_of, train_as):
    run = copy_of(name)

    def weights():
        models = (load_file(path) for path in sorted(run.rglob("*model.safetensors")))
        return [{name: array.tobytes() for name, array in each.items()} for each in models]

    before = weights()
    for lost in ("summary.json", "submission.csv", "report.html"):
        (run / lost).unlink()
    train_as(name, run)
    assert before and weights() == before
    assert_holds(summary(run)["headline"], summary(archive / name)["headline"], PREDICTING)
    ours, theirs = (observations.table(each / "submission.csv") for each in (run, archive / name))
    assert_holds(ours, theirs, PREDICTING)


def test_the_labels_file_is_read_where_it_and_the_photos_have_moved(
    archive, expected, copy_of, succeeding, tmp_path
):
    def labels(records):
        shards = records["shards"].values()
        return {r["image/filename"][0]: r.get("image/class/text") for each in shards for r in each}

    moved = shutil.copy(archive / "pets-labels.csv", tmp_path)
    settings = (f"data.corrections={moved}", "data.rename={puppy: dog}")
    succeeding("convert", copy_of("pets"), *settings, "--out", tmp_path / "records")
    found = labels(observations.of_records(tmp_path / "records"))
    assert found == labels(expected["sources"]["pets"]["records"])
    assert found["train/rabbit/2.png"] == ["hare"] and "train/cat/4.png" not in found


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        "numbers",
        *(pytest.param(n, marks=pytest.mark.long) for n in ("corrected", "several_labels")),
    ],
)
def test_a_finished_run_exports(name, archive, expected, copy_of, succeeding, tmp_path):
    import tensorflow as tf

    succeeding("export", copy_of(name), "--format", "savedmodel", "--out", tmp_path / "saved")
    wanted = expected["runs"][name]
    files = [path.read_bytes() for path in sorted(archive.glob(f"{wanted['source']}/test/*"))]
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    outputs = saved.signatures["serving_default"](tf.constant(files))
    found = np.reshape(outputs["label" if name == "numbers" else "probabilities"], (len(files), -1))
    predicted = wanted["predictions"]["probabilities"][: len(files)]
    np.testing.assert_allclose(found, predicted, atol=0.05)  # TensorFlow decodes and resizes


@pytest.mark.long
@pytest.mark.parametrize("name", ["cascade", "grades", "best"])
def test_a_run_of_several_models_exports_whole(name, copy_of, succeeding, tmp_path):
    said = succeeding("export", copy_of(name), "--format", "savedmodel", "--out", tmp_path / "m")
    assert "Agreement with the run" in said.out and (tmp_path / "m/saved_model.pb").exists()


def test_presets_keep_their_meaning(expected):
    assert len(expected["presets"]) == 11
    for name, settings in expected["presets"].items():
        assert_holds(without_siglip(released_preset(name).as_dict()), settings, place=name)


def test_every_command_keeps_its_flags(expected, succeeding):
    """This release has every flag of the earlier ones."""
    assert len(expected["flags"]) == 12
    for name, flags in expected["flags"].items():
        assert set(flags) <= set(observations.flags(succeeding(name, "--help").out)), name
