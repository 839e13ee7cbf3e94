"""From a source's labels to the run's classes: spelling, `data.rename` and `data.classes`."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from dogs_cats.base import yaml_text
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import are_numbers, natural_key, some
from dogs_cats.config import Data
from dogs_cats.data.names import class_name, is_number
from dogs_cats.sources import label_sets, measurements, spelling
from dogs_cats.sources.examples import ExampleTable, name_numbers, numbers_unless_cat_and_dog
from dogs_cats.sources.label_sets import LabelSet, Measurement

_PLACEHOLDER = re.compile(
    r"(?i)[?\uff1f.]+|[-\u2013\u2014]+|n\.?a\.?|<na>|nan|tb[acd]|todo|null|(un|not[-_ ]?)label+ed"
)


class UnlistedClassesError(UserError):
    pass


def apply(listing: ExampleTable, data: Data, from_cells: bool, has_names: bool = False) -> None:
    """Merges spellings of one class, and applies `data.rename` and `data.classes`, in place.

    `from_cells` says that the labels come from a table, and `has_names` that `data.classes` is
    applied already.
    """
    if data.target == "number":
        _type_measurements(listing, data)
    usual, labels = spelling.usual_spellings(listing, data), listing.classes()
    if merged := [f"{name!r} as {usual[name]!r}" for name in usual if usual[name] in labels]:
        listing.warnings.append(f"Read {some(merged)}. To keep them apart, set data.classes.")
    rename(listing, usual)
    if from_cells:
        _check_placeholders(listing.classes(), data)
    # Classes that data.classes names can be renamed only once the numbers have those names.
    listed, new_names = set(map(class_name, data.classes or ())), stated(data)
    known = listing.classes() | listing.labels() | listed
    listing.not_renamed = [name for name in new_names if name not in known]
    rename(listing, {old: new for old, new in new_names.items() if old not in listed})
    if data.classes and not has_names:
        _name_numbers(listing, data.classes, spelling.in_settings(data))
    rename(listing, {old: new for old, new in new_names.items() if old in listed})
    if data.target == "number" and new_names:
        _type_measurements(listing, data)


def _type_measurements(listing: ExampleTable, data: Data) -> None:
    """Makes a `Measurement` of each label that is still text: a record's, or one from `data.rename`."""
    labels = {label: label for label in listing.labels()}
    usual = measurements.POINT if measurements.have_fixed_decimals(labels) else None
    mark = measurements.decimal_mark(labels, "The labels", data.decimal_mark or usual)
    numbers = measurements.typed(labels, mark)
    listing.examples = [
        each
        if each.label is None or type(each.label) is Measurement
        else replace(each, label=numbers[each.label])
        for each in listing.examples
    ]


def class_order(listing: ExampleTable) -> list[str]:
    """From the lowest grade to the highest; empty if nothing gives an order."""
    if listing.class_order:
        return listing.class_order
    if listing.label_numbers:
        return sorted(listing.label_numbers, key=listing.label_numbers.__getitem__)
    classes = listing.classes()
    return sorted(classes, key=float) if are_numbers(classes) else []


def stated(data: Data) -> dict[str, str | None]:
    return {class_name(old): new and class_name(new) for old, new in (data.rename or {}).items()}


def rename(listing: ExampleTable, new_names: Mapping[str, str | None]) -> None:
    """A class whose new name is None is left out."""
    if not new_names:
        return
    becomes = {name: new_names.get(name, name) for name in sorted(listing.classes())}
    order = (new_names.get(name, name) for name in class_order(listing))
    merged = [name for name, _ in itertools.groupby(filter(None, order))]
    examples, listing.examples = listing.examples, []
    for example in examples:
        old = label_sets.names_in(example.label)
        if isinstance(example.label, Measurement):
            old = (example.label,)
        new = [name for each in old if (name := new_names.get(each, each))]
        if isinstance(example.label, LabelSet) and (
            new or not any(map(_PLACEHOLDER.fullmatch, old))
        ):
            listing.examples.append(replace(example, label=LabelSet(new)))
        elif new or not old or (example.split == "test" and listing.template):
            listing.examples.append(replace(example, label=new[0] if new else None))
        else:
            reason = f"has the label {example.label}, which data.rename leaves out"
            listing.leave_out(replace(example, label=None), reason)
    # Merging grades that are not neighbours leaves no order.
    listing.class_order = merged if len(set(merged)) == len(merged) else []
    # A submission wants the source's numbers back. Merged classes have none.
    numbers = {
        n: int(n) for n in becomes if is_number(n) and n in new_names
    } | listing.label_numbers
    sharing = Counter(becomes.values())
    listing.label_numbers = {
        kept: number
        for name, number in numbers.items()
        if (kept := becomes.get(name, name)) and sharing[kept] <= 1 and not is_number(kept)
    }
    listing.classes_named |= not any(map(is_number, listing.classes()))


def _check_placeholders(labels: set[str], data: Data) -> None:
    unsure = set() if "+" in labels else set(filter(_PLACEHOLDER.fullmatch, labels))
    if labels - unsure == {"-1", "0", "1"} and data.target == "class":
        unsure.add("-1")
    if unsure := unsure - spelling.in_settings(data):
        leave_out = {"rename": (data.rename or {}) | dict.fromkeys(sorted(unsure))}
        keep = {"classes": sorted(labels, key=natural_key)}
        raise UserError(
            f"The label {some(map(repr, sorted(unsure)))} may mean that an image's class is not "
            "known. Say which with data.rename or data.classes, in a YAML file for --config.\n\n"
            f"# Leave those images out\n{yaml_text.dump({'data': leave_out})}\n"
            f"# Keep it as a class\n{yaml_text.dump({'data': keep})}".rstrip()
        )


def _name_numbers(listing: ExampleTable, classes: tuple[str, ...], in_settings: set[str]) -> None:
    """Gives `classes` to labels that are numbers; or, to labels that are names, their numbers."""
    labels = label_sets.all_names(example.label for example in listing.examples)
    if set(labels) <= in_settings:
        # A list that keeps `?` or -1 as a class does not give the competition's order.
        if "-1" not in classes and not any(map(_PLACEHOLDER.fullmatch, classes)):
            by_order = {class_name(name): number for number, name in enumerate(classes)}
            listing.label_numbers = listing.label_numbers or numbers_unless_cat_and_dog(by_order)
        listing.class_order = [name for name in map(class_name, classes) if name in labels]
    elif all(map(is_number, set(labels))):
        names = name_numbers(Counter(map(int, labels)), classes, None)
        rename(listing, {label: names[int(label)] for label in set(labels)})
    else:
        raise UnlistedClassesError(
            f"data.classes lists {some(classes)}, but the source's classes are "
            f"{some(sorted(set(labels)))}. To change names or leave classes out, use data.rename."
        )
