"""Time this project beside its peers, on the photos in the folder that DOGS_CATS_PHOTOS names."""

import argparse
import importlib.metadata
import itertools
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks import answers, auto, fine_tuning, overhead, release, reuse, solver, truth, web
from benchmarks.contest import ROOT, TUNED, Figures, contest, python_of, ratio, run, stepper
from benchmarks.photos import log_loss, pack
from dogs_cats.base.parallel import core_count

GFLOP_PER_IMAGE = {"resnet18": 3.63, "resnet50": 8.18}  # at 224 px; a multiply-add is two
GPU_IMAGES_PER_SECOND = 2800
_STEPS_A_REPEAT = 7
_TORCH, _TENSORFLOW = "benchmarks.peers_torch", "benchmarks.peers_tensorflow"


def _rate(python: str, module: str, *arguments: object) -> Callable[[], Figures]:
    variables = {} if module == "benchmarks.ours" else TUNED
    return lambda: {"rate": float(run(python, module, *arguments, **variables).last_line)}


def _ours(*arguments: object) -> Callable[[], Figures]:
    return _rate(sys.executable, "benchmarks.ours", *arguments)


def whole(photos: Path, name: str, repeats: int) -> None:
    source, labels = photos / "redux", photos / "answers.csv"
    count = len(list(source.glob("*/*.jpg")))

    def ours() -> Figures:
        with tempfile.TemporaryDirectory() as work:
            done = auto.train("kaggle", source, work, f"model.name={name}")
            scores = log_loss(Path(work, "run", "submission.csv"), labels)
        return {"seconds": done.seconds, "GB": done.peak_gigabytes} | scores

    found = contest(
        f"Photos to submission, {name}",
        repeats,
        {
            "bare forward passes, images/s": _ours("forward", name, source),  # also fetches weights
            "ours": ours,
            "timm": auto.submitting_peer(photos, "frozen_features", name, **TUNED),
            "fastai": auto.submitting_peer(photos, "fastai_fine_tune", name),
        },
    )
    seconds = found["ours"]["seconds"]
    ratio(
        "our time over that of bare forward passes",
        seconds * found["bare forward passes, images/s"]["rate"] / count,
    )
    for other in ("timm", "fastai"):
        ratio(f"times as fast as {other}", found[other]["seconds"] / seconds)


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


def forward(photos: Path, name: str, repeats: int) -> None:
    contestants = {
        "images/s": _ours("forward", name, photos / "redux"),
        "matrix product, GFLOP/s": _ours("matrix_gflops"),
    }
    images, matrix = (
        each["rate"]
        for each in contest(f"Frozen forward pass, {name}", repeats, contestants).values()
    )
    ratio("share of the matrix product's rate", images * GFLOP_PER_IMAGE[name] / matrix)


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


def convert(photos: Path, repeats: int) -> None:
    def ours(source: Path) -> Figures:
        with tempfile.TemporaryDirectory() as out:
            done = run(
                sys.executable, "dogs_cats", "convert", source, "--out", Path(out, "records")
            )
        return {"seconds": done.seconds, "GB": done.peak_gigabytes}

    with tempfile.TemporaryDirectory() as folder:
        full, tenth, out = (
            Path(folder, name) for name in ("full.zip", "tenth.zip", "out.tfrecord")
        )
        pack(photos, full, 25_000)
        pack(photos, tenth, 2_500)
        contestants = {
            "ours": lambda: ours(full),
            "ours, on a tenth": lambda: ours(tenth),
            "script": lambda: {
                "seconds": run(sys.executable, _TENSORFLOW, "convert", full, out, **TUNED).seconds
            },
        }
        found = contest("Converting 37,500 photos", repeats, contestants)
    ratio("times as fast as the script", found["script"]["seconds"] / found["ours"]["seconds"])
    ratio(
        "time over that of a tenth", found["ours"]["seconds"] / found["ours, on a tenth"]["seconds"]
    )


def main() -> None:
    by_model = {"whole": whole, "step": step, "replay": replay, "forward": forward}
    others = {
        "auto": auto.pets,
        "auto-domains": auto.domains,
        "auto-fastai": auto.beside_fastai,
        "auto-plain": auto.beside_plain_script,
        "auto-full-size": auto.full_size,
        "int8": auto.int8,
        "int8-elsewhere": auto.elsewhere,
        "predict": auto.one_photo,
        "overhead": overhead.report,
        "labels": answers.several_labels,
        "severity": answers.severity,
        "abstain": answers.abstaining,
        "truth": truth.report,
        "exports": answers.exports,
        "phone": answers.phone,
        "input": input_only,
        "convert": convert,
        "folds": reuse.folds,
        "added": reuse.added,
        "release": release.speed,
        "best": release.best,
        "best-peer": auto.beside_tuning,
        "head": solver.head,
        "finetune": fine_tuning.beside_timm,
        "label-choice": web.choice,
        "label-pages": web.pages,
        "serve": web.throughput,
        "serve-memory": web.memory,
    }
    known = [*by_model, *others]
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(known)}; all if none")
    parser.add_argument("--model", choices=list(GFLOP_PER_IMAGE), help="one of the two alone")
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
        for name in [arguments.model] if arguments.model else GFLOP_PER_IMAGE:
            if row in by_model:
                by_model[row](photos, name, arguments.repeats)


if __name__ == "__main__":
    main()
