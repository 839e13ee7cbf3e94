"""Images divided into folds, with each group (a patient, a burst, a photo's copies) in one."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dogs_cats.evaluation import splits
from dogs_cats.tasks.pooling import Members

Groups = Sequence[Hashable] | np.ndarray
"""For each image, a name or a number that it shares with the rest of its group."""


@dataclass(frozen=True)
class Folds:
    """Iterating gives, for each fold, masks of its own images and of all the others.

    There are never more folds than groups. Where all images are of one group, none could be held
    out, so each image counts as a group. Only a single image has no others.
    """

    numbers: np.ndarray
    """Each image's fold."""
    groups: np.ndarray
    """Each image's group, as a number."""

    @classmethod
    def of_groups(cls, groups: Groups, count: int = 10) -> "Folds":
        """The groups are dealt out in turn, from the largest. Their labels have no say."""
        numbered = _numbered(groups)
        largest_first = np.argsort(-np.bincount(numbered), kind="stable")
        turns = np.argsort(largest_first)
        return cls(turns[numbered] % count, numbered)

    @classmethod
    def stratified(
        cls, names: Sequence[str], strata: np.ndarray, groups: Groups, count: int, seed: int
    ) -> "Folds":
        """For fitting models: each class is spread over the folds, as far as its groups allow."""
        numbered = _numbered(groups)
        numbers = splits.folds(names, strata.tolist(), numbered.tolist(), count, seed)
        return cls(np.array(numbers, int), numbered)

    def __len__(self) -> int:
        return len(np.unique(self.numbers))

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for number in np.unique(self.numbers):
            own = self.numbers == number
            yield own, ~own

    def take(self, rows: np.ndarray) -> "Folds":
        """The folds of these images only, each in the fold that it had."""
        return Folds(self.numbers[rows], self.groups[rows])


def _numbered(groups: Groups) -> np.ndarray:
    """Numbers the groups in the order of their first images, so that their names do not matter."""
    firsts, numbers = Members.of(groups)
    return numbers if len(firsts) > 1 else np.arange(len(numbers))
