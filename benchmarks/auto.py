"""The `auto` preset and int8, beside the fixed presets and the peers."""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.contest import (
    TUNED,
    Figures,
    Finished,
    contest,
    python_of,
    ratio,
    run,
    run_command,
)
from benchmarks.photos import log_loss, pack
from dogs_cats.config import ModelChoice
from dogs_cats.models.pretrained import weights_file

_TORCH = "benchmarks.peers_torch"


def download_weights(*more: str) -> None:
    for name in ("mobilenet_v3_large", "resnet50", "dinov2_small", *more):
        weights_file(ModelChoice(name=name))


def train(preset: str, source: Path, work: str, *settings: str) -> Finished:
    """Into `work`/run, with a cache of its own."""
    words = ("--config", preset, f"data.source={source}", f"model_dir={work}/run", *settings)
    command = [sys.executable, "-m", "dogs_cats.train", *words]
    return run_command(command, {"DOGS_CATS_CACHE": f"{work}/cache"})


def preset_figures(preset: str, source: Path, answers: Path | None = None) -> Callable[[], Figures]:
    def measure() -> Figures:
        with tempfile.TemporaryDirectory() as work:
            done, folder = train(preset, source, work), Path(work, "run")
            summary = json.loads((folder / "summary.json").read_text())
            test = summary["test"] and {
                "log loss": summary["test"]["log_loss"],
                "accuracy": summary["test"]["accuracy"],
            }
            test = log_loss(folder / "submission.csv", answers) if answers else test or {}
        if choice := summary.get("choice"):
            print(f"  ({preset} chose {choice['chosen']})", flush=True)
        crossed = {"cross-validated log loss": summary["cross_validation"]["log_loss"]}
        return {"seconds": done.seconds, "GB": done.peak_gigabytes} | crossed | test

    return measure


def _peer(
    function: str, source: Path, variables: dict[str, str], module: str = _TORCH
) -> Callable[[], Figures]:
    python = python_of("peers")

    def measure() -> Figures:
        done = run(python, module, function, source, **variables)
        return {"seconds": done.seconds} | json.loads(done.last_line)

    return measure


def submitting_peer(
    photos: Path, function: str, *arguments: str, **variables: str
) -> Callable[[], Figures]:
    """A peer that writes a submission for `redux`."""
    python = python_of("peers")

    def measure() -> Figures:
        with tempfile.TemporaryDirectory() as work:
            out = Path(work, "submission.csv")
            done = run(python, _TORCH, function, *arguments, photos / "redux", out, **variables)
            return {"seconds": done.seconds} | log_loss(out, photos / "answers.csv")

    return measure


def presets(photos: Path, repeats: int) -> None:
    download_weights("resnet18", "siglip2_base")
    redux, answers = photos / "redux", photos / "answers.csv"
    contest("redux", repeats, {p: preset_figures(p, redux, answers) for p in ("auto", "kaggle")})
    contestants = {p: preset_figures(p, photos / "waste") for p in ("auto", "best", "phone")}
    contest("waste", repeats, contestants)


def beside_fastai(photos: Path, repeats: int) -> None:
    download_weights()
    waste, redux, answers = photos / "waste", photos / "redux", photos / "answers.csv"
    on_pets = submitting_peer(photos, "fastai_fine_tune", "resnet50")
    pairs = {
        "waste": (preset_figures("auto", waste), _peer("fastai_classes", waste, {})),
        "redux": (preset_figures("auto", redux, answers), on_pets),
    }
    for name, (auto, fastai) in pairs.items():
        ours, theirs = contest(name, repeats, {"auto": auto, "fastai": fastai}).values()
        ratio("times as fast as fastai", theirs["seconds"] / ours["seconds"])


def beside_plain_script(photos: Path, repeats: int) -> None:
    download_weights("siglip2_base")
    for name in ("waste", "symptoms", "cartons"):
        source = photos / name
        for preset, backbones in {"auto": "dinov2", "best": "dinov2,siglip2"}.items():
            contestants = {
                preset: preset_figures(preset, source),
                f"PyTorch, {backbones}": _peer(backbones, source, TUNED, "benchmarks.peer_plain"),
            }
            ours, theirs = contest(name, repeats, contestants).values()
            ratio("times as fast as the script", theirs["seconds"] / ours["seconds"])
            ratio("test log loss over the script's", ours["log loss"] / theirs["log loss"])


def full_size(photos: Path, repeats: int) -> None:
    download_weights()
    with tempfile.TemporaryDirectory() as work:
        pack(photos, source := Path(work, "photos.zip"), 25_000)
        contest("Kaggle's size, 37,500 photos", repeats, {"auto": preset_figures("auto", source)})
