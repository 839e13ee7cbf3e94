"""The frozen forward pass on OpenVINO, and the choice of its precision."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import cast

import numpy as np
import PIL

from dogs_cats.base import messages, signals
from dogs_cats.base.parallel import core_count, parallel_map
from dogs_cats.config import FrozenFormat, View
from dogs_cats.data.centre_crop import centre_pixels
from dogs_cats.models.model import Model
from dogs_cats.models.openvino import library
from dogs_cats.models.openvino.frozen import Frozen
from dogs_cats.predictors.images import Images

_PHOTOS_TO_CHECK = 8


@dataclass(frozen=True)
class OpenVinoRunner:
    _frozen: Frozen
    _frozen_format: FrozenFormat
    _threads: int

    def arithmetic(self, view: View) -> list[object]:
        return [*Frozen.arithmetic(self._frozen_format), PIL.__version__]

    def features(
        self, model: Model, view: View, images: Images, rows: list[int]
    ) -> Generator[np.ndarray, None, None]:
        network = self._frozen.network(self._frozen_format)

        def of_row(row: int) -> np.ndarray:
            return network(_as_shown(images, view, row))[0][0]

        with closing(parallel_map(of_row, rows, 1, self._threads)) as computed:
            for features in computed:
                signals.check()
                yield features

    def feature_maps(
        self, model: Model, view: View, images: Images
    ) -> tuple[np.ndarray, np.ndarray]:
        network = self._frozen.network(self._frozen_format)

        def of_row(row: int) -> Sequence[np.ndarray]:
            return network(_as_shown(images, view, row), outputs=2)

        outputs = parallel_map(of_row, range(len(images)), 1, self._threads)
        features, maps = map(np.concatenate, zip(*outputs, strict=True))
        return features, maps


class OpenVinoRunners:
    """Keeps each backbone that it has compiled."""

    def __init__(self, threads: int | None) -> None:
        self._threads = threads or core_count()
        self._frozen: dict[tuple[str, int], Frozen] = {}
        self._runners: dict[tuple[str, int, FrozenFormat], OpenVinoRunner] = {}
        self._chosen: dict[tuple[object, ...], FrozenFormat] = {}

    def _of(self, model: Model, view: View) -> Frozen:
        if (key := (model.backbone_digest, view.size)) not in self._frozen:
            self._frozen[key] = Frozen(model, view.size, self._threads)
        return self._frozen[key]

    def forget(self, model: Model) -> None:
        self._frozen = {k: v for k, v in self._frozen.items() if k[0] != model.backbone_digest}
        self._runners = {k: v for k, v in self._runners.items() if k[0] != model.backbone_digest}

    def forget_all(self) -> None:
        self._frozen, self._runners = {}, {}

    def choose(
        self, model: Model, views: Sequence[View], images: Images, wanted: str
    ) -> FrozenFormat:
        """`wanted`, or for `auto` the fastest, or else the next that passes its checks."""
        order: list[FrozenFormat] = ["int8", "bfloat16", "float32"]
        layers = model.backbone.family.int8_layers
        if wanted != "auto":
            order = order[order.index(cast(FrozenFormat, wanted)) :]
        elif not (layers and library.is_faster_in_int8(layers)):
            order.remove("int8")
        if wanted != "bfloat16" and not library.has_bfloat16():
            order = [each for each in order if each != "bfloat16"]
        # The same photos in whatever order they come, and mostly the same after some are added.
        rows = sorted(range(len(images)), key=images.digests.__getitem__)[:_PHOTOS_TO_CHECK]
        key = (model.backbone_digest, wanted, *views, *(images.digests[row] for row in rows))
        if key in self._chosen:
            return self._chosen[key]
        photos = {view: np.stack([_pixels(images, view, row) for row in rows]) for view in views}
        for frozen_format in order:
            faults = (self._of(model, view).fault(frozen_format, photos[view]) for view in views)
            if not (fault := next(filter(None, faults), None)):
                break
            report = messages.warn if frozen_format == wanted else messages.say
            report(f"{model.backbone.name} does not use {frozen_format}: {fault}.")
        for view in views:
            self._of(model, view).forget_reference()
        self._chosen[key] = frozen_format
        return frozen_format

    def runner(self, model: Model, view: View, frozen_format: FrozenFormat) -> OpenVinoRunner:
        """In float32 instead, if this machine is not fit for `frozen_format`."""
        if (key := (model.backbone_digest, view.size, frozen_format)) not in self._runners:
            frozen = self._of(model, view)
            if fault := frozen.fault(frozen_format):
                messages.say(
                    f"{model.backbone.name} runs in float32 here, not in {frozen_format}: {fault}. "
                    "Its predictions differ a little from those where it was trained."
                )
            frozen.forget_reference()
            self._runners[key] = OpenVinoRunner(
                frozen, "float32" if fault else frozen_format, self._threads
            )
        return self._runners[key]


def _as_shown(images: Images, view: View, row: int) -> np.ndarray:
    pixels = _pixels(images, view, row)
    return np.ascontiguousarray(pixels[:, ::-1]) if view.flip else pixels


def _pixels(images: Images, view: View, row: int) -> np.ndarray:
    return centre_pixels(images.read(row), view.size, view.crop_fraction)
