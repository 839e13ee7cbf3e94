"""One head, fitted to the features of several backbones side by side."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dogs_cats.config import FrozenFormat, View
from dogs_cats.models import foreign
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.models.model import Arrays, Model
from dogs_cats.predictors.joined import Joined
from dogs_cats.training.heads import fitting
from dogs_cats.training.heads.fitting import Fitted, FittedHead, Sample
from dogs_cats.training.job import Job

_LEAST_DEVIATION = 0.01  # over the mean deviation, so that a dead feature's noise is not magnified


class FrozenBackbone(NamedTuple):
    model: Model
    views: tuple[View, ...]
    frozen_format: FrozenFormat | None


def fit(
    job: Job,
    members: Sequence[tuple[Model, tuple[View, ...], FrozenFormat | None]],
    sample: Sample,
    prior: np.ndarray | None = None,
) -> Fitted:
    """With the first phase's settings. `prior` is a kernel for the first member's first features.

    The first member is the one that `model.safetensors` holds, and that tells familiar images.
    """
    phase = job.config.phases[0]
    frozen = [
        FrozenBackbone(model.with_head({}), tuple(foreign.views_for(model, views)), frozen_format)
        for model, views, frozen_format in members
    ]
    features = [
        unit_length(job.extractor.features(model, views, sample.images, True, frozen_format))
        for model, views, frozen_format in frozen
    ]
    layouts = [
        _Layout(features, widths)
        for widths in _widths([member.model.backbone.feature_widths for member in frozen])
    ]
    if prior is not None:
        prior = prior / layouts[0].factors[0][: prior.shape[1]]
    solution, scale, out_of_fold, reported_logits = fitting.solve(
        job, phase, [layout.joined() for layout in layouts], sample, prior
    )
    width = solution.weights["fc.weight"].shape[1]
    layout = next(each for each in layouts if each.width == width)
    heads = job.devices.hosts.from_chief(lambda: layout.heads(solution.weights))
    parts = tuple(
        replace(
            job.classifier(phase, model.with_head(head), scale),
            views=views,
            frozen_format=frozen_format,
        )
        for (model, views, frozen_format), head in zip(frozen, heads, strict=True)
    )
    fitted = FittedHead(parts[0], solution, out_of_fold, reported_logits).alone
    return replace(fitted, predictor=Joined(parts, scale, sample.tuned_task(out_of_fold)))


def _widths(offered: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """How many of each member's features a head may read: the fewest of each, or all."""
    fewest, most = (tuple(each[end] for each in offered) for end in (0, -1))
    return list(dict.fromkeys([fewest, most]))


class _Layout:
    """The first `widths` features of each member, scaled so that the members count alike."""

    def __init__(self, features: Sequence[np.ndarray], widths: Sequence[int]) -> None:
        self.width = sum(widths)
        self._whole_widths = [each.shape[1] for each in features]
        self._read = [each[:, :width] for each, width in zip(features, widths, strict=True)]
        self._centres = [each.mean(axis=0, dtype=np.float64) for each in self._read]
        self.factors = [_factors(each) for each in self._read]

    def joined(self) -> np.ndarray:
        each = zip(self._read, self._centres, self.factors, strict=True)
        return np.hstack(
            [(own - centre.astype(np.float32)) * factor for own, centre, factor in each]
        )

    def heads(self, head: Arrays) -> list[Arrays]:
        """A head for each member's plain features. Their logits add up to those of `head`."""
        ends = np.cumsum([len(each) for each in self.factors])
        columns = np.split(head["fc.weight"], ends[:-1], axis=1)
        heads = []
        for own, centre, factors, width in zip(
            columns, self._centres, self.factors, self._whole_widths, strict=True
        ):
            kernel = own * factors
            bias = head["fc.bias"] / len(columns) - kernel @ centre
            kernel = np.pad(kernel, ((0, 0), (0, width - kernel.shape[1])))
            heads.append({"fc.weight": kernel, "fc.bias": bias.astype(np.float32)})
        return heads


def _factors(features: np.ndarray) -> np.ndarray:
    """Divide each feature by the root of its deviation, and give the centred rows a length of 1."""
    deviations = features.std(axis=0, dtype=np.float64)
    if deviations.max() < 1e-6:  # every image looks the same to this member
        return np.ones(len(deviations), np.float32)
    factors = np.maximum(deviations, _LEAST_DEVIATION * deviations.mean()) ** -0.5
    return (factors / np.linalg.norm(factors * deviations)).astype(np.float32)
