"""`manifest.json`: all that a records folder says of itself."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from dogs_cats import tasks
from dogs_cats.base import files
from dogs_cats.base.errors import UserError
from dogs_cats.tasks.task import Task

FORMAT_VERSION = 5
"""Of the records that are written. Versions 1 and 2 lack some fields, which then have defaults."""


@dataclass(frozen=True)
class StoredSplit:
    count: int = 0
    files: list[str] = field(default_factory=list)
    digest: str = ""
    groups: dict[str, str] = field(default_factory=dict)
    """Each image's group by its name, where the source states one."""
    accepted: list[str] = field(default_factory=list)
    """The images whose labels are a model's suggestions."""


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    classes: list[str]
    """Empty if the labels are numbers."""
    label_sets: list[list[int]] | None = None
    """If images have several labels: each combination, as places in `classes`."""
    numbers: list[str] | None = None
    """If the labels are measurements: each value, written with a decimal point."""
    label_separator: str | None = None
    classes_named: bool = True
    """False if the classes are another tool's bare label numbers."""
    label_numbers: dict[str, int] | None = None
    """The source's own number for each class. The first release did not keep them."""
    class_order: list[str] = field(default_factory=list)
    """From the lowest grade to the highest, if the source or the settings give an order."""
    rename: dict[str, str | None] | None = None
    pixel_range: tuple[float, float] | None = None
    layout: list[dict[str, Any]] = field(default_factory=list)
    own_validation: bool = False
    """Whether the source chose the validation images."""
    reading: list[str] = field(default_factory=list)
    """How the source was read, in a few lines."""
    splits: dict[str, StoredSplit]
    digest: str
    skipped: list[dict[str, Any]] = field(default_factory=list)
    """`file` and `reason`; for an unreadable image, its `split` too."""
    reviewed: list[str] = field(default_factory=list)
    duplicates: list[list[str]] = field(default_factory=list)
    groups: list[list[str]] = field(default_factory=list)
    """The images that stay together, if the source states groups. Otherwise `alike` has them."""
    alike: list[list[str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    template: dict[str, Any] | None = None
    """The download's sample submission."""
    ids_made_up: bool = False
    """Whether the source has test images with no name, which are then known by their place."""
    source_key: str = ""
    """Changes with the source, and with the settings that read it."""

    @property
    def task(self) -> Task:
        """The kind of label that the records hold."""
        return tasks.of_labels(self.classes, self.label_sets is not None, self.numbers is not None)

    @property
    def labels(self) -> list[tuple[str, ...]]:
        """What each label number of a record stands for: a class, several, or a value."""
        if self.label_sets is not None:
            return [tuple(self.classes[n] for n in members) for members in self.label_sets]
        return [(name,) for name in self.numbers or self.classes]

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        """None unless `folder` holds this program's records."""
        if not (saved := files.read_marker(folder / files.RECORDS_MARKER)):
            return None
        if saved["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{folder} has format_version {saved['format_version']}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade dogs-cats."
            )
        known = {each.name: saved[each.name] for each in fields(cls) if each.name in saved}
        try:
            known["splits"] = {name: StoredSplit(**own) for name, own in saved["splits"].items()}
            known["pixel_range"] = tuple(saved.get("pixel_range") or ()) or None
            return cls(**known)
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{folder / files.RECORDS_MARKER} is damaged ({error}). Restore it, or delete "
                f"{folder} and convert again."
            ) from None

    def write(self, folder: Path) -> None:
        saved = {"made_by": "dogs_cats", **vars(self)}
        saved["splits"] = {name: vars(split) for name, split in self.splits.items()}
        for kind in ("label_sets", "numbers"):
            if saved[kind] is None:
                del saved[kind]
        files.write_json(folder / files.RECORDS_MARKER, saved)
