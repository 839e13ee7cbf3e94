"""What a source holds, before any image is read: the common ground of folders and TFRecords."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key, some
from dogs_cats.data.splits import shuffle_key


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    split: str
    label: str | None
    size: int
    read: Callable[[], bytes]
    place: str = ""
    """For a record, its shard and number."""


@dataclass
class Listing:
    items: list[Item] = field(default_factory=list)
    left_out: list[dict[str, str]] = field(default_factory=list)
    """`file` and `reason` of what is sound but has no part to play."""
    classes_named: bool = True
    """False for records whose labels are bare numbers."""
    template: dict[str, str] | None = None
    """Of the download's sample submission: its `file`, and its `columns` and `ids`, one a line."""


def class_name(text: str) -> str:
    """`Cat`, `cats` and `CATS` are `cat`, and likewise `dog`. Other names stay as typed."""
    return text[:3].lower() if text.lower() in ("cat", "cats", "dog", "dogs") else text


def image_id(name: str) -> str:
    """The id of a test image: its file name, less the extension."""
    return re.sub(r"\.[A-Za-z][A-Za-z0-9]{1,3}$", "", name.rpartition("/")[2])


def check_ids(names: Iterable[str]) -> None:
    names = list(names)
    for repeated, count in Counter(map(image_id, names)).most_common(1):
        if count > 1:
            holders = some(name for name in names if image_id(name) == repeated)
            raise UserError(
                f"Test images share the id {repeated}: {holders}. "
                "A submission has one row an id, so rename or remove all but one."
            )


def sample(items: list[Item], most: int, seed: int) -> list[Item]:
    """`most` labelled images, in each class's and split's share, and the first `most` test ones."""
    strata = defaultdict(list)
    for item in items:
        if item.split != "test":
            strata[item.split, item.label].append(item)
    ranked = []
    for members in strata.values():
        members.sort(key=lambda item: shuffle_key(seed, "sample", item.name))
        ranked += [(rank / len(members), item.name, item) for rank, item in enumerate(members)]
    ranked.sort(key=lambda entry: entry[:2])
    tests = sorted((i for i in items if i.split == "test"), key=lambda i: natural_key(i.name))
    return [item for _, _, item in ranked[:most]] + tests[:most]


def name_numbers(
    numbers: Counter[int], names: tuple[str, ...], first: int | None
) -> dict[int, str]:
    """Each label number's class. Unless `first` says, numbers count from 0, or from 1 if they must."""
    if first is None:
        first = int(min(numbers) >= 1 and max(numbers) == len(names))
    last = first + len(names) - 1
    if stray := sorted(number for number in numbers if not first <= number <= last):
        raise UserError(
            f"Found the label {some(stray)} on {sum(numbers[n] for n in stray):,} images, "
            f"but expected {first} to {last}, for the classes {some(names)}. "
            f"Labels run from {min(numbers)} to {max(numbers)}: correct them, or give "
            f"data.classes {max(numbers) - first + 1} names."
        )
    return {number: class_name(names[number - first]) for number in numbers}
