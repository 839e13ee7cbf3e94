"""What the run loop asks of an engine."""

import importlib.metadata
from collections.abc import Callable
from typing import Any, Protocol

from dogs_cats.base.errors import UserError
from dogs_cats.config import Config
from dogs_cats.data.records import Records
from dogs_cats.models.model import Arrays, Model
from dogs_cats.runtime.devices import Devices
from dogs_cats.tasks import class_weights
from dogs_cats.training import defaults

AfterStep = Callable[[Any, Any, float], bool]
"""Takes the loss, the rate (both perhaps still on the device) and the seconds spent waiting for
input. Returns whether to go on."""


class Engine(Protocol):
    """Runs one gradient phase: weights in, weights out."""

    def train(self, position: int, batch_size: int, after_step: AfterStep) -> None:
        """Step through the stream from `position` until `after_step` says to stop."""

    def snapshot(self) -> tuple[Model, Arrays]:
        """The model and the optimiser's state now. It may be called from `after_step`."""


def engine_params(
    config: Config, index: int, records: Records, model: Model, on: Devices
) -> dict[str, Any]:
    """The `params` of `input_fn` and `model_fn` for a phase."""
    start = next(each for each in config.model.options if each.name == model.backbone.name)
    phase = defaults.with_rate(config.phases[index], start)
    return {
        "records": records,
        "phase": phase,
        "runtime": config.runtime,
        "seed": config.seed + index * 2**32,  # each phase has a stream of its own
        "batch_size": phase.batch_schedule[0],
        "synthetic": config.use_synthetic_data,
        "model": model,
        "class_weights": class_weights.balanced(records.class_counts())
        if phase.class_weights and not records.labels_are_logits  # the teacher has used them
        else None,
        "precision": on.number_format,
        "xla": on.xla,
        # An Estimator would write the transformed kernels into every checkpoint.
        "tiled": on.tiled and config.engine == "native",
    }


def require_estimator(host_count: int = 1) -> None:
    """Raises UserError, without loading TensorFlow, where the estimator engine cannot run."""
    if host_count > 1:
        raise UserError(
            "engine: estimator runs on one host, but TF_CONFIG lists several. "
            "Unset TF_CONFIG, or use engine=native."
        )
    try:
        importlib.metadata.version("tensorflow-estimator")
        if importlib.metadata.version("tensorflow").startswith("2.15."):
            return
    except importlib.metadata.PackageNotFoundError:
        pass
    raise UserError(
        "engine: estimator needs tf.estimator, which ended with TensorFlow 2.15.1 on Python 3.11. "
        "Run `scripts/train --estimator ...`, which sets that up beside the usual environment, or "
        "in a new Python 3.11 environment run pip install '.[estimator]' in the project's folder."
    )
