"""Keeping copies and groups on one side of the split."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dogs_cats.base import files
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data
from dogs_cats.convert import duplicates
from dogs_cats.convert.cleaning import Cleaned
from dogs_cats.data import identities, likeness
from dogs_cats.evaluation import splits
from dogs_cats.sources import label_sets
from dogs_cats.sources.examples import Example
from dogs_cats.sources.label_sets import Measurement


@dataclass(frozen=True)
class KeptTogether:
    """The images that stay on one side of the split, as lists of names for the manifest."""

    duplicates: list[list[str]] = field(default_factory=list)
    groups: list[list[str]] = field(default_factory=list)
    alike: list[list[str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def separate(cleaned: list[Cleaned], data: Data) -> KeptTogether:
    """Finds copies and groups. If the source has no validation split, it makes one of whole groups."""
    labelled = [each for each in cleaned if each.split != "test"]
    examples = [each.example for each in labelled]
    photos, alike, look_alikes = duplicates.groups(
        [each.digest for each in labelled],
        _signatures(labelled),
        [None if isinstance(each.label, Measurement) else each.label for each in examples],
    )
    has_groups = any(example.group is not None for example in examples)
    groups = (
        duplicates.joined(alike, [example.group for example in examples]) if has_groups else alike
    )
    copies = _groups_of_several(examples, photos)
    notes = _copy_notes(copies) + _leak_notes(cleaned)
    if look_alikes:
        notes.append(
            f"{look_alikes:,} images look too much alike to keep them all on one side of the "
            "split. If some belong together, set data.group_pattern."
        )
    if has_groups:
        notes += _group_notes([each.example for each in cleaned])
    if any(example.split == "validation" for example in examples):
        _check_own_validation(examples, photos, data)
    else:
        for row in hold_out([i.name for i in examples], [i.label for i in examples], groups, data):
            labelled[row].split = "validation"
    together = _names(_groups_of_several(examples, groups))
    if has_groups:
        return KeptTogether(_names(copies), groups=together, warnings=notes)
    return KeptTogether(_names(copies), alike=together, warnings=notes)


def _signatures(images: list[Cleaned]) -> np.ndarray:
    return np.frombuffer(b"".join(each.look for each in images), identities.LOOK)["signature"]


def _leak_notes(cleaned: list[Cleaned]) -> list[str]:
    """Warns of held-out images that are also training images, for other readers of the records."""
    trained, notes = [each for each in cleaned if each.split == "train"], []
    digests, groups = {e.digest for e in trained}, {e.example.group for e in trained} - {None}
    for split in ("validation", "test"):
        if own := [e for e in cleaned if e.split == split and e.example.label is not None]:
            seen = likeness.are_copies(_signatures(own), _signatures(trained))
            seen |= [each.digest in digests or each.example.group in groups for each in own]
            if seen.any():
                notes.append(
                    f"{seen.sum():,} of {len(own):,} {split} images are also training images, or "
                    "in a group with some. `train` and `evaluate` leave them out of their scores."
                )
    return notes


def _groups_of_several(examples: list[Example], groups: Sequence[int]) -> list[list[Example]]:
    members = defaultdict(list)
    for example, group in zip(examples, groups, strict=True):
        members[group].append(example)
    return [own for own in members.values() if len(own) > 1]


def _names(groups: list[list[Example]]) -> list[list[str]]:
    return sorted(sorted(example.name for example in own) for own in groups)


def hold_out(
    names: Sequence[str], labels: Sequence[str | None], groups: Sequence[Hashable], data: Data
) -> set[int]:
    """The places of the validation images, among the labelled ones."""
    labels = label_sets.strata(labels, data.target)
    if data.fold is None:
        return splits.validation(names, labels, groups, data.validation_fraction, data.split_seed)
    folds = splits.folds(names, labels, groups, data.folds, data.split_seed)
    needed = data.folds - 1 if data.fold == "all" else data.fold
    if needed not in folds:
        raise UserError(
            f"data.folds: there are only {len(set(groups))} photos or groups to deal out, so fold "
            f"{needed} is empty. Use fewer folds."
        )
    return {row for row, fold in enumerate(folds) if fold == data.fold}  # none for `all`


def _check_own_validation(examples: list[Example], photos: Sequence[int], data: Data) -> None:
    if data.fold is not None:
        raise UserError(
            "data.fold: the source has a validation split of its own, which is always kept. "
            "Give its training folder alone as data.source, or remove data.fold."
        )
    trained = {photos[n] for n, example in enumerate(examples) if example.split == "train"}
    own = [photos[n] for n, example in enumerate(examples) if example.split == "validation"]
    if trained.issuperset(own):
        raise UserError(
            f"All {len(own):,} validation images are the same as training images, so their score "
            "would mean nothing. Leave the validation split out, and one is made for you."
        )


def _group_notes(examples: list[Example]) -> list[str]:
    by_class = defaultdict(set)
    for example in examples:
        for label in label_sets.names_in(example.label) if example.split == "train" else ():
            by_class[label].add(example.group or example.name)
    lone = sorted(str(label) for label, own in by_class.items() if len(own) == 1)
    note = f"The class {some(lone)} has only one group, so its score cannot be measured."
    return [note] if lone else []


def _copy_notes(copies: list[list[Example]]) -> list[str]:
    copies = [
        examples
        for examples in copies
        if not duplicates.are_settled([i.label for i in examples], (i.reviewed for i in examples))
    ]
    disputed = [examples for examples in copies if len({example.label for example in examples}) > 1]
    kinds = (("Duplicate photos", copies), ("Duplicates whose labels differ", disputed))
    return [
        f"{what} ({len(found):,}, listed in {files.RECORDS_MARKER}): "
        + some((" = ".join(example.name for example in examples[:2]) for examples in found), 3)
        + "."
        for what, found in kinds
        if found
    ]
