"""A SavedModel that takes encoded files, as TensorFlow Serving's clients send them."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from dogs_cats.data import augmentation
from dogs_cats.data.centre_crop import Crop, centre_box
from dogs_cats.data.images import UnreadableImageError
from dogs_cats.inference.exports import cleaning, pooling_recipe
from dogs_cats.inference.exports.graph import Graph
from dogs_cats.inference.exports.whole_run import Options, WholeRun
from dogs_cats.models.model_fn import with_int64


class _GraphOfFiles(Graph):
    """Its images are clean, encoded files, each of its own size."""

    def __init__(self, whole: WholeRun) -> None:
        super().__init__(whole, constant_kernels=True)
        # One function for all views, so that the file holds the kernels once.
        any_pixels = [tf.TensorSpec([None, None, None, 3], tf.float32)]
        self.backbones = {
            digest: tf.function(backbone, input_signature=any_pixels, autograph=False)
            for digest, backbone in self.backbones.items()
        }

    def crop(self, images: tf.Tensor, crop: Crop) -> tf.Tensor:
        if crop.by_pillow:
            pixels = tf.map_fn(
                lambda one: _as_pillow_crops(one, crop), images, fn_output_signature=tf.uint8
            )
        else:
            pixels = augmentation.centre_images(images, crop.size, crop.fraction)
        return tf.cast(pixels, tf.float32)


def _as_pillow_crops(encoded: tf.Tensor, crop: Crop) -> tf.Tensor:
    image = tf.cond(
        tf.io.is_jpeg(encoded),
        lambda: tf.io.decode_jpeg(encoded, 3, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_png(encoded, 3),
    )
    sides = tf.cast(tf.shape(image), tf.float32)
    box = tf.cast(tf.stack(centre_box(sides[0], sides[1], crop.fraction, tf)), tf.int32)
    top, left, height, width = tf.unstack(box)
    inside = image[top : top + height, left : left + width]
    between = tf.stack([height, crop.size])
    if crop.order_varies:
        between = tf.where(crop.goes_down_first(height, width), [crop.size, width], between)
    halfway = tf.image.resize(inside, between, "bicubic", antialias=True)
    return augmentation.resize(tf.saturate_cast(halfway + 0.5, tf.uint8), crop.size)


def write(whole: WholeRun, path: Path, options: Options) -> None:
    graph = _GraphOfFiles(whole)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "image_bytes")], autograph=False)
    def serve(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        clean = tf.map_fn(lambda one: cleaning.clean(one, whole.pixel_range), image_bytes)
        names = tf.tile([whole.task.classes], [tf.size(image_bytes), 1])
        return with_int64(whole.outputs(graph, clean)) | {"class_names": names}

    tf.saved_model.save(graph.module, str(path), {"serving_default": serve})
    extra = path / "assets.extra"  # TensorFlow's place for files that the graph does not read
    texts = {"doubts.txt": whole.doubts, pooling_recipe.FILE_NAME: whole.pooling_lines}
    for name, lines in texts.items():
        if lines:
            extra.mkdir(exist_ok=True)
            (extra / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def load(path: Path) -> Callable[[bytes], dict[str, np.ndarray]]:
    """From one encoded image to its outputs. It raises UnreadableImageError for a refusal."""
    model = tf.saved_model.load(str(path))

    def predict(encoded: bytes) -> dict[str, np.ndarray]:
        try:
            outputs = model.signatures["serving_default"](image_bytes=tf.constant([encoded]))
        except tf.errors.InvalidArgumentError as error:
            reason = re.search(r"as its run does \((.*?)\)", error.message)
            raise UnreadableImageError(reason[1] if reason else "cannot be decoded") from None
        return {name: output.numpy()[0] for name, output in outputs.items()}

    return predict
