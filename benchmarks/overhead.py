"""`predict`, `evaluate`, `serve` and `fit`, from one photo to thousands, beside bare forward passes.

The backbone is the quickest, MobileNetV3, so that the time around it shows most.
"""

import itertools
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import web
from benchmarks.contest import Figures, contest, ratio, run, run_command

_BACKBONE, _FORMAT = "mobilenet_v3_large", "float32"
_FIT = f"""
import sys, dogs_cats
settings = {{"model.name": "{_BACKBONE}", "phases.0.frozen_precision": "{_FORMAT}"}}
dogs_cats.fit(sys.argv[1], settings=settings | {{"model_dir": sys.argv[2]}}, restart=True)
"""
_COUNTS, _LARGE_COUNT, _LARGE_SIZE = (1, 100, 5000), 100, (4000, 3000)
_TRAINING_PHOTOS = 200


def _write_photos(originals: list[Path], count: int, folder: Path, large: bool = False) -> Path:
    """In a folder for each class. Photos repeat, each time with other bytes after their end."""
    for number, original in zip(range(count), itertools.cycle(originals)):
        path = folder / original.name.partition(".")[0] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if large:
            pixels = np.asarray(Image.open(original).convert("RGB").resize(_LARGE_SIZE))
            # Without a camera's grain, the file would be small and quick to decode.
            grain = np.random.default_rng(number).integers(0, 12, (*pixels.shape[:2], 1), np.uint8)
            Image.fromarray(np.minimum(pixels, 243) + grain).save(path, quality=92)
        else:
            path.write_bytes(original.read_bytes() + path.name.encode())
    return folder


def _contestants(trained: Path, source: Path, work: Path) -> dict[str, Callable[[], Figures]]:
    """Each is a whole process with an empty cache, but for the server, which is already up."""
    paths, cache = sorted(source.glob("*/*.jpg")), work / "cache"

    def process(*words: object) -> Figures:
        shutil.rmtree(cache, ignore_errors=True)
        command = [sys.executable, *map(str, words)]
        return {"seconds": run_command(command, {"DOGS_CATS_CACHE": str(cache)}).seconds}

    def serve() -> Figures:
        bodies = web.request_bodies(paths)
        with web.server("serve", trained) as (address, _):
            started = time.perf_counter()
            web.send(address, bodies)
            return {"seconds": time.perf_counter() - started}

    found: dict[str, Callable[[], Figures]] = {
        "predict": partial(process, "-m", "dogs_cats", "predict", trained, source),
        "serve": serve,
    }
    if len(paths) > 1:  # one photo has one class, which can be neither scored nor learned
        found["evaluate"] = partial(process, "-m", "dogs_cats", "evaluate", trained, source)
        found["fit"] = partial(process, "-c", _FIT, source, work / "fitted")
    return found


def _bare_forward_passes(count: int) -> Figures:
    done = run(sys.executable, "benchmarks.ours", "forward_openvino", _BACKBONE, _FORMAT)
    return {"seconds": count / float(done.last_line)}


def report(photos: Path, repeats: int) -> None:
    cats, dogs = (sorted(photos.glob(f"redux/train/{name}.*")) for name in ("cat", "dog"))
    mixed = [path for pair in zip(cats, dogs, strict=False) for path in pair]
    with tempfile.TemporaryDirectory() as folder:
        work, trained = Path(folder), Path(folder, "run")
        training = _write_photos(mixed, _TRAINING_PHOTOS, work / "training")
        command = [sys.executable, "-c", _FIT, str(training), str(trained)]
        run_command(command, {"DOGS_CATS_CACHE": str(work / "training cache")})
        for count, large in [*((count, False) for count in _COUNTS), (_LARGE_COUNT, True)]:
            source = _write_photos(mixed[_TRAINING_PHOTOS:], count, work / "photos", large)
            title = f"{count:,} of {'12 megapixels' if large else 'ordinary size'}"
            contestants = {"bare forward passes": partial(_bare_forward_passes, count)}
            found = contest(title, repeats, {**contestants, **_contestants(trained, source, work)})
            bare = found.pop("bare forward passes")["seconds"]
            for name, figures in found.items():
                ratio(f"{name} over bare forward passes", figures["seconds"] / bare)
            shutil.rmtree(source)
