"""`data.fold=all`: every fold in one command, and one folder that is a run."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from clouds import only
from helpers import (
    HEAD,
    cartoon,
    class_files,
    encoded,
    jpeg,
    rows,
    striped_source,
    stripes,
    summary,
    tiny_config,
    write_tree,
)
from sklearn.metrics import log_loss

from dogs_cats import Hook, Stopped, UserError, load_run, train_and_evaluate
from dogs_cats.config import Data
from dogs_cats.convert import store
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.storage.uploader import in_safe_order

TWO = ("data.fold=all", "data.folds=2")
QUICK_HEAD = "phases=[{train: head, image_size: 24, frozen_precision: float32, c_values: [10]}]"
LABELLED = {f"train/{('cat', 'dog')[n % 2]}.{n}.jpg": cartoon(n % 2, n) for n in range(60)}
TESTS = [cartoon(n % 2, 100 + n) for n in range(8)]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    pictures = LABELLED | {f"test/{n}.jpg": picture for n, picture in enumerate(TESTS)}
    files = {name: encoded(picture) for name, picture in pictures.items()}
    return write_tree(tmp_path_factory.mktemp("drawings"), files)


@pytest.fixture(scope="module")
def settings(source):
    return (f"data.source={source}", QUICK_HEAD, "data.fold=all", "data.folds=3")


@pytest.fixture(scope="module")
def folded(settings, tmp_path_factory):
    """Tests must not change it."""
    folder = tmp_path_factory.mktemp("folded") / "run"
    train_and_evaluate(tiny_config(folder, *settings))
    return folder


def test_each_image_is_scored_by_the_one_model_that_held_it_out(folded, source):
    names, predicted = [], []
    for number in range(3):
        fold = folded / f"fold-{number}"
        held_out = HeldOut.load(fold / "held_out.npz")
        names += (own := held_out.names[held_out.is_validation].tolist())
        predicted += load_run(fold).predict([source / name for name in own]).tolist()
        assert summary(fold)["images"]["train"] == 60 - len(own)
    assert sorted(names) == sorted(LABELLED)
    wanted = pytest.approx(log_loss(["dog" in name for name in names], predicted), rel=1e-4)
    found = summary(folded)
    assert (found["headline"]["split"], found["headline"]["log_loss"]) == ("out_of_fold", wanted)
    assert found["out_of_fold"]["log_loss"] == load_run(folded).evaluate().log_loss == wanted
    assert len(rows(folded / "suspects.csv")) == 61
    assert "fold-2" in (folded / "report.html").read_text()
    versions = [json.loads(path.read_text())["format_version"] for path in folded.rglob("run.json")]
    assert versions == [5] * 4


@pytest.mark.long
def test_a_fold_trains_on_the_shards_that_converting_it_would_write(source, cache, monkeypatch):
    monkeypatch.setattr("dogs_cats.data.records.IMAGES_PER_SHARD", 16)
    data = Data(source=source, fold=1, folds=3)
    rows_of_whole, converted = store.training_records(data), store.prepare_records(data)
    assert rows_of_whole.digest == converted.digest and rows_of_whole.folder != converted.folder
    with rows_of_whole.in_shards("me") as copied:
        ours, theirs = (list(map(Path, r.splits["train"].files)) for r in (copied, converted))
        assert len(ours) == 3 and [p.read_bytes() for p in ours] == [p.read_bytes() for p in theirs]
    assert not ours[0].parent.exists()


def test_the_one_submission_is_the_mean_of_the_folds_log_odds(folded, source, command):
    tests = [source / f"test/{n}.jpg" for n in range(8)]
    each = np.log([load_run(folded / f"fold-{n}").predict(tests) for n in range(3)])
    wanted = 1 / (1 + np.exp(each[..., 0] - each[..., 1]).prod(axis=0) ** (1 / 3))
    assert list(folded.rglob("submission.csv")) == [folded / "submission.csv"]
    submitted = [float(p) for _, p in rows(folded / "submission.csv")[1:]]
    assert submitted == pytest.approx(wanted, abs=1e-5)
    assert load_run(folded).predict(tests)[:, 1] == pytest.approx(wanted, abs=1e-5)
    command("submit", folded, "--out", "again.csv")
    assert rows("again.csv") == rows(folded / "submission.csv")


@pytest.mark.long
def test_the_other_commands_take_the_folder_as_a_run(folded, source, trained, command, train):
    moved = shutil.copytree(folded, "moved")
    assert command("predict", moved, source / "test", "--abstain").out.count("\n") == 9
    assert command("predict", moved, trained, source / "test").out.count("\n") == 9
    assert "Only 0 of these 60 images are new" in command("evaluate", moved, source).err
    assert "on the 60 images that both" in command("compare", moved, folded / "fold-1").out
    exported = command("export", moved, "--format", "savedmodel", "--out", "saved")
    assert "100.0% of the labels are the same" in exported.out
    assert "Its score, which is the run's. Out-of-fold: log loss" in exported.out
    assert "a model for each fold. Name one" in train(f"model.weights={moved}").err


@pytest.mark.long
def test_a_finished_run_says_so_and_a_lost_or_replaced_fold_is_noticed(folded, settings, train):
    run = shutil.copytree(folded, "run")
    again = train(*settings)
    assert "already finished" in again.err and again.out.startswith("Out-of-fold: log loss")
    assert "data.folds: was 3, now 4" in train(*settings, "data.folds=4").err

    shutil.rmtree("run/fold-1")
    shutil.copytree("run/fold-0", "run/fold-1")
    with pytest.raises(UserError, match="fold-1 has changed since"):
        load_run(run)
    assert "data.fold: was 0, now 1" in train(*settings).err
    shutil.rmtree("run/fold-1")
    assert train(*settings).err.count("This fold is already finished") == 2
    assert rows("run/submission.csv") == rows(folded / "submission.csv")


@pytest.mark.long
def test_a_stopped_run_resumes_in_its_fold_to_the_bytes_of_that_fold_alone(
    tmp_path, command, capsys
):
    class Interrupt(Hook):
        def before_training(self, start):
            self.fold = start.config.data.fold

        def after_step(self, step, control):
            if (self.fold, step.step) == (1, 1):
                signal.raise_signal(signal.SIGINT)

    settings = (*TWO, "phases.0.epochs=1")
    train_and_evaluate(tiny_config("alone", *settings, "data.fold=1"))
    with pytest.raises(Stopped):
        train_and_evaluate(tiny_config("run", *settings), [Interrupt()])
    assert "Run its training command again" in command("evaluate", "run").err
    train_and_evaluate(tiny_config("run", *settings))
    said = capsys.readouterr().err
    assert "This fold is already finished" in said and "Resuming from step 1" in said
    for name in ("metrics.jsonl", "model.safetensors"):
        assert (tmp_path / "run/fold-1" / name).read_bytes() == (
            tmp_path / "alone" / name
        ).read_bytes()
    exported = command("export", "run", "--format", "savedmodel", "--out", "saved")
    assert "100.0% of the labels are the same" in exported.out, exported.err


@pytest.mark.long
def test_folds_share_one_conversion_and_a_restart_keeps_every_fold(tmp_path, train, cache):
    source = write_tree(tmp_path / "in", class_files("a", "b", count=6))
    settings = (*TWO, QUICK_HEAD, f"data.source={source}")

    class AddPhoto(Hook):
        def close(self):
            write_tree(source, {"a/new.jpg": jpeg("new")})

    found = train_and_evaluate(tiny_config("run", *settings), [AddPhoto()])
    assert found["out_of_fold"]["count"] == 12 and len(list(cache.glob("records/*"))) == 1
    assert "There were 12 to learn from, and now 13" in train(*settings).err
    assert train(*settings, "--restart").status == 0
    assert summary(tmp_path / "run")["out_of_fold"]["count"] == 13
    assert summary(tmp_path / "run.old-1/fold-0")["validation"]["count"] == 6


@pytest.mark.parametrize(
    ("folders", "setting", "message"),
    [
        (("a", "b"), "data.folds=11", "Use fewer folds"),
        (("a", "b"), "data.fold=every", "should be `all`"),
        (("a", "b"), "model.weights=missing.safetensors", "does not exist"),
        (("train/a", "train/b", "val/a", "val/b"), HEAD, "validation split of its own"),
    ],
)
def test_what_cannot_be_trained_leaves_no_folder(folders, setting, message, train, tmp_path):
    source = write_tree(tmp_path / "in", class_files(*folders))
    result = train(*TWO, f"data.source={source}", setting)
    assert result.status == 2 and message in result.err and not (tmp_path / "run").exists()


@pytest.mark.long
def test_several_labels_get_their_thresholds_from_all_folds(tmp_path):
    source = striped_source(tmp_path / "in")
    # With some labels missing, the best threshold is not one half.
    table = rows(source / "train.csv")
    lines = ([row[0], "0", *row[2:]] if n % 2 else row for n, row in enumerate(table))
    write_tree(source, {"train.csv": "".join(",".join(line) + "\n" for line in lines)})
    found = train_and_evaluate(tiny_config("run", *TWO, QUICK_HEAD, f"data.source={source}"))
    run = load_run("run")
    assert 150 < found["out_of_fold"]["count"] <= 160  # a few with the same stripes look alike
    assert run.evaluate().f1 == found["headline"]["f1"]
    assert found["thresholds"] not in [
        summary(f)["thresholds"] for f in tmp_path.glob("run/fold-*")
    ]
    pictures, truth = zip(*(stripes(1000 + n) for n in range(12)), strict=True)
    answers = [[name in own.labels for name in run.classes] for own in run.classify(pictures)]
    assert np.array_equal(answers, run.predict(pictures) >= found["thresholds"])
    assert np.mean(np.equal(answers, truth)) > 0.9


@only("s3")
def test_folds_in_a_bucket_go_on_from_an_empty_disk(
    cloud, folded, settings, train, monkeypatch, tmp_path
):
    class StopInLastFold(Hook):
        def before_training(self, start):
            if start.config.data.fold == 2:
                raise Stopped(signal.SIGTERM)

    with pytest.raises(Stopped):
        train_and_evaluate(tiny_config(f"{cloud.url}/run", *settings), [StopInLastFold()])
    monkeypatch.setenv("DOGS_CATS_CACHE", str(tmp_path / "new machine"))
    resumed = train(*settings, f"model_dir={cloud.url}/run")
    assert resumed.err.count("This fold is already finished") == 2
    assert cloud.folder("run").read("submission.csv") == (folded / "submission.csv").read_bytes()
    written = [
        subject for method, subject in cloud.seen if method == "PUT" and "lock" not in subject
    ]
    assert written[-1].endswith("/run/summary.json")
    assert np.array_equal(
        load_run(f"{cloud.url}/run").predict(TESTS), load_run(folded).predict(TESTS)
    )


def test_a_folds_files_go_to_a_bucket_in_the_order_that_any_runs_do():
    own = [
        "run.json",
        "config.yaml",
        "checkpoints/2",
        "checkpoints/1",
        "model.safetensors",
        "summary.json",
    ]
    order = ["run.json", *(f"fold-{n}/{name}" for n in (0, 1) for name in own), "summary.json"]
    assert in_safe_order(set(order)) == order
