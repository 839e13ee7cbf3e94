"""From encoded images to features: what is known already, and which runner computes the rest."""

import itertools
import threading
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.config import FrozenFormat, View
from dogs_cats.evaluation import calibration
from dogs_cats.models import foreign
from dogs_cats.models.model import Model
from dogs_cats.models.openvino import library
from dogs_cats.predictors.feature_cache import IMAGES_PER_FILE, FeatureCache
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.openvino_runner import OpenVinoRunner, OpenVinoRunners
from dogs_cats.runtime import devices, memory
from dogs_cats.runtime.devices import Devices

if TYPE_CHECKING:
    from dogs_cats.predictors.tensorflow_runner import TensorFlowRunner


class Runner(Protocol):
    def arithmetic(self, view: View) -> list[object]:
        """All but the weights and the image that could change a feature's last bit."""

    def features(
        self, model: Model, view: View, images: Images, rows: list[int]
    ) -> Generator[np.ndarray, None, None]:
        """Those of each of `rows` in turn."""

    def feature_maps(
        self, model: Model, view: View, images: Images
    ) -> tuple[np.ndarray, np.ndarray]:
        """For a few images: their features in `view`, and the last layer's output."""


class Extractor:
    """A `frozen_format` of None means TensorFlow. Any other asks for OpenVINO, where that can run.
    A backbone from an ONNX file runs only on OpenVINO, and at its own size if it has one.

    Several threads may ask for features at once, each of its own `Images`.
    """

    def __init__(self, on: Devices) -> None:
        self.devices = on
        self._caches: dict[Path, FeatureCache] = {}
        self._openvino = OpenVinoRunners(on.runtime.intra_op_threads)
        self._setting_up = threading.Lock()

    @cached_property
    def _tensorflow(self) -> "TensorFlowRunner":
        on = self.devices if self.devices.strategy else devices.start(self.devices.runtime)
        from dogs_cats.predictors.tensorflow_runner import TensorFlowRunner

        return TensorFlowRunner(on)

    @cached_property
    def _can_use_openvino(self) -> bool:
        if self.devices.on_gpu or self.devices.count > 1:
            return False
        if not library.is_installed():
            messages.warn(
                "OpenVINO does not load, so TensorFlow computes the features, more slowly."
            )
        return library.is_installed()

    def _uses_openvino(self, model: Model) -> bool:
        if not foreign.is_foreign(model):
            return self._can_use_openvino
        if not library.is_installed():
            raise UserError(foreign.NEEDS_OPENVINO)
        return True

    def choose_frozen_format(
        self, model: Model, views: Sequence[View], images: Images, wanted: str | None
    ) -> FrozenFormat | None:
        """For a phase's `frozen_precision`: the one that passes its checks on a few of `images`."""
        if foreign.is_foreign(model):
            views = foreign.views_for(model, views)
            if wanted in (None, "auto"):  # nothing is known of how its layers bear rounding
                wanted = "float32"
        if wanted is None or not self._uses_openvino(model):
            return None
        return self._openvino.choose(model, views, images, wanted)

    def forget(self, model: Model) -> None:
        """Frees the memory that running `model` took."""
        self._openvino.forget(model)

    def forget_all(self) -> None:
        """Frees every network. One that is needed again is built again."""
        self._openvino.forget_all()
        if "_tensorflow" in vars(self):
            self._tensorflow.forget_all()
        memory.release()

    def _runner(self, model: Model, view: View, frozen_format: FrozenFormat | None) -> Runner:
        if foreign.is_foreign(model):
            frozen_format = frozen_format or "float32"
        with self._setting_up:
            if frozen_format and self._uses_openvino(model):
                return self._openvino.runner(model, view, frozen_format)
            return self._tensorflow

    def features(
        self,
        model: Model,
        views: Sequence[View],
        images: Images,
        cached: bool,
        frozen_format: FrozenFormat | None = None,
    ) -> np.ndarray:
        """[images, width], averaged over `views`. `cached` keeps those of records on disk."""
        views = foreign.views_for(model, views)
        return model.merge_views(
            [self._of_view(model, v, images, cached, frozen_format) for v in views]
        )

    def feature_maps(
        self, model: Model, view: View, images: Images, frozen_format: FrozenFormat | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For a few images: their features in `view`, and [images, rows, columns, width]."""
        return self._runner(model, view, frozen_format).feature_maps(model, view, images)

    def _of_view(
        self,
        model: Model,
        view: View,
        images: Images,
        cached: bool,
        frozen_format: FrozenFormat | None,
    ) -> np.ndarray:
        hosts, runner, store = self.devices.hosts, self._runner(model, view, frozen_format), None
        known = images.features.setdefault((model.backbone_digest, view, frozen_format), {})
        missing = [digest for digest in images.digests if digest not in known]
        if missing and cached and images.lasting:
            store = self._cache(model, view, runner)
            known |= hosts.from_chief(partial(store.read, missing))
            if reused := sum(digest in known for digest in missing):
                messages.say(
                    f"Reusing the cached features of {reused:,} {images.title or 'images'}"
                )
        elif missing and cached and images.may_be_cached and self._can_reuse(runner, view, images):
            found = self._cache(model, view, runner).look_up(missing)
            images.found_in_cache.update(found)
            known |= found
            images = replace(images, lasting=self._depends_on_batch(runner))  # in full batches
        # By digest, so that copies of one image are computed once.
        rows = list({d: row for row, d in enumerate(images.digests) if d not in known}.values())
        with closing(self._computed(runner, model, view, images, rows)) as computed:
            while part := dict(itertools.islice(computed, IMAGES_PER_FILE)):
                if store and hosts.is_chief:
                    store.add(part)
                known |= part
        return np.stack([known[digest] for digest in images.digests])

    def _cache(self, model: Model, view: View, runner: Runner) -> FeatureCache:
        new = FeatureCache(model, view, runner.arithmetic(view))
        return self._caches.setdefault(new.folder, new)

    def _depends_on_batch(self, runner: Runner) -> bool:
        """Whether a feature's last bit can change with the size of its batch, as on a GPU."""
        return not isinstance(runner, OpenVinoRunner) and not self._tensorflow.devices.tiled

    def _can_reuse(self, runner: Runner, view: View, images: Images) -> bool:
        """Cached features come from full batches, so they may differ from those of a few images."""
        if not self._depends_on_batch(runner):
            return True
        return len(images) >= self._tensorflow.batch_size(view) * self.devices.count

    def _computed(
        self, runner: Runner, model: Model, view: View, images: Images, rows: list[int]
    ) -> Generator[tuple[bytes, np.ndarray], None, None]:
        if not rows:
            return
        title = f"Features of {images.title} ({model.backbone.name}, {view})"
        with (
            messages.progress(title, len(rows)) if images.title else nullcontext() as advance,
            closing(runner.features(model, view, images, rows)) as computed,
        ):
            for row, features in zip(rows, computed, strict=True):
                calibration.require_finite(features)
                if advance:
                    advance(1)
                yield images.digests[row], features
