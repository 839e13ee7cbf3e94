from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from helpers import cartoon, encoded, metrics, summary, tiny_config, write_tree

from dogs_cats import load_config, train_and_evaluate
from dogs_cats.base.errors import UserError
from dogs_cats.config import Phase
from dogs_cats.convert import store
from dogs_cats.models.model_fn import model_fn
from dogs_cats.runs import remembering
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.number import Number
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.several_labels import SeveralLabels

TEACHER = "phases.0.distill_from=mobilenet_v3_large"
LABELS = {
    "class": ("label", ("cat", "dog")),
    "several": ("cat,dog,loud", ("1,0,0", "0,1,1")),
    "number": ("label", ("1.5", "7.25")),
}


def source(folder, kind="class"):
    """32 photos with labels. Of those without, 8 are new and 4 must not be learned."""
    photos = {f"{n}.jpg": cartoon(n % 2 == 1, n) for n in range(44)}
    photos["40.jpg"] = photos["28.jpg"].resize((photos["28.jpg"].width + 9, 80))
    columns, labels = LABELS[kind]
    rows, blank = [f"file,{columns},split,patient"], "," * columns.count(",")
    rows += [f"{n}.jpg,{labels[n % 2]},train,p{n}" for n in range(24)]
    rows += [f"{n}.jpg,{labels[n % 2]},validation,p{n}" for n in range(24, 32)]
    rows += [f"{n}.jpg,{blank},train,p{n}" for n in range(32, 41)]
    rows += [
        f"41.jpg,{blank},train,p25",
        f"42.jpg,{blank},validation,p42",
        f"43.jpg,{blank},test,p43",
    ]
    files = {name: encoded(photo) for name, photo in photos.items()}
    write_tree(folder, files | {"labels.csv": "\n".join(rows).encode()})
    return (f"data.source={folder}", "data.group_column=patient", "phases.0.batch_size=8", TEACHER)


@pytest.mark.parametrize(
    "task",
    [OneLabel(("a", "b", "c")), SeveralLabels(("a", "b", "c")), Number(("value",), 5.0, 2.0)],
    ids=["class", "several", "number"],
)
def test_the_loss_is_least_at_the_teachers_logits(task):
    teacher = tf.constant([[3.0, -1.0, 0.5]])[:, : len(task.classes)]
    params = {
        "network": lambda logits: SimpleNamespace(logits=logits, statistics={}),
        "records": SimpleNamespace(task=task, labels_are_logits=True),
        "phase": Phase(train="all"),
    }

    def slope(logits):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = model_fn({"image": logits}, teacher, "train", params).loss
        return tape.gradient(loss, logits).numpy()

    assert np.abs(slope(tf.identity(teacher))).max() < 1e-6
    assert slope(0 * teacher)[0, 0] < -0.1


def test_a_teacher_needs_published_weights():
    with pytest.raises(UserError, match="inception_v1 has no published weights"):
        load_config("phone_best", ["phases.1.distill_from=inception_v1"])


def test_photos_that_a_teacher_may_label_are_not_called_unused(tmp_path):
    given = source(tmp_path / "photos")
    with (tmp_path / "photos/labels.csv").open("a") as table:
        table.write("\ngone.jpg,cat,train,p99")
    manifest = store.prepare_records(tiny_config(tmp_path / "run", *given).data).manifest
    assert "Not used: 1 images or rows." in manifest.reading
    (left_out,) = [note for note in manifest.warnings if note.startswith("Left out (1,")]
    (unlabelled,) = [note for note in manifest.warnings if "distill_from" in note]
    assert "gone.jpg" in left_out and "32.jpg" in unlabelled


@pytest.mark.long
def test_it_remembers_the_unlabelled_photos_that_it_may_learn_and_resumes_exactly(train, tmp_path):
    settings, run, alone = source(tmp_path / "photos"), tmp_path / "run", tmp_path / "alone"
    assert train(*settings, f"model_dir={alone}").status == 0
    assert summary(alone)["steps"] == 2 * (24 + 8) // 8
    assert len(remembering.of_run(RunFolder(alone)).seen.learned) == 24 + 8

    assert train(*settings, "max_train_steps=3").status == 0
    table = tmp_path / "photos/labels.csv"
    whole, photo = table.read_text(), (tmp_path / "photos/33.jpg").rename(tmp_path / "33.jpg")
    table.write_text(whole.replace("33.jpg,,train,p33\n", ""))
    refused = train(*settings)
    assert refused.status == 2 and "began with 8 unlabelled" in " ".join(refused.err.split())
    table.write_text(whole)
    photo.rename(tmp_path / "photos/33.jpg")
    assert train(*settings).status == 0
    assert metrics(run) == metrics(alone)
    assert (run / "model.safetensors").read_bytes() == (alone / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("several", ("data.label_column=[cat,dog,loud]", "phases.0.class_weights=balanced")),
        ("number", ("data.target=number",)),
        ("class", ("data.target=grade", "data.classes=[cat,dog]")),
    ],
)
@pytest.mark.long
def test_every_target_can_be_distilled(kind, settings, tmp_path):
    given = source(tmp_path / "photos", kind)
    train_and_evaluate(tiny_config(tmp_path / "run", *given, *settings))
    assert summary(tmp_path / "run")["steps"] == 2 * (24 + 8) // 8


@pytest.mark.estimator
def test_both_engines_distil_alike(tmp_path):
    given, losses = source(tmp_path / "photos"), []
    for engine in ("native", "estimator"):
        settings = (f"engine={engine}", "phases.0.optimizer=sgd", "phases.0.epochs=1")
        train_and_evaluate(tiny_config(tmp_path / engine, *given, *settings))
        losses.append([line["loss"] for line in metrics(tmp_path / engine)])
    assert len(losses[0]) == 4 and losses[1] == pytest.approx(losses[0], rel=1e-3)
