import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import (
    HEAD,
    cartoon,
    class_files,
    encoded,
    finish,
    kaggle_files,
    metrics,
    rows,
    spawn,
    summary,
    write_tfrecord,
    write_tree,
    zipped,
)
from sklearn.metrics import log_loss

from dogs_cats.evaluation.held_out import HeldOut


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def from_trained(train, trained):
    """Fits a head on the features of a network that knows the drawings."""
    return lambda *words: train(
        f"model.weights={trained}", "phases=[{train: head, image_size: 32}]", *words
    )


def drawings(count):
    return {
        f"train/{('cat', 'dog')[n % 2]}.{n}.jpg": encoded(cartoon(n % 2, n)) for n in range(count)
    }


def test_the_demo_learns_quietly_and_leaves_the_promised_files(run, cache):
    result = finish(spawn("--config", "demo", f"model_dir={run}", module="dogs_cats.train"))
    assert result.status == 0
    assert "drawn" in result.err
    assert not re.search(r"^[IWEF]\d{4} |WARNING|\.cc:|\x1b|\r", result.err, re.MULTILINE)
    assert (
        re.match(r"Validation: log loss 0\.\d+, accuracy", result.out)
        and str(run / "submission.csv") in result.out
    )
    found = summary(run)
    assert found["validation"]["accuracy"] >= 0.95
    assert {"format_version", "steps", "versions", "device", "seconds"} <= set(found)
    assert {"step", "loss", "learning_rate", "batch_size"} <= set(metrics(run)[0])
    assert found["validation"]["log_loss"] == min(
        e["validation"]["log_loss"] for e in metrics(run, "validation")
    )
    assert {"config.yaml", "checkpoints", "report.html", "suspects.csv"} <= {
        path.name for path in run.iterdir()
    }
    right = [(float(p) > 0.5) == (int(key) % 2 == 0) for key, p in rows(run / "submission.csv")[1:]]
    assert len(right) == 300 and np.mean(right) >= 0.95


@pytest.mark.long
def test_the_main_job_scores_well_on_real_photos(photos, command, run, tmp_path):
    def part(names):
        return zipped({name: (photos / "redux" / name).read_bytes() for name in names})

    train = part(f"train/{animal}.{n}.jpg" for animal in ("cat", "dog") for n in range(1, 101))
    download = zipped(
        {"train.zip": train, "test.zip": part(f"test/{n}.jpg" for n in range(1, 151))}
    )
    source = write_tree(tmp_path, {"redux.zip": download}) / "redux.zip"
    assert (
        command("train", "--config", "kaggle", f"data.source={source}", f"model_dir={run}").status
        == 0
    )
    answers = [int(label) for _, label in rows(photos / "answers.csv")[1:151]]
    predicted = np.array([float(label) for _, label in rows(run / "submission.csv")[1:]])
    assert log_loss(answers, predicted) < 0.08  # 200 photos to learn from
    assert np.mean((predicted > 0.5) == answers) >= 0.98


@pytest.mark.slow
def test_a_gradient_phase_from_a_random_head_passes_97_percent_on_real_photos(photos, command, run):
    settings = (
        "model.name=resnet18",
        "phases=[{train: all, epochs: 2, batch_size: 32}]",
        "data.validation_fraction=0.25",
    )
    command(
        "train",
        "--config",
        "kaggle",
        f"data.source={photos}/redux/train",
        f"model_dir={run}",
        *settings,
    )
    print(summary(run)["validation"])
    assert summary(run)["validation"]["accuracy"] > 0.97


@pytest.mark.slow
def test_nine_in_ten_flipped_labels_of_real_photos_are_in_the_top_2_percent(
    photos, command, run, tmp_path
):
    paths = sorted((photos / "redux" / "train").glob("*.jpg"))
    flipped = {
        paths[n].name for n in np.random.default_rng(0).choice(len(paths), len(paths) // 100, False)
    }
    table = "".join(
        f"{path.name},{int(path.name.startswith('dog') != (path.name in flipped))}\n"
        for path in paths
    )
    source = write_tree(tmp_path / "in", {"labels.csv": table})
    (source / "train").symlink_to(photos / "redux" / "train")
    command(
        "train",
        "--config",
        "kaggle",
        f"data.source={source}",
        f"model_dir={run}",
        "model.name=resnet18",
    )
    top = {
        row[0].removeprefix("train/")
        for row in rows(run / "suspects.csv")[1 : 1 + len(paths) // 50]
    }
    print(f"{len(top & flipped)} of {len(flipped)} flipped labels are in the top {len(top)}")
    assert len(top & flipped) >= 0.9 * len(flipped)


@pytest.mark.long
def test_a_gradient_phase_goes_on_from_the_solved_head(from_trained, run):
    from_trained(
        "phases.1={train: all, image_size: 32, epochs: 1, learning_rate: 1e-9, freeze_batch_norm: true}"
    )
    head, gradient = summary(run)["phases"]
    assert gradient["log_loss"] == pytest.approx(head["log_loss"], abs=1e-3)
    assert metrics(run)[0]["loss"] < 0.4


@pytest.mark.long
def test_ids_in_the_order_1_10_100_ids_travel_with_their_images(from_trained, run, tmp_path):
    dogs = np.random.default_rng(0).random(110) < 0.5
    tests = {f"test/{n + 1}.jpg": encoded(cartoon(dog, -n)) for n, dog in enumerate(dogs)}
    template = "id,label\n" + "".join(f"{n + 1},0.5\n" for n in range(110))
    source = write_tree(
        tmp_path / "猫 [1]",
        drawings(60) | tests | {"test/7.jpg": b"", "sample_submission.csv": template},
    )
    assert "class prior: test/7.jpg" in from_trained(f"data.source={source}").err
    heading, *body = rows(run / "submission.csv")
    predicted = np.array([float(p) for _, p in body])
    assert (heading, [key for key, _ in body]) == (
        ["id", "label"],
        [str(n + 1) for n in range(110)],
    )
    assert predicted[6] == 0.5 and 0 < predicted.min() < predicted.max() < 1
    assert np.mean((predicted > 0.5) == dogs) > 0.93

    from_trained(f"data.source={source}", "submission.hard_labels=true")
    assert [label for _, label in rows(run / "submission.csv")[1:]] == [
        str(int(p > 0.5)) for p in predicted
    ]


def test_a_submission_that_would_not_match_the_sample_is_refused_before_training(
    train, run, tmp_path
):
    source = write_tree(
        tmp_path / "in",
        kaggle_files(test=2) | {"sample_submission.csv": "id,label\n1,0\n2,0\n3,0\n"},
    )
    result = train(f"data.source={source}")
    assert result.status == 2 and "1 ids have no test image (3)" in result.err
    assert not run.exists()
    (source / "sample_submission.csv").unlink()
    assert train(f"data.source={source}", HEAD).status == 0


def test_more_classes_get_a_column_each_and_a_labelled_test_split_is_scored(train, run, tmp_path):
    files = class_files("train/=a", "train/b", "train/c") | {
        f"test/b/{n}.jpg": encoded(cartoon(0, n)) for n in range(3)
    }
    result = train(f"data.source={write_tree(tmp_path / 'in', files)}", HEAD)
    heading, *body = rows(run / "submission.csv")
    assert heading == ["id", "'=a", "b", "c"]
    assert summary(run)["test"]["log_loss"] == pytest.approx(
        -np.log([float(row[2]) for row in body]).mean(), rel=1e-4
    )
    assert "no better than the class prior" in result.err
    assert "submission" not in result.err + result.out  # labelled test images are no competition


def test_the_photos_preset_cross_validates_unbalanced_classes_down_to_two_photos(
    command, run, tmp_path
):
    files = class_files("a", count=30) | class_files("b", count=9) | class_files("rare", count=2)
    small = ("model.name=cifar_resnet8", "model.weights=null", "phases.0.image_size=16")
    result = command(
        "train",
        "--config",
        "photos",
        f"data.source={write_tree(tmp_path / 'in', files)}",
        f"model_dir={run}",
        *small,
    )
    assert "to fill 5 folds, so their scores say little: rare (2)." in result.err
    assert "submission" not in result.err + result.out
    assert re.match(r"Cross-validation: .*balanced accuracy .*\(41 images\)", result.out)
    found = json.loads(command("evaluate", run, "--json").out)
    assert found.items() >= summary(run)["cross_validation"].items()
    assert command("evaluate", run).out.splitlines()[0] == result.out.splitlines()[0]


@pytest.mark.long
def test_fewer_examples_than_one_batch_train_and_say_so(train, run):
    assert "only 8 training images" in train("data.source=drawn:10").err
    assert [line["batch_size"] for line in metrics(run)] == [8, 8]


@pytest.mark.long
def test_queue_input_producer_is_already_closed_one_hot_224_records_train_to_the_end(
    train, run, tmp_path, command
):
    def example(n):
        return {
            "image": encoded(cartoon(n % 2, n).resize((224, 224))),
            "label": np.eye(2)[n % 2].tolist(),
            "id": n,
        }

    write_tfrecord(tmp_path / "in" / "train.tfrecords", map(example, range(40)))
    write_tfrecord(
        tmp_path / "in" / "test.tfrecords",
        ({"image": example(n)["image"], "id": n} for n in range(3)),
    )
    assert "data.classes=[cat,dog]" in train(f"data.source={tmp_path / 'in'}").err
    assert summary(run)["finished"] and not (run / "submission.csv").exists()
    assert command("submit", run, "--out", tmp_path / "s.csv").status == 2
    train(f"data.source={tmp_path / 'in'}", "data.classes=[cat,dog]", HEAD, "--restart")
    assert len(rows(run / "submission.csv")) == 4


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        [
            "phases.0={train: all, image_size: 32, epochs: 7, batch_size: 16, learning_rate: 5e-3}",
            "phases.0.min_crop_area=null",
        ],
        ["model.name=resnet18", "model.weights=imagenet", "phases.0={train: head, image_size: 60}"],
    ],
    ids=["scratch", "imagenet"],
)
def test_fifoqueue_insufficient_elements_the_good_60x60_grey_file_trains(
    settings, train, run, tmp_path
):
    examples = (
        {
            "image_raw": cartoon(n % 2, n).convert("L").resize((60, 60)).tobytes(),
            "label_raw": np.eye(2)[n % 2].tobytes(),
        }
        for n in range(200)
    )
    train(f"data.source={write_tfrecord(tmp_path / 'a.tfrecords', examples)}", *settings)
    assert summary(run)["validation"]["accuracy"] >= 0.85


@pytest.mark.long
def test_flipped_labels_top_the_suspects_and_an_edited_copy_excludes_them(
    from_trained, run, tmp_path
):
    files = drawings(300)
    flipped = {f"train/cat.{n}.jpg": files.pop(f"train/dog.{n}.jpg") for n in (1, 3, 5)}
    source = f"data.source={write_tree(tmp_path / 'in', files | flipped)}"
    from_trained(source, "data.validation_fraction=0")
    heading, *body = rows(run / "suspects.csv")
    assert heading == ["file", "label", "predicted", "probability"] and len(body) == 300
    top = [row for row in body[:6] if row[0] in flipped]
    assert [row[1:3] for row in top] == [["cat", "dog"]] * 3

    shutil.copy(run / "suspects.csv", edited := tmp_path / "edited.csv")
    assert "keep only the rows" in from_trained(source, f"data.exclude={edited}", "--restart").err
    edited.write_bytes("\r\n".join(map(";".join, [heading, *top])).encode("utf-8-sig"))
    from_trained(source, f"data.exclude={edited}", "data.validation_fraction=0", "--restart")
    assert Counter(HeldOut.load(run / "held_out.npz").names.tolist()) == Counter(list(files))


@pytest.mark.long
def test_a_head_after_fine_tuning_is_calibrated_on_validation_and_names_no_training_suspects(
    train, run
):
    train("phases.1={train: head, image_size: 16}")
    assert "cross_validation" not in metrics(run, "validation")[-1]
    assert len(rows(run / "suspects.csv")) == 1 + 8
