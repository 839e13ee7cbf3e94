"""What the feature cache and the records' index save, and this checkout beside the release."""

import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.contest import ROOT, Figures, Finished, contest, ratio, run, run_in
from benchmarks.photos import log_loss, pack

RELEASE = "88f1ca5"
_START_UP = """
from dogs_cats import load_config, pipeline
from dogs_cats.runtime import devices
devices.start(load_config("kaggle").runtime)
"""
_OPEN = """
import pathlib, sys, time
from dogs_cats.data.records import open_records
started = time.perf_counter()
open_records(pathlib.Path(sys.argv[1]))
print(time.perf_counter() - started)
"""


@contextmanager
def _released_checkout() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        packed = Path(folder, "release.tar")
        subprocess.run(["git", "archive", "-o", packed, RELEASE], cwd=ROOT, check=True)
        with tarfile.open(packed) as archive:
            archive.extractall(folder, filter="data")
        yield Path(folder)


def _kaggle(work: str, name: str, *settings: str, checkout: Path = ROOT) -> Finished:
    """A run of the `kaggle` preset in `work`, which also holds its cache."""
    words = ("--config", "kaggle", f"model_dir={work}/{name}", *settings)
    command = [sys.executable, "-m", "dogs_cats.train", *words]
    return run_in(checkout, command, {"DOGS_CATS_CACHE": f"{work}/cache"})


def _python(code: str, *arguments: object, checkout: Path = ROOT) -> Finished:
    return run_in(checkout, [sys.executable, "-c", code, *map(str, arguments)], {})


def folds(photos: Path, repeats: int) -> None:
    def five() -> Figures:
        start_up, source = _python(_START_UP).seconds, f"data.source={photos / 'redux'}"
        with tempfile.TemporaryDirectory() as work:
            each = [_kaggle(work, str(n), source, f"data.fold={n}").seconds for n in range(5)]
        return {"start-up": start_up, "first": each[0], "all five": sum(each)}

    found = contest("Five folds of `kaggle`, seconds", repeats, {"ours": five})["ours"]
    ratio(
        "five runs over one, start-up aside",
        (found["all five"] - 5 * found["start-up"]) / (found["first"] - found["start-up"]),
    )


def added(photos: Path, repeats: int) -> None:
    cats, dogs = (sorted(photos.glob(f"redux/train/{name}.*")) for name in ("cat", "dog"))

    def twice() -> Figures:
        seconds = {}
        with tempfile.TemporaryDirectory() as work:
            (source := Path(work, "photos")).mkdir()
            for name, rows in {"first": slice(400), "second": slice(400, 410)}.items():
                for photo in cats[rows] + dogs[rows]:
                    (source / photo.name).write_bytes(photo.read_bytes())
                settings = (f"data.source={source}", f"data.split_seed={rows.stop}")
                seconds[name] = _kaggle(work, name, *settings).seconds
        return seconds

    title = "800 photos, then 20 more and another split, seconds"
    found = contest(title, repeats, {"ours": twice})["ours"]
    ratio("the second run over the first", found["second"] / found["first"])


def opening(photos: Path, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as work, _released_checkout() as release:
        source, records = Path(work, "photos.zip"), Path(work, "records")
        pack(photos, source, 66_667)  # and half as many test photos
        run(sys.executable, "dogs_cats", "convert", source, "--out", records)

        def timed(checkout: Path) -> Callable[[], Figures]:
            return lambda: {"seconds": float(_python(_OPEN, records, checkout=checkout).last_line)}

        contestants = {"ours": timed(ROOT), "the release": timed(release)}
        found = contest("Opening 100,000 records", repeats, contestants)
    ratio("our time over the release's", found["ours"]["seconds"] / found["the release"]["seconds"])


def against_release(photos: Path, repeats: int) -> None:
    def whole(checkout: Path) -> Figures:
        with tempfile.TemporaryDirectory() as work:
            done = _kaggle(work, "run", f"data.source={photos / 'redux'}", checkout=checkout)
            scores = log_loss(Path(work, "run", "submission.csv"), photos / "answers.csv")
        return {"seconds": done.seconds, "GB": done.peak_gigabytes} | scores

    with _released_checkout() as release:
        contestants = {"ours": lambda: whole(ROOT), "the release": lambda: whole(release)}
        found = contest("`kaggle` from an empty cache", repeats, contestants)
    ratio("our time over the release's", found["ours"]["seconds"] / found["the release"]["seconds"])
