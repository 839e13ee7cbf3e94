"""All that a run does with a photo, written once for every format's back end."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any, Protocol

from dogs_cats.data.centre_crop import Crop
from dogs_cats.evaluation import calibration
from dogs_cats.inference.exports import pooling_recipe
from dogs_cats.predictors.blend import Blend, classifiers_of
from dogs_cats.predictors.cascade import Cascade, RunPredictor
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.clusters import Clusters
from dogs_cats.predictors.joined import Joined
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.tasks.number import Number
from dogs_cats.tasks.task import Task

ANSWERED, UNSURE, UNFAMILIAR = 0, 1, 2
"""The values of the output `abstained`."""


@dataclass(frozen=True)
class Options:
    int8: bool = False
    size: int | None = None
    """With a size, the file takes one image of that height and width, and has no dynamic shape."""


class Backend(Protocol):
    """Builds one format's graph. `images` is a batch of whole photos, in a form of its choosing.

    Its tensors have Python's operators (+ - * / @ ** < <= > >= & | ~), with numbers and NumPy
    arrays on either side, and indexing by `:`, `None` and whole numbers.
    """

    @property
    def ops(self) -> Any:
        """NumPy's abs, argmax, equal, exp, log, max, maximum, min, minimum, prod, sqrt, sum and
        where. `Crop.of_batch` and `centre_crop.levels` name the few more that they need."""

    def crop(self, images: Any, crop: Crop) -> Any:
        """[batch, size, size, 3]: whole numbers from 0 to 255, in float32."""

    def features(self, classifier: Classifier, pixels: Any, size: int, flip: bool) -> Any:
        """[batch, width]: the backbone's output for a crop, mirrored first if `flip`.

        Classifiers with one `model.backbone_digest` should share their weights in the file.
        """

    def on_rows(self, chosen: Any, images: Any, compute: Callable[[Any], Any], width: int) -> Any:
        """[batch, width]: `compute` of the `chosen` images, and zeros for the others.

        `chosen` is [batch] booleans. `compute` must not run on the others, nor at all if none is
        chosen.
        """


@dataclass(frozen=True)
class WholeRun:
    predictor: Predictor
    least_confidence: float = 0.0
    """Answers below it are unsure."""
    precision: float | None = None
    """The share of the other answers that the run promises to get right, if it promises any."""
    clusters: Clusters | None = None
    """None if unfamiliar photos cannot be marked. Its numbers fit float16, and a file of int8
    stores them so."""
    strangeness_limit: float = math.inf
    """Photos are unfamiliar from here up."""
    doubts: tuple[str, ...] = ()

    @property
    def task(self) -> Task:
        return self.predictor.task

    @property
    def pixel_range(self) -> tuple[float, float] | None:
        """With one, a file takes the image's own values in float32, and not uint8."""
        return self.predictor.main.pixel_range

    @property
    def classifiers(self) -> list[Classifier]:
        """Every model in it. The first sees every image."""
        found = [self.predictor.feature_model, *classifiers_of(self.predictor)]
        return list({id(each): each for each in found}.values())

    @property
    def has_gate(self) -> bool:
        """Whether some model runs for only some images."""
        return any(map(_is_gated, _members(self.predictor)))

    @property
    def has_rounded_features(self) -> bool:
        return any(map(_is_rounded, self.classifiers))

    def in_float32(self) -> "WholeRun":
        """With the same heads, on features that are not rounded."""
        return replace(self, predictor=_in_float32(self.predictor))

    @property
    def pooling_lines(self) -> list[str]:
        """How to get a group's answer from its photos' outputs, if the run answers per group."""
        return pooling_recipe.lines(self.task, self.least_confidence)

    @property
    def facts(self) -> dict[str, Any]:
        """What a file says of itself, in values that JSON can hold."""
        view = self.predictor.feature_model.views[0]
        found = {
            "class_names": self.task.classes,
            "size": view.size,
            "crop_fraction": view.crop_fraction,
            "pixel_range": self.pixel_range,
            "doubts": list(self.doubts),
            "marks_unfamiliar": self.clusters is not None,
        }
        if thresholds := self.task.exported_thresholds:
            found["thresholds"] = thresholds
        if lines := self.pooling_lines:
            found["pooling"] = "\n".join(lines)
        return found

    def outputs(self, backend: Backend, images: Any, has_float64: bool = True) -> dict[str, Any]:
        """A file's outputs, in their order. A back end gives the whole numbers as int64.

        Numbers that float32 would blur are computed from their mean, which is added in float64.
        """
        if has_float64 and isinstance(self.task, Number) and self.task.needs_float64:
            origin = self.task.centre
            moved = replace(self, predictor=_measured_from(origin, self.predictor))
            found = moved.outputs(backend, images, has_float64=False)
            numbers = found.keys() & {self.task.prediction_key, *self.task.columns}
            return found | {
                key: backend.ops.add_float64(found[key], origin) for key in sorted(numbers)
            }
        graph = _Graph(backend, images, list(_members(self.predictor)))
        predicted = graph.probabilities(self.predictor)
        features = graph.features[_feature_key(self.predictor.feature_model)]
        own = self.task.outputs(predicted, backend.ops)
        first = {self.task.prediction_key: own[self.task.prediction_key]}
        abstained = self.abstained(predicted, features, backend.ops)
        return first | own | {"abstained": abstained, "features": features}

    def abstained(self, predicted: Any, features: Any, ops: Any) -> Any:
        confidence = self.task.confidence(predicted, self.task.decide(predicted, ops), ops)
        # Infinity marks every answer, and so does 2, which every runtime can store.
        reasons = ops.where(confidence < min(self.least_confidence, 2.0), UNSURE, ANSWERED)
        if self.clusters is None:
            return reasons
        is_familiar = self.clusters.strangeness(features, ops) < self.strangeness_limit
        return ops.where(is_familiar, reasons, UNFAMILIAR)


class _Graph:
    """Computes the features once for all the models that read the same, as folds' heads do."""

    def __init__(self, backend: Backend, images: Any, members: Sequence[RunPredictor]) -> None:
        self._backend, self._ops = backend, backend.ops
        for_all: list[Classifier] = []
        for member in members:
            classifiers = classifiers_of(member)
            for_all += classifiers[:1] if _is_gated(member) else classifiers
        self.features = self._computed(for_all, images)

        waiting: dict[object, list[Cascade]] = {}
        for member in members:
            if isinstance(member, Cascade) and _feature_key(member.main) not in self.features:
                waiting.setdefault(_feature_key(member.main), []).append(member)
        for feature_key, cascades in waiting.items():
            large = cascades[0].main
            self.features[feature_key] = backend.on_rows(
                reduce(or_, map(self._is_unsure, cascades)),
                images,
                partial(self._computed_for, large),
                large.model.weights["fc.weight"].shape[1],
            )

    def _computed(self, classifiers: Sequence[Classifier], images: Any) -> dict[object, Any]:
        crops: dict[Crop, Any] = {}
        by_view: dict[object, Any] = {}
        merged: dict[object, Any] = {}
        for feature_key, classifier in {_feature_key(each): each for each in classifiers}.items():
            views = []
            for view in classifier.views:
                crop = Crop(view.size, view.crop_fraction, classifier.frozen_format is not None)
                if crop not in crops:
                    crops[crop] = self._backend.crop(images, crop)
                key = classifier.model.backbone_digest, classifier.frozen_format, view
                if key not in by_view:
                    by_view[key] = self._backend.features(
                        classifier, crops[crop], view.size, view.flip
                    )
                views.append(by_view[key])
            merged[feature_key] = classifier.model.merge_views(views, self._ops)
        return merged

    def _computed_for(self, classifier: Classifier, images: Any) -> Any:
        return self._computed([classifier], images)[_feature_key(classifier)]

    def _logits(self, classifier: Classifier) -> Any:
        return classifier.model.logits(self.features[_feature_key(classifier)], self._ops)

    def _is_unsure(self, cascade: Cascade) -> Any:
        return cascade.gate.is_unsure(self._logits(cascade.small), cascade.small, self._ops)

    def probabilities(self, predictor: Predictor) -> Any:
        ops = self._ops
        if isinstance(predictor, Blend):
            return predictor.blended(list(map(self.probabilities, predictor.members)), ops)
        if isinstance(predictor, Joined):
            return predictor.of_logits(list(map(self._logits, predictor.parts)), ops)
        if not isinstance(predictor, Cascade):
            return predictor.main.of_features(self.features[_feature_key(predictor.main)], ops)
        small, large = self._logits(predictor.small), self._logits(predictor.main)
        both = predictor.gate.probabilities(small, large, predictor.task, ops)
        if not _is_gated(predictor):
            return both
        alone = calibration.probabilities(small, predictor.small.scale, predictor.task, ops)
        return ops.where(self._is_unsure(predictor)[:, None], both, alone)


def _feature_key(head: Classifier) -> tuple[object, ...]:
    """Equal for classifiers whose heads read the same features."""
    return head.model.backbone_digest, head.model.unit_features, head.views, head.frozen_format


def _members(predictor: Predictor) -> Iterator[RunPredictor]:
    if isinstance(predictor, Blend):
        for member in predictor.members:
            yield from _members(member)
    else:
        yield predictor if isinstance(predictor, Cascade | Joined) else predictor.main


def _is_gated(member: RunPredictor) -> bool:
    return isinstance(member, Cascade) and member.gate.threshold >= 0


def _is_rounded(classifier: Classifier) -> bool:
    return classifier.frozen_format in ("int8", "bfloat16")


def _measured_from(origin: float, predictor: Any) -> Any:
    moved = partial(_measured_from, origin)
    if isinstance(predictor, Blend):
        predictor = replace(predictor, members=tuple(map(moved, predictor.members)))
    elif isinstance(predictor, Joined):
        predictor = replace(predictor, parts=tuple(map(moved, predictor.parts)))
    elif isinstance(predictor, Cascade):
        predictor = replace(predictor, small=moved(predictor.small), main=moved(predictor.main))
    return replace(predictor, task=predictor.task.measured_from(origin))


def _in_float32(predictor: Any) -> Any:
    if isinstance(predictor, Blend):
        return replace(predictor, members=tuple(map(_in_float32, predictor.members)))
    if isinstance(predictor, Joined):
        return replace(predictor, parts=tuple(map(_in_float32, predictor.parts)))
    if isinstance(predictor, Cascade):
        small, large = map(_in_float32, (predictor.small, predictor.main))
        return replace(predictor, small=small, main=large)
    return replace(predictor, frozen_format="float32") if _is_rounded(predictor) else predictor
