"""From the predictions for a group's photos, such as a patient's, to one for the group."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np


class _Link(Protocol):
    """The part of a `Task` that pooling needs."""

    @property
    def classes(self) -> tuple[str, ...]: ...
    def link(self, logits: Any, ops: Any = np) -> Any: ...
    def logits_of(self, predicted: Any, ops: Any = np) -> Any: ...
    def floored(self, predicted: Any, ops: Any = np) -> Any: ...


class Members(NamedTuple):
    """Which photos make each group. The groups are in the order of their first photos."""

    firsts: np.ndarray
    """For each group, the row of its first photo."""
    numbers: np.ndarray
    """For each photo, the place of its group."""

    @classmethod
    def of(cls, groups: Sequence[Hashable] | np.ndarray) -> "Members":
        """`groups` has a name or a number for each photo."""
        places: dict[Hashable, int] = {}
        each = groups.tolist() if isinstance(groups, np.ndarray) else groups
        numbers = np.array([places.setdefault(group, len(places)) for group in each], int)
        return cls(np.unique(numbers, return_index=True)[1], numbers)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.numbers)

    def reduced(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """A row for each group, such as its sum with `np.add`, from a row for each photo."""
        if not len(values):
            return values
        in_order = values[np.argsort(self.numbers, kind="stable")]
        return operation.reduceat(in_order, self.sizes.cumsum() - self.sizes)


@dataclass(frozen=True)
class Pooling:
    """A group's logits are the mean or the highest of its photos', times `scale`, plus `shift`."""

    kind: Literal["mean", "max"] = "mean"
    baseline: int | None = None
    """The class, such as `healthy`, whose logit is taken from each photo's others before a `max`."""
    scale: float = 1.0
    shift: tuple[float, ...] = ()
    """One for each output, or none. The highest of several logits is too high without it."""

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Pooling":
        return cls(saved["kind"], saved["baseline"], saved["scale"], tuple(saved["shift"]))

    def pool(
        self, task: _Link, predicted: np.ndarray, groups: Sequence[Hashable] | np.ndarray
    ) -> np.ndarray:
        """A prediction for each group, in the order of `dict.fromkeys(groups)`.

        `predicted` and `groups` have a row for each photo.
        """
        logits = task.logits_of(np.asarray(predicted, np.float64))
        return self.calibrated(task, self.combined(logits, Members.of(groups)))

    def combined(self, logits: np.ndarray, members: Members) -> np.ndarray:
        """Each group's logits, before calibration."""
        if self.kind == "mean":
            return members.reduced(np.add, logits) / members.sizes[:, None]
        if self.baseline is not None:
            logits = logits - logits[:, [self.baseline]]
        return members.reduced(np.maximum, logits)

    def calibrated(self, task: _Link, combined: np.ndarray) -> np.ndarray:
        return task.floored(task.link(self.scale * combined + np.array(self.shift or 0.0)))

    def in_words(self, task: _Link) -> str:
        """Words that complete "A group's answer comes from ..."."""
        if self.kind == "mean":
            return "the mean over its photos"
        if self.baseline is not None:
            return f"its photos that look least like {task.classes[self.baseline]}"
        return "the highest among its photos" + (", for each class" if task.classes[1:] else "")
