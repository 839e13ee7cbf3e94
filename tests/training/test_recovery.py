"""Finished work is safe: every file of a run is rebuilt or named, and no model is ever lost."""

import os
import shutil

import pytest
from helpers import HEAD, TINY, cartoon, encoded, results, rows, summary, tiny_config
from PIL import Image

from dogs_cats import train_and_evaluate
from dogs_cats.config import Runtime
from dogs_cats.inference.exports import litert
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.loading import start_extractor

PHASES = "phases=[{train: head, image_size: 16}, {train: all, image_size: 16, epochs: 1, batch_size: 16}]"
REBUILT = [
    "summary.json",
    "held_out.npz",
    "submission.csv",
    "suspects.csv",
    "report.html",
    "held_out.csv",
]
NEEDED = {
    "run.json": {"train", "predict", "evaluate", "submit", "compare", "export"},
    "config.yaml": {"train", "predict", "submit", "compare"},
    "model.safetensors": {"predict", "evaluate", "submit", "compare", "export"},
    "summary.json": {"compare"},
    "held_out.npz": {"evaluate", "compare"},
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original") / "run"
    train_and_evaluate(tiny_config(folder, HEAD))
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def spoil(path, fate):
    if fate == "missing":
        path.unlink()
    else:  # at the end of a line, where that is hardest to notice
        data = path.read_bytes()
        os.truncate(path, data.rfind(b"\n", 0, len(data) * 9 // 10) + 1)


@pytest.fixture
def quick_export(monkeypatch):
    """In place of the LiteRT converter, which takes seconds."""
    written, extractor = [], start_extractor(Runtime())

    def write(whole, path, options):
        written.append(whole.predictor)
        path.touch()

    def predict(pixels):
        images = Images.loose([encoded(Image.fromarray(pixels), "png")])
        return {"probabilities": written[-1].probabilities(images, extractor)[0], "abstained": 0}

    monkeypatch.setattr(litert, "write", write)
    monkeypatch.setattr(litert, "load", lambda path: predict)


def timeless(run):
    findings = [step.splitlines()[0] for step in summary(run)["advice"]]  # commands have paths
    return summary(run) | {"seconds": 0, "file_sizes": None, "advice": findings}


@pytest.mark.long
@pytest.mark.parametrize("fate", ["missing", "cut"])
@pytest.mark.parametrize("name", dict.fromkeys([*NEEDED, *REBUILT, "metrics.jsonl"]))
def test_each_command_does_without_a_spoilt_file_or_names_it_and_training_rebuilds_it(
    name, fate, run, original, command, tmp_path, quick_export
):
    cartoon(True, 0).save(tmp_path / "a.png")
    spoil(run / name, fate)
    needed_by = NEEDED.get(name, set())
    commands = {
        "predict": (run, tmp_path / "a.png"),
        "evaluate": (run,),
        "submit": (run, "--out", tmp_path / "s.csv"),
        "compare": (original, run),
        "export": (run, "--format", "litert", "--out", tmp_path / "m"),
        "train": ("--config", "demo", f"model_dir={run}", *TINY, HEAD),
    }
    for word, rest in commands.items():
        result = command(word, *rest)
        if word in needed_by:
            assert (result.status, name in result.err.partition("Error")[2]) == (2, True), word
        else:
            assert result.status == 0, (word, result.err)
    if "train" not in needed_by:
        assert name == "metrics.jsonl" or results(run) == results(original)
        assert name == "metrics.jsonl" or timeless(run) == timeless(original)
        assert name in result.err or (name, fate) == ("summary.json", "missing")
        assert "already finished" in command("train", *commands["train"]).err


@pytest.mark.long
@pytest.mark.parametrize("phases", [HEAD, PHASES, "seed=0"], ids=["head", "both", "gradient"])
def test_without_checkpoints_every_output_is_rebuilt_from_the_model(phases, train, tmp_path):
    run = tmp_path / "run"
    train(phases)
    before, ranked, figures = results(run), rows(run / "suspects.csv"), timeless(run)
    shutil.rmtree(run / "checkpoints")
    for names in (["submission.csv"], REBUILT):
        for name in names:
            (run / name).unlink()
        result = train(phases, "max_train_steps=2")
        assert (result.status, results(run)) == (0, before)
        assert summary(run)["finished"] and summary(run)["headline"] == figures["headline"]
        if "held_out.npz is missing or damaged, and the head" not in result.err:
            assert (rows(run / "suspects.csv"), timeless(run)) == (ranked, figures)
    assert not (run / "kept").exists()


@pytest.mark.long
def test_a_phase_appended_after_the_checkpoints_went_gives_what_it_would_have(run, train, tmp_path):
    shutil.rmtree(run / "checkpoints")
    train(PHASES)
    train(PHASES, f"model_dir={tmp_path / 'alone'}")
    assert results(run) == results(tmp_path / "alone")


def test_a_finished_model_wins_over_an_earlier_checkpoint(train, tmp_path):
    train()
    before = results(tmp_path / "run")
    max((tmp_path / "run" / "checkpoints").iterdir()).unlink()
    (tmp_path / "run" / "report.html").unlink()
    train("max_train_steps=2")
    assert results(tmp_path / "run") == before


@pytest.mark.long
def test_a_model_that_is_replaced_is_kept(train, tmp_path):
    run = tmp_path / "run"
    train("max_train_steps=2")
    first = (run / "model.safetensors").read_bytes()
    assert "is kept as" in train("max_train_steps=3").err
    assert (run / "kept" / "model-1.safetensors").read_bytes() == first
    second = (run / "model.safetensors").read_bytes()
    shutil.rmtree(run / "checkpoints")
    assert "training starts from the beginning" in train("max_train_steps=1").err
    assert (tmp_path / "run.old-1" / "model.safetensors").read_bytes() == second != first


@pytest.mark.parametrize(
    "edit", [lambda text: text[:99], lambda text: text.replace(",cat,", ",dog,", 1)]
)
def test_an_edited_list_of_suspects_is_kept_when_it_is_rebuilt(edit, run, original, train):
    edited = edit((run / "suspects.csv").read_text())
    (run / "suspects.csv").write_text(edited)
    (run / "report.html").unlink()
    train(HEAD)
    assert [(path.name, path.read_text()) for path in (run / "kept").iterdir()] == [
        ("suspects-1.csv", edited)
    ]
    assert rows(run / "suspects.csv") == rows(original / "suspects.csv")
