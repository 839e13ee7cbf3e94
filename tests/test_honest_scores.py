"""Labels that mean nothing must score as chance, or get no score, by whichever route."""

import html
import json
import shutil

import numpy as np
import pytest
from helpers import HEAD, class_files, encoded, picture, summary, tiny_config, write_tree
from PIL import Image, ImageEnhance
from safetensors.numpy import save_file

from dogs_cats import train_and_evaluate
from dogs_cats.base import tensor_files

CHANCE = 0.7  # well above a half for these counts, and well below what a leak gives
MEMORISE = "phases=[{train: all, image_size: 16, epochs: 6, batch_size: 32, learning_rate: 1e-2}]"
NO_SPLIT = "data.validation_fraction=0"


def patient_files(patients, shots, folder="", name="{label}/p{patient}/{shot}.jpg"):
    """Each patient's photos are alike without being copies, and the label is arbitrary."""
    files = {}
    for patient in patients:
        own = np.asarray(picture(f"patient {patient}"), float)
        for shot in shots:
            mixed = 0.75 * own + 0.25 * np.asarray(picture(f"shot {patient} {shot}"))
            path = name.format(label="ab"[patient % 2], patient=patient, shot=shot)
            files[folder + path] = encoded(Image.fromarray(mixed.astype(np.uint8)))
    return files


@pytest.fixture(scope="module")
def first(tmp_path_factory, shared_cache):
    """A source with meaningless labels, and a run whose backbone has learned from it."""
    folder = tmp_path_factory.mktemp("meaningless")
    source = write_tree(folder / "in", class_files("a", "b", count=40))
    train_and_evaluate(tiny_config(folder / "run", f"data.source={source}", MEMORISE))
    return source, folder / "run"


@pytest.mark.long
@pytest.mark.parametrize("route", [NO_SPLIT, "data.fold=all"])
def test_reused_weights_leave_no_score_on_the_images_that_they_learned(
    route, first, train, command, tmp_path, cache
):
    source, run = first
    weights = shutil.copy(run / "model.safetensors", tmp_path / "moved.safetensors")
    shutil.copy(run / "memory.safetensors", tmp_path)
    result = train(f"data.source={source}", HEAD, f"model.weights={weights}", route, "data.folds=2")
    found = summary(tmp_path / "run")
    assert result.status == 0 and found["headline"] is found["validation"] is None
    assert "72 of the 80 are left out" in found["no_headline"] and not found["beats_prior"]
    assert found["no_headline"] in result.out and "accuracy" not in result.out + result.err
    assert found["no_headline"] in html.unescape((tmp_path / "run" / "report.html").read_text())
    assert command("evaluate", tmp_path / "run").status == 2


@pytest.mark.long
def test_what_was_learned_is_handed_on_and_only_new_images_are_scored(first, train, tmp_path):
    source, run = first
    other = write_tree(tmp_path / "other", class_files("c", "d", count=10))
    train(f"data.source={other}", HEAD, f"model.weights={run}", f"model_dir={tmp_path / 'second'}")
    more = write_tree(shutil.copytree(source, tmp_path / "more"), class_files("a", "b", count=60))
    train(f"data.source={more}", HEAD, NO_SPLIT, f"model.weights={tmp_path / 'second'}")
    lead = summary(tmp_path / "run")["headline"]
    assert (lead["count"], lead["doubts"]) == (40, []) and lead["accuracy"] < CHANCE


@pytest.mark.long
def test_a_head_that_is_fitted_anew_forgets_its_images(first, train, tmp_path):
    settings = (f"data.source={first[0]}", HEAD, NO_SPLIT)
    train(*settings, f"model_dir={tmp_path / 'head'}")
    train(*settings, f"model.weights={tmp_path / 'head'}")
    assert summary(tmp_path / "run")["headline"]["count"] == 80


@pytest.mark.long
@pytest.mark.parametrize("is_bare", [False, True])
def test_weights_whose_images_are_unknown_are_a_doubt(is_bare, first, train, tmp_path):
    arrays, description = tensor_files.read(first[1] / "model.safetensors")
    tensor_files.write(tmp_path / "old.safetensors", arrays, description)
    if is_bare:
        save_file(arrays, tmp_path / "old.safetensors")
    result = train(f"data.source={first[0]}", HEAD, f"model.weights={tmp_path}/old.safetensors")
    (doubt,) = summary(tmp_path / "run")["headline"]["doubts"]
    assert "old.safetensors learned from are not known" in doubt
    assert doubt in result.out and doubt in result.err
    assert doubt in (tmp_path / "run" / "report.html").read_text()


def test_evaluate_scores_the_unseen_images_or_refuses(first, command, tmp_path, cache):
    source, run = first
    refused = command("evaluate", run, source, "--json")
    assert (refused.status, refused.out) == (2, "") and "of these 80 images are new" in refused.err
    originals = {n: Image.open(source / f"a/{n}.jpg") for n in range(40)}
    resized = {
        f"a/big{n}.jpg": encoded(i.resize((80, 64)), quality=95) for n, i in originals.items()
    }
    mixed = write_tree(tmp_path / "mixed", class_files("a", "b", count=60) | resized)
    for runs in ([run], [run, shutil.copytree(run, tmp_path / "twin")]):
        found = json.loads(command("evaluate", *runs, mixed, "--json").out)
        assert (found["count"], found["doubts"]) == (40, [])


@pytest.mark.long
def test_groups_that_are_added_to_a_finished_run_need_a_new_start(train, tmp_path):
    source = write_tree(tmp_path / "in", patient_files(range(30), range(6)))
    settings = (f"data.source={source}", HEAD, NO_SPLIT)
    train(*settings, "data.group_column=none")
    assert summary(tmp_path / "run")["headline"]["accuracy"] > CHANCE  # the leak is real
    grouped = (*settings, "data.layout.files={label}/{group}/*")
    result = train(*grouped)
    assert result.status == 2 and "groups" in result.err and "--restart" in result.err
    train(*grouped, "--restart")
    assert summary(tmp_path / "run")["headline"]["accuracy"] < CHANCE


@pytest.mark.long
def test_test_images_of_training_patients_are_left_out(train, command, tmp_path):
    name = "{label}/p{patient}_{shot}.jpg"
    files = patient_files(range(30), range(4), "train/", name)
    files |= patient_files(range(50), range(4, 6), "test/", name)
    train(
        f"data.source={write_tree(tmp_path / 'in', files)}",
        HEAD,
        NO_SPLIT,
        r"data.group_pattern=^(p\d+)_",
    )
    found = summary(tmp_path / "run")
    lead = found["headline"]
    assert (lead["split"], lead["count"], found["test"]["count"]) == ("test", 40, 40)
    assert lead["accuracy"] < CHANCE and "60 of the 100 are left out" in lead["notes"][0]
    again = json.loads(command("evaluate", tmp_path / "run", tmp_path / "in/test", "--json").out)
    assert (again["count"], again["doubts"]) == (40, [])
    nameless = write_tree(tmp_path / "nameless", patient_files(range(20), [9]))
    assert "stated for only one" in command("evaluate", tmp_path / "run", nameless).out


def tinted(folder, count, swapped=False):
    """Class `a` is the redder one, at the same brightness."""
    files = {}
    for n in range(count):
        pixels = np.asarray(picture(f"{folder}{n}")) // 2
        pixels[..., 2 * ((n % 2) ^ (swapped and n % 4 < 2))] += 120
        files[f"{folder}/{'ab'[n % 2]}/{n}.jpg"] = encoded(Image.fromarray(pixels))
    return files


@pytest.mark.long
def test_the_users_validation_images_lead_and_a_score_that_disagrees_is_shown(train, tmp_path):
    source = write_tree(tmp_path / "in", tinted("train", 100) | tinted("val", 60, swapped=True))
    printed = train(f"data.source={source}", HEAD).out
    found = summary(tmp_path / "run")
    assert (found["headline"]["split"], found["headline"]["accuracy"]) == ("validation", 0.5)
    assert "Cross-validation: " in printed and "differs beyond noise" in printed
    assert not found["beats_prior"]


@pytest.mark.long
def test_accepted_suggestions_are_not_the_truth(train, tmp_path):
    source = write_tree(tmp_path / "in", files := tinted("photos", 60))
    kinds = ["labelled"] * 20 + ["accepted"] * 40
    rows = (f"{name},{name[7]},{kind}\n" for name, kind in zip(files, kinds, strict=True))
    (tmp_path / "labels.csv").write_text("file,label,decision\n" + "".join(rows))
    train(f"data.source={source}", HEAD, NO_SPLIT, f"data.corrections={tmp_path / 'labels.csv'}")
    lead = summary(tmp_path / "run")["headline"]
    assert (lead["count"], lead["doubts"]) == (20, [])


@pytest.mark.long
@pytest.mark.parametrize("trait", ["size", "brightness", "file type"])
def test_labels_that_a_trait_of_the_file_gives_away_are_a_doubt(trait, train, tmp_path):
    files = class_files("a", count=30)
    for n in range(30):
        image = picture(f"b{n}", (50 + 5 * n, 40 + 4 * n) if trait == "size" else (40, 32))
        image = ImageEnhance.Brightness(image).enhance(0.5 if trait == "brightness" else 1)
        kind = "png" if trait == "file type" else "jpeg"
        files[f"b/{n}.{kind.replace('e', '')}"] = encoded(image, kind)
    train(f"data.source={write_tree(tmp_path / 'in', files)}", HEAD, NO_SPLIT)
    (doubt,) = summary(tmp_path / "run")["headline"]["doubts"]
    assert f"an image's {trait} alone" in doubt


@pytest.mark.long
def test_compare_pairs_images_by_content_and_not_by_name(train, command, tmp_path):
    files = class_files("a", "b", count=10)
    unrelated = dict(zip(files, class_files("c", "d", count=10).values(), strict=True))
    renamed = {name.replace("/", "/x"): content for name, content in files.items()}
    for name, own in {"one": files, "unrelated": unrelated, "renamed": renamed}.items():
        source = write_tree(tmp_path / f"{name}-in", own)
        train(f"data.source={source}", HEAD, NO_SPLIT, f"model_dir={tmp_path / name}")
    lines = command(
        "compare", *(tmp_path / n for n in ("one", "unrelated", "renamed"))
    ).out.splitlines()
    assert "cannot be tested" in lines[-2] and "on the 20 images" in lines[-1]


@pytest.mark.long
def test_balancing_the_classes_does_not_lower_the_bar_of_guessing(train, tmp_path):
    files = class_files("a", count=90) | class_files("b", count=10)
    weights = "phases.0.class_weights=balanced"
    train(f"data.source={write_tree(tmp_path / 'in', files)}", HEAD, NO_SPLIT, weights)
    assert not summary(tmp_path / "run")["beats_prior"]


def as_an_earlier_release_left_it(run):
    for name, keys in {"summary.json": ["no_headline"], "run.json": ["groups_key"]}.items():
        content = json.loads((run / name).read_text())
        (run / name).write_text(json.dumps({k: v for k, v in content.items() if k not in keys}))


@pytest.mark.long
def test_an_earlier_releases_score_is_not_repeated_where_it_was_too_good(first, train, tmp_path):
    settings = (f"data.source={first[0]}", HEAD, NO_SPLIT, f"model.weights={first[1]}")
    train(*settings)
    as_an_earlier_release_left_it(tmp_path / "run")
    assert "results are made anew" in train(*settings).err
    assert "already finished" in train(*settings).err


@pytest.mark.long
def test_an_earlier_releases_run_is_refused_where_groups_are_now_found(train, tmp_path):
    name = "{label}/IMG_{patient}_jpg.rf.{shot:032x}.jpg"
    source = write_tree(tmp_path / "in", patient_files(range(30), range(3), name=name))
    train(f"data.source={source}", HEAD, "data.group_column=none")
    as_an_earlier_release_left_it(run := tmp_path / "run")
    config = (run / "config.yaml").read_text().replace("group_column: none", "group_column: null")
    (run / "config.yaml").write_text(config)
    result = train(f"data.source={source}", HEAD)
    assert result.status == 2 and "had other groups" in result.err
    train(f"data.source={source}", HEAD, "--restart")
    assert summary(run)["headline"]["accuracy"] < CHANCE
