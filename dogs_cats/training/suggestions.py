"""Keeps labels that a model suggested, and a person only accepted, out of scores and choices.

That model knew the other labels, so its suggestions give them away. They are also easy images.
"""

from dataclasses import replace

import numpy as np

from dogs_cats.data.records import Records, Split


def are_accepted(split: Split) -> np.ndarray:
    return np.array([row.accepted for row in split.rows], bool)


def can_choose(split: Split) -> np.ndarray:
    """A mask of the images that may choose a model: those a person labelled, or else all."""
    accepted = are_accepted(split)
    return accepted if accepted.all() else ~accepted


def can_teach(accepted: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """A mask of the images to cross-validate on: those a person labelled, if they span two folds."""
    return ~accepted if len(np.unique(folds[~accepted])) > 1 else np.ones(len(folds), bool)


def left_out(records: Records) -> Records:
    """`records`, without the training images whose labels are accepted suggestions."""
    train = records.splits["train"]
    if not (accepted := are_accepted(train)).any():
        return records
    rows = np.flatnonzero(can_teach(accepted, np.array(records.groups("train"))))
    return replace(records, splits=records.splits | {"train": train.take(rows.tolist())})
