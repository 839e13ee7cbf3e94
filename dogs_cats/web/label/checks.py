"""How often the suggestions are right, measured on photos drawn at random.

The other labels cannot tell: the photos that teach most are the hardest, and accepted suggestions
are right by definition. So the sample is the start of one random order of all the photos, up to
the first that still needs a person's label. Each is predicted by a head that did not see it.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dogs_cats.evaluation import intervals
from dogs_cats.sources.user_tables import WITHOUT_LABEL
from dogs_cats.web.label.book import LabelState
from dogs_cats.web.label.suggesting import Suggestions

FEWEST = 10


@dataclass(frozen=True)
class Estimate:
    accuracy: float
    low: float
    high: float
    """With `low`, the 95% interval."""
    count: int


def eligible(order: Iterable[int], now: LabelState, unreadable: Container[int]) -> Iterator[int]:
    """The photos that have a label or may get one, in the sample's order."""
    for row in order:
        if row not in unreadable and (now.labels[row] or now.kinds[row] not in WITHOUT_LABEL):
            yield row


def estimate(rows: Iterable[int], now: LabelState, suggestions: Suggestions) -> Estimate | None:
    """None for a sample of fewer than FEWEST."""
    scored = [row for row in rows if suggestions.groups[row] >= 0]
    if len(scored) < FEWEST:
        return None
    right = np.array([suggestions.label(row) == now.labels[row] for row in scored])
    low, high = intervals.of_share(right, np.zeros(len(right)), suggestions.groups[scored])
    return Estimate(float(right.mean()), low, high, len(scored))
