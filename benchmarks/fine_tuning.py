"""What a gradient phase with no settings gains over the head before it, on test photos."""

import csv
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.contest import ratio
from dogs_cats import load_config, train_and_evaluate
from dogs_cats.runtime import devices

_SMALL = ("model.name=resnet18", "phases=[{train: head, image_size: 96}]")


def _link(photo: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(photo)


def _pets(photos: Path, folder: Path, count: int, shuffled: bool) -> Path:
    """`count` training photos, whose labels mean nothing if `shuffled`, and 600 test ones."""
    random = np.random.default_rng(0)
    answers = list(csv.reader((photos / "answers.csv").read_text().splitlines()))[1:601]
    parts = {
        "train": [
            (p, p.name[:3])
            for n in ("cat", "dog")
            for p in sorted(photos.glob(f"redux/train/{n}.*"))[: count // 2]
        ],
        "test": [
            (photos / f"redux/test/{key}.jpg", ("cat", "dog")[int(dog)]) for key, dog in answers
        ],
    }
    for split, labelled in parts.items():
        for number, (photo, label) in enumerate(labelled):
            name = random.choice(["cat", "dog"]) if shuffled else label
            _link(photo, folder / split / name / f"{split}{number}.jpg")
    return folder


def _compare(title: str, source: Path, seeds: int) -> float:
    """The mean test log loss after the gradient phase, over that of the head."""
    losses: list[list[float]] = [[], []]
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            settings = [*_SMALL, f"data.source={source}", f"model_dir={folder}"]
            settings += [f"seed={seed}", f"data.split_seed={seed}"]
            for own, more in zip(losses, ([], ["phases.1={train: all}"]), strict=True):
                summary = train_and_evaluate(load_config("finetune", settings + more))
                own.append(summary["test"]["log_loss"])
    print(f"\n{title}: test log loss for each seed", flush=True)
    for name, own in zip(("head", "fine-tuned"), losses, strict=True):
        print(f"  {name}: {', '.join(f'{loss:.4f}' for loss in own)}")
    share = statistics.mean(losses[1]) / statistics.mean(losses[0])
    ratio("fine-tuned over head", share)
    return share


def gains(photos: Path, seeds: int) -> None:
    devices.keep_freed_memory()
    shares = [_compare(name, photos / name, seeds) for name in ("waste", "symptoms")]
    ratio("the mean of the two", statistics.mean(shares))


def costs(photos: Path, seeds: int) -> None:
    """Where there is too little to learn from, or nothing."""
    devices.keep_freed_memory()
    for title, count, shuffled in (
        ("60 pets", 60, False),
        ("200 pets, labelled at random", 200, True),
    ):
        with tempfile.TemporaryDirectory() as folder:
            _compare(title, _pets(photos, Path(folder), count, shuffled), seeds)
