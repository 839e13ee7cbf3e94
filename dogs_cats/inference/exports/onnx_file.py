"""A whole run as an ONNX file, with its class names and doubts in the metadata."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from dogs_cats.base.errors import UserError
from dogs_cats.data import centre_crop
from dogs_cats.inference.exports.onnx_backend import FileBuilder, OnnxBackend
from dogs_cats.inference.exports.whole_run import Options, WholeRun
from dogs_cats.models.onnx.ops import Ops

_MOST_BYTES = 2e9  # of one protocol buffer


def write(whole: WholeRun, path: Path, options: Options) -> None:
    _check_size(whole, options)
    builder = FileBuilder()
    ops = Ops(builder)
    # A caller who has cut deeper pixels to 8 bits then gets an error, and not a wrong answer.
    dtype = np.float32 if whole.pixel_range else np.uint8
    shape = (1, options.size, options.size, 3) if options.size else ("batch", "height", "width", 3)
    lengths = [each if isinstance(each, int) else None for each in shape]
    images = ops.value(builder.input("images", dtype, shape), dtype, lengths).astype(np.float32)
    if whole.pixel_range:
        images = centre_crop.levels(images, whole.pixel_range, ops)
    for name, value in whole.outputs(OnnxBackend(ops, options.int8), images).items():
        output = value if value.dtype.kind == "f" else value.astype(np.int64)
        builder.output(output.name, name, output.dtype, (shape[0], *output.shape[1:]))
    model = builder.model()
    onnx.helper.set_model_props(model, {key: json.dumps(fact) for key, fact in whole.facts.items()})
    path.write_bytes(model.SerializeToString())


def _check_size(whole: WholeRun, options: Options) -> None:
    models = {each.model.backbone_digest: each.model for each in whole.classifiers}.values()
    weights = [array for model in models for array in model.weights.values()]
    size = sum(array.size if options.int8 else array.nbytes for array in weights)
    if size > _MOST_BYTES:
        remedy = "" if options.int8 else "--quantize int8 or "
        raise UserError(
            f"This run's models take {size / 1e9:.1f} GB, and an ONNX file holds 2 GB at most. "
            f"Export with {remedy}--format savedmodel, or export one fold's folder."
        )


def load(path: Path) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """From one photo's pixels to its outputs."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def predict(pixels: np.ndarray) -> dict[str, np.ndarray]:
        outputs = session.run(names, {"images": pixels[None]})
        return {name: output[0] for name, output in zip(names, outputs, strict=True)}

    return predict
