"""One backbone at one image size on OpenVINO: setting up its precisions, and checking them."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from dogs_cats.base import cache, messages, signals, tensor_files
from dogs_cats.base.parallel import parallel_map
from dogs_cats.config import FrozenFormat
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.models.model import Model
from dogs_cats.models.onnx import backbone, drawn_scenes
from dogs_cats.models.onnx.rounding import ChannelStats, Int8
from dogs_cats.models.openvino import library
from dogs_cats.models.openvino.library import Compiled

_VERSION = 3  # raise it when the same weights would be rounded or computed otherwise
_SCENES_TO_CHECK = 4
_LEAST_COSINE, _LEAST_CENTRED_COSINE = 0.9, 0.85


@dataclass(frozen=True)
class _SetUp:
    input_stats: list[ChannelStats]
    fault: str | None
    """Why this machine should not use the precision, whatever the images."""


class Frozen:
    def __init__(self, model: Model, size: int, threads: int) -> None:
        self._model, self._size, self._threads = model, size, threads
        self._networks: dict[FrozenFormat, Compiled] = {}
        self._set_ups: dict[FrozenFormat, _SetUp] = {}

    @staticmethod
    def arithmetic(frozen_format: FrozenFormat) -> list[object]:
        """All but the weights and the image that could change a feature's last bit."""
        return ["openvino", _VERSION, frozen_format, *library.machine()]

    def network(self, frozen_format: FrozenFormat) -> Compiled:
        input_stats = self._set_up(frozen_format).input_stats if frozen_format == "int8" else []
        return self._compiled(frozen_format, input_stats)

    def fault(self, frozen_format: FrozenFormat, photos: np.ndarray | None = None) -> str | None:
        """Why not to use `frozen_format` on this machine or, if they are given, on these photos."""
        if frozen_format == "float32":
            return None
        if frozen_format == "int8" and self._model.backbone.name == "onnx":
            return "a backbone from an ONNX file is never rounded"
        if frozen_format == "int8" and not self._model.backbone.family.int8_layers:
            return "rounding ruins its features"
        if frozen_format == "bfloat16" and not library.has_bfloat16():
            return "this CPU does not have it"
        if (fault := self._set_up(frozen_format).fault) or photos is None:
            return fault
        return self._disagreement(self.network(frozen_format), photos, "these photos")

    def forget_reference(self) -> None:
        """Frees the float32 network that the checks compare with."""
        self.__dict__.pop("_reference", None)

    @cached_property
    def _reference(self) -> Compiled:
        build = backbone.alone if self._model.backbone.name == "onnx" else backbone.observed
        return Compiled(build(self._model, self._size), self._threads)

    def _compiled(self, frozen_format: FrozenFormat, input_stats: list[ChannelStats]) -> Compiled:
        if frozen_format not in self._networks:
            int8 = Int8(input_stats, library.weight_bits()) if frozen_format == "int8" else None
            built = backbone.alone(self._model, self._size, int8)
            self._networks[frozen_format] = Compiled(
                built, self._threads, frozen_format == "bfloat16"
            )
        return self._networks[frozen_format]

    def _set_up(self, frozen_format: FrozenFormat) -> _SetUp:
        """Made once for each backbone, size and machine, and kept in the cache."""
        if frozen_format not in self._set_ups:
            key = cache.key(self._model.backbone_digest, self._size, self.arithmetic(frozen_format))
            path = cache.subfolder("backbones") / key / "checked.safetensors"
            try:
                arrays, facts = tensor_files.read(path)
                input_stats = [ChannelStats(*arrays[str(n)]) for n in range(len(arrays))]
                self._set_ups[frozen_format] = _SetUp(input_stats, facts["fault"])
                cache.mark_used(path.parent)
            except (OSError, KeyError, tensor_files.DamagedFileError):
                self._set_ups[frozen_format] = self._new_set_up(frozen_format, path)
        return self._set_ups[frozen_format]

    def _new_set_up(self, frozen_format: FrozenFormat, path: Path) -> _SetUp:
        about = f"{self._model.backbone.name} in {frozen_format} at {self._size} px"
        messages.say(f"Setting up {about}, once for this machine", "detail")
        scenes, input_stats = drawn_scenes.scenes(backbone.SCENES, self._size), []
        if frozen_format == "int8":
            observe = partial(backbone.stats_in, partial(self._reference, outputs=None))
            input_stats = backbone.joined(parallel_map(observe, list(scenes), 1, self._threads))
        network = self._compiled(frozen_format, input_stats)
        fault = self._disagreement(network, scenes[:_SCENES_TO_CHECK], "this CPU")
        arrays = {str(n): spread.as_array() for n, spread in enumerate(input_stats)}
        with suppress(OSError):  # predicting must work where the cache is read-only
            tensor_files.write(path, arrays, {"about": about, "fault": fault})
        return _SetUp(input_stats, fault)

    def _disagreement(self, network: Compiled, images: np.ndarray, where: str) -> str | None:
        ours, exact = (
            np.concatenate([each[0] for each in parallel_map(run, list(images), 1, self._threads)])
            for run in (network, self._reference)
        )
        signals.check()
        if not (cosine := _cosine(ours, exact)) >= _LEAST_COSINE:
            return f"on {where} its features have a cosine of only {cosine:.2f} to float32's"
        # Photos that look alike share most of their features. A head needs what is left.
        centred = _cosine(ours - ours.mean(axis=0), exact - exact.mean(axis=0))
        if len(np.unique(exact, axis=0)) > 1 and not centred >= _LEAST_CENTRED_COSINE:
            return f"on {where} it blurs the differences between images (cosine {centred:.2f})"
        return None


def _cosine(ours: np.ndarray, exact: np.ndarray) -> float:
    return float((unit_length(ours) * unit_length(exact)).sum(axis=1).mean())
