"""An image's label: a class, which is plain text; a `LabelSet`; or a `Measurement`."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from dogs_cats import tasks
from dogs_cats.base.text import NO_LABELS, are_numbers, joined_labels, natural_key
from dogs_cats.data.records import Records
from dogs_cats.tasks import number
from dogs_cats.tasks.several_labels import SeveralLabels
from dogs_cats.tasks.task import Task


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


class Measurement(str):
    """A number, written with a decimal point and no other mark. It is not a class."""

    __slots__ = ()


def names_in(label: str | None) -> tuple[str, ...]:
    """The classes in a label: one, several, or none for a measurement."""
    if isinstance(label, LabelSet):
        return label.names
    return () if label is None or isinstance(label, Measurement) else (label,)


def are_same(one: str | None, other: str | None) -> bool:
    """3.10 is the same measurement as 3.1."""
    if isinstance(one, Measurement) and isinstance(other, Measurement):
        return float(one) == float(other)
    return one == other


def task_of(labels: Collection[str]) -> Task:
    """The task that these distinct labels are stored for."""
    classes = sorted(set(all_names(labels)), key=natural_key)
    are_measurements = any(isinstance(label, Measurement) for label in labels)
    return tasks.of_labels(classes, any_sets(labels), are_measurements)


def all_names(labels: Iterable[str | None]) -> list[str]:
    """The classes in all these labels, with repeats."""
    return [name for label in labels for name in names_in(label)]


def any_sets(labels: Iterable[str | None]) -> bool:
    return any(isinstance(label, LabelSet) for label in labels)


def renamed(label: str, rename: Callable[[str], str]) -> str:
    if isinstance(label, LabelSet):
        return LabelSet(map(rename, label.names))
    return label if isinstance(label, Measurement) else rename(label)


def uniform(labels: dict[str, str]) -> dict[str, str]:
    """The labels all as sets; or all as plain classes, if every image has exactly one."""
    if not any_sets(labels.values()):
        return labels
    if all(len(names_in(label)) == 1 for label in labels.values()):
        return {image: names_in(label)[0] for image, label in labels.items()}
    return {image: LabelSet(names_in(label)) for image, label in labels.items()}


def strata(labels: Sequence[str | None], target: str) -> Sequence[str | None]:
    """What a split or a sample keeps the shares of: a class, the rarest label, or a range of numbers."""
    if target == "number" and labels and are_numbers(map(str, labels)):
        return list(map(str, number.strata(np.array(labels, float))))
    if not any_sets(labels):
        return labels
    task = SeveralLabels(tuple(sorted(set(all_names(labels)))) or (NO_LABELS,))
    rarest = task.strata(task.encoded(list(map(names_in, labels))))
    return [task.classes[n] if n >= 0 else NO_LABELS for n in rarest]


def of_records(records: Records, split: str) -> list[str | None]:
    """Each image's label, as a listing has it."""
    manifest = records.manifest
    labels: list[str | None] = list(map(Measurement, manifest.numbers or ())) or [*manifest.classes]
    if manifest.label_sets is not None:
        labels = list(map(LabelSet, manifest.labels))
    labels.append(None)  # for UNLABELLED
    return [labels[row.label_number] for row in records.splits[split].rows]
