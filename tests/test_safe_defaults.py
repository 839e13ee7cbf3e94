"""With default settings, nothing is overwritten, out of date or silently wrong."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    cartoon,
    class_files,
    convert,
    encoded,
    jpeg,
    kaggle_files,
    labels_of,
    rows,
    summary,
    write_tree,
)

from dogs_cats import UserError
from dogs_cats.inference.sorting import Sorter
from dogs_cats.kaggle import client
from dogs_cats.models.openvino.frozen import Frozen

QUICK_HEAD = "phases=[{train: head, image_size: 16, frozen_precision: float32, c_values: [10]}]"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fit(train):
    """Trains a head on the folder `in`, into `run`."""
    return lambda *words: train("data.source=in", QUICK_HEAD, *words)


def sample(count, heading="id,label"):
    return f"{heading}\n" + "".join(f"{n},0.5\n" for n in range(count, 0, -1))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.long
def test_an_output_replaces_an_earlier_output_but_never_an_input(fit, command):
    write_tree(Path("in"), kaggle_files() | {"sample_submission.csv": sample(12)})
    write_tree(Path(), {"fixes.csv": "file,label\ntrain/cat.0.jpg,cat\n", "new/1.jpg": jpeg(1)})
    Path("link.csv").symlink_to("in/sample_submission.csv")
    fit("data.corrections=fixes.csv")
    before = contents(".")
    inputs = ("in/train/cat.1.jpg", "in/sample_submission.csv", "link.csv", "fixes.csv")
    for out in (*inputs, "run/model.safetensors", "run/config.yaml", os.devnull):
        for words in ("predict run new", "submit run", "export run --format litert"):
            result = command(*words.split(), "--out", out)
            assert (result.status, "is not replaced" in result.err) == (2, True), (words, out)
    for out in inputs:
        assert command("inspect", "in", "data.corrections=fixes.csv", "--sheet", out).status == 2
    assert command("predict", "run", "new", "--out", "new/1.jpg").status == 2
    assert contents(".") == before

    assert command("submit", "run", "--out", "run/submission.csv").status == 0
    for out in (Path("p.csv"), Path("new/p.csv")):
        assert command("predict", "run", "new", "--out", out).status == 0
        out.chmod(0o600)
        assert command("predict", "run", "new", "--out", out).status == 0
        assert out.stat().st_mode & 0o777 == 0o600
    Path("new/p.csv").write_text("file,label,cat,dog\nnew/1.jpg,corrected by hand\n")
    assert command("predict", "run", "new", "--out", "new/p.csv").status == 2


@pytest.mark.long
def test_an_output_never_replaces_what_another_command_reads(fit, command):
    write_tree(Path("in"), kaggle_files())
    fit()
    shutil.copytree("run", "other")
    command("convert", "in", "--out", "records")
    theirs = {
        "in-labels.csv": "file,label,decision\n1.jpg,cat,labelled\n",
        "resaved.csv": '\ufeff"file";"label";"decision"\r\n',
        "settings.txt": "# mine\nseed: 3\n",
    }
    write_tree(Path(), theirs)
    before = contents(".")
    commands = ("predict run in/test --out", "submit run --out", "inspect in --sheet")
    of_runs = ("other/model.safetensors", "other/submission.csv", "other/checkpoints/new")
    for out in (*theirs, *of_runs, "records/manifest.json"):
        for words in (*commands, "export run --format litert --out"):
            assert "is not replaced" in command(*words.split(), out).err, (words, out)
    assert "belongs to the run" in command(*commands[0].split(), "run/submission.csv").err
    assert contents(".") == before
    for words in commands:  # each replaces the output of the one before
        assert command(*words.split(), "other/output").status == 0


@pytest.mark.parametrize("words", ["URL", "doctor URL"])
def test_a_usage_error_does_not_repeat_a_secret(words, command):
    url = "http://me:hunter2@127.0.0.1/a?sig=hunter2"
    result = command(*words.replace("URL", url).split())
    assert (result.status, "127.0.0.1" in result.err, "hunter2" in result.err) == (2, True, False)


@pytest.mark.long
def test_a_finished_run_is_not_given_for_changed_weights(fit):
    write_tree(Path("in"), kaggle_files())
    fit("model_dir=start")
    fit("model.weights=start")
    assert "already finished" in fit("model.weights=start").err
    fit("model_dir=start", "seed=5", "--restart")
    assert "changed after" in fit("model.weights=start").err
    assert fit("model.weights=start", "--restart").status == 0
    shutil.rmtree("start")
    assert "already finished" in fit(f"model.weights={Path('start').absolute()}").err


@pytest.mark.long
def test_a_finished_run_follows_its_source(fit, command):
    source = write_tree(Path("in"), kaggle_files())
    fit()
    model = Path("run/model.safetensors").read_bytes()
    write_tree(source, {"sample_submission.csv": sample(12, "image,is_cat")})
    first = rows("run/submission.csv")
    assert "already finished" not in fit().err and "already finished" in fit().err
    assert rows("run/submission.csv")[0] == ["image", "is_cat"]
    assert float(rows("run/submission.csv")[-1][1]) == pytest.approx(1 - float(first[1][1]), 1e-4)
    assert Path("run/model.safetensors").read_bytes() == model

    swapped = {"test/1.jpg": jpeg("2.jpg"), "test/13.jpg": jpeg("3.jpg")}
    write_tree(source, swapped | {"sample_submission.csv": sample(13)})
    assert command("submit", "run", "--out", "s.csv").status == 0
    submitted = dict(rows("s.csv"))
    assert (submitted["1"], submitted["13"]) == (first[2][1], first[3][1]) != (first[1][1],) * 2

    write_tree(source, {f"train/cat.{n}.jpg": b"damaged" for n in range(5)})
    broken = fit()
    assert (broken.status, "are unreadable" in broken.err) == (2, True)
    shutil.rmtree(source)
    assert "already finished" in fit().err
    assert "is gone" in command("submit", "run", "--out", "s.csv").err


def test_an_edit_that_keeps_size_and_time_is_noticed():
    table = "file,label\n" + "".join(f"{n}.jpg,{'ab'[n % 2]}\n" for n in range(10))
    source = write_tree(Path("in"), class_files(".", count=10) | {"labels.csv": table})
    assert labels_of(convert(source))["0.jpg"] == "a"
    before = (source / "labels.csv").stat()
    write_tree(source, {"labels.csv": table.replace("0.jpg,a", "0.jpg,b")})
    os.utime(source / "labels.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert labels_of(convert(source))["0.jpg"] == "b"


@pytest.mark.long
def test_our_own_records_take_a_split_and_keep_their_sample(fit, command):
    files = class_files("train/cancer", "train/normal", count=10)
    files |= {f"test/{n}.jpg": jpeg(n) for n in range(1, 25)} | {"test/25.jpg": b""}
    write_tree(Path("photos"), files | {"sample_submission.csv": sample(25, "id,target")})
    command("convert", "photos", "data.validation_fraction=0", "--out", "in")
    assert len(convert("in", validation_fraction=0.3).splits["validation"]) == 6
    folds = ("data.fold=all", "data.folds=2")
    assert "data.classes=[normal,cancer]" in fit(*folds).err and not Path("run").exists()
    assert "is for the class cancer" in fit(*folds, "data.classes=[normal,cancer]").err
    assert [row[0] for row in rows("run/submission.csv")] == ["id", *map(str, range(25, 0, -1))]


def test_features_that_are_not_finite_stop_the_run_and_are_not_cached(fit, monkeypatch, cache):
    write_tree(Path("in"), kaggle_files())
    with monkeypatch.context() as patch:
        patch.setattr(Frozen, "network", lambda *_: lambda _: [np.full((1, 64), np.nan)])
        patch.setattr(Frozen, "fault", lambda *_: None)
        result = fit()
    assert (result.status, "not finite" in result.err) == (2, True)
    assert not contents(cache / "features") and not Path("run/submission.csv").exists()
    assert fit().status == 0 and np.isfinite(summary(Path("run"))["headline"]["log_loss"])


def test_predict_fails_if_most_files_are_unreadable(trained, command):
    files = {"0.jpg": encoded(cartoon(0, 0)), "1.jpg": b"", "2.dcm": bytes(128) + b"DICM"}
    result = command("predict", trained, write_tree(Path("in"), files), "--out", "p.csv")
    assert (result.status, "Only 1 of the 3 files" in result.err) == (2, True)
    assert not Path("p.csv").exists()


def test_sorting_never_leaves_an_image_under_two_answers():
    Sorter(Path("sorted"), ["a", "b"]).add("1.jpg", b"photo", ["a"], "")
    with pytest.raises(UserError, match="already there"):
        Sorter(Path("sorted"), ["a", "b"]).add("1.jpg", b"photo", ["b"], "")
    assert list(contents("sorted")) == [Path("sorted/a/1.jpg")]


def test_only_a_redux_run_is_uploaded_to_redux_by_default(fit, command, monkeypatch):
    sent = []
    monkeypatch.setattr(client, "upload", lambda path, where, text: sent.append(where))
    upload = ("submit", "run", "--out", "s.csv", "--upload")
    write_tree(Path("in"), kaggle_files())
    fit()
    assert "--competition" in command(*upload).err and not sent
    command(*upload, "--competition", "mine")
    write_tree(Path("in"), {"sample_submission.csv": sample(12)})
    command(*upload)
    assert sent == ["mine", "dogs-vs-cats-redux-kernels-edition"]


def test_a_small_sample_keeps_every_class_in_every_split():
    folders = [f"{split}/{name}" for split in ("train", "test") for name in "abcdef"]
    found = convert(write_tree(Path("in"), class_files(*folders)), max_images=4)
    assert set(labels_of(found).values()) == set(labels_of(found, "test").values()) == set("abcdef")


def test_a_small_sample_keeps_a_label_that_is_never_an_images_rarest():
    tags = ["a"] * 8 + ["b"] * 8 + ["a|c|d", "d", "b|c", "d", "c|e"]
    table = "".join(
        json.dumps({"file": f"{n}.jpg", "labels": t.split("|")}) + "\n" for n, t in enumerate(tags)
    )
    source = write_tree(Path("in"), class_files(".", count=21) | {"labels.jsonl": table})
    assert convert(source, max_images=2).classes == tuple("abcde")
