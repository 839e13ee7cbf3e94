"""What a run's model remembers of its images."""

import base64
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dogs_cats.data import identities
from dogs_cats.data.identities import IDENTITY
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.seen import Seen, unseen

Arrays = dict[str, np.ndarray]
_FACTS = ("validation_chose", "in_backbone", "unknown", "watcher")
_HEADER_FIELDS = ["digest", "stated_group", "together", "accepted", "file_type"]
_IN_HEADER = np.dtype(
    [*((name, IDENTITY[name]) for name in _HEADER_FIELDS), ("look", identities.LOOK_WITHOUT_SKETCH)]
)


@dataclass(frozen=True)
class Memory:
    train: np.ndarray
    validation: np.ndarray
    """Both have an `IDENTITY` for each image, in the order of the run's held-out predictions."""
    inherited: Seen
    """What its starting weights had seen."""
    validation_chose: bool
    in_backbone: bool
    """False if only the head learned from `train`."""
    unknown: str | None = None
    """The run's name, if `train` and `validation` hold nothing but their names."""
    watcher: str | None = None
    """The fingerprint of the model whose features they hold, if they hold any."""
    folder: Path | None = None
    """The run that has that model, if this was read from one."""

    @property
    def seen(self) -> Seen:
        chose = self.validation if self.validation_chose else self.validation[:0]
        return Seen(self.train, chose, (self.unknown,) if self.unknown else ()) | self.inherited

    def handed_on(self, with_head: bool) -> Seen:
        """What a run that starts from these weights has seen."""
        return self.seen if self.in_backbone or with_head else self.inherited

    def fair_parts(self, saved: HeldOut) -> tuple[HeldOut, HeldOut]:
        """The run's fair predictions: for validation images, and for training ones, out of fold."""
        validation = replace(saved.where(saved.is_validation), images=self.validation)
        crossed = saved.where(saved.by_best & ~saved.is_validation)
        crossed = replace(crossed, images=self.train[: len(crossed)])  # all of them, or none
        return (
            unseen(validation, self.inherited | Seen(self.train)),
            unseen(crossed, self.inherited, "the model in model.weights"),
        )

    def salted(self, salt: int) -> "Memory":
        """The memory with salted hashes, so that nobody can test a guess at a patient's id."""
        before = without_names(self.inherited.learned, self.inherited.chose)
        train, validation, learned, chose = (
            identities.salted(images, salt) for images in (self.train, self.validation, *before)
        )
        inherited = replace(self.inherited, learned=learned, chose=chose)
        return replace(self, train=train, validation=validation, inherited=inherited)

    def saved(self) -> tuple[Arrays, dict[str, Any]]:
        arrays = _as_bytes(train=self.train, validation=self.validation)
        facts = {name: getattr(self, name) for name in _FACTS}
        facts["inherited_unknown"] = [self.inherited.unknown, self.inherited.foreign]
        return arrays | seen_as_saved(self.inherited), facts

    @classmethod
    def restored(cls, arrays: Arrays, facts: dict[str, Any]) -> "Memory":
        return cls(
            arrays["train"].view(IDENTITY),
            arrays["validation"].view(IDENTITY),
            restored_seen(arrays, facts["inherited_unknown"]),
            **{name: facts[name] for name in _FACTS},
        )

    @classmethod
    def from_header(cls, saved: dict[str, Any]) -> "Memory":
        """Runs of format 4 have it as text, in the header of `model.safetensors`."""
        arrays: dict[str, Any] = {key: _unpacked(saved[key]) for key in ("train", "validation")}
        arrays["inherited"] = seen_from_header(saved["inherited"])
        return cls(**saved | arrays)


def without_names(*parts: np.ndarray) -> list[np.ndarray]:
    """The images, with each group's lowest digest as its `together`, and not its name's hash."""
    together, digests = (np.concatenate([p[key] for p in parts]) for key in ("together", "digest"))
    order = np.argsort(digests)
    groups, firsts = np.unique(together[order], return_index=True)
    found = [part.copy() for part in parts]
    for part in found:
        part["together"] = digests[order[firsts]][np.searchsorted(groups, part["together"])]
    return found


def seen_as_saved(seen: Seen) -> Arrays:
    return _as_bytes(learned=seen.learned, chose=seen.chose)


def restored_seen(arrays: Arrays, unknown: list[list[str]]) -> Seen:
    """`unknown` holds the names in `Seen.unknown`, and those in `Seen.foreign`."""
    learned, chose = arrays["learned"].view(IDENTITY), arrays["chose"].view(IDENTITY)
    return Seen(learned, chose, tuple(unknown[0]), tuple(unknown[1]))


def _as_bytes(**named: np.ndarray) -> Arrays:
    return {name: np.ascontiguousarray(images).view(np.uint8) for name, images in named.items()}


def seen_from_header(saved: list[Any]) -> Seen:
    return Seen(_unpacked(saved[0]), _unpacked(saved[1]), tuple(saved[2]))


def _unpacked(text: str) -> np.ndarray:
    parts = (zlib.decompress(base64.b64decode(part)) for part in text.split())
    saved = np.frombuffer(b"".join(parts), _IN_HEADER)
    images = np.zeros(len(saved), IDENTITY)
    images[_HEADER_FIELDS] = saved[_HEADER_FIELDS]
    images["look"] = identities.with_blank_sketches(saved["look"])
    return images
