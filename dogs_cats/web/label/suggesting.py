"""What the labels so far, and the names of the classes, make of every photo."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dogs_cats.config import Phase
from dogs_cats.evaluation import calibration
from dogs_cats.evaluation.folds import Folds
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.training.heads import cross_validation

CONFIDENT = 0.95
_LABELS_TO_TRUST = 20  # a calibration on fewer says little
_FEW_PER_CLASS = 10
_PER_CLASS_FOR_A_HEAD = 5
_CLEAR_LEAD = 2  # in right answers; a lead of one is often luck
_WEIGHT_OF_PHOTOS = 0.35  # of the likeness to a class's labelled photos, beside that to its name


@dataclass(frozen=True)
class Suggestions:
    """Each array has an entry for every photo. A labelled photo is predicted out of fold."""

    classes: tuple[str, ...]
    label_count: int
    best: np.ndarray
    """The number of the likeliest class, or -1 for a photo that has no features yet."""
    probability: np.ndarray
    """NaN for a guess that no labels have checked."""
    margin: np.ndarray
    """The likeliest class's logit, less the next one's."""
    groups: np.ndarray
    """The number of a labelled photo's group, and -1 for any other."""
    backbone: str = ""

    @property
    def held_out(self) -> np.ndarray:
        """Whether each photo was among the labelled ones."""
        return self.groups >= 0

    def label(self, row: int) -> str | None:
        return self.classes[self.best[row]] if self.best[row] >= 0 else None

    def checked_probability(self, row: int) -> float | None:
        return None if np.isnan(self.probability[row]) else float(self.probability[row])

    @property
    def has_enough_labels(self) -> bool:
        """Whether it has had enough labels to be confident, or to dispute one."""
        return self.label_count >= _LABELS_TO_TRUST

    @property
    def confident(self) -> np.ndarray:
        return (self.probability >= CONFIDENT) & self.has_enough_labels


def are_few(label_count: int, class_count: int) -> bool:
    return label_count < max(_FEW_PER_CLASS * class_count, 2 * _LABELS_TO_TRUST)


def fit(
    vectors: np.ndarray,
    known: np.ndarray,
    labels: Mapping[int, str],
    groups: Sequence[int],
    phase: Phase,
    names: Mapping[str, np.ndarray] | None = None,
) -> Suggestions | None:
    """None until two classes have a label. `known` says which rows of `vectors` are filled in.

    `labels` is by row. `groups` has an entry for each label, and a group stays in one fold.
    The head starts from the features of the classes' `names`, if cross-validation favours that.
    """
    rows = list(labels)
    numbers = {name: n for n, name in enumerate(sorted(set(labels.values())))}
    if len(numbers) < 2 or len(set(groups)) < 2:
        return None
    task = OneLabel(tuple(numbers))
    truth = np.array([numbers[label] for label in labels.values()])
    folds = Folds.stratified(list(map(str, rows)), truth, groups, phase.folds, 0)
    prior = np.array([names[name] for name in numbers]) if names else None
    solution = cross_validation.solve(
        vectors[rows], truth, folds.numbers, task, phase.c_values, None, prior=prior
    )
    scale = calibration.fit_scale(
        solution.out_of_fold_logits, truth, task, None, solution.learnable
    )

    logits = vectors @ solution.weights["fc.weight"].T + solution.weights["fc.bias"]
    logits[rows] = solution.out_of_fold_logits
    probability = calibration.probabilities(logits, scale, task).max(axis=1)
    return _from_logits(task.classes, logits, probability, known, rows, groups)


def fit_with_names(
    vectors: np.ndarray,
    known: np.ndarray,
    labels: Mapping[int, str],
    groups: Sequence[int],
    phase: Phase,
    names: Mapping[str, np.ndarray],
) -> Suggestions | None:
    """As `fit`, but it needs no label: it guesses until a head does better, or has enough labels."""
    if not known.any():
        return None
    guessed = _guess(vectors, known, labels, groups, names)
    if not (learned := fit(vectors, known, labels, groups, phase, names)):
        return guessed
    guessed_right, learned_right = (
        sum(each.label(row) == label for row, label in labels.items())
        for each in (guessed, learned)
    )
    is_early = len(labels) < max(_PER_CLASS_FOR_A_HEAD * len(names), _LABELS_TO_TRUST)
    if is_early and learned_right < guessed_right + _CLEAR_LEAD:
        return guessed
    if not are_few(len(labels), len(names)) or guessed_right < len(labels) / 2:
        return learned
    # The head knows nothing of a class with no label, and would be sure of another for its photos.
    numbers = np.array([guessed.classes.index(name) for name in learned.classes])
    is_learned = np.isin(guessed.best, numbers)
    return replace(
        guessed,
        best=np.where(is_learned, numbers[learned.best], guessed.best),
        probability=np.where(is_learned, learned.probability, guessed.probability),
        margin=np.where(is_learned, learned.margin, guessed.margin),
    )


def _guess(
    vectors: np.ndarray,
    known: np.ndarray,
    labels: Mapping[int, str],
    groups: Sequence[int],
    names: Mapping[str, np.ndarray],
) -> Suggestions:
    """By each photo's likeness to a class's name, and to the photos that have that label."""
    classes, rows, centre = tuple(names), list(labels), vectors[known].mean(axis=0)
    to_names = vectors @ np.array(list(names.values())).T
    centred = vectors[rows] - centre
    members = np.eye(len(classes), dtype=np.float32)[[classes.index(n) for n in labels.values()]]
    # A class counts one photo more, an average one, so that a lone label does not sway it much.
    prototypes = members.T @ centred / (members.sum(axis=0)[:, None] + 1)
    likeness = vectors @ prototypes.T - prototypes @ centre
    for row, group in zip(rows, groups, strict=True):  # a labelled photo has no say in its own
        others = np.asarray(groups) != group
        sums = (centred[others] @ (vectors[row] - centre)) @ members[others]
        likeness[row] = sums / (members[others].sum(axis=0) + 1)
    logits = to_names + _WEIGHT_OF_PHOTOS * likeness
    return _from_logits(classes, logits, np.full(len(vectors), np.nan), known, rows, groups)


def _from_logits(
    classes: tuple[str, ...],
    logits: np.ndarray,
    probability: np.ndarray,
    known: np.ndarray,
    rows: list[int],
    groups: Sequence[int],
) -> Suggestions:
    """`rows` are the labelled photos."""
    second, first = np.partition(logits, -2, axis=1)[:, -2:].T
    group_of = np.full(len(logits), -1)
    group_of[rows] = groups
    return Suggestions(
        classes=classes,
        label_count=len(rows),
        best=np.where(known, logits.argmax(axis=1), -1),
        probability=np.where(known, probability, 0),
        margin=np.where(known, first - second, np.inf),
        groups=group_of,
    )
