"""This project's parts, each timed alone."""

from typing import Any

import numpy as np

from benchmarks.timing import (
    STEP_BATCH_SIZE,
    WHOLE_NETWORK,
    images_per_second,
    run_named,
    step_on_request,
)
from dogs_cats import load_config
from dogs_cats.base.parallel import core_count, parallel_map
from dogs_cats.config import FrozenFormat, ModelChoice
from dogs_cats.convert.store import prepare_records
from dogs_cats.models.openvino.frozen import Frozen
from dogs_cats.models.pretrained import initial_model
from dogs_cats.runtime import devices
from dogs_cats.training.engines.engine import engine_params

devices.keep_freed_memory()


def _params(name: str, source: str, *overrides: str) -> tuple[dict[str, Any], devices.Devices]:
    config = load_config(
        "kaggle_finetune",
        [*WHOLE_NETWORK, f"model.name={name}", f"data.source={source}", *overrides],
    )
    on, records = devices.start(config.runtime), prepare_records(config.data)
    model, _ = initial_model(config.model, records.classes, config.seed)
    return engine_params(config, 1, records, model, on), on


def step(name: str, source: str, frozen_statistics: str) -> None:
    settings = (
        f"phases.1.freeze_batch_norm={frozen_statistics}",
        f"phases.1.batch_size={STEP_BATCH_SIZE}",
    )
    params, on = _params(name, source, *settings)
    from dogs_cats.data.dataset import input_fn
    from dogs_cats.training.engines.native import NativeEngine

    engine, batch = NativeEngine(params, {}, on), next(iter(input_fn("train", params)))
    step_on_request(lambda: float(engine.step(*batch)[0]))


def input_only(source: str, interpolation: str, resizer: str = "host") -> float:
    params, _ = _params("resnet18", source, f"phases.1.interpolation={interpolation}")
    from dogs_cats.data.dataset import input_fn

    batches = iter(input_fn("train", params | {"resize_on_device": resizer == "device"}))
    return images_per_second(lambda: next(batches), params["batch_size"])


def forward_openvino(name: str, frozen_format: FrozenFormat) -> float:
    """The bare frozen network, on images that are already in memory."""
    model, _ = initial_model(ModelChoice(name=name), ("a", "b"), 0)
    network = Frozen(model, 224, core_count()).network(frozen_format)
    images = list(np.random.default_rng(0).integers(0, 256, (64, 224, 224, 3), np.uint8))
    return images_per_second(lambda: list(parallel_map(network, images, 2)), len(images))


run_named(globals())
