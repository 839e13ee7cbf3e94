"""The Bayesian bootstrap of whole groups, with one imagined group.

A bootstrap cannot find a kind of image that the sample lacks, and a good model's score depends most
on its rare mistakes. So the bad end of an interval comes from the sample and an imagined group of
mistakes, and the good end from the sample and an imagined group of right answers. This is Gaffke's
bound, which for a share is Clopper and Pearson's.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dogs_cats.evaluation import weighted
from dogs_cats.evaluation.weighted import Answered, Weights

_DRAWS = 1000
_MOST_UNITS = 500
_IMAGINED_WEIGHT = 0.7  # allows for 3 unseen groups, which a sample misses 1 time in 20
_MOST_IMAGINED_ROWS = 32
_UNSEEN_ERROR = 1.75  # of a number, as a multiple of the largest error in the sample
_LEAST_SHAPE = 0.2


class ImaginedGroup(NamedTuple):
    """A group made from some `rows` of the sample. Each stands for `mass` images."""

    rows: np.ndarray
    mass: np.ndarray
    answered: Answered


class Bootstrap:
    def __init__(self, own: Answered, groups: np.ndarray) -> None:
        self.groups = np.unique(groups, return_inverse=True)[1]
        # Groups are numbered by their loss, so that neither their names nor their order matter.
        losses = np.bincount(self.groups, own.task.losses(own.predicted, own.labels))
        self.units = units(losses)[self.groups]
        self._drawn: dict[float, np.ndarray] = {}

    def mistakes(self, key: str, own: Answered) -> ImaginedGroup:
        """Mistakes as confident as the model's answers are, and one as its most confident."""
        if not own.task.has_confidence:
            return self._large_errors(own)
        if key in ("kappa", "mae", "rmse"):
            return self._far_grades(own)
        rows, mass = self._imagined_rows(own)
        part = own.take(rows)
        targets, predicted, every = part.targets(), part.predicted.copy(), np.arange(len(rows))
        unlikeliest = np.where(targets, np.inf, predicted).argmin(axis=1)
        if own.task.multi_label:
            wrong = targets.copy()
            wrong[every, unlikeliest] = True
            doubt = np.minimum(predicted, 1 - predicted)
            predicted = np.where(wrong, np.where(targets, doubt, 1 - doubt), predicted)
            answers = np.where(wrong, ~targets, part.answers).astype(part.answers.dtype)
        else:
            predicted[every, part.labels] = part.predicted.min(axis=1)
            predicted[every, unlikeliest] = part.predicted.max(axis=1)
            answers = unlikeliest
        return ImaginedGroup(rows, mass, Answered(own.task, predicted, answers, part.labels))

    def right_answers(self, own: Answered) -> ImaginedGroup:
        rows, mass = self._imagined_rows(own)
        labels = own.labels[rows]
        exact = own.task.floored(own.task.targets(labels).astype(float))
        return ImaginedGroup(rows, mass, Answered(own.task, exact, labels, labels))

    def _imagined_rows(self, own: Answered) -> tuple[np.ndarray, np.ndarray]:
        """A group of the usual size. It has as many of the rarest class as a group of those has."""
        strata, losses = own.task.strata(own.labels), own.task.losses(own.predicted, own.labels)
        kinds, counts = np.unique(strata, return_counts=True)
        counts[kinds < 0] = len(strata) + 1  # images with no label are no class
        ranked = losses.argsort(kind="stable")
        rare = ranked[strata[ranked] == kinds[counts.argmin()]]
        size, rare_size = usual_size(self.groups), usual_size(self.groups[rare])
        return _spread((rare[:1], 1), (rare, rare_size - 1), (ranked, size - rare_size))

    def _far_grades(self, own: Answered) -> ImaginedGroup:
        """Images that get the grade farthest from their own."""
        top = len(own.task.classes) - 1
        farthest = np.where(own.labels > top / 2, 0, top)
        ranked = np.abs(farthest - own.labels).argsort(kind="stable")
        rows, mass = _spread((ranked[-1:], 1), (ranked, usual_size(self.groups) - 1))
        return ImaginedGroup(rows, mass, replace(own.take(rows), answers=farthest[rows]))

    def _large_errors(self, own: Answered) -> ImaginedGroup:
        """A number has no worst mistake, so the worst image and the worst group are made worse."""
        errors = np.abs(own.answers - own.labels)
        by_group = np.bincount(self.groups, errors**2) / np.bincount(self.groups)
        ranked = errors.argsort(kind="stable")
        worst_group = ranked[self.groups[ranked] == by_group.argmax()]
        rows, mass = _spread((ranked[-1:], 1), (worst_group, usual_size(self.groups) - 1))
        labels = own.labels[rows]
        answers = labels + _UNSEEN_ERROR * (own.answers[rows] - labels)
        return ImaginedGroup(rows, mass, Answered(own.task, answers[:, None], answers, labels))

    def groups_per_class(self, own: Answered) -> float:
        """The harmonic mean, over the classes in the labels, of the groups that have the class."""
        having = [self.groups[has] for has in own.targets().T if has.any()]
        return 1 / float(np.mean([usual_size(each) / len(each) for each in having] or 1))

    def draws(
        self, key: str, own: Answered, imagined: ImaginedGroup | None, classes: np.ndarray | None
    ) -> np.ndarray:
        """The figure under each weighting. Models with the same labels get the same weightings."""
        of_units = self._unit_weights(own, classes is not None)
        units, mass = self.units, np.ones(len(self.units))
        if imagined:
            own, mass = own.followed_by(imagined.answered), np.append(mass, imagined.mass)
            units = np.append(units, np.full(len(imagined.rows), len(of_units) - 1))
        with warnings.catch_warnings(action="ignore"):  # of a figure that is not defined
            return weighted.figure(key, own, Weights(of_units, units, mass), classes)

    def _unit_weights(self, own: Answered, is_by_class: bool) -> np.ndarray:
        shape = 1 - 4 * usual_size(self.groups) / len(self.groups)
        if is_by_class:
            shape = min(shape, 1 - 2 / self.groups_per_class(own))
        shape = round(shape, 1)
        if shape not in self._drawn:
            self._drawn[shape] = unit_weights(self.units.max() + 1, shape)
        return self._drawn[shape]


def units(order_by: np.ndarray) -> np.ndarray:
    """For each group, the unit whose random weight it takes.

    Past `_MOST_UNITS`, groups share units at random, which keeps the variance and bounds the work.
    """
    places = order_by.argsort(kind="stable").argsort()
    return (np.random.default_rng(0).permutation(len(places)) % _MOST_UNITS)[places]


def unit_weights(count: int, shape: float) -> np.ndarray:
    """[units and the imagined one, draws], from a gamma distribution.

    For few groups, give a `shape` below 1, which widens an interval as Student's t would.
    """
    random, shape = np.random.default_rng(0), max(_LEAST_SHAPE, shape)
    seen = random.standard_gamma(shape, (count, _DRAWS)) / shape
    # Picked evenly from many, as this one weight can decide an end by itself.
    many = np.sort(random.standard_gamma(_IMAGINED_WEIGHT, 10 * _DRAWS))
    return np.vstack([seen + 1e-9, random.permutation(many[5::10])])


def ends(lower: np.ndarray, upper: np.ndarray, bias: float = 0.0) -> tuple[float, float]:
    """The ends of a 95% interval, from the draws for each end.

    `bias` is how far plain draws lie above the sample's figure. That figure lies about as far
    above the truth, so the opposite end moves by twice as much.
    """
    low, high = np.percentile(lower, 2.5), np.percentile(upper, 97.5)
    return float(low - 2 * max(bias, 0)), float(high - 2 * min(bias, 0))


def usual_size(groups: np.ndarray) -> float:
    """The size of an image's group, on average."""
    return float((np.bincount(groups) ** 2).sum() / len(groups))


def _spread(*parts: tuple[np.ndarray, float]) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their masses. Each part's mass is shared by a few of its rows, picked evenly."""
    rows, masses = [], []
    for candidates, mass in parts:
        if mass > 0:
            count = min(len(candidates), _MOST_IMAGINED_ROWS)
            rows.append(
                candidates[((np.arange(count) + 0.5) * len(candidates) / count).astype(int)]
            )
            masses.append(np.full(count, mass / count))
    return np.concatenate(rows), np.concatenate(masses)
