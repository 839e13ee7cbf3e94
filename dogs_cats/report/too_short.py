"""Whether a run's gradient phases ended too soon, and the setting that gives them longer."""

import json
import math
from typing import Any

import numpy as np

from dogs_cats.evaluation.summary import Summary
from dogs_cats.report.commands import Commands

Line = dict[str, Any]
"""A line of `metrics.jsonl`."""
_FEW_STEPS, _FEW_EPOCHS = 100, 10  # a small set is learned in few steps, if they are many epochs
_STEPS_FROM_RANDOM = 1000  # before this, a score near chance says nothing about the labels
_FAST_FALL_SHARE, _FAST_FALL = 0.1, 0.02  # a loss that falls fast falls by both


def advice(commands: Commands, summary: Summary) -> str | None:
    """For a finished run. The first fold stands for all."""
    config, run = commands.config, (commands.run.folds or [commands.run])[0]
    if not summary.get("steps") or config.use_synthetic_data or not run.metrics.exists():
        return None
    *whole_lines, _ = run.metrics.read_text().split("\n")
    lines = list(map(json.loads, whole_lines))
    if not (steps := [line for line in lines if "loss" in line]):
        return None
    index, count = steps[-1]["phase"], steps[-1]["step"]
    phase, from_random = config.phases[index], config.model.weights is None
    if steps[-1]["epoch"] < 0.99 * phase.epochs:  # `patience`, `stop_threshold` or a hook ended it
        return None
    epochs = sum(each.epochs for each in config.phases if each.train != "head")
    if from_random and count < _STEPS_FROM_RANDOM and not summary["beats_prior"]:
        finding = f"{count:,} steps from random weights leave it near chance"
        factor = _STEPS_FROM_RANDOM / count
    elif count < _FEW_STEPS and epochs < _FEW_EPOCHS and not phase.gentle:
        finding = f"it took only {count:,} step{'' if count == 1 else 's'}"
        factor = (
            _FEW_STEPS / count if from_random else min(_FEW_STEPS / count, _FEW_EPOCHS / epochs)
        )
    elif fall := _fast_fall([line for line in lines if line["phase"] == index and line["epoch"]]):
        finding, factor = fall, 2
    else:
        return None
    longer = math.ceil(max(2 * phase.epochs, phase.epochs + (factor - 1) * epochs))
    settings = [f"phases.{index}.epochs={longer}"]
    if phase.decay_epochs:
        moved = (f"{epoch * longer / phase.epochs:g}" for epoch in phase.decay_epochs)
        settings.append(f"phases.{index}.decay_epochs=[{','.join(moved)}]")
    return (
        f"The run was too short: {finding}. Raise phases.{index}.epochs from {phase.epochs:g}:\n"
        + commands.train_again(*settings, "--restart")
    )


def _fast_fall(lines: list[Line]) -> str | None:
    """By a phase's last two evaluations; if it has only one, by its training loss."""
    evaluated = [line["validation"]["log_loss"] for line in lines if "validation" in line]
    trained = [line["loss"] for line in lines if "loss" in line]
    if len(evaluated) > 1:
        name, before, after = "validation", min(evaluated[:-1]), evaluated[-1]
    elif len(trained) >= 9:
        _, before, after = (part.mean() for part in np.array_split(np.array(trained), 3))
        name = "training"
    else:
        return None
    if before - after < max(_FAST_FALL, _FAST_FALL_SHARE * before):
        return None
    return f"its {name} loss was still falling fast, from {before:.3f} to {after:.3f}"
