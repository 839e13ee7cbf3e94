"""Each class's place among the page's buttons, which gives its digit. It outlasts a restart."""

import json
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from dogs_cats.base import files

_EXAMPLES_KEPT = 5


@dataclass(frozen=True)
class ClassKey:
    place: int
    id: str
    """It stays when the class is renamed. A class that is merged and added again has a new one."""
    examples: list[str] = field(default_factory=list)
    """A few of the class's photos. Their labels show its new name after the file is edited."""


class ClassKeys:
    """Kept in a hidden note beside the labels file. A new `data.classes` sets them afresh."""

    def __init__(self, labels_file: Path, listed: Sequence[str]) -> None:
        self._note = labels_file.with_name(f".{labels_file.name}.keys")
        self._listed = list(listed)
        self._former_places: dict[str, int] = {}
        self.by_name: dict[str, ClassKey] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):  # it holds no decision
            saved = json.loads(self._note.read_text("utf-8"))
            if labels_file.exists() and saved["listed"] == self._listed:
                self.by_name = {name: ClassKey(**key) for name, key in dict(saved["keys"]).items()}

    def follow(
        self,
        classes: Sequence[str],
        labels: Iterable[tuple[str, str | None]],
        new_names: Mapping[str, str],
    ) -> dict[str, ClassKey]:
        """The keys of `classes`. `labels` has each photo's name and label."""
        keys = {name: key for name, key in self.by_name.items() if name in classes}
        for old, key in self.by_name.items():
            self._former_places[old] = key.place
            if old not in classes and new_names.get(old) in classes:
                keys.setdefault(new_names[old], key)
        free = sorted(set(range(len(classes))) - {key.place for key in keys.values()})
        for name in classes:
            if name not in keys:
                taken = {key.place for key in keys.values()}
                wanted = [self._former_places[name]] if name in self._former_places else []
                place = next(place for place in wanted + free if place not in taken)
                keys[name] = ClassKey(place, secrets.token_hex(8))
        photos = defaultdict(list)
        for photo, label in labels:
            photos[label].append(photo)
        self._keep({n: replace(k, examples=photos[n][:_EXAMPLES_KEPT]) for n, k in keys.items()})
        return self.by_name

    def _keep(self, keys: dict[str, ClassKey]) -> None:
        if keys != self.by_name:
            self.by_name = keys
            saved = {"listed": self._listed, "keys": {n: asdict(key) for n, key in keys.items()}}
            with suppress(OSError):  # the decisions are saved already, and must not seem to fail
                files.write_text(self._note, json.dumps(saved))
