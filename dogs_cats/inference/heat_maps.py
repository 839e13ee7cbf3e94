"""Heat maps: where in a photo the evidence lies. `predict`, the report and `serve` show them."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from PIL import Image

from dogs_cats.base.errors import UserError
from dogs_cats.predictors import places
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.tasks import findings

_LONGEST_SIDE = 1024
_IMAGES_AT_ONCE = 8
_HALF_HEAT_LOG_ODDS = 8.0
_MOST_SHARPENING = 4.0
_GREY_WEIGHT, _UNSEEN_GREY_WEIGHT = 0.7, 0.3
_HEATS = (0.0, 0.25, 0.5, 0.75, 1.0)
_COLOURS = ((120, 0, 90), (200, 20, 60), (255, 90, 0), (255, 200, 0), (255, 255, 170))
_OPACITIES = (0.0, 0.25, 0.55, 0.7, 0.8)


@dataclass(frozen=True)
class HeatMap:
    """What `TrainedRun.explain` gives for one image. A notebook shows its picture."""

    evidence_for: str
    """A class; or "a higher number", or "a grade above" the lowest."""
    heat: np.ndarray = field(repr=False)
    """[height, width] over the whole upright photo, shrunk to 1,024 pixels if it is larger. From 0
    to 1, on one scale for all photos, and never above the probability of the class."""
    picture: Image.Image = field(repr=False)
    """The photo in grey, under `heat` in colour. What the model did not see is darker."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.picture.save(buffer, "png")
        return buffer.getvalue()


@dataclass(frozen=True)
class Explainer:
    predictor: Predictor
    extractor: Extractor
    positive_class: str | None = None
    """From the run's settings, which may have been changed after its model was saved."""

    @cached_property
    def _without_places(self) -> Classifier | None:
        return places.without_places(self.predictor, self.extractor)

    @property
    def has_maps(self) -> bool:
        return self._without_places is None

    @property
    def class_to_find(self) -> str | None:
        """Of two classes, the one that every map shows."""
        task, main = self.predictor.task, self.predictor.main
        return self.positive_class or findings.to_find(task, main.prior, main.label_numbers)

    def require_maps(self, label: str | None) -> None:
        if label is not None:
            findings.require_class(self.predictor.task, label)
        if lacking := self._without_places:
            raise UserError(
                f"This run has no heat maps: its backbone {lacking.name} gives one vector for a "
                f"whole image at {lacking.views[0].size} px. Train with larger images, or with an "
                "ONNX file whose output is a feature map, [batch, width, side, side]."
            )

    def maps(
        self, images: Images, labels: Sequence[str | None], predicted: np.ndarray | None = None
    ) -> Iterator[HeatMap]:
        """`labels` has the class to show for each image, or None for the usual one.

        `predicted` stands in for the predictor's own answers, as held-out ones do in the report.
        """
        if predicted is None:
            predicted = self.predictor.probabilities(images, self.extractor)
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            rows = range(len(images))[start : start + _IMAGES_AT_ONCE]
            photos = [Image.open(io.BytesIO(images.read(row))) for row in rows]
            sizes = [photo.size for photo in photos]
            found = places.of_images(self.predictor, images.take(rows), sizes, self.extractor)
            for row, own in zip(rows, found, strict=True):
                label = labels[row] or self.class_to_find
                finding = findings.of_places(self.predictor.task, own.logits, predicted[row], label)
                yield _drawn(photos.pop(0), finding, own.seen)


def _standing_out(evidence: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Moves the evidence that three places in four have to the places that have more.

    A transformer spreads what it finds over all its patches, so the whole photo would glow.
    """
    if not seen.any() or (shared := np.quantile(evidence[seen], 0.25)) <= 0:
        return evidence
    excess = (evidence - shared).clip(0)
    return excess * min(_MOST_SHARPENING, 1 + shared / max(excess[seen].mean(), 1e-9))


def _drawn(photo: Image.Image, finding: findings.Finding, seen: np.ndarray) -> HeatMap:
    photo.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    evidence = Image.fromarray(_standing_out(finding.evidence, seen).astype(np.float32))
    seen = np.asarray(Image.fromarray(seen).resize(photo.size, Image.Resampling.NEAREST))
    evidence_for = np.asarray(evidence.resize(photo.size, Image.Resampling.BILINEAR)).clip(0)
    # Some place of any photo speaks for the class by chance, so the whole photo's answer caps it.
    heat = finding.probability * evidence_for / (evidence_for + _HALF_HEAT_LOG_ODDS)
    heat = np.where(seen, heat, 0).astype(np.float32)
    grey = np.asarray(photo.convert("L")) * np.where(seen, _GREY_WEIGHT, _UNSEEN_GREY_WEIGHT)
    opacity = np.interp(heat, _HEATS, _OPACITIES)
    channels = [
        (1 - opacity) * grey + opacity * np.interp(heat, _HEATS, levels)
        for levels in zip(*_COLOURS, strict=True)
    ]
    picture = Image.fromarray(np.stack(channels, axis=-1).round().astype(np.uint8))
    return HeatMap(finding.name, heat, picture)
