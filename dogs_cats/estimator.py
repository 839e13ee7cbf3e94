"""`model_fn` and `input_fn` for a `tf.estimator.Estimator` of your own. Needs TensorFlow 2.15."""

from typing import Any

from dogs_cats.base.errors import UserError
from dogs_cats.config import Config
from dogs_cats.convert.store import for_target, prepare_records
from dogs_cats.models.pretrained import initial_model
from dogs_cats.runtime import devices
from dogs_cats.training import defaults
from dogs_cats.training.engines.engine import engine_params, require_estimator

__all__ = ["input_fn", "make_params", "model_fn"]

require_estimator()
tf = devices.load_tensorflow()

from dogs_cats.data import dataset  # noqa: E402
from dogs_cats.training.engines.estimator import model_fn  # noqa: E402


def make_params(config: Config, phase: int = 0) -> dict[str, Any]:
    """The Estimator's `params`. Converts the source if need be, and loads the weights.

    Args:
        config: The settings, from `load_config`.
        phase: The number of the gradient phase to train, from 0.

    Example:
        params = make_params(load_config("demo"))
        estimator = tf.estimator.Estimator(model_fn, "runs/mine", params=params)
    """
    settings = config.phases[phase]
    if settings.train == "head" or isinstance(settings.batch_size, dict):
        raise UserError(
            f"phases.{phase}: your own Estimator runs a gradient phase at one batch size. "
            "Set `train` to all or a stage, and `batch_size` to a number."
        )
    if settings.distill_from:
        raise UserError(
            f"phases.{phase}.distill_from: your own Estimator has no teacher. Remove the setting, "
            "or run `dogs-cats train` with engine=estimator."
        )
    if config.data.fold == "all":
        raise UserError("data.fold: your own Estimator trains one fold. Give its number.")
    records = for_target(prepare_records(config.data), config.data)
    model, _ = initial_model(config.model, records.classes, config.seed)
    on = devices.start(config.runtime)
    config = defaults.chosen(config, len(records.splits["train"]), on.count)
    return engine_params(config, phase, records, model, on) | {"xla": False, "tiled": False}


def input_fn(
    mode: str, params: dict[str, Any], config: Any = None, input_context: Any = None
) -> Any:
    """Batches of features and labels. An Estimator passes all the arguments itself.

    Args:
        mode: A `tf.estimator.ModeKeys`.
        params: From `make_params`.
        config: The Estimator's `RunConfig`. Training goes on from where its latest checkpoint
            left the stream.
        input_context: Says which share of each batch is this host's.

    Example:
        estimator.train(input_fn, max_steps=250)
    """
    if mode == "train" and config and (saved := tf.train.latest_checkpoint(config.model_dir)):
        params = params | {"position": int(tf.train.load_variable(saved, "examples"))}
    return dataset.input_fn(mode, params, input_context)
