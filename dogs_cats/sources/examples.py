"""The table of examples: what every kind of source comes to, before any image is read."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key, some
from dogs_cats.config import Data
from dogs_cats.data.names import class_name
from dogs_cats.data.records import SPLITS
from dogs_cats.evaluation.splits import shuffle_key
from dogs_cats.sources import label_sets

UNLABELLED_HEADING = "Unlabelled, so not scored, and not learned unless by distill_from"
"""What `train` and `inspect` call the images for which `lacks_label` holds."""


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    split: str
    label: str | None
    """A class, a `LabelSet` or a `Measurement`."""
    size: int
    read: Callable[[], bytes]
    place: str = ""
    """For a record, its shard and number."""
    group: str | None = None
    accepted: bool = False
    """Whether its label is a model's suggestion, accepted on the label page."""
    reviewed: bool = False
    """Whether a person has looked at it again on that page, as a suspect or a duplicate."""


@dataclass
class ExampleTable:
    examples: list[Example] = field(default_factory=list)
    left_out: list[dict[str, str]] = field(default_factory=list)
    """The `file` and `reason` of each image or row that is not used, though it is not damaged."""
    classes_named: bool = True
    """False for records whose labels are bare numbers."""
    label_separator: str | None = None
    """What stands between the labels in the source's cells, if they list several."""
    label_numbers: dict[str, int] = field(default_factory=dict)
    """The source's own number for each class, where numbers were given names."""
    class_order: list[str] = field(default_factory=list)
    """From the lowest grade to the highest, if the source or the settings give an order."""
    decimal_mark: str | None = None
    """How the source writes its measurements, if any of them shows it."""
    pixel_range: tuple[float, float] | None = None
    """What the images were scaled from, if they are records of our own."""
    template: dict[str, Any] | None = None
    """The download's sample submission."""
    ids_made_up: bool = False
    """Whether test images have no name, and are known by their place."""
    group_columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """Columns whose heading suggests groups. Their cells are by an example's place, or else its name."""

    layout: list[dict[str, Any]] = field(default_factory=list)
    """The rules that were followed, as settings."""
    reading: list[str] = field(default_factory=list)
    """A line on where the labels come from, and one on the splits."""
    spare: list[Example] = field(default_factory=list)
    """The images among `left_out`, which a correction may yet label."""
    ignored: list[dict[str, str]] = field(default_factory=list)
    """As `left_out`, for the images that the layout leaves out on purpose."""
    ignored_files: set[str] = field(default_factory=set)
    """The other files that the layout leaves out on purpose."""
    omissions: list[str] = field(default_factory=list)
    """The ignored images and the folders that are copies, in a few words each."""
    unused: list[str] = field(default_factory=list)
    """Files that are neither images nor tables of the layout."""
    unused_columns: list[str] = field(default_factory=list)
    """The headings of the tables' columns that give no file, label, split or group."""
    label_advice: str = ""
    """Where to look, if labels are missing."""
    has_offers: bool = False
    """Whether `label_advice` offers a layout that would give labels."""
    not_renamed: list[str] = field(default_factory=list)
    """The classes in `data.rename` that the source lacks."""
    warnings: list[str] = field(default_factory=list)

    def labels(self) -> set[str]:
        return {example.label for example in self.examples if example.label is not None}

    def classes(self) -> set[str]:
        return set(label_sets.all_names(example.label for example in self.examples))

    def leave_out(self, example: Example, reason: str) -> None:
        self.spare.append(example)
        self.left_out.append({"file": example.name, "reason": reason})

    def counts(self) -> dict[str, Counter[str | None]]:
        """For each split that has images, the count of each label."""
        found: dict[str, Counter[str | None]] = {split: Counter() for split in SPLITS}
        for example in self.examples:
            found[example.split].update(label_sets.names_in(example.label) or [example.label])
        return {split: own for split, own in found.items() if own}

    def sizes(self) -> dict[str, int]:
        """The number of images in each split that has any."""
        sizes = Counter(example.split for example in self.examples)
        return {split: sizes[split] for split in SPLITS if sizes[split]}

    def summary(self) -> list[str]:
        """How the source was read, in a few lines."""
        parts = [*self.omissions[:3]]
        if unused := [entry for entry in self.left_out if not lacks_label(entry)]:
            parts.append(f"{len(unused):,} images or rows")
        if self.unused:
            parts.append(f"the files {some(self.unused, 3)}")
        lines = list(self.reading)
        if label_sets.any_sets(example.label for example in self.examples):
            sizes = Counter(
                min(2, len(label_sets.names_in(i.label))) for i in self.examples if i.label
            )
            lines.append(
                f"An image may have several labels: {sizes[2]:,} have more than one, "
                f"{sizes[1]:,} have one, and {sizes[0]:,} have none."
            )
        if parts:
            lines.append(f"Not used: {'; '.join(parts)}.")
        if columns := dict.fromkeys(self.unused_columns):
            lines.append(
                f"Columns not used: {some(columns, 20)}. The model sees only the photos. To use "
                "these columns too, join them to the run's held_out.csv."
            )
        return lines


def numbers_unless_cat_and_dog(numbers: dict[str, int]) -> dict[str, int]:
    """The classes' `numbers`, or none for cat and dog: dog is label 1, however the two are listed."""
    return {} if numbers.keys() == {"cat", "dog"} else numbers


def lacks_label(left_out: dict[str, str]) -> bool:
    """Whether an image was left out only for having no label, and not by a layout or a decision."""
    return left_out["reason"].startswith(("has no label in ", "is in no class"))


def sample(examples: list[Example], most: int, data: Data) -> list[Example]:
    """`most` images to learn from and `most` test ones, or more if it takes more to keep each class.

    A group that has one answer is kept whole.
    """
    if data.answer_per == "image":
        return _sampled(examples, most, data)
    firsts = {(each.split, each.group or each.name): each for each in reversed(examples)}
    count = max(2, round(most * len(firsts) / max(len(examples), 1)))
    kept = {(i.split, i.group or i.name) for i in _sampled(list(firsts.values()), count, data)}
    return [each for each in examples if (each.split, each.group or each.name) in kept]


def _sampled(examples: list[Example], most: int, data: Data) -> list[Example]:
    tests = [example for example in examples if example.split == "test"]
    unlabelled = sorted((i for i in tests if i.label is None), key=lambda i: natural_key(i.name))
    labelled = _stratified_sample(
        [example for example in tests if example.label is not None], most, data
    )
    others = _stratified_sample(
        [example for example in examples if example.split != "test"], most, data
    )
    return others + labelled + unlabelled[: max(0, most - len(labelled))]


def _stratified_sample(examples: list[Example], most: int, data: Data) -> list[Example]:
    """A sample that keeps the share of each class in each split."""
    strata = defaultdict(list)
    for example, stratum in zip(
        examples, label_sets.strata([i.label for i in examples], data.target), strict=True
    ):
        strata[example.split, stratum].append(example)
    ranked = []
    for members in strata.values():
        members.sort(key=lambda example: shuffle_key(data.split_seed, "sample", example.name))
        ranked += [
            (rank / len(members), example.name, example) for rank, example in enumerate(members)
        ]
    chosen, present = [], set[tuple[str, str]]()
    for place, (_, _, example) in enumerate(sorted(ranked, key=lambda entry: entry[:2])):
        own = {(example.split, name) for name in label_sets.names_in(example.label)}
        if place < most or own - present:
            chosen.append(example)
            present |= own
    return chosen


def name_numbers(
    numbers: Counter[int], names: tuple[str, ...], first: int | None
) -> dict[int, str]:
    """Each label number's class. Unless `first` says, numbers count from 0, or from 1 if they must."""
    if first is None:
        first = 1 if min(numbers) >= 1 and max(numbers) == len(names) else 0
    last = first + len(names) - 1
    if stray := sorted(number for number in numbers if not first <= number <= last):
        raise UserError(
            f"Found the label {some(stray)} on {sum(numbers[n] for n in stray):,} images, "
            f"but expected {first} to {last}, for the classes {some(names)}. "
            f"Labels run from {min(numbers)} to {max(numbers)}: correct them, or give "
            f"data.classes {max(numbers) - first + 1} names."
        )
    return {number: class_name(names[number - first]) for number in numbers}


def without_placeholders(examples: list[Example]) -> list[Example]:
    """Takes the label off the test images if all have -1. Otherwise -1 may be a real measurement."""
    if {example.label for example in examples if example.split == "test"} != {"-1"}:
        return examples
    return [
        replace(example, label=None) if example.split == "test" else example for example in examples
    ]
