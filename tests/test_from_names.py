"""A run from its classes' names alone. The network is tiny and random, but for the last test."""

import json
import shlex
import zlib

import numpy as np
import pytest
from helpers import class_files, jpeg, rows, summary, write_tree

from dogs_cats import fit, load_run
from dogs_cats.config import Pretrained
from dogs_cats.models import phrases, published
from dogs_cats.models.architectures import siglip
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.sources import unlabelled
from dogs_cats.training import from_names

NAMES = "data.classes=[metal,glass]"
LOOSE = {f"IMG_{n}.jpg": jpeg(n) for n in range(12)}
QUICK = ("phases.0.image_size=32", "phases.0.frozen_precision=float32")


@pytest.fixture
def read_phrases(monkeypatch):
    """Puts a tiny model in place of the published one, and lists the phrases that it is given."""
    read = []

    def features(texts):
        read.extend(texts)
        seeded = (np.random.default_rng(zlib.crc32(text.encode())) for text in texts)
        return unit_length(np.array([each.normal(size=siglip.WIDTH) for each in seeded], "f4"))

    monkeypatch.setattr(siglip, "DEPTH", 4)
    monkeypatch.setattr(phrases, "features", features)
    monkeypatch.setattr(from_names, "BACKBONE", Pretrained(name="siglip2_base", weights=None))
    return read


@pytest.fixture
def by_names(command, tmp_path, read_phrases):
    def run(files, *words):
        source = write_tree(tmp_path / "photos", files)
        return command("train", source, f"model_dir={tmp_path / 'run'}", NAMES, *QUICK, *words)

    return run


@pytest.mark.long
def test_names_make_a_run_with_no_score_that_is_used_like_any_other(by_names, command, tmp_path):
    run, photos = tmp_path / "run", tmp_path / "photos"
    made = by_names(LOOSE)
    assert made.status == 0, made.err
    assert "No score." in made.out
    assert (summary(run)["headline"], summary(run)["classes"]) == (None, ["glass", "metal"])
    assert "No score." in (run / "report.html").read_text()
    assert "already finished" in by_names({}).err

    out, sorted_into = tmp_path / "out.csv", tmp_path / "sorted"
    predicted = command("predict", run, photos, "--out", out, "--sort-into", sorted_into)
    assert "no score" in predicted.err
    assert len(rows(out)) - 1 == len(list(sorted_into.glob("*/*.jpg"))) == len(LOOSE)
    answers = load_run(run).classify(photos, abstain=True, precision=0.6)
    assert all(answer.abstained and answer.doubts for answer in answers)
    assert command("evaluate", run).status == 2

    # It has seen no label, so even its own photos can score it.
    names = list(LOOSE)
    labels = {name: ("glass", "metal")[n % 3 == 0] for n, name in enumerate(names)}
    labelled = write_tree(tmp_path / "labelled", {f"{labels[n]}/{n}": LOOSE[n] for n in names})
    words = shlex.split(summary(run)["advice"][1].splitlines()[-1])
    scored = json.loads(command(*words[1:-1], labelled, "--json").out)
    right = [labels[file.rpartition("/")[2]] == label for file, label, *_ in rows(out)[1:]]
    assert (scored["count"], scored["accuracy"]) == (len(names), pytest.approx(np.mean(right)))

    model = (run / "model.safetensors").read_bytes()
    (run / "model.safetensors").write_bytes(model[:99])
    assert by_names({}).status == 0
    assert (run / "model.safetensors").read_bytes() == model

    table = write_tree(tmp_path, {"l.csv": "file,label\nIMG_0.jpg,glass\nIMG_1.jpg,metal\n"})
    assert "--restart" in by_names({}, f"data.corrections={table / 'l.csv'}").err


@pytest.mark.long
def test_fit_takes_a_frame_of_files_and_reads_descriptions_and_only_a_sample(
    tmp_path, read_phrases, monkeypatch, capsys
):
    monkeypatch.setattr(unlabelled, "MOST_PHOTOS", 1)
    frame = {"file": list(write_tree(tmp_path / "photos", LOOSE).iterdir())}
    settings = dict(word.split("=") for word in QUICK) | {
        "phases.0.image_size": 32,
        "model_dir": str(tmp_path / "run"),
        "data.classes": ["c1", "glass"],
        "data.descriptions": {"c1": "a tin can"},
    }
    assert fit(frame, settings=settings).predict(frame["file"]).shape == (len(LOOSE), 2)
    assert "Nearly every photo" in capsys.readouterr().err
    assert "a tin can" in read_phrases
    assert not any("c1" in phrase for phrase in read_phrases)
    assert summary(tmp_path / "run")["images"]["train"] == 1


@pytest.mark.parametrize("counts", [(33, 33, 34), (80, 10, 10), (50, 50, 0), (100, 0, 0)])
def test_the_photos_improve_on_the_names_however_uneven_the_classes_are(counts):
    random = np.random.default_rng(0)
    common, *own = np.eye(64)[:4]
    names = unit_length(0.05 * np.array(own) + np.outer([0.1, 0.115, 0.1], common) + np.eye(64)[4])
    labels = np.repeat(range(3), counts)
    features = unit_length(common + 0.4 * np.array(own)[labels] + random.normal(0, 0.07, (100, 64)))
    head = from_names.head(names, features)
    adjusted = (features @ head["fc.weight"].T + head["fc.bias"]).argmax(axis=1) == labels
    assert adjusted.mean() > ((features @ names.T).argmax(axis=1) == labels).mean()


def table(heading, cells):
    return f"{heading}\n" + "".join(f"{cells(n)}\n" for n in range(len(LOOSE)))


@pytest.mark.parametrize(
    "files",
    [
        LOOSE | {"t.csv": table("id,label", lambda n: f"other{n},{('glass', 'metal')[n % 2]}")},
        LOOSE | {"t.csv": table("file,a,b", lambda n: f"IMG_{n}.jpg,{n / 7},x{n}")},
        LOOSE | {"t.xml": table("<all>", lambda n: f"<i f='IMG_{n}.jpg' c='{n % 2}'/>")},
        LOOSE | {"labels.7z": "packed"},
        {f"{('glass', 'metal')[n % 2]}{n}.jpg": jpeg(n) for n in range(12)},
        {f"{n % 2}_{n}.jpg": jpeg(n) for n in range(12)} | {"x.csv": "a,b\n1,2\n"},
        class_files("train", "test"),
        class_files("bottles", "cans"),
    ],
)
def test_signs_of_labels_stop_train_and_inspect_alike(files, by_names, command, tmp_path):
    stopped, inspected = by_names(files), command("inspect", tmp_path / "photos", NAMES)
    assert (stopped.status, inspected.status) == (2, 2)
    assert "data.layout.files='**'" in stopped.err
    assert not (tmp_path / "run" / "config.yaml").exists()
    offered = command("inspect", tmp_path / "photos", NAMES, "data.layout.files=**")
    assert offered.status == 0
    assert "names alone" in offered.out


@pytest.mark.parametrize(
    "files",
    [
        class_files("holiday"),
        class_files("test"),
        LOOSE | {f"DSC_{n}.jpg": jpeg(-n) for n in range(1, 9)},
        LOOSE | {"README.txt": "Photos of the bins.", "classes.txt": "glass\nmetal\n"},
        LOOSE | {"list.csv": table("file,label", lambda n: f"IMG_{n}.jpg,")},
    ],
)
def test_what_holds_no_labels_is_no_obstacle(files, command, tmp_path):
    inspected = command("inspect", write_tree(tmp_path, files), NAMES)
    assert inspected.status == 0, inspected.err
    assert "names alone" in inspected.out


def test_labels_win_over_names_and_convert_needs_them(command, tmp_path):
    labelled = write_tree(tmp_path / "labelled", class_files("glass", "metal"))
    inspected = json.loads(command("inspect", labelled, NAMES, "--json").out)
    assert inspected["class_counts"] == {"glass": 5, "metal": 5}
    loose = write_tree(tmp_path / "loose", LOOSE)
    assert "Found no labels" in command("convert", loose, NAMES, "--out", tmp_path / "out").err


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("phases.1.train=all", "these phases need them"),
        ("model.name=resnet18", "only siglip2_base"),
        ("data.target=number", "data.target=number needs them"),
        ("data.label_separator=space", "several labels"),
        ("data.fold=all", "data.fold needs them"),
        ("data.classes=[0,1]", "do not say what a class looks like"),
        ("data.descriptions={glass: metal}", "the same words"),
        ("data.descriptions={glas: a jar}", "there is no class glas"),
    ],
)
def test_what_needs_labels_is_refused(word, said, by_names):
    stopped = by_names(LOOSE, word)
    assert stopped.status == 2
    assert said in " ".join(stopped.err.split())


def test_without_a_network_it_stops_with_the_remedy(by_names, monkeypatch, tmp_path):
    def offline(texts):
        raise published.DownloadError("No route.")

    monkeypatch.setattr(phrases, "features", offline)
    stopped = by_names(LOOSE)
    assert stopped.status == 2
    assert "where there is a network" in " ".join(stopped.err.split())
    assert not (tmp_path / "run" / "config.yaml").exists()


@pytest.mark.slow
def test_names_sort_real_waste(photos, tmp_path):
    labelled = photos / "waste" / "test"
    loose = {f"{n}.jpg": path.read_bytes() for n, path in enumerate(sorted(labelled.glob("*/*")))}
    classes = [folder.name for folder in labelled.iterdir()]
    settings = {"model_dir": str(tmp_path / "run"), "data.classes": classes}
    run = fit(write_tree(tmp_path / "photos", loose), settings=settings)
    assert run.evaluate(labelled).accuracy > 0.78
