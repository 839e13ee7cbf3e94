"""The programs that a run gives XLA on a GPU, traced on a CPU.

`scripts/check_cards` compiles them, and the row `replay` runs one.
"""

from dataclasses import replace
from typing import Any

from benchmarks.timing import WHOLE_NETWORK
from dogs_cats import load_config
from dogs_cats.config import NumberFormat, Runtime
from dogs_cats.convert.store import prepare_records
from dogs_cats.models.family import family_of
from dogs_cats.models.pretrained import initial_model
from dogs_cats.runtime import devices
from dogs_cats.training.engines.engine import engine_params


def recipe(name: str, source: str, *overrides: str) -> dict[str, Any]:
    """The `params` of `kaggle_finetune`'s gradient phase as a GPU gets them, with random weights."""
    usual = family_of(name)
    settings = [
        f"data.source={source}",
        f"model.name={name}",
        "model.weights=null",
        f"phases.1.image_size={usual.image_size}",
        # A backbone with no published weights trains from random ones, on each batch's statistics.
        f"phases.1.freeze_batch_norm={usual.published is not None}",
    ]
    config = load_config("kaggle_finetune", [*WHOLE_NETWORK, *settings, *overrides])
    on, records = devices.start(Runtime(num_gpus=0)), prepare_records(config.data)
    model, _ = initial_model(config.model, records.classes, config.seed)
    params = engine_params(config, 1, records, model, on)
    return params | {"xla": True, "tiled": False, "resize_on_device": True}


def first_batch(params: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    from dogs_cats.data.dataset import input_fn

    return next(iter(input_fn("train", params)))


def training_step(params: dict[str, Any], number_format: NumberFormat) -> tuple[Any, Any]:
    """The `Updater`, and its step as one function for XLA."""
    from dogs_cats.training.engines.updater import Updater

    updater = Updater(params | {"precision": number_format})
    return updater, _for_xla(updater.step, number_format)


def feature_pass(params: dict[str, Any], number_format: NumberFormat) -> tuple[Any, Any]:
    """The frozen network as a function for XLA, and the batch that a GPU gives it."""
    from dogs_cats.models.network import Network
    from dogs_cats.predictors.tensorflow_runner import TensorFlowRunner

    tf, view = devices.load_tensorflow(), params["phase"].views[0]
    on_gpu = replace(devices.start(Runtime(num_gpus=0)), names=("/GPU:0",))
    shape = (TensorFlowRunner(on_gpu).batch_size(view), view.size, view.size, 3)
    network = Network(params["model"], number_format=number_format)
    function = _for_xla(lambda images: network(images).features, number_format)
    return function, tf.zeros(shape, tf.uint8)


def _for_xla(function: Any, number_format: NumberFormat) -> Any:
    tf = devices.load_tensorflow()
    tf.config.experimental.enable_tensor_float_32_execution(number_format != "float32")
    return tf.function(function, jit_compile=True, autograph=False)
