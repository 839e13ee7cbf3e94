"""Time this project beside its peers, on the photos in the folder that DOGS_CATS_PHOTOS names."""

import argparse
import importlib.metadata
import itertools
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks import auto, fine_tuning, overhead, phone, truth
from benchmarks.contest import ROOT, TUNED, Figures, contest, python_of, ratio, run, stepper
from dogs_cats.base.parallel import core_count

_MODELS = ["resnet18", "resnet50"]
GPU_IMAGES_PER_SECOND = 2800
_STEPS_A_REPEAT = 7
_TORCH, _TENSORFLOW = "benchmarks.peers_torch", "benchmarks.peers_tensorflow"


def _rate(python: str, module: str, *arguments: object) -> Callable[[], Figures]:
    variables = {} if module == "benchmarks.ours" else TUNED
    return lambda: {"rate": float(run(python, module, *arguments, **variables).last_line)}


def _ours(*arguments: object) -> Callable[[], Figures]:
    return _rate(sys.executable, "benchmarks.ours", *arguments)


def step(photos: Path, name: str, repeats: int) -> None:
    own = (sys.executable, "benchmarks.ours", "step", name, str(photos / "redux"))
    ours = {"ours": (*own, "false"), "ours, in the fine-tuning recipe": (*own, "true")}
    peers: dict[str, tuple[str, ...]] = {
        f"timm, {layout}": (python_of("peers"), _TORCH, "step", name, layout)
        for layout in ("channels_last", "contiguous_format")
    }
    if name == "resnet50":
        peers["tf-models-official"] = (python_of("official"), _TENSORFLOW, "official_step")
        peers["Keras under tf.estimator"] = (python_of("estimator"), _TENSORFLOW, "estimator_step")
    with ExitStack() as stack:
        contestants = {
            who: stack.enter_context(stepper(*command, **(TUNED if who in peers else {})))
            for who, command in (ours | peers).items()
        }
        found = contest(f"Training step, {name}, images/s", repeats * _STEPS_A_REPEAT, contestants)
    for one, other in itertools.product(ours, peers):
        ratio(f"{one} over {other}", found[one]["rate"] / found[other]["rate"])


def replay(photos: Path, name: str, repeats: int) -> None:
    """Leaves its folder in `build/`, to be carried to a machine with a card."""
    folder = ROOT / "build" / f"replay-{name}"
    written = run(
        sys.executable, "benchmarks.replay_writer", photos / "redux", folder, "--model", name
    )
    print(f"\n{written.last_line}", flush=True)
    command = [python_of("peers"), "-m", "benchmarks.replay", str(folder), f"--repeats={repeats}"]
    subprocess.run(command, cwd=ROOT, env=os.environ | TUNED, check=True)


def input_only(photos: Path, repeats: int) -> None:
    folder = photos / "redux" / "train"
    ours = {kind: _ours("input_only", folder, kind) for kind in ("bilinear", "bicubic")}
    ours["bicubic, resized on a GPU"] = _ours("input_only", folder, "bicubic", "device")
    keras = _rate(sys.executable, _TENSORFLOW, "input_only", folder)
    found = contest("Input with augmentation, images/s", repeats, ours | {"Keras": keras})
    for kind in ours:
        per_core = found[kind]["rate"] / core_count()
        ratio(f"{kind} over Keras", found[kind]["rate"] / found["Keras"]["rate"])
        ratio("images/s a core", per_core)
        ratio(f"cores for {GPU_IMAGES_PER_SECOND} images/s", GPU_IMAGES_PER_SECOND / per_core)
    for_gpu = found["bicubic, resized on a GPU"]["rate"]
    ratio("bicubic for a GPU over bilinear", for_gpu / found["bilinear"]["rate"])


def main() -> None:
    by_model = {"step": step, "replay": replay}
    others = {
        "presets": auto.presets,
        "full-size": auto.full_size,
        "phone": phone.report,
        "plain": auto.beside_plain_script,
        "fastai": auto.beside_fastai,
        "finetune": fine_tuning.beside_timm,
        "input": input_only,
        "overhead": overhead.report,
        "truth": truth.report,
    }
    known = [*by_model, *others]
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(known)}; all if none")
    parser.add_argument("--model", choices=_MODELS, help="one of the two alone")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    photos = Path(os.environ.get("DOGS_CATS_PHOTOS", "")).resolve()
    if arguments.rows != ["truth"] and not (photos / "redux").is_dir():
        parser.error(
            "set DOGS_CATS_PHOTOS to a folder with redux/train, redux/test and answers.csv"
        )
    if unknown := set(arguments.rows) - set(known):
        parser.error(f"there is no row {unknown.pop()}; choose from {', '.join(known)}")
    tensorflow = importlib.metadata.version("tensorflow")
    print(f"{core_count()} cores, {platform.platform()}, TensorFlow {tensorflow}")
    for row in arguments.rows or known:
        if row in others:
            others[row](photos, arguments.repeats)
        for name in [arguments.model] if arguments.model else _MODELS:
            if row in by_model:
                by_model[row](photos, name, arguments.repeats)


if __name__ == "__main__":
    main()
