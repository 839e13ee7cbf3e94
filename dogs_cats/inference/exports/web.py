"""A folder for any static host: the ONNX file, and a page that runs it in the visitor's browser."""

import base64
import hashlib
import json
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from dogs_cats.data import images
from dogs_cats.inference import answer_pages
from dogs_cats.inference.abstention import Threshold
from dogs_cats.inference.exports import onnx_file
from dogs_cats.inference.exports.whole_run import Options, WholeRun
from dogs_cats.tasks.task import Task

MODEL = "model.onnx"
RUNTIME = "onnxruntime-web@1.31.1"
_CDN = f"https://cdn.jsdelivr.net/npm/{RUNTIME}/dist/"
# Each hash is from `openssl dgst -sha384 -binary FILE | base64`. The page refuses any other file.
_RUNTIME_FILES = {
    "script": (
        "ort.wasm.bundle.min.mjs",
        "sha384-6BIdAwCg9wGA2hDYLN3zCVAyr+OTK4s2qFUOqXyyOMHOmbTE+W9CyVIpApOKhHN8",
    ),
    "wasm": (
        "ort-wasm-simd-threaded.wasm",
        "sha384-bQJgW/bZhNOlc9KU45Zu0dyd0EFfNpkOZjfHyH/90dkZQSBBGkFTsAJaabSyYA4Z",
    ),
}


def write(whole: WholeRun, folder: Path, options: Options) -> None:
    folder.mkdir()
    onnx_file.write(whole, folder / MODEL, options)
    # The precision was promised for the run's own answers, which are pooled and not approximated.
    answers_differ = whole.task.pooling or options.int8 or options.size
    threshold = Threshold(whole.least_confidence, None if answers_differ else whole.precision)
    add_page(folder, whole.task, whole.facts, threshold)


def load(folder: Path) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """From one photo's pixels to the outputs of the folder's model."""
    return onnx_file.load(folder / MODEL)


def add_page(folder: Path, task: Task, facts: dict[str, Any], threshold: Threshold) -> None:
    """Writes index.html and its scripts beside `MODEL`. `facts` is as `WholeRun.facts`."""
    about = facts | answer_pages.rules(task, threshold)
    about |= {
        "megabytes": round((folder / MODEL).stat().st_size / 1e6, 1),
        "files": _downloads(folder / MODEL),
        "cleaning": {
            "max_bytes": images.MAX_BYTES,
            "large_pixels": images.LARGE_PIXELS,
            "scaled_pixels": images.SCALED_PIXELS,
            "nearly_white": images.NEARLY_WHITE,
            "least_dark_share": images.LEAST_DARK_SHARE,
        },
    }
    own_files = resources.files(__package__) / "web_page"
    for source in (*answer_pages.FILES.iterdir(), *own_files.iterdir()):
        text = source.read_text("utf-8")
        if source.name == "index.html":
            text = Template(text).substitute(
                about=json.dumps(about).replace("<", r"\u003c"),  # so that no name ends the element
                runtime_urls=" ".join(_CDN + name for name, _ in _RUNTIME_FILES.values()),
            )
        (folder / source.name).write_text(text, "utf-8")


def _downloads(model: Path) -> dict[str, dict[str, object]]:
    """For each file that the page fetches, its hash and the addresses to try in turn."""
    downloads: dict[str, dict[str, object]] = {
        part: {"urls": [name, _CDN + name], "integrity": integrity}
        for part, (name, integrity) in _RUNTIME_FILES.items()
    }
    with model.open("rb") as file:
        digest = hashlib.file_digest(file, "sha384").digest()
    # So that a cache never pairs an earlier export's model with this one's class names.
    downloads["model"] = {
        "urls": [f"{model.name}?{digest.hex()[:12]}"],
        "integrity": f"sha384-{base64.b64encode(digest).decode()}",
    }
    return downloads
