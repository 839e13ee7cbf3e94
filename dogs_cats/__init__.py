"""Train an image classifier on TensorFlow, and predict with it.

The names in `__all__` are the public API. They load on first use, so that importing is instant.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dogs_cats.base.errors import Stopped, UserError
    from dogs_cats.config import Config
    from dogs_cats.config.loading import load_config
    from dogs_cats.inference.heat_maps import HeatMap
    from dogs_cats.inference.trained import Answer, TrainedRun, load_run
    from dogs_cats.notebook import fit
    from dogs_cats.pipeline import train_and_evaluate
    from dogs_cats.training.hooks import Control, Hook, Start, Step
    from dogs_cats.training.state import Evaluation

# These libraries report their use to their makers, unless told not to before they load.
for _switch in ("GCSFS_NO_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"):
    os.environ.setdefault(_switch, "1")

__all__ = [
    "Answer",
    "Config",
    "Control",
    "Evaluation",
    "HeatMap",
    "Hook",
    "Start",
    "Step",
    "Stopped",
    "TrainedRun",
    "UserError",
    "fit",
    "load_config",
    "load_run",
    "train_and_evaluate",
]

_HOMES = {
    "config": ("Config",),
    "config.loading": ("load_config",),
    "base.errors": ("Stopped", "UserError"),
    "inference.heat_maps": ("HeatMap",),
    "inference.trained": ("Answer", "TrainedRun", "load_run"),
    "notebook": ("fit",),
    "pipeline": ("train_and_evaluate",),
    "training.hooks": ("Control", "Hook", "Start", "Step"),
    "training.state": ("Evaluation",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"dogs_cats.{module}"), name)
    raise AttributeError(f"module 'dogs_cats' has no attribute {name!r}")
