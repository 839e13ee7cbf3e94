"""The frozen forward pass, on every device, and the cache of what it gives."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from dogs_cats.base import cache, messages, tensor_files
from dogs_cats.config import Phase, View
from dogs_cats.data import augmentation
from dogs_cats.data.dataset import input_fn
from dogs_cats.data.images import CleanImage
from dogs_cats.data.records import Records
from dogs_cats.models.model import Model, merge_views
from dogs_cats.models.network import Network
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.runtime import devices
from dogs_cats.runtime.devices import Devices

CHUNK = 128  # images in a file of the cache: the most that an interruption loses
_FEATURES_VERSION = 1  # raise it when the same weights and images would give other features


class Extractor:
    """Pooled features, from one network that takes in turn the weights of a run's models."""

    def __init__(self, on: Devices) -> None:
        self.devices = on
        self._model: Model | None = None
        self._network: Network

    def batch_size(self, view: View) -> int:
        """Over all devices. A CPU does best on what fits its cache, and a GPU on a lot."""
        at_224 = 128 if self.devices.on_gpu else 8
        suited = int(np.clip(at_224 * (224 / view.size) ** 2, at_224 // 2, at_224 * 8))
        chosen = self.devices.runtime.inference_batch_size or 1 << (suited.bit_length() - 1)
        return chosen * self.devices.count

    def of_split(
        self, model: Model, views: tuple[View, ...], records: Records, split: str, cached: bool
    ) -> np.ndarray:
        """[images, width], in the order of the records."""
        extract = self._through_cache if cached else self._whole
        return merge_views([extract(model, view, records, split) for view in views], model)

    def probabilities(self, classifier: Classifier, records: Records, split: str) -> np.ndarray:
        model, views = classifier.model, classifier.views
        return classifier.probabilities(
            self.of_split(model, views, records, split, classifier.from_head)
        )

    def of_images(self, classifier: Classifier, images: Sequence[CleanImage]) -> np.ndarray:
        """As `of_split`, for a few images that are in no records."""
        model, count = classifier.model, self.devices.count
        views = []
        for view in classifier.views:
            pixels, size, parts = _pixels(images, view), self.batch_size(view), []
            for start in range(0, len(pixels), size):
                batch = pixels[start : start + size]
                # Padded to a power of two a device, so that few shapes are ever traced.
                share = 1 << (-(-len(batch) // count) - 1).bit_length()
                shares = np.resize(batch, (count, share, *batch.shape[1:]))
                spread = self.devices.strategy.experimental_distribute_values_from_function(
                    lambda context, shares=shares: tf.constant(
                        shares[context.replica_id_in_sync_group]
                    )
                )
                parts.append(self._forward(model, view, spread)[: len(batch)])
            views.append(np.concatenate(parts))
        return merge_views(views, model)

    def activation_maps(
        self, classifier: Classifier, images: Sequence[CleanImage], classes: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The images in the first view, and how far each place speaks for that image's class."""
        self._load(classifier.model)
        pixels = _pixels(images, classifier.views[0])
        maps = tf.cast(self._network(tf.constant(pixels)).feature_map, tf.float32).numpy()
        head = classifier.model.weights["fc.weight"]
        return pixels, np.einsum("nhwc,nc->nhw", maps, (head - head.mean(axis=0))[list(classes)])

    def _load(self, model: Model) -> None:
        strategy = self.devices.strategy
        if self._model is None or self._network.is_stale:
            self._model = None
            with strategy.scope():
                network = self._network = Network(
                    model, precision=self.devices.precision, tiled=self.devices.tiled
                )

            @tf.function(jit_compile=self.devices.xla, autograph=False)
            def on_device(images: tf.Tensor, flip: bool) -> tf.Tensor:
                return network(tf.reverse(images, [2]) if flip else images).features

            @tf.function(autograph=False)
            def everywhere(images: Any, flip: bool) -> tf.Tensor:
                return strategy.gather(strategy.run(partial(on_device, flip=flip), (images,)), 0)

            self._everywhere = everywhere
        if model is not self._model:
            self._network.assign(model.weights)
        self._model = model

    def _forward(self, model: Model, view: View, batch: Any) -> np.ndarray:
        smaller = max(1, self.batch_size(view) // self.devices.count // 2)
        with devices.explained(self.devices.hosts, f"runtime.inference_batch_size={smaller}"):
            self._load(model)
            self.devices.hosts.check_signals()
            return self._everywhere(batch, view.flip).numpy()

    def _batches(
        self, model: Model, view: View, records: Records, split: str, position: int
    ) -> Iterator[np.ndarray]:
        params = {
            "records": records,
            "split": split,
            "position": position,
            "batch_size": self.batch_size(view),
            "phase": Phase(image_size=view.size, eval_crop_fraction=view.crop_fraction),
            "runtime": self.devices.runtime,
        }
        dataset = self.devices.strategy.distribute_datasets_from_function(
            lambda context: input_fn("eval", params, context).map(lambda x, _: x["image"])
        )
        count = len(records.splits[split])
        title = f"Features of {split} images ({view.size} px{', mirrored' * view.flip})"
        with messages.progress(title, count, done=position) as advance:
            for batch in dataset:
                features = self._forward(model, view, batch)[: count - position]  # less padding
                position += len(features)
                advance(len(features))
                yield features

    def _whole(self, model: Model, view: View, records: Records, split: str) -> np.ndarray:
        return np.concatenate(list(self._batches(model, view, records, split, 0)))

    def _through_cache(self, model: Model, view: View, records: Records, split: str) -> np.ndarray:
        on, count = self.devices, len(records.splits[split])
        arithmetic = (on.on_gpu, on.precision, on.xla, tf.__version__)
        images = records.manifest["splits"][split]["digest"]
        key = cache.key(
            _FEATURES_VERSION, model.backbone_digest, images, view.model_dump(), arithmetic
        )
        folder = cache.folder() / "features" / key
        chunks = on.hosts.from_chief(lambda: _read_chunks(folder))
        done = sum(map(len, chunks))
        if done == count:
            messages.say(f"Reusing the cached features of {count:,} {split} images")
            return np.concatenate(chunks)
        pending = np.empty((0, model.weights["fc.weight"].shape[1]), np.float32)
        for features in self._batches(model, view, records, split, done):
            pending = np.concatenate([pending, features])
            while len(pending) >= min(CHUNK, count - done) > 0:
                chunk, pending = pending[:CHUNK], pending[CHUNK:]
                if on.hosts.is_chief:
                    tensor_files.write(_chunk_path(folder, len(chunks)), {"features": chunk}, {})
                chunks.append(chunk)
                done += len(chunk)
        return np.concatenate(chunks)


def _chunk_path(folder: Path, number: int) -> Path:
    return folder / f"{number:06}.safetensors"


def _read_chunks(folder: Path) -> list[np.ndarray]:
    """Up to the first that is absent or damaged."""
    chunks: list[np.ndarray] = []
    try:
        while True:
            chunks.append(tensor_files.read(_chunk_path(folder, len(chunks)))[0]["features"])
    except (FileNotFoundError, tensor_files.DamagedFileError):
        return chunks


@tf.function(autograph=False)
def _centre_image(
    encoded: tf.Tensor, shape: tf.Tensor, size: int, fraction: float | None
) -> tf.Tensor:
    return augmentation.centre_image(encoded, shape[0], shape[1], size, fraction)


def _pixels(images: Sequence[CleanImage], view: View) -> np.ndarray:
    def one(image: CleanImage) -> np.ndarray:
        encoded, shape = tf.constant(image.encoded), tf.constant([image.height, image.width])
        return _centre_image(encoded, shape, view.size, view.crop_fraction).numpy()

    with tf.device("/CPU:0"):
        return np.stack([one(image) for image in images])
