"""Finding the photos that must stay on one side of every split: altered copies, and bursts."""

import io
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from dogs_cats.base import messages
from dogs_cats.base.parallel import parallel_map
from dogs_cats.config import Config, Data, View
from dogs_cats.config.architectures import architecture
from dogs_cats.convert import leaks, store
from dogs_cats.data.records import Records, Related, open_records
from dogs_cats.evaluation import bursts, copies
from dogs_cats.models import foreign, pretrained
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.predictors.images import Images
from dogs_cats.runs import run_records
from dogs_cats.sources import label_sets
from dogs_cats.training.job import Request

_SMALLEST_VIEW = 96  # pixels. With fewer, a backbone sees little but colours
_COLOUR_LEVELS, _THUMBNAIL = 6, (32, 32)
_MAY_SCORE_LOWER = (
    "The photos come in bursts, and two bursts may show the same subject. New subjects may score "
    "lower still. To know, state the subjects with data.group_column or data.group_pattern, or "
    "evaluate on photos from another occasion."
)


def kept_together(request: Request) -> Request:
    """`request`, with records whose groups and split keep related photos together.

    A run that has already begun keeps the groups that it found then.
    """
    run, data, hosts = request.run, request.config.data, request.devices.hosts
    has_begun = hosts.from_chief(lambda: not request.restart and run.config.exists())
    related = hosts.from_chief(lambda: run_records.related(run)) if has_begun else None
    if request.config.use_synthetic_data or (has_begun and not related):
        return request
    stored = open_records(request.records.folder) if data.fold is not None else request.records
    related = related or _search(request, store.for_target(stored, data))
    records = store.for_training(stored, data, related)
    for note in records.notes:
        messages.say(note)
    return replace(request, records=records)


def _search(request: Request, records: Records) -> Related:
    config, hosts = request.config, request.devices.hosts
    if _has_pretrained_features(config, records):
        features = _features(request, records)
        return hosts.from_chief(lambda: _found(records, config.data, features, seeks_bursts=True))
    return hosts.from_chief(
        lambda: _found(records, config.data, _colours(records), seeks_bursts=False)
    )


def _has_pretrained_features(config: Config, records: Records) -> bool:
    """Bursts need them. To an untrained network, or by colour, unrelated photos look alike too."""
    first = config.model.options[0]
    is_pretrained = first.weights is not None and architecture(first.name).has_imagenet_weights
    look = records.identities("train")["look"]
    side = max(config.phases[0].views[0].size, np.median(np.minimum(look["height"], look["width"])))
    if architecture(first.name).frozen_only:
        is_pretrained, side = True, foreign.fixed_size_in(str(first.weights)) or side
    return bool(is_pretrained and side >= _SMALLEST_VIEW)


def _features(request: Request, records: Records) -> np.ndarray:
    """The labelled images' features, in the view that the next step uses, so it can reuse them."""
    config, extractor, phase = request.config, request.extractor, request.config.phases[0]
    model, _ = pretrained.initial_model(config.model.options[0], records.classes, config.seed)
    model = model.with_head({})
    splits = [
        Images.of_split(records, name, request.known_features) for name in ("train", "validation")
    ]
    views = [View(size=max(phase.image_size, _SMALLEST_VIEW), crop_fraction=None)]
    frozen_format = None
    if phase.train == "head" and phase.views[0].size >= _SMALLEST_VIEW:
        views = list(phase.views)
        frozen_format = extractor.choose_frozen_format(
            model, views, splits[0], phase.frozen_precision
        )
    parts = [extractor.features(model, views, each, True, frozen_format) for each in splits if each]
    return unit_length(np.concatenate(parts))


def _colours(records: Records) -> np.ndarray:
    """Each image's histogram of colours, which mirroring, turning and cropping change little."""
    labelled = records.labelled

    def histogram(place: int) -> np.ndarray:
        photo = Image.open(io.BytesIO(labelled.read(place)))
        photo.draft("RGB", _THUMBNAIL)
        pixels = np.asarray(photo.convert("RGB").resize(_THUMBNAIL)).reshape(-1, 3)
        # A pixel counts towards the two nearest levels, so that close shades stay apart.
        levels = pixels[:, :, None] * ((_COLOUR_LEVELS - 1) / 255) - np.arange(_COLOUR_LEVELS)
        red, green, blue = np.maximum(0, 1 - np.abs(levels)).transpose(1, 0, 2)
        counts = (red[:, :, None] * green[:, None]).reshape(len(pixels), -1).T @ blue
        return np.sqrt(counts.ravel() / len(pixels)).astype(np.float32)

    return np.stack(list(parallel_map(histogram, range(len(labelled)), chunk_size=32)))


def _found(records: Records, data: Data, features: np.ndarray, seeks_bursts: bool) -> Related:
    labelled, notes, doubts = records.labelled, [], []
    names = records.groups("train") + records.groups("validation")
    _, firsts, numbers = np.unique(names, return_index=True, return_inverse=True)
    groups = before = firsts[numbers]

    def joined(pairs: ArrayLike) -> np.ndarray:
        links = groups[np.array(pairs, int).reshape(-1, 2)]
        return bursts.merged(len(groups), links)[groups]

    looks = np.concatenate([records.identities(name)["look"] for name in ("train", "validation")])
    groups = joined(copies.pairs(features, labelled.read, looks))
    if count := len(set(before)) - len(set(groups)):
        notes.append(_copies_note(count))
    groups_are_unknown = data.group_column != "none" and not any(row.group for row in labelled.rows)
    ours = len(records.splits["train"] if records.manifest.own_validation else labelled)
    if groups_are_unknown and not seeks_bursts:
        messages.say(
            f"Bursts of photos are found only by a pretrained model, in images of {_SMALLEST_VIEW} "
            "pixels or more. If several photos show one subject, "
            "state that with data.group_column or data.group_pattern."
        )
    elif groups_are_unknown:
        classes = records.task.strata(labelled.labels)
        if not records.task.has_confidence:  # a range of numbers would cut through a burst
            classes = np.zeros(len(labelled), int)
        if pairs := bursts.pairs(features[:ours], classes[:ours], groups[:ours]):
            groups = joined(pairs)
            notes.append(_burst_note(groups[:ours], records))
            doubts.append(_MAY_SCORE_LOWER)
    if not notes:
        return Related(records.digest)
    validation = _new_validation(records, data, groups)
    return Related(records.digest, groups.tolist(), validation, notes, doubts)


def _copies_note(count: int) -> str:
    if count == 1:
        return (
            "1 of the photos is an altered copy of another, such as a mirrored or cropped one. "
            "It is held out together with its original."
        )
    return (
        f"{count:,} of the photos are altered copies of others, such as mirrored or cropped "
        "ones. Each is held out together with its original."
    )


def _burst_note(groups: np.ndarray, records: Records) -> str:
    sizes = np.bincount(groups)
    sizes = sizes[sizes > 1]
    where = " in cross-validation" if records.manifest.own_validation else ""
    return (
        f"{sizes.sum():,} of {len(groups):,} photos come in {len(sizes):,} bursts of similar ones, "
        f"so whole bursts are held out{where}, to choose the model and to score it. If the photos "
        "are independent, set data.group_column=none."
    )


def _new_validation(records: Records, data: Data, groups: np.ndarray) -> list[int] | None:
    """The rows of a new validation split, if ours has cut through a group. Otherwise None."""
    count, labelled = len(records.splits["train"]), records.labelled
    if records.manifest.own_validation or set(groups[:count]).isdisjoint(groups[count:]):
        return None
    labels = label_sets.of_records(records, "train") + label_sets.of_records(records, "validation")
    # Records that `convert` wrote bring their split, whatever this run's setting is.
    share = data.validation_fraction or 1 - count / len(labelled)
    data = data.model_copy(update={"validation_fraction": share})
    return sorted(leaks.hold_out(labelled.names, labels, groups.tolist(), data))
