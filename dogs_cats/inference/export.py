"""A classifier as a SavedModel, a LiteRT file or an ONNX file, calibration and names included."""

import contextlib
import importlib.util
import io
import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from dogs_cats.base import files
from dogs_cats.base.errors import UserError
from dogs_cats.data import augmentation
from dogs_cats.models.network import TENSOR_OPS, Network
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.runtime import devices

_ONNX_OPSET = 17


def export_model(classifier: Classifier, kind: str, out: Path) -> None:
    if kind == "savedmodel":
        _write_saved_model(classifier, out)
        return
    if len({(view.size, view.crop_fraction) for view in classifier.views}) > 1:
        raise UserError(
            f"This run averages several crops or sizes (eval_views), and a {kind} model takes "
            "one. Export it as a savedmodel, or train a run with one view."
        )
    if out.is_dir():
        raise UserError(f"{out} is a folder. Name the file to write.")
    content = _litert(classifier) if kind == "litert" else _onnx(classifier)
    with files.atomic(out) as file:
        file.write(content)


class _Graph(tf.Module):
    """`Classifier.probabilities`, from pixels, in TensorFlow's operations."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        network = Network(classifier.model)
        network.assign(classifier.model.weights)
        self.weights = list(network.variables.values())
        # In closures, so that neither Keras's layers nor the classifier is saved along.
        self.features = lambda images: network(images).features
        self.classifier = lambda: classifier

    def outputs(self, pixels: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        """`pixels` holds a uint8 batch for each view."""
        classifier = self.classifier()
        views = [
            self.features(batch[:, :, ::-1] if view.flip else batch)
            for view, batch in zip(classifier.views, pixels, strict=True)
        ]
        features = classifier.model.merge_views(views, TENSOR_OPS)
        probabilities = classifier.of_features(features, TENSOR_OPS)
        return {"classes": tf.argmax(probabilities, 1), "probabilities": probabilities}


def _write_saved_model(classifier: Classifier, out: Path) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(
            f"{out} already exists. Name a new folder, such as the next version number."
        )
    graph = _Graph(classifier)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "image_bytes")], autograph=False)
    def serve(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels = [
            augmentation.centre_images(image_bytes, view.size, view.crop_fraction)
            for view in classifier.views
        ]
        names = tf.tile([classifier.classes], [tf.size(image_bytes), 1])
        return graph.outputs(pixels) | {"class_names": names}

    out.parent.mkdir(parents=True, exist_ok=True)
    staging = out.with_name(f".{out.name}{files.PARTIAL}")
    try:
        with devices.quietly():
            tf.saved_model.save(graph, str(staging), {"serving_default": serve})
        if out.exists():
            out.rmdir()
        staging.rename(out)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _from_pixels(classifier: Classifier) -> tuple[Any, list[tf.TensorSpec], _Graph]:
    graph, size = _Graph(classifier), classifier.views[0].size
    signature = [tf.TensorSpec([None, size, size, 3], tf.uint8, "images")]

    @tf.function(input_signature=signature, autograph=False)
    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return graph.outputs([images] * len(classifier.views))

    return serve, signature, graph


def _metadata(classifier: Classifier) -> dict[str, str]:
    view = classifier.views[0]
    facts = {
        "class_names": classifier.classes,
        "size": view.size,
        "crop_fraction": view.crop_fraction,
    }
    return {name: json.dumps(value) for name, value in facts.items()}


def _litert(classifier: Classifier) -> bytes:
    serve, _, graph = _from_pixels(classifier)
    with tempfile.TemporaryDirectory() as folder, devices.quietly():
        tf.saved_model.save(graph, folder, {"serving_default": serve})
        content = io.BytesIO(tf.lite.TFLiteConverter.from_saved_model(folder).convert())
    with zipfile.ZipFile(
        content, "a"
    ) as associated:  # LiteRT's way to carry files: a zip on the end
        associated.writestr("labels.txt", "".join(f"{name}\n" for name in classifier.classes))
    return content.getvalue()


def _onnx(classifier: Classifier) -> bytes:
    if not importlib.util.find_spec("tf2onnx"):
        raise UserError(
            "ONNX needs the `onnx` extra: in the project's folder, pip install '.[onnx]'"
        )
    serve, signature, _ = _from_pixels(classifier)
    with devices.quietly(), contextlib.redirect_stdout(io.StringIO()):
        import tf2onnx

        model, _ = tf2onnx.convert.from_function(serve, signature, opset=_ONNX_OPSET)
    for key, value in _metadata(classifier).items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()
