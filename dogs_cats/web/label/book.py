"""Every photo's label as it stands: the source's, overridden by the saved decisions."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key, printable
from dogs_cats.sources.decisions import Decisions
from dogs_cats.sources.user_tables import WITHOUT_LABEL, Decision, label_in
from dogs_cats.web.label.class_keys import ClassKey, ClassKeys
from dogs_cats.web.label.collection import Collection
from dogs_cats.web.label.labels_file import LabelsFile

MAX_CLASS_NAME = 100


class ConflictError(Exception):
    """A photo was decided on elsewhere since the page showed it."""


@dataclass(frozen=True)
class Change:
    file: str
    before: Decision | None
    after: Decision | None
    source_class: str = ""
    """In place of a file: the source's class that is renamed or dropped."""


@dataclass(frozen=True)
class LabelState:
    """The labels at one moment. It never changes, so any thread may read it."""

    decided: Mapping[str, Decision]
    """For each photo that has one, its own decision or else its class's."""
    labels: list[str | None]
    """For each photo; None if it has no label or was dropped."""
    kinds: list[str]
    """For each photo, the kind of its decision; empty if there is none."""
    classes: tuple[str, ...]
    keys: Mapping[str, ClassKey] = field(default_factory=dict)

    @cached_property
    def counts(self) -> Counter[str | None]:
        return Counter(self.labels)

    @cached_property
    def trusted_labels(self) -> dict[int, str]:
        """The labels by row, without the model's own suggestions that were accepted in bulk."""
        pairs = enumerate(zip(self.labels, self.kinds, strict=True))
        return {row: label for row, (label, kind) in pairs if label and kind != "accepted"}


def names_today(pairs: Iterable[tuple[str | None, str | None]]) -> dict[str, str]:
    """From photos' (earlier label, label now), what each earlier class is called now.

    It keeps its name while any photo does.
    """
    counts = Counter((old, new) for old, new in pairs if old and new)
    return dict(sorted(counts, key=lambda pair: (pair[0] == pair[1], counts[pair])))


def _set(decided: dict[str, Decision], name: str, decision: Decision | None) -> None:
    if decision:
        decided[name] = decision
    else:
        decided.pop(name, None)


class Book:
    """Each change is written to the file first, and shows in `standing` only if that worked."""

    def __init__(self, collection: Collection, file: LabelsFile) -> None:
        self.file, self.photos = file, collection.photos
        self.rows = {photo.name: row for row, photo in enumerate(self.photos)}
        self._source_labels = {i.name: i.label for i in self.photos + collection.others}
        self._reader, self._lock = collection.reader, threading.Lock()
        self._listed = collection.listed
        self._keys = ClassKeys(file.path, collection.listed)
        self.edition = 0.0
        """Changes when the file is edited or a class is renamed, which outdates a page's cards."""
        self.decisions = Decisions()
        """What the file holds."""
        self.standing = self._standing(self.decisions, ())
        for note in self._read():
            messages.warn(note)

    def _label(self, name: str, decided: Mapping[str, Decision]) -> str | None:
        decision = decided.get(name)
        if decision is None or decision.kind == "skipped":
            return self._source_labels[name]
        return decision.label or None

    def _standing(self, decisions: Decisions, classes: Sequence[str]) -> LabelState:
        sources = self._source_labels.items()
        decided = {name: own for name, label in sources if (own := decisions.of(name, label))}
        labels = [self._label(name, decided) for name in self.rows]
        kinds = [decided[name].kind if name in decided else "" for name in self.rows]
        new = sorted(filter(None, set(labels) - set(classes)), key=natural_key)
        return LabelState(decided, labels, kinds, (*classes, *new))

    def _classes_of(self, decisions: Decisions) -> list[str]:
        used = self._standing(decisions, ()).classes
        changed = {old: new for old, (new, _) in decisions.by_class.items()}
        listed = filter(None, (changed.get(name, name) for name in self._listed))
        return [*dict.fromkeys([*listed, *used, *decisions.added_classes])]

    @property
    def source_has_labels(self) -> bool:
        return bool(self._reader.classes)

    def _read(self) -> list[str]:
        self.decisions, notes = self.file.read()
        self._publish(self._standing(self.decisions, self._classes_of(self.decisions)), None)
        self.edition = time.time()
        return notes

    def _publish(self, standing: LabelState, new_names: Mapping[str, str] | None) -> None:
        """`new_names` is None for a change made outside the page: then the photos tell."""
        labels = dict(zip(self.rows, standing.labels, strict=True))
        if new_names is None:
            earlier = self._keys.by_name.items()
            pairs = ((old, labels.get(photo)) for old, key in earlier for photo in key.examples)
            new_names = names_today(pairs)
        keys = self._keys.follow(standing.classes, labels.items(), new_names)
        self.standing = replace(standing, keys=keys)

    def catch_up(self) -> bool:
        """Reads the file again if another program has changed it, and says whether one has."""
        with self._lock:
            return self.standing is not self._current()

    def _current(self) -> LabelState:
        if self.file.was_edited:
            self._read()
        return self.standing

    def _save(
        self, decisions: Decisions, classes: Sequence[str], renamed: Mapping[str, str] | None
    ) -> None:
        standing = self._standing(decisions, classes)
        new_names = {old: new for old, (new, _) in decisions.by_class.items()}
        from_source = {new_names.get(name, name) for name in self._reader.classes}
        # A label of a test image, too, must name a class that the file or the source has.
        hidden = sorted({label for label, _ in decisions.by_photo.values() if label} - from_source)
        added = [n for n in standing.classes if n not in from_source or n not in standing.counts]
        decisions = replace(decisions, added_classes=[*dict.fromkeys([*added, *hidden])])
        self.file.write(decisions)
        self.decisions = decisions
        self._publish(standing, renamed)
        kept = {*standing.classes, *decisions.by_class}
        self._listed = tuple(name for name in self._listed if name in kept)

    def start_from(self, decisions: Decisions) -> None:
        with self._lock:
            self._save(decisions, self._classes_of(decisions), None)

    def change(self, changes: Sequence[Change]) -> None:
        """All or none."""
        with self._lock:
            now = self._current()
            by_photo, by_class = dict(self.decisions.by_photo), dict(self.decisions.by_class)
            for change in sorted(changes, key=lambda each: not each.source_class):
                self._check(change, now)
                if change.source_class:
                    _set(by_class, change.source_class, change.after)
                    continue
                of_its_class = by_class.get(self._source_labels[change.file] or "")
                _set(by_photo, change.file, None if change.after == of_its_class else change.after)
            self._save(
                replace(self.decisions, by_photo=by_photo, by_class=by_class), now.classes, {}
            )
            if any(change.source_class for change in changes):
                self.edition = time.time()

    def _check(self, change: Change, now: LabelState) -> None:
        if name := change.source_class:
            current = self.decisions.by_class.get(name)
        elif (name := change.file) in self._source_labels:
            current = now.decided.get(name)
        else:
            raise UserError(f"The source has no photo {name}.")
        if current not in (change.before, change.after):
            raise ConflictError(f"{name} was changed in another tab or program.")
        if change.after:
            label, kind = change.after
            if label not in (("",) if kind in WITHOUT_LABEL else now.classes):
                raise ConflictError(f"There is no class {label}; it may have been renamed.")

    def add_class(self, typed: str) -> str:
        """Returns its name, as `train` will read it."""
        with self._lock:
            now = self._current()
            name = self._new_name(typed, now.classes)
            self._save(self.decisions, (*now.classes, name), {})
        return name

    def remove_class(self, name: str) -> None:
        with self._lock:
            now = self._current()
            if count := now.counts[name]:
                raise UserError(f"{name} still has {count:,} photos. Give them other labels first.")
            self._save(self.decisions, [each for each in now.classes if each != name], {})

    def rename_class(self, old: str, typed: str) -> str:
        """Returns the new name."""
        with self._lock:
            now = self._current()
            new = self._new_name(typed, [name for name in now.classes if name != old])
            self._move(old, new, [new if name == old else name for name in now.classes])
        return new

    def merge_class(self, old: str, into: str) -> list[Change]:
        """Into no class, its photos are dropped. Returns the changes that would undo it."""
        with self._lock:
            now = self._current()
            if into == old or into not in ("", *now.classes):
                raise ConflictError(f"{into} is not another class that {old} could join.")
            classes_before = self.decisions.by_class
            self._move(old, into, [name for name in now.classes if name != old])
            before, after = now.decided, self.standing.decided
            classes_after = self.decisions.by_class
        moved = (name for name in self._source_labels if before.get(name) != after.get(name))
        return [Change(name, after.get(name), before.get(name)) for name in moved] + [
            Change("", decision, classes_before.get(name), name)
            for name in {**classes_before, **classes_after}
            if (decision := classes_after.get(name)) != classes_before.get(name)
        ]

    def _move(self, old: str, new: str, classes: Sequence[str]) -> None:
        """The source's classes that go by the name `old` get a row, which holds for later photos."""
        if old not in self.standing.classes:
            raise ConflictError(f"There is no class {old}; it may have been renamed.")
        by_photo, by_class = dict(self.decisions.by_photo), dict(self.decisions.by_class)
        for name in sorted(self._reader.classes | by_class.keys()):
            if (by_class[name].label if name in by_class else name) == old:
                moved = Decision(new, "renamed" if new else "dropped")
                _set(by_class, name, None if new == name else moved)
        for name, (label, kind) in self.decisions.by_photo.items():
            if label == old:
                by_photo[name] = Decision(new, kind if new else "dropped")
        stale = self.decisions.stale
        if new and new not in self.standing.classes:  # undoing a merge would not reach these rows
            stale = [row._replace(label=new) if row.label == old else row for row in stale]
        self._save(Decisions(by_photo, by_class, stale=stale), classes, {old: new})
        self.edition = time.time()

    def _new_name(self, typed: str, taken: Sequence[str]) -> str:
        name = label_in(typed)
        if not name:
            raise UserError(f"A table would read `{typed}` as no label. Choose another name.")
        if len(name) > MAX_CLASS_NAME or printable(name) != name or len(name.splitlines()) > 1:
            raise UserError(f"A class's name is one line of at most {MAX_CLASS_NAME} characters.")
        if (read := self._reader.labels([name])[0]) != name:
            raise UserError(f"The source has {name} already, as {read}. Choose another name.")
        if alike := [other for other in taken if other.casefold() == name.casefold()]:
            raise UserError(f"There is already a class {alike[0]}.")
        return name
