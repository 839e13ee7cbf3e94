"""An image's label, where it may have any number of them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dogs_cats.base.text import NO_LABELS, joined_labels, natural_key
from dogs_cats.scoring.tasks import SeveralLabels


class LabelSet(str):
    """As text it is `rust|scab`, or `(none)`, so it passes wherever a single label does."""

    names: tuple[str, ...]

    def __new__(cls, names: Iterable[str]) -> "LabelSet":
        ordered = tuple(sorted(set(names), key=natural_key))
        self = super().__new__(cls, joined_labels(ordered))
        self.names = ordered
        return self

    @classmethod
    def parsed(cls, text: str, separator: str) -> "LabelSet":
        parts = [] if text == NO_LABELS else text.split(None if separator == " " else separator)
        return cls(filter(None, map(str.strip, parts)))


def names_in(label: str | None) -> tuple[str, ...]:
    return label.names if isinstance(label, LabelSet) else () if label is None else (label,)


def all_names(labels: Iterable[str | None]) -> list[str]:
    """With repeats."""
    return [name for label in labels for name in names_in(label)]


def any_sets(labels: Iterable[str | None]) -> bool:
    return any(isinstance(label, LabelSet) for label in labels)


def renamed(label: str, rename: Callable[[str], str]) -> str:
    return LabelSet(map(rename, label.names)) if isinstance(label, LabelSet) else rename(label)


def uniform(labels: dict[str, str]) -> dict[str, str]:
    """All as sets or, if every image has exactly one label, none."""
    if all(len(names_in(label)) == 1 for label in labels.values()):
        return {image: names_in(label)[0] for image, label in labels.items()}
    return {image: LabelSet(names_in(label)) for image, label in labels.items()}


def strata(labels: Sequence[str | None]) -> Sequence[str | None]:
    """What a split or a sample keeps the shares of: each image's class, or its rarest label."""
    if not any_sets(labels):
        return labels
    names = sorted(set(all_names(labels)))
    numbers = {name: number for number, name in enumerate(names)}
    matrix = np.zeros((len(labels), max(1, len(names))), np.int8)
    for row, label in enumerate(labels):
        matrix[row, [numbers[name] for name in names_in(label)]] = 1
    return [names[n] if n >= 0 else NO_LABELS for n in SeveralLabels().strata(matrix)]
