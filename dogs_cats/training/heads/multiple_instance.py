"""Multiple-instance learning, for a label that belongs to a group and shows in only some photos.

For example, one of a patient's many photos shows the lesion. That is the group's "telling" photo.
A head that is taught the same label on all the other photos learns noise. So a first head picks the
telling photos, and a second head learns from those alone.
"""

from collections.abc import Sequence

import numpy as np

from dogs_cats.tasks.pooling import Members
from dogs_cats.tasks.task import Task
from dogs_cats.training.heads.regression import Block

FIRST_C = 0.3
"""So strong a penalty that the first head cannot learn its photos by heart."""
ABSENCE = -1
"""The baseline with several labels: a photo that tells nothing shows none of them."""


def baselines(task: Task, logits: np.ndarray, labels: np.ndarray, members: Members) -> list[int]:
    """Candidates for the baseline: the class, such as "healthy", that the other photos look like.

    One candidate is the first head's commonest answer. The other is the class in whose groups the
    photos' `logits` vary least.
    """
    if task.multi_label:
        return [ABSENCE]
    if len(task.classes) == 2:
        return [0, 1]
    means = members.reduced(np.add, logits) / members.sizes[:, None]
    spreads = np.square(logits - means[members.numbers]).sum(axis=1)
    counts = task.counts(labels)
    by_class = np.bincount(labels, spreads, len(counts)) / np.maximum(counts, 1)
    commonest = np.bincount(logits.argmax(axis=1)).argmax()
    return sorted({int(commonest), int(np.where(counts, by_class, np.inf).argmin())})


def picked(
    logits: np.ndarray, labels: np.ndarray, members: Members, baseline: int
) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the telling photos, and the label that each shows.

    Every photo of a group of the `baseline` class tells. In another group, the one that looks most
    like its label does.
    """
    if baseline == ABSENCE:
        shown = (labels == 1) & _are_highest(logits, members)
        return shown.any(axis=1) | ~labels.any(axis=1), shown.astype(labels.dtype)
    margins = logits[np.arange(len(labels)), labels] - logits[:, baseline]
    return _are_highest(margins, members), labels


def _are_highest(values: np.ndarray, members: Members) -> np.ndarray:
    """Whether each value is the highest in its group. Ties all count."""
    return values == members.reduced(np.maximum, values)[members.numbers]


def of_blocks(
    blocks: Sequence[Block], first_head: tuple[np.ndarray, np.ndarray], baseline: int
) -> list[Block]:
    """`blocks`, with only their telling photos."""
    kernel, bias = first_head
    logits = np.concatenate([block.features @ kernel + bias for block in blocks])
    labels = np.concatenate([block.labels for block in blocks])
    members = Members.of(np.concatenate([np.asarray(block.subjects) for block in blocks]))
    ends = np.cumsum([len(block.labels) for block in blocks])[:-1]
    masks, shown = (np.split(each, ends) for each in picked(logits, labels, members, baseline))
    return [
        Block(block.features[rows], own[rows], block.weights[rows])
        for block, rows, own in zip(blocks, masks, shown, strict=True)
        if rows.any()
    ]
