"""Compile each backbone's training step and feature pass for NVIDIA's cards, with no card.

Each result is kept until the code or the compilers change, so a stopped check goes on where it was.
"""

import argparse
import ctypes
import hashlib
import importlib.metadata
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import gpu_programs
from dogs_cats.base import files
from dogs_cats.config import NumberFormat
from dogs_cats.config.architectures import architecture
from dogs_cats.runtime import cuda, devices
from dogs_cats.runtime.cards import Card

BACKBONES = [
    "cifar_resnet8",
    "resnet18",
    "resnet18_v2",
    "resnet50",
    "inception_v1",
    "dinov2_small",
    "vit_base",
    "siglip2_base",
    "convnext_tiny",
    "mobilenet_v3_large",
]
"""One of each kind, roughly from the quickest to compile. Other depths repeat these layers."""
CAPABILITIES = {
    "V100": (7, 0),
    "T4": (7, 5),
    "A100": (8, 0),
    "H100": (9, 0),
    "B200": (10, 0),
    "RTX50": (12, 0),
}
PROGRAMS = {"features": "Feature pass", "step": "Training step"}
COMPILED = "compiled"
_ROOT = Path(__file__).parents[1]
_HEADERS = [
    "",
    "external/llvm-project/llvm/include",
    "external/llvm-project/mlir/include",
    "external/highwayhash",
    "external/farmhash_archive/src",
    "external/com_googlesource_code_re2",
]


@dataclass(frozen=True)
class Cell:
    """One program for one card. `folder` keeps its result."""

    folder: Path
    backbone: str
    program: str
    card: str

    @property
    def number_format(self) -> NumberFormat:
        """The precision that a run would choose for the card."""
        return Card(self.card, CAPABILITIES[self.card]).family.number_format

    @property
    def hlo_file(self) -> Path:
        """The traced program, which cards of one precision share."""
        return self.folder / f"{self.backbone}-{self.program}-{self.number_format}.hlo"

    @property
    def result_file(self) -> Path:
        return self.folder / f"{self.backbone}-{self.program}-{self.card}.txt"

    @property
    def result(self) -> str | None:
        """`COMPILED`, or what went wrong. None if it has not been tried."""
        return self.result_file.read_text() if self.result_file.exists() else None


def build_compiler() -> Path:
    """`check_cards.cc` as a library, which is kept in the environment."""
    source, package = (
        Path(__file__).with_suffix(".cc"),
        importlib.metadata.distribution("tensorflow"),
    )
    digest = hashlib.sha256(source.read_bytes() + package.version.encode()).hexdigest()
    library = Path(sys.prefix, f"check_cards-{digest[:12]}.so")
    if not library.exists():
        print("Building the compiler's entry point, which takes a minute", flush=True)
        folder, partial = package.locate_file("tensorflow"), library.with_suffix(".partial")
        command = ["g++", "-std=c++17", "-DNDEBUG", "-w", "-shared", "-fPIC"]
        command += ["-D_GLIBCXX_USE_CXX11_ABI=1", "-DEIGEN_MAX_ALIGN_BYTES=64"]
        command += [f"-I{folder}/include/{each}" for each in _HEADERS]
        command += [
            str(source),
            "-o",
            str(partial),
            f"-L{folder}",
            "-l:libtensorflow_framework.so.2",
        ]
        subprocess.run(command, check=True)
        partial.replace(library)
    return library


def _cpu_seconds() -> float:
    """With those of `ptxas`, which is a child process."""
    return sum(os.times()[:4])


def results_folder(ptxas: str) -> Path:
    """Named for all that decides a result: the code, the recipe and both compilers."""
    digest = hashlib.sha256(subprocess.check_output([ptxas, "--version"]))
    digest.update(importlib.metadata.version("tensorflow").encode())
    sources = ["dogs_cats/**/*.py", "configs/*", "benchmarks/gpu_programs.py", "scripts/*cards.cc"]
    for path in sorted(path for pattern in sources for path in _ROOT.glob(pattern)):
        digest.update(path.read_bytes())
    return Path(sys.prefix, f"check_cards-{digest.hexdigest()[:12]}")


def trace(cell: Cell) -> None:
    with devices.quietly():
        params = gpu_programs.recipe(cell.backbone, "drawn:72")
    if cell.program == "step":
        _, function = gpu_programs.training_step(params, cell.number_format)
        inputs = gpu_programs.first_batch(params)
        get_ir = function.experimental_get_compiler_ir(*inputs)
    else:
        function, images = gpu_programs.feature_pass(params, cell.number_format)
        get_ir = function.experimental_get_compiler_ir(images)
    with files.atomic(cell.hlo_file) as file:
        file.write(get_ir(stage="hlo_serialized"))


def compile_for_card(cell: Cell, library: Path) -> None:
    compile_hlo, hlo = ctypes.CDLL(str(library)).compile, cell.hlo_file.read_bytes()
    compile_hlo.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p]
    compile_hlo.restype = ctypes.c_char_p
    if failure := compile_hlo(hlo, len(hlo), cell.card.encode()):
        sys.exit(failure.decode(errors="replace"))


def failure_in_child(work: Callable[[], None], log: Path) -> str | None:
    """Does `work` in a process of its own, since XLA may abort. Gives what it said if it failed."""

    def logged() -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        work()

    child = multiprocessing.get_context("fork").Process(target=logged)
    child.start()
    child.join()
    if child.exitcode in (-signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGKILL):
        sys.exit("Stopped from outside, or out of memory. Run it again to go on.")
    if child.exitcode:
        return f"FAILED with status {child.exitcode}\n{log.read_text(errors='replace')}"
    return None


def check(cell: Cell, library: Path) -> None:
    print(f"{cell.backbone}, {cell.program}, {cell.card}, {cell.number_format}: ", end="")
    started, log, failure = _cpu_seconds(), cell.result_file.with_suffix(".log"), None
    if not cell.hlo_file.exists():
        failure = failure_in_child(lambda: trace(cell), log)
    result = failure or failure_in_child(lambda: compile_for_card(cell, library), log) or COMPILED
    files.write_text(cell.result_file, result)
    print(f"{_cpu_seconds() - started:.0f} CPU seconds, {result[:500]}", flush=True)


def table(cells: list[Cell]) -> str:
    """The cards for which each program compiled, as the manual has it, and then the failures."""
    rows = [["Backbone", *PROGRAMS.values()]]
    for backbone in dict.fromkeys(cell.backbone for cell in cells):
        passed = [cell for cell in cells if cell.backbone == backbone and cell.result == COMPILED]
        lists = [", ".join(c.card for c in passed if c.program == each) for each in PROGRAMS]
        rows.append([f"`{backbone}`", *lists])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---|---|---|")
    lines += ["", f"Tried {sum(cell.result is not None for cell in cells)} of {len(cells)}."]
    lines += [f"Failed: {c.result_file}" for c in cells if c.result not in (None, COMPILED)]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/check_cards", description=__doc__)
    parser.add_argument("backbones", nargs="*", default=BACKBONES, help="one of each kind if none")
    parser.add_argument("--cards", nargs="+", choices=CAPABILITIES, default=list(CAPABILITIES))
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--table", action="store_true", help="only print the results so far")
    parser.add_argument("--retry", action="store_true", help="try the failures again")
    arguments = parser.parse_args()
    for name in arguments.backbones:
        try:
            architecture(name)
        except ValueError as error:
            parser.error(str(error))
    if not (ptxas := cuda.choose_ptxas()):
        parser.error("there is no ptxas. Run pip install nvidia-cuda-nvcc-cu12.")

    print(f"TensorFlow {importlib.metadata.version('tensorflow')}, {ptxas}")
    folder = results_folder(ptxas)
    cells = [
        Cell(folder, backbone, program, card)
        for program in arguments.programs
        for backbone in arguments.backbones
        for card in arguments.cards
    ]
    if not arguments.table:
        # Autotuning runs kernels on a card.
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_autotune_level=0"
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # XLA logs why it aborts as an error
        library = build_compiler()
        folder.mkdir(exist_ok=True)
        devices.load_tensorflow()  # once for all children; it runs nothing here, so forking is safe
        for cell in cells:
            if cell.result is None or (arguments.retry and cell.result != COMPILED):
                check(cell, library)
    print(f"\n{table(cells)}")
    sys.exit(int(any(cell.result != COMPILED for cell in cells)))


if __name__ == "__main__":
    main()
