"""`inspect` refuses what `train` would, and nothing else, whatever the kind of source."""

import json

import pytest
from helpers import jpeg, write_tfrecord, write_tree


def with_labels(folder, labels):
    rows = "".join(f"p{n}.jpg,{label}\n" for n, label in enumerate(labels))
    photos = {f"p{n}.jpg": jpeg(n) for n in range(len(labels))}
    return write_tree(folder, photos | {"t.csv": f"file,label\n{rows}"})


@pytest.fixture(params=["images", "TFRecords", "our records"])
def source(request, tmp_path, command):
    if request.param == "TFRecords":
        path = tmp_path / "train.tfrecord"
        labels = [{"label": n % 2, "image/class/text": ("oak", "yew")[n % 2]} for n in range(12)]
        write_tfrecord(path, [{"image": jpeg(n), **own} for n, own in enumerate(labels)])
        return path
    images = with_labels(tmp_path / "images", ["oak", "yew"] * 6)
    if request.param == "images":
        return images
    assert command("convert", images, "--out", tmp_path / "records").status == 0
    return tmp_path / "records"


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("data.rename={yew: oak}", "only one class"),
        ("data.target=grade", "no known order"),
        ("data.corrections=missing.csv", "missing.csv"),
    ],
)
def test_inspect_refuses_what_train_would(source, setting, problem, command):
    assert command("inspect", source).status == 0
    refused = command("inspect", source, setting)
    assert refused.status == 2 and problem in refused.err


@pytest.mark.parametrize(
    ("labels", "settings"),
    [(["a|b", "a", "b"] * 4, []), ([n + 0.5 for n in range(12)], ["data.target=number"])],
    ids=["several labels", "numbers"],
)
def test_inspect_takes_our_records_of_any_target(labels, settings, tmp_path, command):
    images, records = with_labels(tmp_path / "images", labels), tmp_path / "records"
    assert command("convert", images, "--out", records, *settings).status == 0
    before, after = (
        json.loads(command("inspect", each, "--json", *settings).out) for each in (images, records)
    )
    assert after["problems"] == []
    for key in ("count", "class_counts", "label_range"):
        assert after[key] == before[key]


def test_unlabelled_photos_are_listed_as_train_lists_them(command, tmp_path):
    files = {f"{n}.jpg": jpeg(n) for n in range(9)}
    lines = [f"{n}.jpg,{('cat', 'dog')[n % 2]}" for n in range(8)]
    table = "\n".join(["file,label", *lines, "8.jpg,", "gone.jpg,cat"])
    shown = command("inspect", write_tree(tmp_path / "pets", files | {"labels.csv": table})).out
    assert "Left out:\n  gone.jpg labels.csv, line 11 names no existing file\n\n" in shown
    assert "not learned unless by distill_from:\n  8.jpg has no label in labels.csv\n\n" in shown
