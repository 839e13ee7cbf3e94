import errno
import io
import json
import os
import signal
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    class_files,
    convert,
    encoded,
    finish,
    jpeg,
    kaggle_files,
    labels_of,
    picture,
    spawn,
    wait_for,
    write_tree,
)
from PIL import Image

from dogs_cats import UserError
from dogs_cats.convert import duplicates
from dogs_cats.data import images, likeness, records
from dogs_cats.evaluation import splits


def test_records_read_with_plain_tf_data_and_slims_keys(tmp_path, command):
    files = kaggle_files(600, 5)
    assert (
        command("convert", write_tree(tmp_path / "in", files), "--out", tmp_path / "out").status
        == 0
    )
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["classes"], manifest["skipped"]) == (
        5,
        ["cat", "dog"],
        [],
    )
    assert {name: s["count"] for name, s in manifest["splits"].items()} == {
        "train": 540,
        "validation": 60,
        "test": 5,
    }
    assert (tmp_path / "out" / "train-00002-of-00003.tfrecord").exists()

    keys = dict.fromkeys(("encoded", "format", "filename", "class/text"), tf.string)
    keys |= dict.fromkeys(("height", "width", "class/label"), tf.int64)
    features = {f"image/{key}": tf.io.FixedLenFeature((), kind) for key, kind in keys.items()}
    shards = sorted(map(str, (tmp_path / "out").glob("*.tfrecord")))
    parsed = tf.io.parse_example(next(iter(tf.data.TFRecordDataset(shards).batch(999))), features)
    read = list(zip(*(parsed[key].numpy() for key in features), strict=True))
    assert len(read) == len(files)
    for data, kind, name, text, height, width, label in read:
        assert (data, kind, height, width) == (files[name.decode()], b"jpeg", 32, 40)
        assert (text, label) == {b"cat": (b"cat", 0), b"dog": (b"dog", 1)}.get(name[6:9], (b"", -1))


def test_the_split_is_stratified_seeded_and_shuffled(tmp_path):
    source = write_tree(tmp_path, class_files("a", count=80) | class_files("b", count=20))
    first, other = convert(source), convert(source, split_seed=1)
    assert Counter(labels_of(first, "validation").values()) == {"a": 8, "b": 2}
    assert set(first.splits["validation"].names) != set(other.splits["validation"].names)
    assert np.count_nonzero(np.diff(first.splits["train"].labels)) > 15


def test_max_images_takes_a_stratified_sample(tmp_path):
    files = class_files("train/a", count=60) | class_files("train/b", "test", count=30)
    sample = convert(write_tree(tmp_path, files), max_images=15)
    assert Counter(labels_of(sample).values()) == {"a": 10, "b": 5}
    assert set(sample.splits["test"].names) == {f"test/{n}.jpg" for n in range(15)}


def test_folds_hold_every_image_out_once(tmp_path):
    files = class_files("a", "b", count=9)
    write_tree(tmp_path, files)
    held_out = [convert(tmp_path, fold=n, folds=3).splits["validation"].names for n in range(3)]
    assert sorted(name for names in held_out for name in names) == sorted(files)


def test_records_are_reused_until_the_source_changes_or_they_are_damaged(tmp_path, capsys):
    first = convert(write_tree(tmp_path, class_files("a", "b")))
    assert convert(tmp_path).folder == first.folder
    assert "Reusing" in capsys.readouterr().err
    os.truncate(first.splits["train"].files[0], 100)
    assert len(convert(tmp_path).splits["train"]) == 8
    assert "damaged" in capsys.readouterr().err
    write_tree(tmp_path, {"a/0.jpg": jpeg("other")})
    assert convert(tmp_path).images({"a/0.jpg"}) == {"a/0.jpg": jpeg("other")}


def test_unreadable_images_are_listed_up_to_a_limit(tmp_path):
    write_tree(tmp_path, class_files("a", "b", count=10) | {"a/empty.jpg": b""})
    assert convert(tmp_path).manifest.skipped == [
        {"file": "a/empty.jpg", "reason": "empty file", "split": "train"}
    ]
    write_tree(tmp_path, {"lost/1.jpg": b"text"})
    with pytest.raises(UserError, match=r"2 of 22 train images.*max_skipped_fraction"):
        convert(tmp_path)
    lenient = convert(tmp_path, max_skipped_fraction=0.2)
    assert lenient.classes == ("a", "b")
    assert any("class lost has no readable" in note for note in lenient.manifest.warnings)


def test_copies_never_straddle_a_split_and_are_listed(tmp_path):
    files = {}
    for n in range(20):
        photo, folder = picture(n, (400, 300)), "ab"[n % 2]
        files[f"{folder}/{n}.jpg"] = files[f"{folder}/{n} copy.jpg"] = encoded(photo, quality=95)
        files[f"{folder}/{n} saved.jpg"] = encoded(photo, quality=40)
        files[f"{'b' if n == 0 else folder}/{n} small.png"] = encoded(
            photo.resize((133, 100)), "png"
        )
    found = convert(write_tree(tmp_path, files), validation_fraction=0.3)

    def photo_numbers(names):
        return {name[2:].replace(".", " ").split()[0] for name in names}

    assert len(found.splits["validation"]) >= 16
    assert not photo_numbers(found.splits["train"].names) & photo_numbers(
        found.splits["validation"].names
    )
    assert [(len(names), len(photo_numbers(names))) for names in found.manifest.duplicates] == [
        (4, 1)
    ] * 20
    assert any("labels differ" in note for note in found.manifest.warnings)
    train = found.splits["train"]
    folds = splits.folds(train.names, train.labels.tolist(), found.groups("train"), 5, 0)
    assert len(set(zip(found.groups("train"), folds, strict=True))) == len(train) / 4


def test_real_photos_match_their_copies_and_not_each_other(photos):
    originals = [
        path.read_bytes() for path in sorted((photos / "redux" / "train").glob("cat.*"))[:300]
    ]
    copies = []
    for n, data in enumerate(originals):
        image = Image.open(io.BytesIO(data))
        shrink = (1, 2, 3)[n % 3]
        copies.append(
            encoded(image.resize((image.width // shrink, image.height // shrink)), quality=60)
        )
    signatures = [likeness.signature(images.clean(data).thumbnail) for data in originals + copies]
    table = np.array(list(map(list, signatures)), np.uint8)
    same, alike, _ = duplicates.groups(originals + copies, table, ["cat"] * 600)
    assert same == alike == list(range(300)) * 2


def test_pictures_that_all_look_alike_still_get_a_validation_split(tmp_path):
    noise = np.random.default_rng(0).integers(0, 9, (40, 32, 40, 3), np.uint8)
    files = {
        f"{'ab'[n % 2]}/{n}.png": encoded(
            Image.fromarray(np.asarray(picture(n % 2)) // 2 + noise[n]), "png"
        )
        for n in range(40)
    }
    assert len(convert(write_tree(tmp_path, files)).splits["validation"]) == 4


def test_validation_images_that_are_all_training_images_are_refused(tmp_path):
    files = class_files("train/a", "train/b") | {
        "val/a/x.jpg": jpeg("train/a0"),
        "val/b/y.jpg": jpeg("train/b1"),
    }
    with pytest.raises(UserError, match="All 2 validation images are the same"):
        convert(write_tree(tmp_path, files))
    assert (
        len(convert(write_tree(tmp_path, {"val/b/z.jpg": jpeg("new")})).splits["validation"]) == 3
    )


def test_a_full_disk_leaves_the_old_records_and_nothing_else(tmp_path, command, monkeypatch):
    source, out = write_tree(tmp_path / "in", class_files("a", "b")), tmp_path / "out"
    command("convert", source, "--out", out)
    before = {path: path.read_bytes() for path in out.iterdir()}

    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_space)
    result = command("convert", source, "data.split_seed=1", "--out", out)
    assert (result.status, "disk is full" in result.err) == (2, True)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    assert sorted(tmp_path.iterdir()) == [source, out]


def test_a_folder_of_other_files_is_never_replaced(tmp_path, command):
    write_tree(tmp_path, class_files("in/a", "in/b") | {"out/notes.txt": "mine"})
    assert command("convert", tmp_path / "in", "--out", tmp_path / "out").status == 2
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"


@pytest.mark.long
def test_a_killed_conversion_leaves_nothing_that_looks_finished(tmp_path, command):
    data, out = encoded(picture(0, (900, 900))), tmp_path / "out"
    source = write_tree(
        tmp_path / "in", {f"{'ab'[n % 2]}/{n}.jpg": data + bytes(n) for n in range(800)}
    )
    process = spawn("convert", source, "--out", out)
    wait_for(lambda: list(tmp_path.glob(".out*/train-*")), process)
    process.send_signal(signal.SIGKILL)
    assert finish(process).status == -signal.SIGKILL
    assert not out.exists()
    assert command("convert", source, "--out", out).status == 0
    assert sorted(tmp_path.iterdir()) == [source, out]
    assert len(labels_of(records.open_records(out))) == 800


def test_records_of_a_later_format_are_refused(tmp_path):
    path = convert(write_tree(tmp_path, class_files("a", "b"))).folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match=r"format_version 99.*Upgrade"):
        convert(path.parent)
