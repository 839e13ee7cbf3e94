"""A way to read labels from paths, and the rule that it makes for a split's folder."""

import re
from dataclasses import dataclass, field
from typing import Literal

from dogs_cats.base.text import some
from dogs_cats.config import Rule
from dogs_cats.ingest import split_names
from dogs_cats.ingest.layouts import patterns
from dogs_cats.ingest.layouts.split_folders import Area


@dataclass(frozen=True)
class Way:
    """One way to read labels from paths."""

    description: str
    below: str = "**"
    """The pattern for what lies below a split's folder."""
    in_name: str | None = None
    above: Literal["parent", "name"] | None = None
    """If the label is the folder around the split's (cat/train), or part of its name (cat_train)."""
    classes: frozenset[str] = frozenset()
    is_meant: bool = True
    """False for folders such as part_1/, which are classes only if nothing else is."""
    first: tuple[Rule, ...] = ()
    """Rules that go before its own."""

    @property
    def title(self) -> str:
        return (
            f"{self.description}, as {some(sorted(self.classes), 3)}"
            if self.in_name
            else self.description
        )

    def rule(self, area: Area) -> Rule:
        files = (start_with_label(area, self.above) if self.above else area.start) + self.below
        split = area.split or ("train" if patterns.split_named(files) else None)
        return Rule(files=files, label_pattern=self.in_name, split=split)


NO_LABELS = Way("No labels", is_meant=False)


@dataclass
class Ways:
    likely: list[Way] = field(default_factory=list)
    """The first is right, unless there is a `doubt`."""
    doubt: str | None = None
    possible: list[Way] = field(default_factory=list)
    """Right only if a table or the user confirms it."""


def start_with_label(area: Area, above: Literal["parent", "name"]) -> str:
    """As `area.start`, for the folders of every class: `{label}/train/` or `{label}_train/`."""
    *outer, own = area.folder
    word = re.search(rf"[-_ ]*{split_names.WORD.pattern}[-_ ]*", own)
    before, after = (own[: word.start()], own[word.end() :]) if word else ("", "")
    name = "*" * bool(before) + (word[0] if word else patterns.literal(own)) + "*" * bool(after)
    if above == "parent":
        return f"{patterns.of_folders(outer[:-1])}{{label}}/{name}/"
    return f"{patterns.of_folders(outer)}{name.replace('*', '{label}', 1)}/"
