"""Class activation maps: the logits of each place in a photo, summed over a predictor's networks.

A head is linear and reads the mean of a feature map, so an image's logits are the mean of its
places' logits. A predictor's logits are a weighted sum of its classifiers'. So are its places'.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dogs_cats.config import View
from dogs_cats.data import images as cleaning
from dogs_cats.data.centre_crop import centre_box
from dogs_cats.models import foreign
from dogs_cats.predictors.blend import Blend, classifiers_of
from dogs_cats.predictors.cascade import Cascade
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.joined import Joined
from dogs_cats.predictors.predictor import Predictor

_PLACES = 64 * 64  # on each photo, whatever its shape


@dataclass(frozen=True)
class Places:
    """A grid over the whole photo."""

    logits: np.ndarray
    """[rows, columns, outputs]: the calibrated logits of a photo that is all like that place."""
    seen: np.ndarray
    """[rows, columns]: whether any network's crop has that place."""


def of_images(
    predictor: Predictor, images: Images, sizes: Sequence[tuple[int, int]], extractor: Extractor
) -> list[Places]:
    """For a few images, whose `sizes` are widths and heights."""
    grids = [_grid(*size) for size in sizes]
    logits = [np.zeros((*grid, len(predictor.task.classes)), np.float32) for grid in grids]
    seen = [np.zeros(grid, bool) for grid in grids]
    for classifier, factors in _weighted(predictor, images, extractor):
        if not (rows := np.flatnonzero(factors).tolist()):
            continue
        centre = classifier.model.backbone.family.cell_centre
        for view, maps in _by_view(classifier, images.take(rows), extractor):
            for row, own in zip(rows, maps, strict=True):
                laid = _laid_on_photo(own, view, centre, sizes[row], grids[row])
                logits[row] += factors[row] * laid.logits
                seen[row] |= laid.seen
    return list(map(Places, logits, seen))


def without_places(predictor: Predictor, extractor: Extractor) -> Classifier | None:
    """A classifier of `predictor` whose backbone gives only one vector for a whole image."""
    grey = Images.loose([cleaning.from_pixels(np.full((32, 32, 3), 128, np.uint8))])
    for each in {each.model.backbone_digest: each for each in classifiers_of(predictor)}.values():
        view = foreign.views_for(each.model, each.views)[0]
        _, maps = extractor.feature_maps(each.model, view, grey, each.frozen_format)
        if maps.shape[1:3] == (1, 1):
            return each
    return None


def _weighted(
    predictor: Predictor, images: Images, extractor: Extractor
) -> list[tuple[Classifier, np.ndarray]]:
    """Each classifier, with the factor that its logits have in each image's answer."""
    match predictor:
        case Blend():
            share = predictor.scale / len(predictor.members)
            terms = (_weighted(member, images, extractor) for member in predictor.members)
            return [(each, share * factors) for own in terms for each, factors in own]
        case Cascade():
            small, gate = predictor.small, predictor.gate
            features = [own for _, own, _ in _passes(small, images, extractor)]
            unsure = gate.is_unsure(small.model.logits(small.model.merge_views(features)), small)
            return [
                (small, np.where(unsure, gate.small_factor, small.scale)),
                (predictor.main, np.where(unsure, gate.large_factor, 0.0)),
            ]
        case Joined():
            return [(part, np.full(len(images), predictor.scale)) for part in predictor.parts]
    return [(predictor.main, np.full(len(images), predictor.main.scale))]


def _passes(
    classifier: Classifier, images: Images, extractor: Extractor
) -> list[tuple[View, np.ndarray, np.ndarray]]:
    """Each view, its features and its feature maps.

    `Classifier.features` would wait for the other hosts, and only one writes the report.
    """
    model, frozen_format = classifier.model, classifier.frozen_format
    views = foreign.views_for(model, classifier.views)
    return [(view, *extractor.feature_maps(model, view, images, frozen_format)) for view in views]


def _by_view(
    classifier: Classifier, images: Images, extractor: Extractor
) -> Iterator[tuple[View, np.ndarray]]:
    """Each view's share of the logits, as [images, rows, columns, outputs]."""
    model, passes = classifier.model, _passes(classifier, images, extractor)
    merged = model.merge_views([features for _, features, _ in passes])
    whole = model.logits(merged)[:, None, None]
    for view, features, maps in passes:
        maps = model.backbone.family.features_by_place(maps, model.weights)
        by_place = maps @ model.weights["fc.weight"][:, : maps.shape[-1]].T
        if model.unit_features:
            lengths = np.linalg.norm(features, axis=1) * np.linalg.norm(merged, axis=1)
            by_place /= np.maximum(lengths, 1e-6)[:, None, None, None]
        # What belongs to no place, such as the bias, is spread evenly.
        by_place += whole - by_place.mean(axis=(1, 2), keepdims=True)
        yield view, by_place / len(passes)


def _grid(width: int, height: int) -> tuple[int, int]:
    step = (width * height / _PLACES) ** 0.5
    return max(1, round(height / step)), max(1, round(width / step))


def _laid_on_photo(
    logits: np.ndarray, view: View, centre: float, size: tuple[int, int], grid: tuple[int, int]
) -> Places:
    """Resamples a view's logits onto the photo. Places outside its crop get the median logits."""
    width, height = size
    top, left, crop_height, crop_width = centre_box(height, width, view.crop_fraction)
    down = ((np.arange(grid[0]) + 0.5) * height / grid[0] - top) / crop_height
    across = ((np.arange(grid[1]) + 0.5) * width / grid[1] - left) / crop_width
    rows = _linear_weights(down, logits.shape[0], centre)
    columns = _linear_weights(1 - across if view.flip else across, logits.shape[1], centre)
    laid = np.einsum("yr,rco,xc->yxo", rows, logits, columns, optimize=True)
    seen = np.outer(abs(down - 0.5) <= 0.5, abs(across - 0.5) <= 0.5)
    return Places(np.where(seen[..., None], laid, np.median(logits, axis=(0, 1))), seen)


def _linear_weights(positions: np.ndarray, count: int, centre: float) -> np.ndarray:
    """[positions, count]: interpolates between the centres of `count` cells that span 0 to 1."""
    cells = np.clip(positions * count - centre, 0, count - 1)
    return np.maximum(0, 1 - abs(cells[:, None] - np.arange(count))).astype(np.float32)
