"""`held_out.csv` holds the answers that the scores rest on, and the columns that go unused are named."""

import csv
import json
import shutil

import numpy as np
import pytest
from helpers import HEAD, cartoon, encoded, jpeg, rows, striped_source, summary, write_tree
from sklearn import metrics

from dogs_cats.training.heads import cross_validation

GROUPED = "data.group_column=patient"


def answers(run, split=None):
    """The rows; or those of one split, as the summary names it."""
    with (run / "held_out.csv").open() as file:
        found = list(csv.DictReader(file))
    if split in ("cross_validation", "out_of_fold"):
        return [row for row in found if row["fold"].isdecimal()]
    return [row for row in found if split in (None, row["fold"])]


def column(found, key):
    return [row[key] for row in found]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    files = {f"{n}.jpg": jpeg(n) for n in range(60)}
    lines = (
        f"{n}.jpg,{('cat', 'dog')[n // 2 % 2]},p{n // 2},{n % 7},{n % 4},{n * 1.5 - 20},\n"
        for n in range(60)
    )
    table = "file,label,patient,age,stage,weight,blank\n" + "".join(lines)
    return write_tree(tmp_path_factory.mktemp("pets"), files | {"labels.csv": table})


@pytest.mark.parametrize("setting", ["metric=f1", "data.fold=all"])
def test_each_photo_is_there_once_and_gives_the_headline(setting, source, train, tmp_path):
    train(f"data.source={source}", HEAD, GROUPED, "data.folds=2", setting)
    run = tmp_path / "run"
    found, lead = answers(run), summary(run)["headline"]
    assert list(found[0]) == ["file", "group", "fold", "truth", "label", "cat", "dog"]
    assert sorted((row["file"], row["truth"], row["group"]) for row in found) == sorted(
        tuple(row[:3]) for row in rows(source / "labels.csv")[1:]
    )
    assert len({(row["group"], row["fold"]) for row in found}) == 30
    own = answers(run, lead["split"])
    truth, dog = column(own, "truth"), np.array(column(own, "dog"), float)
    assert len(own) == lead["count"]
    assert metrics.accuracy_score(truth, column(own, "label")) == pytest.approx(lead["accuracy"])
    assert metrics.log_loss(truth, dog) == pytest.approx(lead["log_loss"], rel=1e-4)
    for fold in run.glob("fold-*"):
        held_out = column(answers(fold, "validation"), "file")
        assert column(answers(run, fold.name[-1]), "file") == held_out


@pytest.mark.long
@pytest.mark.parametrize("fold", ["null", "all"])
def test_answers_for_groups_have_a_row_for_each_group(fold, source, train, tmp_path):
    settings = ("data.answer_per=group", f"data.fold={fold}", "data.folds=2")
    assert train(f"data.source={source}", HEAD, GROUPED, *settings).status == 0
    found, lead = answers(tmp_path / "run"), summary(tmp_path / "run")["headline"]
    assert sorted(column(found, "group")) == sorted(f"p{n}" for n in range(30))
    assert all(row["group"] == f"p{int(row['file'][:-4]) // 2}" for row in found)
    own = answers(tmp_path / "run", lead["split"])
    loss = metrics.log_loss(column(own, "truth"), np.array(column(own, "dog"), float))
    assert (len(own), loss) == (lead["count"], pytest.approx(lead["log_loss"], rel=1e-4))


@pytest.mark.long
def test_the_folds_are_those_that_the_head_was_fitted_by(source, train, tmp_path, monkeypatch):
    solve, used = cross_validation.solve, []

    def watched(features, labels, folds, *others, **options):
        used.append(folds)
        return solve(features, labels, folds, *others, **options)

    monkeypatch.setattr(cross_validation, "solve", watched)
    train(f"data.source={source}", HEAD, GROUPED, "phases.0.folds=3", "seed=7")
    with np.load(tmp_path / "run" / "held_out.npz") as saved:
        names = saved["names"][~saved["is_validation"]].tolist()
    found = answers(tmp_path / "run", "cross_validation")
    assert {row["file"]: int(row["fold"]) for row in found} == dict(
        zip(names, used[-1], strict=True)
    )


@pytest.mark.long
@pytest.mark.parametrize(("target", "label"), [("number", "weight"), ("grade", "stage")])
def test_numbers_and_grades_are_written_as_predict_writes_them(
    target, label, source, train, command, tmp_path
):
    settings = (f"data.target={target}", f"data.label_column={label}", "metric=mae")
    assert train(f"data.source={source}", HEAD, GROUPED, *settings).status == 0
    run = tmp_path / "run"
    lead = summary(run)["headline"]
    own = answers(run, lead["split"])
    truth, answered = (np.array(column(own, key), float) for key in ("truth", "label"))
    assert abs(truth - answered).mean() == pytest.approx(lead["mae"], rel=1e-4)
    held_out = answers(run, "validation")[0]
    heading, row = csv.reader(command("predict", run, source / held_out["file"]).out.splitlines())
    assert list(held_out)[4:] == heading[1:]
    written = np.array(list(held_out.values())[4:], float)
    assert written == pytest.approx(np.array(row[1:], float), rel=1e-2)


def test_several_labels_give_the_headline(train, tmp_path):
    train(f"data.source={striped_source(tmp_path / 'stripes', 60)}", HEAD)
    lead = summary(tmp_path / "run")["headline"]
    own = answers(tmp_path / "run", lead["split"])
    truth, answered = (
        [[name in row[key].split("|") for name in ("blue", "green", "red")] for row in own]
        for key in ("truth", "label")
    )
    assert metrics.f1_score(truth, answered, average="macro") == pytest.approx(lead["f1"])


def test_a_test_photo_that_copies_a_training_photo_has_no_row(train, tmp_path):
    files = {
        f"{'train' if n < 40 else 'test'}/{('cat', 'dog')[n % 2]}/{n}.jpg": encoded(
            cartoon(n % 2, n)
        )
        for n in range(60)
    }
    files["test/cat/copy.jpg"] = files["train/cat/0.jpg"]
    train(f"data.source={write_tree(tmp_path / 'pets', files)}", HEAD)
    tested = column(answers(tmp_path / "run", "test"), "file")
    assert len(tested) == summary(tmp_path / "run")["test"]["count"] >= 15
    assert "test/cat/copy.jpg" not in tested


def test_a_run_that_never_had_the_table_stays_finished(train, tmp_path):
    train(HEAD)
    run = tmp_path / "run"
    (run / "held_out.csv").unlink()
    saved = summary(run)
    saved["files"].remove("held_out.csv")
    (run / "summary.json").write_text(json.dumps(saved))
    assert "already finished" in train(HEAD).err


def test_its_answers_are_never_read_as_labels(train, command, tmp_path):
    files = {f"{('cat', 'dog')[n % 2]}/{n}.jpg": encoded(cartoon(n % 2, n)) for n in range(30)}
    pets = write_tree(tmp_path / "pets", files)
    train(f"data.source={pets}", HEAD)
    copy = shutil.copy(tmp_path / "run" / "held_out.csv", pets / "answers.csv")
    assert "Labels: the paths" in "".join(command("inspect", pets)[1:])
    refused = train(f"data.source={pets}", HEAD, f"data.corrections={copy}", "--restart")
    assert refused.status == 2 and "model's answers" in refused.err


@pytest.mark.long
@pytest.mark.parametrize("table", ["", "labels.csv"])
def test_unused_columns_are_named_when_the_records_are_reused_too(table, source, train, tmp_path):
    for name in ("first", "second"):
        said = train(f"data.source={source / table}", HEAD, f"model_dir={tmp_path / name}").err
        assert "Columns not used: age, stage, weight." in said
    assert "Reusing the records" in said


def test_evaluate_does_not_repeat_the_advice_on_unused_columns(source, train, command, tmp_path):
    assert "Columns not used" in train(f"data.source={source}", HEAD).err
    files = {f"{n}.jpg": jpeg(n) for n in range(100, 112)}
    table = "file,label,age\n" + "".join(
        f"{n}.jpg,{('cat', 'dog')[n % 2]},3\n" for n in range(100, 112)
    )
    new = write_tree(tmp_path / "new", files | {"labels.csv": table})
    scored = command("evaluate", tmp_path / "run", new)
    assert scored.status == 0 and "Labels: column label" in scored.err
    assert "Columns not used" not in scored.err


@pytest.mark.long
def test_unused_columns_of_parquet_files_are_named(command, tmp_path):
    import pyarrow
    from pyarrow import parquet

    table = {
        "image": [{"bytes": jpeg(n), "path": f"{n}.jpg"} for n in range(12)],
        "label": ["cat", "dog"] * 6,
        "patient_id": [f"p{n % 6}" for n in range(12)],
        "age": list(range(12)),
    }
    parquet.write_table(pyarrow.table(table), tmp_path / "train.parquet")
    said = command("convert", tmp_path / "train.parquet", "--out", tmp_path / "records").err
    assert "Columns not used: age." in said
