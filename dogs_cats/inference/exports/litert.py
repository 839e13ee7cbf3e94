"""A LiteRT file, with metadata for MediaPipe, and its class names in a zip on the end."""

import importlib.util
import io
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.lite.tools import flatbuffer_utils

from dogs_cats.data import centre_crop
from dogs_cats.inference.exports import litert_int8, litert_metadata, pooling_recipe
from dogs_cats.inference.exports.graph import Graph
from dogs_cats.inference.exports.whole_run import Options, WholeRun
from dogs_cats.models.model_fn import with_int64


def write(whole: WholeRun, path: Path, options: Options) -> None:
    model, names = _converted(whole, options.size)
    main, signature = model.subgraphs[0], model.signatureDefs[0]
    signature.outputs.sort(key=lambda output: names.index(output.name.decode()))
    main.outputs = [output.tensorIndex for output in signature.outputs]
    # A caller who does not resize the input finds it at the run's size, and not at one pixel.
    side = options.size or whole.predictor.feature_model.views[0].size
    main.tensors[main.inputs[0]].shape = np.array([1, side, side, 3], np.int32)
    if options.int8:
        litert_int8.shrink(model, whole)
    litert_metadata.add(model, names, whole.pixel_range)
    content = io.BytesIO(bytes(flatbuffer_utils.convert_object_to_bytearray(model)))
    lists = {
        litert_metadata.LABELS: whole.task.classes,
        "thresholds.txt": whole.task.exported_thresholds,
        "doubts.txt": whole.doubts,
        pooling_recipe.FILE_NAME: whole.pooling_lines,
    }
    with zipfile.ZipFile(content, "a") as associated:  # LiteRT's way to carry files
        for name, lines in lists.items():
            if lines:
                associated.writestr(name, "".join(f"{line}\n" for line in lines))
    path.write_bytes(content.getvalue())


def _converted(whole: WholeRun, size: int | None) -> tuple[Any, list[str]]:
    """The file in float32, as objects to edit, and the names of its outputs in their order."""
    graph, names = Graph(whole), list[str]()
    # With a pixel range, a caller who has cut the values to 8 bits gets an error, not an answer.
    kind = tf.float32 if whole.pixel_range else tf.uint8
    taken = tf.TensorSpec([1 if size else None, size, size, 3], kind, "images")

    @tf.function(input_signature=[taken], autograph=False)
    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels = tf.cast(images, tf.float32)
        if whole.pixel_range:
            pixels = centre_crop.levels(pixels, whole.pixel_range, graph.ops)
        outputs = whole.outputs(graph, pixels, has_float64=False)
        names[:] = outputs
        if size:  # MediaPipe refuses a file in which any output is of whole numbers
            return {name: tf.cast(output, tf.float32) for name, output in outputs.items()}
        return with_int64(outputs)

    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(graph.module, folder, {"serving_default": serve})
        content = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
    return flatbuffer_utils.convert_bytearray_to_object(bytearray(content)), names


def load(path: Path) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """From one photo's pixels to its outputs. Without the extra, TensorFlow's copy runs it."""
    runtime = tf.lite
    if importlib.util.find_spec("ai_edge_litert"):
        runtime = importlib.import_module("ai_edge_litert.interpreter")
    run = runtime.Interpreter(model_content=path.read_bytes()).get_signature_runner()
    return lambda pixels: {name: output[0] for name, output in run(images=pixels[None]).items()}
