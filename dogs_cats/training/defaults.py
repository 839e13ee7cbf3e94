"""The settings of a phase that suit what it starts from and how many images it has.

They fill only the keys that a config leaves unset. `docs/training.md` gives the reasons.
"""

import math
from dataclasses import dataclass
from typing import Any

from dogs_cats.config import Config, Phase, Pretrained
from dogs_cats.models.family import family_of


@dataclass(frozen=True)
class _Recipe:
    """How long and how hard a gradient phase trains."""

    train: str
    """What `train: auto` stands for."""
    length: float
    """The epochs are this over the root of the number of images, within `epoch_range`."""
    epoch_range: tuple[int, int]
    crop_size: float = 1.0
    """The side of a training crop, as a share of `image_size`."""
    learning_rate: float | None = None
    """None is the family's own."""


_FROM_RANDOM = _Recipe("all", 800, (10, 30))
_PRETRAINED = _Recipe("all", 320, (3, 20))
# A random crop enlarges what it shows, so a smaller one shows things at the size that evaluation does.
_QUICK = _Recipe("stage2", 160, (2, 12), crop_size=0.75, learning_rate=1e-3)
_GENTLE = _Recipe("stage3", 0, (1, 1))
_SMALLEST_SHRUNK_CROP = 96


def as_saved(config: Config, saved: Config) -> Config:
    """`config`, with its unset keys as a run that has already begun has them."""
    phases = [_as_saved(*pair) for pair in zip(config.phases, saved.phases, strict=False)]
    phases += config.phases[len(phases) :]
    model = config.model
    if "candidates" not in model.model_fields_set:
        model = model.resolved(candidates=saved.model.candidates)
    return config.resolved(phases=tuple(phases), model=model)


def _as_saved(phase: Phase, old: Phase) -> Phase:
    phase = _filled(phase, {key: getattr(old, key) for key in Phase.CHOSEN})
    if phase.train == "auto" and old.train != "head":
        phase = phase.model_copy(update={"train": old.train})
    if "gentle" not in old.model_fields_set:  # the run's folder is older than the key
        phase = phase.resolved(gentle=old.gentle)
    return phase


def chosen(
    config: Config, image_count: int, device_count: int, safer: dict[str, Any] | None = None
) -> Config:
    """`config`, with its unset keys chosen for that many training images.

    `safer` is what `probing.safer_settings` found.
    """
    phases: list[Phase] = []
    options = config.model.options
    for phase in config.phases:
        if phases and phase.train != "head":  # the model so far was fitted to this view
            view = {key: getattr(phases[-1], key) for key in ("image_size", "eval_crop_fraction")}
            phase = _filled(phase, view)
        recipe = _recipe(phase, options)
        if phase.train == "auto":
            phase = phase.model_copy(update={"train": recipe.train})
        phase = _filled(phase, safer or {})
        phase = _filled(phase, _suited(phase, recipe, image_count, device_count))
        phases.append(phase if config.model.is_auto else with_rate(phase, options[0]))
    return config.model_copy(update={"phases": tuple(phases)})


def with_rate(phase: Phase, start: Pretrained) -> Phase:
    """With a learning rate that suits `start`, if it has none."""
    if phase.learning_rate:
        return phase
    usual = family_of(start.name).learning_rate(start.weights is not None, phase.freeze_batch_norm)
    return phase.model_copy(
        update={"learning_rate": _recipe(phase, (start,)).learning_rate or usual}
    )


def _recipe(phase: Phase, starts: tuple[Pretrained, ...]) -> _Recipe:
    """One that suits every model that the phase may start from."""
    if any(start.weights is None for start in starts):
        return _FROM_RANDOM
    if phase.gentle:
        return _GENTLE
    # Other weights for the same layers may be far smaller, and then the high rate would wreck them.
    if all(each.weights == "imagenet" and family_of(each.name).tunes_quickly for each in starts):
        return _QUICK
    return _PRETRAINED


def _filled(phase: Phase, values: dict[str, Any]) -> Phase:
    unset = {key: value for key, value in values.items() if key not in phase.model_fields_set}
    if phase.train == "head":
        unset = {key: value for key, value in unset.items() if key == "eval_crop_fraction"}
    return phase.model_copy(update=unset)


def _suited(phase: Phase, recipe: _Recipe, image_count: int, device_count: int) -> dict[str, Any]:
    given, trained = phase.model_fields_set, recipe is not _FROM_RANDOM
    fewest, most = recipe.epoch_range
    epochs = min(max(round(recipe.length / image_count**0.5), fewest), most)
    batch_size = 64 if image_count >= 10_000 else 16 if trained and image_count < 2000 else 32
    values: dict[str, Any] = {
        "epochs": float(epochs),
        "batch_size": max(1, min(batch_size, image_count) // device_count) * device_count,
        "train_image_size": _crop_size(phase, recipe),
        "freeze_batch_norm": trained,
        "interpolation": "bicubic" if trained else "bilinear",
        # These keep their values but count as set, so that a fold does not probe them again.
        **{key: getattr(phase, key) for key in ("flip", "min_crop_area", "eval_crop_fraction")},
    }
    if phase.optimizer == "adamw":
        values["learning_rate"] = None  # until the model is known
    if not ("epochs" in given or phase.patience or phase.stop_threshold):
        # Every evaluation is another chance for a worse model to win on a small split by luck.
        values["epochs_between_evals"] = float(math.ceil(epochs / 3))
    return values


def _crop_size(phase: Phase, recipe: _Recipe) -> int | None:
    size = math.ceil(recipe.crop_size * phase.image_size / 16) * 16
    is_cropped = phase.min_crop_area is not None
    return size if is_cropped and _SMALLEST_SHRUNK_CROP <= size < phase.image_size else None
