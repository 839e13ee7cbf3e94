"""A run's predictions for labelled images that it did not train on."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dogs_cats.base import files
from dogs_cats.base.errors import UserError
from dogs_cats.data.identities import IDENTITY
from dogs_cats.data.records import Records
from dogs_cats.tasks.pooling import Members
from dogs_cats.tasks.task import Task

_SAVED = ("names", "labels", "probabilities", "is_validation", "by_best")
_OF_GROUPS = ("subjects", "pooled")
GROUPS_ON_ONE_SIDE = (
    "Groups, such as patients, are stated for only one of the training images and the scored ones. "
    "If they share a group, the score is too good. State both with data.layout, data.group_column "
    "or data.group_pattern."
)


def are_grouped(images: np.ndarray) -> bool:
    """Whether most of them have a stated group."""
    return bool(2 * np.count_nonzero(images["stated_group"]) > len(images))


@dataclass(frozen=True)
class HeldOut:
    names: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray
    is_validation: np.ndarray
    """False for a training image, which was predicted out of fold."""
    by_best: np.ndarray
    """Whether the prediction comes from the phase whose model the run kept."""
    images: np.ndarray = field(default_factory=lambda: np.zeros(0, IDENTITY))
    """The `IDENTITY` of each. As loaded from a run there are none: its `Memory` has them."""
    notes: tuple[str, ...] = ()
    """Which images were left out, and why."""
    doubts: tuple[str, ...] = ()
    """Why a score on these may still be too good."""
    subjects: np.ndarray | None = None
    """With one answer for each group: the name of each row's group."""
    pooled: np.ndarray | None = None
    """While those rows are still photos: the prediction for each one's group. See `by_group`."""
    photo_counts: np.ndarray | None = None
    """Once the rows are groups: how many photos each has. It is not saved."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def groups(self) -> np.ndarray:
        """For each image, a number that it shares with its copies and the rest of its group."""
        return np.unique(self.images["together"], return_inverse=True)[1]

    def where(self, rows: np.ndarray) -> "HeldOut":
        images = self.images[rows] if len(self.images) else self.images
        taken: dict[str, Any] = {name: array[rows] for name, array in self._arrays().items()}
        counts = None if self.photo_counts is None else self.photo_counts[rows]
        return replace(self, images=images, photo_counts=counts, **taken)

    def _arrays(self) -> dict[str, np.ndarray]:
        found = {name: getattr(self, name) for name in (*_SAVED, *_OF_GROUPS)}
        return {name: array for name, array in found.items() if array is not None}

    @property
    def answer_keys(self) -> list[tuple[str, bool]]:
        """Shared by the photos of one answer. A group in two splits has an answer in each."""
        assert self.subjects is not None
        return list(zip(self.subjects.tolist(), self.is_validation.tolist(), strict=True))

    @property
    def members(self) -> Members:
        return Members.of(self.answer_keys)

    def with_pooled(self, task: Task) -> "HeldOut":
        """Each photo with the prediction for its group too, if `task` answers for groups."""
        if not task.pooling:
            return replace(self, subjects=None, pooled=None)
        numbers = self.members.numbers
        return replace(self, pooled=task.pooling.pool(task, self.probabilities, numbers)[numbers])

    def by_group(self) -> "HeldOut":
        """A row for each group, if these are `pooled`. Otherwise they stay as they are.

        A row has the name of the photo whose own prediction is nearest to the group's. Its `digest`
        stands for all the group's photos.
        """
        if self.pooled is None:
            return self
        members = self.members
        distances = np.abs(self.probabilities - self.pooled).sum(axis=1)
        nearest_first = np.lexsort((distances, members.numbers))
        rows = nearest_first[members.sizes.cumsum() - members.sizes]
        found = replace(self.where(rows), probabilities=self.pooled[rows], pooled=None)
        found = replace(found, photo_counts=members.sizes)
        if not len(self.images):
            return found
        # Not those of the nearest photo, whose size or brightness would then tell of the answer.
        images = self.images[members.firsts]
        images["digest"] = members.reduced(np.add, self.images["digest"])
        return replace(found, images=images)

    @classmethod
    def of_test(
        cls,
        records: Records,
        labels: np.ndarray,
        predicted: np.ndarray,
        split: str = "test",
        task: Task | None = None,
    ) -> "HeldOut":
        """The labelled ones among the test images of `records`, or those of another split.

        If the predictor's `task` answers for groups, they are `pooled` from all their photos.
        """
        test = records.splits[split]
        flags = (test.labelled, test.labelled)
        found = cls(np.array(test.names), labels, predicted, *flags, records.identities(split))
        if task:
            found = replace(found, subjects=test.subjects, is_validation=np.ones(len(test), bool))
            found = found.with_pooled(task)
        return found.where(test.labelled)

    @classmethod
    def joined(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        names = [*parts[0]._arrays(), "images"]
        if all(part.photo_counts is not None for part in parts):
            names.append("photo_counts")
        return cls(
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in names},
            notes=tuple(note for part in parts for note in part.notes),
            doubts=tuple(dict.fromkeys(d for part in parts if len(part) for d in part.doubts)),
        )

    def suspects(
        self, task: Task, reviewed: Container[str] = ()
    ) -> list[tuple[str, str, str, float]]:
        """(file, label, the model's other answer, its probability), the strongest first.

        Photos that are `pooled` go by their group's prediction, since they share its label.
        """
        predicted = self.probabilities if self.pooled is None else self.pooled
        rivals, chances = task.rivals(predicted, self.labels)
        rows = zip(self.names.tolist(), self.labels, rivals, chances.tolist(), strict=True)
        named = [(name, task.text(label), task.text(rival), p) for name, label, rival, p in rows]
        doubted = (row for row in named if row[0] not in reviewed)
        return sorted(doubted, key=lambda row: (-row[3], row[0]))

    def save(self, path: Path, test: "HeldOut | None" = None) -> None:
        """`test` are the run's predictions for the test images that are fair to score."""
        arrays: dict[str, Any] = self._arrays()
        if test:
            arrays |= {f"test_{name}": getattr(test, name) for name in _SAVED[:3]}
            arrays["test_groups"] = test.groups
            if test.subjects is not None:
                arrays["test_subjects"] = test.subjects
        with files.atomic(path) as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def out_of_fold(cls, folds: Sequence["HeldOut"]) -> "HeldOut":
        """The validation images of every fold. To the k-fold run they are all training images."""
        joined = cls.joined([fold.where(fold.is_validation) for fold in folds])
        return replace(joined, is_validation=~joined.is_validation)

    @classmethod
    def load(cls, path: Path) -> "HeldOut":
        with _opened(path) as arrays:
            names = (*_SAVED, *(name for name in _OF_GROUPS if name in arrays))
            return cls(**{name: arrays[name] for name in names})

    @classmethod
    def load_test(cls, path: Path) -> "HeldOut | None":
        """The test predictions, if the run kept any. Of their images, only the groups are known."""
        with _opened(path) as arrays:
            if "test_groups" not in arrays:
                return None
            names, labels, predicted = (arrays[f"test_{name}"] for name in _SAVED[:3])
            images, flags = np.zeros(len(names), IDENTITY), np.ones(len(names), bool)
            images["together"] = arrays["test_groups"]
            subjects = arrays.get("test_subjects")
        return cls(names, labels, predicted, flags, flags, images, subjects=subjects)


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Any]]:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            yield arrays
    except (FileNotFoundError, KeyError, ValueError, TypeError, *files.READ_ERRORS):
        raise UserError(
            f"{path} is missing or damaged. Run the training command again to rebuild it."
        ) from None


def shared_rows(held_out: Sequence[HeldOut]) -> list[HeldOut]:
    """Each run's predictions for the images that all of them held out, in one order."""
    rows = [_rows_by_content(each) for each in held_out]
    if len({are_grouped(each.images) for each in held_out}) > 1:
        held_out = [replace(each, doubts=(*each.doubts, GROUPS_ON_ONE_SIDE)) for each in held_out]
    shared = [key for key in rows[0] if all(key in others for others in rows)]
    return [
        each.where(np.array([row_of[key] for key in shared], int))
        for each, row_of in zip(held_out, rows, strict=True)
    ]


def _rows_by_content(held_out: HeldOut) -> dict[object, int]:
    """Each row, keyed by its image, its label and which copy it is; in the order of the names."""
    labels = map(str, held_out.labels.tolist())
    keys = list(zip(held_out.images["digest"].tolist(), labels, strict=True))
    copies, rows = Counter[object](), dict[object, int]()
    for row in np.argsort(held_out.names, kind="stable").tolist():
        copies[keys[row]] += 1
        rows[keys[row], copies[keys[row]]] = row
    return rows
