"""Which images belong together: by a setting, a column such as `patient_id`, or their paths."""

import re
import shlex
from collections import defaultdict
from dataclasses import replace

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data, Rule
from dogs_cats.data.names import plain
from dogs_cats.sources import subjects
from dogs_cats.sources.examples import Example, ExampleTable
from dogs_cats.sources.label_sets import Measurement
from dogs_cats.sources.tables import headings

NO_GROUPS = "none"
"""The value of `data.group_column` that turns the detection of groups off."""
_ROBOFLOW_COPY = re.compile(r"(.+?)\.rf\.\w+\.")  # IMG_7_jpg.rf.HASH.jpg


def add(listing: ExampleTable, data: Data, for_training: bool) -> None:
    """Gives each example its group, from the first of these that has one for it.

    The layout; `data.group_pattern`; a column such as `patient_id`; the subjects that paths show;
    and the names of Roboflow's augmented copies.
    """
    examples = listing.examples + listing.spare
    files = {example.name: example.name.rpartition("/")[2] for example in examples}
    if data.group_pattern:
        searched = (
            {name: name for name in files} if subjects.is_for_paths(data.group_pattern) else files
        )
        _fill(listing, {name: captured(data.group_pattern, searched[name]) for name in files})
    _spell_alike(listing)
    if for_training:
        _check_stated(listing, data)
    may_detect = data.group_column != NO_GROUPS
    if may_detect and not data.group_pattern and not any(example.group for example in examples):
        _add_column(listing, for_training)
        if not any(example.group for example in listing.examples):
            _add_subjects(listing, data, for_training)
    if for_training and data.answer_per == "group":
        _require_groups(listing)
    if not may_detect:
        return
    copies = {
        # Photos are often numbered afresh in each class.
        example.name: f"{example.label}/{match[1]}" if example.label else match[1]
        for example in examples
        if (match := _ROBOFLOW_COPY.match(files[example.name]))
    }
    if copies:
        _fill(listing, copies)
        listing.reading[1] += " Groups from Roboflow's copies are kept whole."


def is_roboflow_copy(name: str) -> bool:
    return bool(_ROBOFLOW_COPY.match(name.rpartition("/")[2]))


def _require_groups(listing: ExampleTable) -> None:
    taught = [each for each in listing.examples if each.split != "test"]
    if taught and not any(each.group for each in taught):
        raise UserError(
            "data.answer_per=group needs groups, such as patients, and the source states none. Name "
            "their column in data.group_column, capture them from file names with "
            "data.group_pattern, or use {group} in data.layout. Or set data.answer_per=image."
        )


def check_one_label(examples: list[Example]) -> None:
    """Raises UserError if a group, which is to have one answer, has several labels in one split."""
    by_group = defaultdict[tuple[str, str], dict[object, Example]](dict)
    for each in examples:
        if each.group and each.label is not None:
            label = float(each.label) if isinstance(each.label, Measurement) else each.label
            by_group[each.group, each.split].setdefault(label, each)
    if mixed := {group: own for (group, _), own in sorted(by_group.items()) if len(own) > 1}:
        group, own = next(iter(mixed.items()))
        labels = some((f"{each.label or 'none'} for {each.name}" for each in own.values()), 3)
        others = f" So do {some(list(mixed)[1:])}." if len(mixed) > 1 else ""
        raise UserError(
            f"data.answer_per=group needs one label for each group, but the group {group} has "
            f"different labels: {labels}.{others} Give every photo its group's label, as with "
            "data.corrections; or state smaller groups; or set data.answer_per=image."
        )


def _add_subjects(listing: ExampleTable, data: Data, for_training: bool) -> None:
    if patterns := [rule.subjects for rule in data.layout or () if rule.subjects]:
        by_image = subjects.named_by(patterns, listing.examples + listing.spare, data)
        if not by_image and for_training:
            raise UserError(f"data.layout: `subjects: {patterns[0]}` finds no subject in any path.")
        listing.reading[1] += f" {len(set(by_image.values())):,} subjects are kept whole."
    elif found := subjects.find(listing.examples, listing.spare, data, for_training):
        patterns, by_image = found.patterns, found.by_image
        listing.reading[1] += f" {found.description}"
    else:
        return
    _fill(listing, _one_spelling(by_image))
    if listing.layout:  # the run keeps it, and so knows its subjects in another source
        rules = [Rule(subjects=pattern).as_settings() for pattern in patterns]
        listing.layout = listing.layout + [rule for rule in rules if rule not in listing.layout]


def _fill(listing: ExampleTable, groups: dict[str, str]) -> None:
    """`groups` is by image name. An image that has a group keeps it."""
    for own in (listing.examples, listing.spare):
        own[:] = [replace(i, group=i.group or groups.get(i.name) or None) for i in own]


def _spell_alike(listing: ExampleTable) -> None:
    groups = {each.name: each.group for each in listing.examples + listing.spare if each.group}
    usual = _one_spelling(groups)
    if usual != groups:
        for own in (listing.examples, listing.spare):
            own[:] = [replace(each, group=usual.get(each.name)) for each in own]


def _one_spelling(groups: dict[str, str]) -> dict[str, str]:
    """Each image's group, under one of the spellings that the group has: `007` or `7`, not both."""
    spellings = {plain(group): group for group in sorted(set(groups.values()))}
    return {image: spellings[plain(group)] for image, group in groups.items()}


def check_pattern(examples: list[Example], data: Data) -> None:
    """An image that `data.group_pattern` misses may belong to any group, and so leak it.

    Test images may all be named in another way. Their score then carries a doubt.
    """
    if not data.group_pattern:
        return
    labelled = [each for each in examples if each.label is not None]
    tests_have_groups = any(each.group for each in labelled if each.split == "test")
    missed = [
        each.name
        for each in labelled
        if not each.group and (each.split != "test" or tests_have_groups)
    ]
    if missed:
        alone = shlex.quote(f"data.group_pattern={data.group_pattern}|()$")
        raise UserError(
            f"data.group_pattern gives {len(missed):,} images no group, so their group could lie on "
            f"both sides of a split: {some(missed, 3)}. Rename them, widen the pattern, or list "
            f"them in data.exclude. If each is related to no other image, set {alone}."
        )


def captured(pattern: str, file: str) -> str:
    """The first capture that took part, so that a pattern may have alternatives.

    A file whose capture is empty is a group by itself.
    """
    match = re.search(pattern, file)
    return next(filter(None, match.groups()), file) if match else ""


def _check_stated(listing: ExampleTable, data: Data) -> None:
    labelled = [example for example in listing.examples if example.split != "test"]
    groups = {example.group for example in labelled} - {None}
    alone = [example.name for example in labelled if example.group is None]
    has_column = data.group_column not in (None, NO_GROUPS)
    key = "group_pattern" if data.group_pattern else "group_column" if has_column else "layout"
    if not labelled or (not groups and key == "layout"):
        return
    if not groups:
        raise UserError(
            f"data.{key} gives no image a group. They have names such as {some(alone, 3)}. A "
            "pattern with no / is searched in the last part; for a folder, use {group} in data.layout."
        )
    if len(groups) == 1 and not alone:
        raise UserError(
            f"data.{key} puts all images in one group, {groups.pop()}, so none could be held out."
        )
    if not data.group_pattern:
        _note_missing(listing, f"data.{key}")
    listing.reading[1] += f" {len(groups):,} groups are kept whole."


def _note_missing(listing: ExampleTable, origin: str) -> None:
    """An empty cell says that an image is in no group."""
    if alone := [each.name for each in listing.examples if each.split != "test" and not each.group]:
        listing.warnings.append(
            f"{origin} gives {len(alone):,} images no group, so each stands alone: {some(alone, 3)}."
        )


def _add_column(listing: ExampleTable, for_training: bool) -> None:
    examples = listing.examples + listing.spare
    columns = {
        heading: _one_spelling(
            {
                example.name: cell
                for example in examples
                if (cell := cells.get(example.place or example.name))
            }
        )
        for heading, cells in listing.group_columns.items()
    }
    if not (filled := [heading for heading in columns if columns[heading]]):
        return
    # The one that joins most images, as a patient joins several lesions.
    column = max(filled, key=lambda key: len(columns[key]) - len(set(columns[key].values())))
    if for_training and (doubt := _doubt_about_column(column, columns, listing.examples)):
        raise UserError(
            f"The column {column} may name groups of images that must stay on one side of a split, "
            f"but {doubt}. Set data.group_column={column} if it does, or name another column, or "
            f"set data.group_column={NO_GROUPS} if the images are unrelated."
        )
    _fill(listing, columns[column])
    listing.unused_columns = [heading for heading in listing.unused_columns if heading != column]
    _note_missing(listing, f"The column {column}")
    listing.reading[1] += f" Groups from the column {column} are kept whole."


def _doubt_about_column(
    column: str, columns: dict[str, dict[str, str]], examples: list[Example]
) -> str:
    groups, by_class = columns[column], defaultdict(list)
    for example in examples:
        if example.label is not None and example.split != "test":
            # A patient has one age, and that gives no class away.
            kind = None if isinstance(example.label, Measurement) else example.label
            by_class[kind].append(groups.get(example.name, example.name))
    every = [group for own in by_class.values() for group in own]
    if column != headings.TAKEN_TOGETHER and len(set(every)) < min(subjects.FEWEST, len(every)):
        return f"it has only the values {some(sorted(set(every)))}"
    if sum(len(own) for own in by_class.values() if len(set(own)) == 1 < len(own)) > len(every) / 2:
        return "most classes would lie within one group"
    for other, cells in columns.items():
        pairs = {(cell, groups[name]) for name, cell in cells.items() if name in groups}
        if len(pairs) > len(dict(pairs)):
            return f"those of {other} cut across them"
    return ""
