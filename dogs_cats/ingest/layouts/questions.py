"""Where a source can be read in several ways: trying each, and showing the user their YAML."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from dogs_cats.base import yaml_text
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key, some
from dogs_cats.config import Rule
from dogs_cats.ingest import label_sets
from dogs_cats.ingest.items import Listing

Answer = TypeVar("Answer")
_MOST_TRIED, _MOST_SHOWN = 24, 8


@dataclass
class Questions:
    """The doubts that come up during one pass of detection, and the answers that it assumes."""

    assumed: tuple[int, ...] = ()
    """The answer to each of the first questions. Later ones get their first."""
    doubts: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    option_counts: list[int] = field(default_factory=list)

    def ask(self, doubt: str, options: dict[str, Answer]) -> Answer:
        """`options` is by description."""
        turn = len(self.doubts)
        chosen = list(options)[self.assumed[turn] if turn < len(self.assumed) else 0]
        self.doubts.append(doubt)
        self.answers.append(chosen)
        self.option_counts.append(len(options))
        return options[chosen]


Propose = Callable[[Questions], list[Rule]]


def _candidates(propose: Propose) -> Iterator[tuple[Questions, list[Rule] | UserError]]:
    """The layout for each combination of answers."""
    waiting: list[tuple[int, ...]] = [()]
    for assumed in waiting:
        asked = Questions(assumed)
        try:
            yield asked, propose(asked)
        except UserError as error:
            yield asked, error
        for turn in range(len(assumed), len(asked.doubts)):
            firsts = (0,) * (turn - len(assumed))
            waiting += [(*assumed, *firsts, n) for n in range(1, asked.option_counts[turn])]


def settle(propose: Propose, read: Callable[[list[Rule]], Listing]) -> Listing:
    """The listing of the one layout that fits. If there is a doubt, raises UserError."""
    shown: dict[str, tuple[bool, str]] = {}
    doubts: dict[str, None] = {}
    errors = []
    for asked, rules in itertools.islice(_candidates(propose), _MOST_TRIED):
        doubts |= dict.fromkeys(asked.doubts[: max(1, len(asked.assumed))])
        try:
            if isinstance(rules, UserError):
                raise rules
            listing = read(rules)
        except UserError as error:
            errors.append(error)
            continue
        if not asked.doubts:
            return listing
        can_train, outcome = _outcome(listing)
        title = " ".join(f"# {'; '.join(asked.answers)}: {outcome}".splitlines())
        shown.setdefault(as_yaml(listing.layout), (can_train, title))
    if not shown:
        raise UserError(" ".join([*doubts, str(errors[0])]))
    usable = {text: title for text, (can_train, title) in shown.items() if can_train}
    titles = usable or {text: title for text, (_, title) in shown.items()}
    blocks = [f"{title}\n{text}" for text, title in titles.items()][:_MOST_SHOWN]
    request = "State data.layout: put the one that is right in a YAML file, for --config."
    raise UserError("\n".join([*doubts, request, "", *blocks]).rstrip())


def _outcome(listing: Listing) -> tuple[bool, str]:
    """Whether the listing can train a model, and what it holds."""
    labels = {item.label for item in listing.items if item.split != "test"}
    classes = sorted(set(label_sets.all_names(labels)), key=natural_key)
    counts = ", ".join(f"{size:,} {split}" for split, size in listing.sizes().items())
    return len(classes) > 1 and None not in labels, f"{counts}; classes {some(classes) or 'none'}"


def as_yaml(layout: list[dict[str, object]]) -> str:
    return yaml_text.dump({"data": {"layout": layout}})
