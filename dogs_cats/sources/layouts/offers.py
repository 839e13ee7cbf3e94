"""The layouts that a refusal offers. Each has been tried, and says how it differs from the others."""

import itertools
from dataclasses import dataclass, field, replace

from dogs_cats.base import yaml_text
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key, some
from dogs_cats.config import Data
from dogs_cats.sources import checks, label_sets, renaming
from dogs_cats.sources.examples import ExampleTable

_MOST_SHOWN, _MOST_FAILURES = 8, 3
WITHOUT_LABELS = (
    "To use no labels, and go by the names in data.classes alone, add data.layout.files='**'."
)
_REQUEST = "State data.layout: if one of these is right, put it in a YAML file, for --config.\n"


@dataclass(frozen=True)
class Offer:
    title: str
    layout: list[dict[str, object]]
    summary: str
    outcomes: dict[str, tuple[str | None, str, str | None]]
    """The label, split and group of each image that it reads."""

    def as_text(self, telling: list[str]) -> str:
        """The layout as YAML, under comments that say how it reads each of the `telling` images."""
        lines = [f"{self.title}: {self.summary}"]
        for name in telling:
            label, split, _ = self.outcomes.get(name, (None, None, None))
            outcome = f"has the label {label or '(none)'}, in {split}" if split else "is left out"
            lines.append(f"  {name} {outcome}")
        comments = (" ".join(f"# {line}".splitlines()) for line in lines)
        return "\n".join([*comments, as_yaml(self.layout)])


def _telling_images(offers: list[Offer]) -> list[str]:
    """A few images that tell the offers apart: any two offers differ on at least one of them."""
    found: list[str] = []
    for one, other in itertools.combinations(offers, 2):
        names = itertools.chain(found, one.outcomes, other.outcomes)
        name = next(n for n in names if one.outcomes.get(n) != other.outcomes.get(n))
        if name not in found:
            found.append(name)
    return found


@dataclass
class Offers:
    data: Data
    working: list[Offer] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """For each reason that `train` would refuse a layout with labels, the first one's title."""

    def try_out(self, title: str, listing: ExampleTable) -> None:
        """Keeps the layout if `train` would take it, and no earlier one reads the source alike."""
        if not _has_labels(listing):
            return
        listing = replace(listing, examples=list(listing.examples))
        try:
            from_cells = any("table" in rule for rule in listing.layout)
            renaming.apply(listing, self.data, from_cells)
            checks.for_training(listing, self.data)
        except UserError as error:
            self.failures.setdefault(str(error).partition("\n")[0], title)
            return
        outcomes = {each.name: (each.label, each.split, each.group) for each in listing.examples}
        if all(offer.outcomes != outcomes for offer in self.working):
            self.working.append(Offer(title, listing.layout, _summary(listing), outcomes))

    def lines(self) -> list[str]:
        failures = [f"{title} would stop: {reason}" for reason, title in self.failures.items()]
        shown = self.working[:_MOST_SHOWN]
        # Where the counts and the classes agree, only single images can show the difference.
        alike = ([other for other in shown if other.summary == offer.summary] for offer in shown)
        texts = list(map(Offer.as_text, shown, map(_telling_images, alike)))
        return failures[:_MOST_FAILURES] + ([_REQUEST, *texts] if texts else [])


def _has_labels(listing: ExampleTable) -> bool:
    labels = {example.label for example in listing.examples if example.split == "train"}
    return len(labels) > 1 and None not in labels


def _summary(listing: ExampleTable) -> str:
    counts = [f"{size:,} {split}" for split, size in listing.sizes().items()]
    if unread := len(listing.spare) + len(listing.ignored):
        counts.append(f"{unread:,} left out")
    labels = {example.label for example in listing.examples if example.split == "train"}
    classes = sorted(set(label_sets.all_names(labels)), key=natural_key)
    kind = f"{len(classes):,} classes: {some(classes)}" if classes else "numbers"
    return f"{', '.join(counts)}; {kind}"


def as_yaml(layout: list[dict[str, object]]) -> str:
    return yaml_text.dump({"data": {"layout": layout}})
