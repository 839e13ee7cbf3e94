"""Keeps labels that a model suggested, and a person only accepted, out of scores and choices.

That model knew the other labels, so its suggestions give them away. They are also easy images.
"""

from dataclasses import replace

import numpy as np

from dogs_cats.data.records import Records, Split


def are_accepted(split: Split) -> np.ndarray:
    return np.array([row.accepted for row in split.rows], bool)


def judges(split: Split) -> np.ndarray:
    """The images that may choose: those that a person labelled, or all if there are none."""
    accepted = are_accepted(split)
    return accepted if accepted.all() else ~accepted


def teachers(accepted: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """The images to cross-validate on. A person's labels must be in two folds to do that alone."""
    return ~accepted if len(np.unique(folds[~accepted])) > 1 else np.ones(len(folds), bool)


def left_out(records: Records) -> Records:
    """With only the training images that may teach a model which validation images will score."""
    train = records.splits["train"]
    if not (accepted := are_accepted(train)).any():
        return records
    rows = np.flatnonzero(teachers(accepted, np.array(records.groups("train"))))
    return replace(records, splits=records.splits | {"train": train.take(rows.tolist())})
