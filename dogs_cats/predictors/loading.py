"""From finished runs to the predictor that they make together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Runtime
from dogs_cats.predictors import blend, folds, stored
from dogs_cats.predictors.blend import Blend, BlendScores
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runs.held_out import HeldOut
from dogs_cats.runtime import plain_cpu
from dogs_cats.runtime.hosts import Hosts
from dogs_cats.scoring import tasks


@dataclass(frozen=True)
class Loaded:
    predictor: Predictor
    held_out: Callable[[], HeldOut | None]
    """Gives its predictions for labelled images that it did not train on, if there are enough."""
    blend_scores: BlendScores | None = None


def load(runs: Sequence[RunFolder]) -> Loaded:
    members = tuple(folds.load(run) if run.folds else stored.load(run)[0] for run in runs)
    if len(runs) == 1:
        return Loaded(members[0], lambda: HeldOut.load(runs[0].held_out))
    for run, member in zip(runs, members, strict=True):
        if member.classes != members[0].classes:
            raise UserError(
                f"{run} has the classes {some(member.classes)}, but {runs[0]} has "
                f"{some(members[0].classes)}. Blend only runs with the same classes."
            )
        if member.task.several != members[0].task.several:
            raise UserError(
                f"Of {runs[0].path} and {run.path}, one gives an image several labels and the "
                "other exactly one, so they cannot be blended."
            )
        if member.pixel_range != members[0].pixel_range:
            raise UserError(
                f"{run} scales pixels by {member.pixel_range}, but {runs[0]} by "
                f"{members[0].pixel_range}. Blend only runs with the same data.pixel_range."
            )
    fit = blend.fit([HeldOut.load(run.held_out) for run in runs], members[0].task)
    if fit is None:
        messages.say("The runs share too few held-out images, so each keeps its own calibration.")
        each = [own for member in members if (own := tasks.saved_thresholds(member.task))]
        task = tasks.restored(members[0].classes, np.mean(each, axis=0).tolist() if each else None)
        return Loaded(Blend(members, 1.0, task), lambda: None)
    return Loaded(Blend(members, fit.scale, fit.task), lambda: fit.held_out, fit.scores)


def start_extractor(trained_on: Runtime) -> Extractor:
    """On this machine's devices, which need not be those that trained the run."""
    runtime = Runtime(inference_batch_size=trained_on.inference_batch_size)
    return Extractor(plain_cpu.start_lazily(runtime, Hosts()))
