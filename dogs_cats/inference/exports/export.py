"""`dogs-cats export`: write a run aside, check it in its own runtime, then put it in place."""

import gc
import importlib.util
import math
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dogs_cats.base import cache, files, messages, signals
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Runtime
from dogs_cats.data.images import UnreadableImageError
from dogs_cats.inference import abstention
from dogs_cats.inference.exports import agreement, own_score
from dogs_cats.inference.exports.agreement import Agreement, Samples
from dogs_cats.inference.exports.whole_run import Options, WholeRun
from dogs_cats.inference.trained import TrainedRun
from dogs_cats.predictors.clusters import Clusters
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.runtime import devices
from dogs_cats.runtime.hosts import Hosts

Outputs = dict[str, np.ndarray]
_FOLDERS, _MADE_BY_TENSORFLOW = ("savedmodel", "web"), ("savedmodel", "litert")
_MOST_LITERT_BYTES = 2e9
_CHECKED_IN_FLOAT32 = 16


@dataclass(frozen=True)
class Exported:
    megabytes: float
    milliseconds: float
    """For one image, on this machine's CPU."""
    checked_on: str
    agreement: Agreement
    scores: list[str]
    """Lines on how it abstains, on its held-out score, and on the run's doubts."""


def export(
    run: TrainedRun, kind: str, out: Path, options: Options, precision: float | None = None
) -> Exported:
    _check_request(kind, out, options)
    _check_format_holds(WholeRun(run._loaded.predictor), kind, options)
    runtime = Runtime(num_gpus=0)
    if kind in _MADE_BY_TENSORFLOW:
        extractor = Extractor(devices.start(runtime))
    else:
        extractor = Extractor(devices.start_lazily(runtime, Hosts()))
    whole = _with_abstaining(run, precision, extractor)
    samples = agreement.samples(run._folders[0], with_originals=kind == "savedmodel")

    def fitted(encoded: bytes) -> bytes:
        fraction = whole.predictor.feature_model.views[0].crop_fraction
        return agreement.squared(encoded, options.size, fraction) if options.size else encoded

    if options.size:
        squares = [fitted(samples.check.read(row)) for row in range(len(samples.check))]
        samples = replace(samples, check=Images.loose(squares))
    out.parent.mkdir(parents=True, exist_ok=True)
    with _staging_folder(out) as folder:
        staged = Path(folder, "model")
        messages.say(f"Converting to {kind}")
        with devices.quietly():
            predict = _written(whole, kind, staged, options)
        gc.collect()  # the converter makes room for the run's own network
        outputs, seconds = _timed(predict, samples)
        agreed = _checked(whole, outputs, samples.check, options, extractor)
        lines = [_abstaining_line(whole, outputs["abstained"], samples.check, extractor)]
        if options.int8 or options.size or not agreed.is_exact:
            key = whole.task.prediction_key
            lines += own_score.of_file(run, whole, lambda one: predict(fitted(one))[key], extractor)
        else:
            lines += own_score.of_run(run)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        if out.exists():
            shutil.copymode(out, staged)
        if out.is_dir():
            out.rmdir()
        staged.replace(out)
    if kind in ("litert", "onnx") and whole.pixel_range:
        black, white = whole.pixel_range
        messages.say(
            f"The run has a pixel range, so the file takes float32 values: {black:g} is black and "
            f"{white:g} is white."
        )
    lines = list(dict.fromkeys([*lines, *(f"Doubt: {doubt}" for doubt in run.doubts)]))
    if whole.pooling_lines:
        lines.append(
            "It answers for each photo, but that score is for groups. To pool, as its metadata says too:"
        )
        lines += [f"  {line}" for line in whole.pooling_lines]
    checked_on = f"{len(samples.check)} {samples.described} images"
    return Exported(size / 1e6, 1000 * seconds, checked_on, agreed, lines)


@contextmanager
def _staging_folder(out: Path) -> Iterator[str]:
    with cache.exclusive(out.resolve()):
        files.remove_partials(out.parent, out.name)
        with tempfile.TemporaryDirectory(files.PARTIAL, f".{out.name}.", out.parent) as folder:
            yield folder


def _check_request(kind: str, out: Path, options: Options) -> None:
    if kind == "savedmodel" and options.int8:
        raise UserError("--quantize int8 is for --format onnx or litert, or web.")
    if kind in _FOLDERS and options.size:
        raise UserError("--size is for --format onnx or litert.")
    if kind in _FOLDERS and out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(
            f"{out} already exists. Name a new folder, such as the next version number."
        )
    if kind not in _FOLDERS and out.is_dir():
        raise UserError(f"{out} is a folder. Name the file to write.")
    if kind not in _MADE_BY_TENSORFLOW and not importlib.util.find_spec("onnxruntime"):
        raise UserError(
            f"--format {kind} needs the `onnx` extra: in the project's folder, pip install '.[onnx]'"
        )


def _check_format_holds(whole: WholeRun, kind: str, options: Options) -> None:
    if kind in _MADE_BY_TENSORFLOW and any(each.name == "onnx" for each in whole.classifiers):
        raise UserError(
            f"This run's backbone is an ONNX file, which cannot be turned into {kind}. Export with "
            "--format onnx or web, or train a built-in model, as with --config phone."
        )
    if kind != "litert":
        return
    if options.size and whole.has_gate:
        raise UserError(
            "This run asks its large model about some photos only, and neither a phone's GPU nor "
            "MediaPipe takes such a branch. Leave out --size, or train one small model with "
            "--config phone."
        )
    models = {each.model.backbone_digest: each.model for each in whole.classifiers}.values()
    if sum(w.nbytes for model in models for w in model.weights.values()) > _MOST_LITERT_BYTES:
        raise UserError(
            "This run's models take over 2 GB, which a LiteRT file cannot hold. Export with "
            "--format savedmodel, or train one small model with --config phone."
        )


def _with_abstaining(run: TrainedRun, precision: float | None, extractor: Extractor) -> WholeRun:
    predictor = run._loaded.predictor
    try:
        evidence = run._loaded.evidence()
    except UserError as error:
        if precision is not None:
            raise
        messages.warn(str(error))
        evidence = None
    threshold = abstention.threshold_for(predictor.task, evidence, precision)
    whole = WholeRun(predictor, threshold.confidence, threshold.precision, doubts=run.doubts)
    familiar = run._familiarity
    # An earlier release kept single photos' features, which must not leave the run.
    if not familiar or not isinstance(familiar.summary, Clusters):
        try:
            familiar = abstention.familiarity_from_records(run._folders[0], predictor, extractor)
        except UserError as error:
            messages.warn(f"The export cannot mark unfamiliar photos. {error}")
            return whole
    limit = familiar.limit(abstention.FAMILIAR_REFUSED)
    if not isinstance(familiar.summary, Clusters) or math.isinf(limit):
        return whole
    return replace(whole, clusters=familiar.summary, strangeness_limit=limit)


def _written(
    whole: WholeRun, kind: str, path: Path, options: Options
) -> Callable[[bytes], Outputs]:
    """Writes `path`. Returns what it gives for an encoded image, when its own runtime loads it."""
    name = {"savedmodel": "saved_model", "onnx": "onnx_file"}.get(kind, kind)
    module = importlib.import_module(f"{__package__}.{name}")  # some of them load TensorFlow
    module.write(whole, path, options)
    predict = module.load(path)
    if kind == "savedmodel":
        return predict
    return lambda encoded: predict(agreement.photo(encoded, whole.pixel_range))


def _timed(predict: Callable[[bytes], Outputs], samples: Samples) -> tuple[Outputs, float]:
    """The outputs, with a row for each image, and the median seconds for one."""
    rows, seconds, refusals = [], [], []
    with messages.progress("Checking the export", len(samples.check)) as advance:
        for row, digest in enumerate(samples.check.digests):
            signals.check()
            with devices.quietly():
                clean, started = samples.check.read(row), time.perf_counter()
                try:
                    rows.append(predict(samples.originals.get(digest, clean)))
                except UnreadableImageError as reason:
                    refusals.append(str(reason))
                    rows.append(predict(clean))
                seconds.append(time.perf_counter() - started)
            advance(1)
    if refusals:
        messages.warn(
            f"The export refuses {len(refusals)} of {len(rows)} files from the source "
            f"({some(sorted(set(refusals)))}), so their records were checked. Send it such images "
            "as PNG files, or use `dogs-cats serve`, which reads all that the run does."
        )
    outputs = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    return outputs, statistics.median(seconds)


def _checked(
    whole: WholeRun,
    outputs: Outputs,
    images: Images,
    options: Options,
    extractor: Extractor,
) -> Agreement:
    """The file's agreement with the run. Raises UserError if the file should not be kept.

    No two runtimes round features alike. So where the run rounds them, a float32 file need only be
    near the run, but must equal the run's models in float32 on a few of the images.
    """
    found = outputs[whole.task.prediction_key].reshape(len(images), -1).astype(np.float64)

    def against(other: WholeRun, count: int) -> Agreement:
        wanted = other.predictor.probabilities(images.take(range(count)), extractor)
        return Agreement.of(found[:count], wanted, whole.task)

    agreed = against(whole, len(images))
    if agreed.is_exact:
        return agreed
    remedy = "Try another --format."
    if options.int8:
        is_kept, remedy = not agreed.is_bad, "Export without --quantize."
    elif not whole.has_rounded_features:
        is_kept = False
    elif agreed.is_bad:
        is_kept = False
        remedy = (
            "Its head suits only its own rounding: train with phases.0.frozen_precision=float32."
        )
    else:
        is_kept = against(whole.in_float32(), min(len(images), _CHECKED_IN_FLOAT32)).is_exact
    if not is_kept:
        raise UserError(
            f"The export disagrees with the run, so it was not kept: {agreed}. {remedy}"
        )
    return agreed


def _abstaining_line(
    whole: WholeRun, abstained: np.ndarray, images: Images, extractor: Extractor
) -> str:
    predicted = whole.predictor.probabilities(images, extractor)
    wanted = whole.abstained(
        predicted, whole.predictor.feature_model.features(images, extractor), np
    )
    line = f"It answers or abstains as the run does on {np.mean(abstained == wanted):.1%} of them."
    return line if whole.clusters else f"{line} It cannot mark unfamiliar photos."
