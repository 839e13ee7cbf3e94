"""The frozen forward pass on TensorFlow, on every device."""

import functools
import os
import threading
from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from dogs_cats.base.parallel import parallel_map
from dogs_cats.config import View
from dogs_cats.data import augmentation
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.model import Model
from dogs_cats.models.network import Network
from dogs_cats.predictors.images import Images
from dogs_cats.runtime import devices
from dogs_cats.runtime.devices import Devices

_DECODED_AT_ONCE = 8


class TensorFlowRunner:
    """Keeps one network for each backbone, which takes in turn the weights of its models."""

    def __init__(self, on: Devices) -> None:
        self.devices = on
        self._networks: dict[Backbone, _FrozenNetwork] = {}
        self._in_use = threading.Lock()  # or another thread could put in another model's weights

    def forget_all(self) -> None:
        self._networks = {}

    def batch_size(self, view: View) -> int:
        """For each device. A CPU does best on what fits its cache, and a GPU on a lot."""
        at_224 = 128 if self.devices.on_gpu else 8
        suited = int(np.clip(at_224 * (224 / view.size) ** 2, at_224 // 2, at_224 * 8))
        return self.devices.runtime.inference_batch_size or 1 << (suited.bit_length() - 1)

    def feature_maps(
        self, model: Model, view: View, images: Images
    ) -> tuple[np.ndarray, np.ndarray]:
        pixels = _pixels(images, view, range(len(images)))
        shown = tf.constant(pixels[:, :, ::-1] if view.flip else pixels)
        with self._in_use:
            outputs = self._network(model).network(shown)
        features, maps = (tf.cast(x, tf.float32) for x in (outputs.features, outputs.feature_map))
        return features.numpy(), maps.numpy()

    def arithmetic(self, view: View) -> list[object]:
        on = self.devices
        # Plain float32 on a CPU gives an image the same bits in any batch. Elsewhere the kernels
        # are chosen by the batch's shape, which is why cached features come from full batches.
        shape = None if on.tiled else self.batch_size(view)
        one_dnn = os.environ.get("TF_ENABLE_ONEDNN_OPTS")
        return [on.on_gpu, on.number_format, on.xla, shape, tf.__version__, one_dnn]

    def features(
        self, model: Model, view: View, images: Images, rows: list[int]
    ) -> Generator[np.ndarray, None, None]:
        size, count = self.batch_size(view), self.devices.count
        if not images.lasting:  # a lone photo should not wait for a whole batch of padding
            size = min(size, 1 << (-(-len(rows) // count) - 1).bit_length())
        padded = np.resize(rows, (-(-len(rows) // (size * count)), count * size))
        with closing(self._batches(images, view, padded)) as batches:
            for start, batch in zip(range(0, len(rows), size * count), batches, strict=True):
                yield from self._forward(model, view, batch)[: len(rows) - start]

    def _batches(self, images: Images, view: View, rows: np.ndarray) -> Generator[Any, None, None]:
        """`rows` is [batches, images over all hosts]. Each host decodes only its own share."""
        on, local = self.devices, len(self.devices.names)
        own = np.split(rows, on.hosts.count, axis=1)[on.hosts.index]
        starts = range(0, own.shape[1], _DECODED_AT_ONCE)
        parts = [batch[start : start + _DECODED_AT_ONCE] for batch in own for start in starts]
        threads = on.runtime.num_preprocessing_threads
        _decoder(view.size, view.crop_fraction)  # traced here, and not by every thread at once
        with closing(parallel_map(partial(_pixels, images, view), parts, 1, threads)) as decoded:
            for _ in own:
                shares = np.split(np.concatenate([next(decoded) for _ in starts]), local)
                yield on.strategy.experimental_distribute_values_from_function(
                    lambda context, shares=shares: tf.constant(
                        shares[context.replica_id_in_sync_group % local]
                    )
                )

    def _forward(self, model: Model, view: View, batch: Any) -> np.ndarray:
        smaller = max(1, self.batch_size(view) // 2)
        remedy = f"runtime.inference_batch_size={smaller}"
        with self._in_use, devices.explained(self.devices.hosts, remedy):
            network = self._network(model)
            self.devices.hosts.check_signals()
            return network.features(batch, view.flip).numpy()

    def _network(self, model: Model) -> "_FrozenNetwork":
        frozen = self._networks.get(model.backbone)
        if frozen is None or frozen.network.is_stale:
            frozen = self._networks[model.backbone] = _FrozenNetwork(model, self.devices)
        if frozen.digest != model.backbone_digest:
            frozen.network.assign(model.weights)
            frozen.digest = model.backbone_digest
        return frozen


class _FrozenNetwork:
    def __init__(self, model: Model, on: Devices) -> None:
        with on.strategy.scope():
            network = self.network = Network(model, number_format=on.number_format, tiled=on.tiled)
        self.digest = ""  # of the weights that it holds

        @tf.function(jit_compile=on.xla, autograph=False)
        def on_device(images: tf.Tensor, flip: bool) -> tf.Tensor:
            return network(tf.reverse(images, [2]) if flip else images).features

        @tf.function(autograph=False)
        def everywhere(images: Any, flip: bool) -> tf.Tensor:
            return on.strategy.gather(on.strategy.run(partial(on_device, flip=flip), (images,)), 0)

        self.features = everywhere


@functools.cache
def _decoder(size: int, crop_fraction: float | None) -> Any:
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def decode(encoded: tf.Tensor) -> tf.Tensor:
        return augmentation.centre_images(encoded, size, crop_fraction)

    return decode.get_concrete_function()


def _pixels(images: Images, view: View, rows: Iterable[int]) -> np.ndarray:
    with tf.device("/CPU:0"):
        encoded = tf.constant([images.read(row) for row in rows])
        return _decoder(view.size, view.crop_fraction)(encoded).numpy()
