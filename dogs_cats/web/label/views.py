"""Which photos make the next page of each view."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from dogs_cats.convert.duplicates import are_settled
from dogs_cats.sources.user_tables import WITHOUT_LABEL
from dogs_cats.web.label import checks, choosing
from dogs_cats.web.label.book import LabelState
from dogs_cats.web.label.features import Features
from dogs_cats.web.label.review import Review
from dogs_cats.web.label.suggesting import Suggestions

View = Literal[
    "teach", "confident", "check", "suspects", "duplicates", "set_aside",
    "class", "found", "described", "like",
]  # fmt: skip
PAGE_SIZE = 24
_ASKED_AT_ONCE = 12  # fewer than in other views, so that the head learns between pages
_LABELS_TO_COVER = 24
_SHARE_OF_CHECKS = 0.2
_ENOUGH_CHECKS = 200  # for an interval of about 4 points each way
_SURE_TO_DISPUTE = 0.75  # photos are asked about for being hard, so a mere other guess is common


class Pick(NamedTuple):
    row: int
    reason: str = ""
    """Why it is on a page to label: `check`, `cover`, `hard` or `random`."""
    copies: int | None = None
    """The number of its set of duplicates."""


@dataclass(frozen=True)
class Views:
    """Over the state of one moment."""

    now: LabelState
    order: np.ndarray
    features: Features | None
    suggestions: Suggestions | None
    review: Review | None
    seed: int
    passed: frozenset[int] = frozenset()
    """Rows that this view has shown already."""
    files: Iterable[str] = ()
    ranked: Sequence[int] = ()
    """The rows that are most like a photo or a description, the nearest first."""

    def page(self, view: View, name: str = "") -> list[Pick]:
        """`name` is the class to browse, or the part of a file's name to find."""
        if view == "teach":
            return self._to_label()
        if view == "check":
            return self._checks(PAGE_SIZE)
        if view == "duplicates":
            picks: list[Pick] = []
            for number, rows in self.duplicates.items():
                if len(picks) < PAGE_SIZE and not self.passed.issuperset(rows):
                    picks += [Pick(row, copies=number) for row in rows]
            return picks
        if view == "confident":
            return self._first(self._confident_by_class())
        if view == "suspects":
            return self._first(self.suspects)
        if view == "set_aside":
            return self._first(self.set_aside)
        if view in ("described", "like"):
            return self._first(self.ranked)
        if view == "found":
            return self._first(n for n, f in enumerate(self.files) if name.lower() in f.lower())
        return self._first(row for row, label in enumerate(self.now.labels) if label == name)

    def _fresh(self, rows: Iterable[int], count: int) -> list[int]:
        return list(itertools.islice((row for row in rows if row not in self.passed), count))

    def _first(self, rows: Iterable[int]) -> list[Pick]:
        return list(map(Pick, self._fresh(rows, PAGE_SIZE)))

    @cached_property
    def unreadable(self) -> dict[int, str]:
        return self.features.unreadable.copy() if self.features else {}

    @cached_property
    def open_rows(self) -> np.ndarray:
        """The photos that await a label, in random order."""
        pairs = zip(self.now.labels, self.now.kinds, strict=True)
        is_open = np.array([label is None and not kind for label, kind in pairs])
        is_open[list(self.unreadable)] = False
        return self.order[is_open[self.order]]

    @cached_property
    def checked(self) -> list[int]:
        rows = checks.eligible(self.order.tolist(), self.now, self.unreadable)
        return list(itertools.takewhile(self.now.trusted_labels.__contains__, rows))

    @cached_property
    def confident(self) -> np.ndarray:
        if not (found := self.suggestions):
            return self.open_rows[:0]
        return self.open_rows[found.confident[self.open_rows]]

    @cached_property
    def set_aside(self) -> list[int]:
        kinds = enumerate(self.now.kinds)
        return sorted({n for n, k in kinds if k in WITHOUT_LABEL} | set(self.unreadable))

    @cached_property
    def run_suspects(self) -> dict[int, tuple[str, float]]:
        return self.review.suspects(self.now) if self.review else {}

    @cached_property
    def suspects(self) -> list[int]:
        """The run's, or else those whose label this page's own head disputes."""
        rows = list(self.run_suspects)
        if not self.review and (found := self.suggestions) and found.has_enough_labels:
            sure = np.flatnonzero(found.held_out & (found.probability >= _SURE_TO_DISPUTE))
            labels = self.now.trusted_labels
            rows = [row for row in sure.tolist() if labels.get(row) not in (None, found.label(row))]
            rows.sort(key=lambda row: -found.margin[row])
        return [row for row in rows if self.now.kinds[row] != "reviewed"]

    @cached_property
    def duplicates(self) -> dict[int, list[int]]:
        """The sets that still need a decision, by their number from 1."""
        sets = enumerate(self.review.duplicates if self.review else (), 1)
        return {number: rows for number, rows in sets if not self._are_settled(rows)}

    def _are_settled(self, copies: list[int]) -> bool:
        labels, kinds = self.now.labels, self.now.kinds
        kept = [row for row in copies if labels[row]]
        return are_settled([labels[n] for n in kept], (kinds[n] == "reviewed" for n in kept))

    def _checks(self, count: int) -> list[Pick]:
        """One that was passed over comes again, since the sample cannot grow without it."""
        rows = checks.eligible(self.order.tolist(), self.now, self.unreadable)
        wanted = (row for row in rows if row not in self.now.trusted_labels)
        return [Pick(row, "check") for row in itertools.islice(wanted, count)]

    def _confident_by_class(self) -> list[int]:
        """Of one class, so that an odd one out is easy to see."""
        rows = np.array(self._fresh(self.confident.tolist(), len(self.confident)), int)
        if not (found := self.suggestions) or not len(rows):
            return []
        rows = rows[found.best[rows] == np.bincount(found.best[rows]).argmax()]
        return rows[np.argsort(-found.margin[rows], kind="stable")].tolist()

    def _to_label(self) -> list[Pick]:
        rows = self.open_rows[~np.isin(self.open_rows, list(self.passed))]
        if not len(rows):
            return []
        label_count = len(self.now.trusted_labels)
        due = min(int(_SHARE_OF_CHECKS * (label_count + _ASKED_AT_ONCE)), _ENOUGH_CHECKS)
        missing = min(due - len(self.checked), _ASKED_AT_ONCE // 3)
        picks = self._checks(max(0, missing) if label_count >= _LABELS_TO_COVER else 0)
        rows = rows[~np.isin(rows, [pick.row for pick in picks])]
        picks = self._chosen(rows, _ASKED_AT_ONCE - len(picks)) + picks
        taken = {pick.row for pick in picks}
        rest = [row for row in rows[: 2 * _ASKED_AT_ONCE].tolist() if row not in taken]
        return picks + [Pick(row, "random") for row in rest[: _ASKED_AT_ONCE - len(picks)]]

    def _chosen(self, rows: np.ndarray, count: int) -> list[Pick]:
        if not self.features:
            return []
        vectors, known, found = self.features.vectors, self.features.known, self.suggestions
        if found and len(self.now.trusted_labels) >= _LABELS_TO_COVER:
            rows = rows[found.best[rows] >= 0]
            hard = choosing.teaching(vectors, found.margin, rows, count, self.seed)
            return [Pick(row, "hard") for row in hard]
        seen = np.array([row for row in self.now.trusted_labels if known[row]], int)
        typical = choosing.covering(vectors, rows[known[rows]], seen, count, self.seed)
        return [Pick(row, "cover") for row in typical]
