import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import cartoon, encoded, rows, stripes, tiny_config, write_tree

from dogs_cats import UserError, load_run, train_and_evaluate
from dogs_cats.data.identities import IDENTITY
from dogs_cats.evaluation.evidence import Evidence
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.inference import abstention
from dogs_cats.inference.abstention import Threshold
from dogs_cats.inference.sorting import Sorter
from dogs_cats.predictors import familiarity
from dogs_cats.tasks.one_label import OneLabel

TASK = OneLabel(("cat", "dog"))
PETS, OTHERS = [cartoon(n % 2, n) for n in range(40)], [stripes(n)[0] for n in range(20)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A head on a frozen backbone, which has not learned to ignore all but the two classes."""
    folder = tmp_path_factory.mktemp("head") / "run"
    phases = "phases=[{train: head, image_size: 32, frozen_precision: float32}]"
    train_and_evaluate(tiny_config(folder, "data.source=drawn:400", phases))
    return folder


def unfamiliar(run, pictures):
    return np.mean([a.abstained == "unfamiliar" for a in run.classify(pictures, abstain=True)])


def test_a_moved_run_refuses_what_it_has_never_seen(trained, cache, tmp_path):
    run = load_run(shutil.copytree(trained, tmp_path / "moved"))
    assert unfamiliar(run, PETS) <= 0.15 and unfamiliar(run, OTHERS) >= 0.8
    assert not list(cache.iterdir())
    assert {answer.abstained for answer in run.classify(OTHERS)} == {""}


def test_a_run_without_its_sample_makes_it_from_the_records(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "familiar.safetensors").unlink()
    assert unfamiliar(load_run(run), OTHERS) >= 0.8
    assert (run / "familiar.safetensors").read_bytes() == (
        trained / "familiar.safetensors"
    ).read_bytes()


@pytest.mark.long
def test_the_sample_is_bounded_and_its_absence_is_explained(train, cache, tmp_path):
    files = {f"{n % 2}/{n}.jpg": encoded(cartoon(n % 2, n)) for n in range(1300)}
    train(
        "phases=[{train: head, image_size: 16, frozen_precision: float32}]",
        f"data.source={write_tree(tmp_path / 'in', files)}",
    )
    path = tmp_path / "run" / "familiar.safetensors"
    assert 1000 <= len(familiarity.tensor_files.peek(path, "held_out")) <= 1020
    path.unlink()
    shutil.rmtree(tmp_path / "in"), shutil.rmtree(cache)
    with pytest.raises(UserError, match="source back"):
        load_run(tmp_path / "run").classify(PETS[0], abstain=True)


def test_a_set_unlike_the_training_images_warns(trained, command, tmp_path):
    for name, light in {"usual": 1, "dark": 0.6}.items():
        lit = (pet.point(lambda value, light=light: value * light) for pet in PETS)
        files = {f"{TASK.classes[n % 2]}/{n}.jpg": encoded(pet) for n, pet in enumerate(lit)}
        for verb in ("predict", "evaluate"):
            said = " ".join(command(verb, trained, write_tree(tmp_path / name, files)).err.split())
            assert ("unlike the training" in said) == (name == "dark")


def test_a_released_sample_keeps_its_threshold_until_shares_are_asked_for(
    trained, command, tmp_path
):
    run = shutil.copytree(trained, tmp_path / "run")
    _, facts = familiarity.tensor_files.read(path := run / "familiar.safetensors")
    known = load_run(run).embed([cartoon(n % 2, n) for n in range(100, 140)])
    arrays = {"known": familiarity.unit_length(known).astype(np.float16)}
    features = familiarity.unit_length(load_run(run).embed(PETS))
    closeness = np.sort(features @ arrays["known"].astype(float).T)[:, -3:].mean(axis=1)
    released = {"threshold": float(np.median(closeness)), "fingerprint": facts["fingerprint"]}
    familiarity.tensor_files.write(path, {"known": arrays["known"]}, released)
    refused = [each.abstained == "unfamiliar" for each in load_run(run).classify(PETS, True)]
    assert np.mean(refused == (closeness < released["threshold"])) >= 0.9
    photos = write_tree(tmp_path / "photos", {"a.png": encoded(OTHERS[0], "png")})
    assert command("predict", run, photos, "--familiarity").status == 0
    assert path.read_bytes() == (trained / "familiar.safetensors").read_bytes()


def held_out(confidence, right, group_size=1):
    predicted = np.stack([confidence, 1 - np.array(confidence)], axis=1)
    flags = np.ones(len(right), bool)
    rows, images = np.arange(len(right)), np.zeros(len(right), IDENTITY)
    images["together"] = rows // group_size
    return HeldOut(rows, 1 - np.array(right, int), predicted, flags, flags, images)


def test_the_threshold_follows_the_held_out_answers(capsys):
    found = held_out([0.99] * 200 + [0.8] * 10 + [0.6] * 100, [1] * 209 + [0] + [0, 1] * 50)
    for asked, promised in ((0.97, 0.97), (None, 0.95)):
        threshold = abstention.threshold_for(TASK, Evidence(found), asked)
        assert (threshold.confidence, threshold.precision) == (pytest.approx(0.8, 1e-4), promised)
    assert "Warning" not in capsys.readouterr().err


def test_a_precision_that_cannot_be_promised_is_not(capsys):
    few = held_out([0.99] * 30, [1] * 30)
    patients = held_out([0.99] * 500, [1] * 500, group_size=25)
    for found in (few, patients, replace(few, labels=np.arange(30) % 2), None):
        assert abstention.threshold_for(TASK, found and Evidence(found), 0.95) == Threshold(
            np.inf, None
        )
        assert "every image counts as unsure" in " ".join(capsys.readouterr().err.split())
    assert abstention.threshold_for(TASK, Evidence(few), None) == Threshold(0.95, None)
    warning = " ".join(capsys.readouterr().err.split())
    assert "none is promised" in warning and "ask for 0.92 or less" in warning
    assert abstention.threshold_for(TASK, Evidence(few), 0.92).precision == 0.92


def test_predict_marks_and_sorts_and_leaves_the_users_files_alone(trained, command, tmp_path):
    cat, other_cat, *_, dog = (PETS[n] for n in load_run(trained).predict(PETS)[:, 1].argsort())
    pictures = {"a/1.png": cat, "b/1.png": other_cat, "b/2.png": dog, "odd.png": OTHERS[0]}
    files = {name: encoded(picture, "png") for name, picture in pictures.items()}
    photos = write_tree(tmp_path / "photos", files | {"sorted/cat/1.png": "the user's own"})
    asked = (
        "predict",
        trained,
        photos,
        "--out",
        tmp_path / "p.csv",
        "--sort-into",
        photos / "sorted",
    )
    for _ in range(2):
        assert command(*asked, "--abstain", "--precision", "0.6", "--familiarity").status == 0
    heading, *found = rows(tmp_path / "p.csv")
    assert heading == ["file", "label", "cat", "dog", "familiarity", "abstained"]
    assert [float(row[-2]) < 0.02 for row in found] == [False, False, False, True]
    assert [row[-1] for row in found] == ["", "", "", "unfamiliar"]
    assert {
        p.relative_to(photos).as_posix(): p.read_bytes() for p in photos.rglob("*.png")
    } == files | {
        "sorted/cat/1.png": b"the user's own",
        "sorted/cat/1 (2).png": files["a/1.png"],
        "sorted/cat/1 (3).png": files["b/1.png"],
        "sorted/dog/2.png": files["b/2.png"],
        "sorted/unfamiliar/odd.png": files["odd.png"],
    }
    assert "unsure" in command(*asked[:3], "--abstain", "--precision", "0.9999").out
    for wrong in (
        ("--precision", "0.9"),
        ("--abstain", "--precision", "97"),
        ("--sort-into", "s3://a/b"),
    ):
        assert command(*asked[:3], *wrong)[:2] == (2, "")


def test_predict_counts_and_sets_apart_unfamiliar_images_unasked(trained, command, tmp_path):
    usual = max(PETS[:6], key=lambda pet: load_run(trained).classify(pet)[0].familiarity)
    files = {"pet.png": encoded(usual, "png"), "odd.png": encoded(OTHERS[0], "png")}
    photos, into = write_tree(tmp_path / "photos", files), tmp_path / "sorted"
    assert "Unfamiliar: 1 of 2" in command("predict", trained, photos, "--sort-into", into).err
    assert [path.parent.name for path in into.glob("*/odd.png")] == ["unfamiliar"]
    assert [path.parent.name in TASK.classes for path in into.glob("*/pet.png")] == [True]


def test_a_class_called_unfamiliar_has_another_folder_than_unfamiliar_images(tmp_path):
    sorter = Sorter(tmp_path, ["Unfamiliar", "usual"])
    sorter.add("of_the_class.jpg", b"1", ["Unfamiliar"], "")
    sorter.add("odd.jpg", b"2", ["Unfamiliar"], "unfamiliar")
    found = {path.name: path.parent.name for path in tmp_path.glob("*/*")}
    assert found == {"of_the_class.jpg": "Unfamiliar (2)", "odd.jpg": "unfamiliar"}


def test_no_class_name_leads_outside_or_shares_a_folder(tmp_path):
    classes = ["../up", "..", "/etc", "a/b", "a_b", "A_B", "unsure", "C:\\x", "nul", "猫" * 200]
    sorter = Sorter(tmp_path / "in" / "sorted", classes)
    for name in classes:
        sorter.add("x/../photo.jpg", name.encode(), [name], "")
    copies = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.parent.parent for path in copies} == {sorter.folder}
    assert len({path.parent.name.casefold() for path in copies} - {"unsure"}) == len(classes)
    (sorter.folder / "unfamiliar").symlink_to(tmp_path)
    with pytest.raises(UserError, match="is a link"):
        sorter.add("photo.jpg", b"", [], "unfamiliar")
