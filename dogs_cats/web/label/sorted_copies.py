"""Copies of the photos in a new folder, which has a folder for each class."""

import glob
from collections import Counter
from pathlib import Path

from dogs_cats.base.errors import UserError
from dogs_cats.inference.sorting import Sorter
from dogs_cats.report import commands
from dogs_cats.sources.examples import Example
from dogs_cats.sources.files import locations
from dogs_cats.web.label.background import cause
from dogs_cats.web.label.settings import Settings
from dogs_cats.web.label.views import Views


def next_folder(settings: Settings) -> Path:
    """Beside the labels file, but never inside a source, where copies would count as photos."""
    sources, parent = settings.config.data.sources, settings.labels.parent
    for source in filter(Path.is_absolute, map(Path, sources)):
        while glob.has_magic(str(source)) and not source.exists():
            source = source.parent
        if parent.is_relative_to(source.resolve()):
            parent = source.resolve().parent
    return Path(commands.free_folder(str(parent / f"{locations.short_name(sources[0])}-sorted")))


def write(
    folder: Path, photos: list[Example], views: Views, with_suggestions: bool
) -> Counter[str]:
    """Counts the copies that are `labelled`, `suggested` and `unsure`. `folder` must be new."""
    labels = {row: label for row, label in enumerate(views.now.labels) if label}
    kinds = dict.fromkeys(labels, "labelled")
    if with_suggestions:
        for row, kind in enumerate(views.now.kinds):
            if row not in labels and kind != "dropped" and row not in views.unreadable:
                kinds[row] = "unsure"
        for row in views.confident.tolist():
            if views.suggestions and (label := views.suggestions.label(row)):
                labels[row], kinds[row] = label, "suggested"
    if not labels:
        raise UserError("No photo has a label yet, so there is nothing to sort.")
    try:
        folder.mkdir()
    except OSError as error:
        raise UserError(f"{folder} could not be made: {error.strerror}.") from None
    sorter = Sorter(folder, views.now.classes)
    for row, kind in kinds.items():
        photo = photos[row]
        try:
            if kind == "unsure":
                sorter.add(photo.name, photo.read(), [], "unsure")
            else:
                sorter.add(photo.name, photo.read(), [labels[row]], "")
        except (OSError, UserError) as error:
            raise UserError(
                f"{folder} is incomplete, since {photo.name} could not be copied. {cause(error)}"
            ) from None
    return Counter(kinds.values())
