"""How good the phone presets' int8 files are, on test photos that played no part in making them."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.auto import train
from benchmarks.contest import run

_SIDE = 320


def report(photos: Path, repeats: int) -> None:
    from dogs_cats.inference.exports import litert  # it loads TensorFlow

    paths = sorted(photos.glob("waste/test/*/*.jpg"))
    images = (Image.open(path).convert("RGB") for path in paths)
    pixels = [np.asarray(each.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)) for each in images]
    labels = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    print(f"\nint8 LiteRT files, on the {len(paths)} test photos of waste")
    for preset in ("phone", "phone_best"):
        with tempfile.TemporaryDirectory() as work:
            seconds, out = train(preset, photos / "waste/train", work).seconds, Path(work, "model")
            words = ("export", Path(work, "run"), "--format", "litert", "--quantize", "int8")
            options = ("--size", _SIDE, "--out", out)
            run(sys.executable, "dogs_cats", *words, *options, DOGS_CATS_CACHE=f"{work}/cache")
            predict = litert.load(out)
            found = np.ravel([predict(each)["classes"] for each in pixels])
            print(
                f"  {preset}: {seconds:.0f} s, {out.stat().st_size / 1e6:.1f} MB, "
                f"accuracy {np.mean(found == labels):.1%}",
                flush=True,
            )
