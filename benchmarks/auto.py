"""The `auto` preset and int8, beside the fixed presets and the peers."""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.contest import TUNED, Figures, Finished, contest, python_of, ratio, run
from benchmarks.photos import log_loss, pack
from dogs_cats import load_run
from dogs_cats.config import ModelChoice
from dogs_cats.models.openvino import library
from dogs_cats.models.pretrained import weights_file

_TORCH = "benchmarks.peers_torch"


def _download_weights() -> None:
    for name in ("resnet18", "resnet50", "dinov2_small"):
        weights_file(ModelChoice(name=name))


def train(preset: str, source: Path, work: str, *settings: str) -> Finished:
    """Into `work`/run, with a cache of its own."""
    words = ("--config", preset, f"data.source={source}", f"model_dir={work}/run", *settings)
    return run(sys.executable, "dogs_cats.train", *words, DOGS_CATS_CACHE=f"{work}/cache")


def _preset(preset: str, source: Path, answers: Path | None = None) -> Callable[[], Figures]:
    def measure() -> Figures:
        with tempfile.TemporaryDirectory() as work:
            done, folder = train(preset, source, work), Path(work, "run")
            summary = json.loads((folder / "summary.json").read_text())
            test = summary["test"] and {
                "log loss": summary["test"]["log_loss"],
                "accuracy": summary["test"]["accuracy"],
            }
            test = log_loss(folder / "submission.csv", answers) if answers else test or {}
        crossed = {"cross-validated log loss": summary["cross_validation"]["log_loss"]}
        return {"seconds": done.seconds, "GB": done.peak_gigabytes} | crossed | test

    return measure


def _peer(function: str, source: Path, variables: dict[str, str]) -> Callable[[], Figures]:
    python = python_of("peers")

    def measure() -> Figures:
        done = run(python, _TORCH, function, source, **variables)
        return {"seconds": done.seconds} | json.loads(done.last_line)

    return measure


def pets(photos: Path, repeats: int) -> None:
    _download_weights()
    source, answers, python = photos / "redux", photos / "answers.csv", python_of("peers")

    def peer() -> Figures:
        with tempfile.TemporaryDirectory() as work:
            out = Path(work, "submission.csv")
            done = run(python, _TORCH, "dinov2_submission", source, out, **TUNED)
            return {"seconds": done.seconds} | log_loss(out, answers)

    contestants = {name: _preset(name, source, answers) for name in ("auto", "kaggle")}
    found = contest("Photos to submission", repeats, contestants | {"DINOv2-S in PyTorch": peer})
    for other in list(found)[1:]:
        ratio(f"times as fast as {other}", found[other]["seconds"] / found["auto"]["seconds"])


def domains(photos: Path, repeats: int) -> None:
    _download_weights()
    losses = []
    for name in ("waste", "symptoms"):
        found = contest(name, repeats, {p: _preset(p, photos / name) for p in ("auto", "photos")})
        losses.append([found[preset]["log loss"] for preset in ("auto", "photos")])
    ours, theirs = np.mean(losses, axis=0)
    ratio("the mean test log loss of auto over that of photos", ours / theirs)


def beside_fastai(photos: Path, repeats: int) -> None:
    _download_weights()
    source = photos / "waste"
    contestants = {
        "auto": _preset("auto", source),
        "DINOv2-S in PyTorch": _peer("dinov2_classes", source, TUNED),
        "fastai": _peer("fastai_classes", source, {}),
    }
    found = contest("waste", repeats, contestants)
    ours = found.pop("auto")
    for name, other in found.items():
        ratio(f"errors over those of {name}", (1 - ours["accuracy"]) / (1 - other["accuracy"]))
        ratio(f"times as fast as {name}", other["seconds"] / ours["seconds"])


def int8(photos: Path, repeats: int) -> None:
    def rate(*arguments: object) -> Callable[[], Figures]:
        return lambda: {
            "images/s": float(run(sys.executable, "benchmarks.ours", *arguments).last_line)
        }

    for name in ("resnet50", "dinov2_small"):
        contestants = {
            "TensorFlow, float32": rate("forward", name, photos / "redux"),
            "OpenVINO, int8": rate("forward_int8", name),
        }
        exact, rounded = contest(f"Frozen forward pass, {name}", repeats, contestants).values()
        ratio("int8 over float32", rounded["images/s"] / exact["images/s"])


def elsewhere(photos: Path, repeats: int) -> None:
    """A run that was trained in int8, on a machine that has only TensorFlow."""
    source, is_installed = photos / "waste", library.is_installed
    with tempfile.TemporaryDirectory() as work:
        train("auto", source, work)
        print("\nwaste, trained in int8: the test images", flush=True)
        for name, installed in {"int8": is_installed, "TensorFlow": lambda: False}.items():
            library.is_installed = installed
            print(f"  {name}: {load_run(Path(work, 'run')).evaluate(source / 'test')}", flush=True)
    library.is_installed = is_installed


def one_photo(photos: Path, repeats: int) -> None:
    """On a photo that the cascade's small model answers, and on one that it passes on."""
    source = photos / "redux"
    with tempfile.TemporaryDirectory() as work:
        for preset, count in (("auto", 1000), ("kaggle", 50)):
            train(preset, source, f"{work}/{preset}", f"data.max_images={count}")
        suspects = Path(work, "auto", "run", "suspects.csv").read_text().splitlines()
        plain, hard = (source / line.partition(",")[0] for line in (suspects[-1], suspects[1]))

        def predict(preset: str, photo: Path) -> Callable[[], Figures]:
            words = (sys.executable, "dogs_cats", "predict", f"{work}/{preset}/run", photo)
            cache = f"{work}/{preset}/cache"
            return lambda: {"seconds": run(*words, DOGS_CATS_CACHE=cache).seconds}

        contestants = {
            "kaggle": predict("kaggle", plain),
            "auto, a plain photo": predict("auto", plain),
            "auto, a hard photo": predict("auto", hard),
        }
        found = contest("`predict` on one photo, from a cold start", repeats, contestants)
    for name in list(found)[1:]:
        ratio(f"{name}, over kaggle", found[name]["seconds"] / found["kaggle"]["seconds"])


def full_size(photos: Path, repeats: int) -> None:
    _download_weights()
    with tempfile.TemporaryDirectory() as work:
        pack(photos, source := Path(work, "photos.zip"), 25_000)
        contest("Kaggle's size, 37,500 photos", repeats, {"auto": _preset("auto", source)})
