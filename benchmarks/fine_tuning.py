"""`finetune` beside a timm script: the time that each takes to the same test log loss."""

import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.auto import download_weights, train
from benchmarks.contest import TUNED, Figures, python_of, ratio, run

_SMALL = ("model.name=resnet18", "phases.0.image_size=128")
_PEER_RATES, _PEER_EPOCHS = (1e-3, 3e-3), (3, 6, 12, 24)


def _ours(source: Path, seed: int) -> Figures:
    with tempfile.TemporaryDirectory() as work:
        done = train("finetune", source, work, *_SMALL, f"seed={seed}", f"data.split_seed={seed}")
        summary = json.loads(Path(work, "run", "summary.json").read_text())
    return {"seconds": done.seconds, "log loss": summary["test"]["log_loss"]}


def _timm(source: Path, epochs: int, rate: float, seed: int) -> Figures:
    done = run(python_of("peers"), "benchmarks.peer_timm", source, epochs, rate, seed, **TUNED)
    return {"seconds": done.seconds} | json.loads(done.last_line)


def _means(name: str, runs: list[Figures]) -> Figures:
    means = {key: statistics.mean(each[key] for each in runs) for key in runs[0]}
    print(
        f"  {name}: {', '.join(f'{key} {value:.4g}' for key, value in means.items())}", flush=True
    )
    return means


def beside_timm(photos: Path, seeds: int) -> None:
    """The script's rate is chosen on validation photos, and its epochs double until it is level."""
    download_weights("resnet18")
    for source in (photos / name for name in ("waste", "symptoms", "cartons")):
        print(f"\n{source.name}: ResNet-18 at 128 px (mean of {seeds} seeds)", flush=True)
        ours = _means("finetune", [_ours(source, seed) for seed in range(seeds)])
        tried = {rate: _timm(source, _PEER_EPOCHS[0], rate, 0) for rate in _PEER_RATES}
        rate = min(tried, key=lambda each: tried[each]["validation log loss"])
        for epochs in _PEER_EPOCHS:
            runs = [_timm(source, epochs, rate, seed) for seed in range(seeds)]
            theirs = _means(f"timm, {epochs} epochs at {rate}", runs)
            if theirs["log loss"] <= ours["log loss"]:
                break
        ratio("times as fast as the script's last run", theirs["seconds"] / ours["seconds"])
        ratio("test log loss over that run's", ours["log loss"] / theirs["log loss"])
