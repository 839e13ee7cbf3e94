"""What the user's settings change in a listing: labels, groups, and exclusions."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data
from dogs_cats.sources import grouping, label_sets, renaming
from dogs_cats.sources.decisions import Decisions, Reader
from dogs_cats.sources.examples import ExampleTable
from dogs_cats.sources.photo_finder import PhotoFinder
from dogs_cats.sources.tables import sheets
from dogs_cats.sources.user_tables import WITHOUT_LABEL, UserTable


def apply(listing: ExampleTable, data: Data, for_training: bool = True) -> None:
    if for_training and listing.not_renamed:
        raise UserError(
            f"data.rename: the source has no class {some(listing.not_renamed)}. Once renamed, its "
            f"classes are {some(sorted(listing.classes()), 20)}."
        )
    grouping.add(listing, data, for_training)  # by the source's own labels, so before corrections
    for source in filter(_is_labels_file, map(Path, data.sources)):
        _follow_labels_file(listing, data, source)
    if data.corrections or data.exclude:
        reader = Reader(listing, data)
        excluded = excluded_names(reader.photos, listing, data)
        if data.corrections:
            _correct(listing, data, reader)
        _exclude(listing, data, excluded)


def cache_key(data: Data) -> object:
    """What the user's tables say, as JSON: records are converted again when it changes."""
    table = UserTable.named(data, "corrections")
    said = (UserTable.named(data, "exclude").files(), table.entries())
    rows = [sorted(row._replace(line=0) for row in own) for own in said]
    return [rows, table.has_decisions, table.has_digests]


def excluded_names(photos: PhotoFinder, listing: ExampleTable, data: Data) -> set[str]:
    """The images that `data.exclude` means. A test image is never excluded."""
    rows, setting = UserTable.named(data, "exclude").files(), f"data.exclude ({data.exclude})"
    if not rows:
        return set()
    photos = photos.among(i for i in photos.examples.values() if i.split != "test")
    found = photos.locate(rows, setting)
    if not found.rows:
        photos.require_fit(found, setting, "Write them as suspects.csv does.")
    listing.warnings += found.notes
    return {name for name, _ in found.rows}


def _is_labels_file(path: Path) -> bool:
    """Whether `label` wrote this file, even if it was sorted or saved as a workbook since."""
    if sheets.is_labels_file(path):
        return True
    if path.suffix.lower() not in (".csv", ".xlsx") or not path.is_file():
        return False
    # The search spares a second parsing of every other table.
    if path.suffix.lower() == ".csv" and b"decision" not in path.read_bytes().lower():
        return False
    return UserTable.read(path).is_only_a_labels_file


def _follow_labels_file(listing: ExampleTable, data: Data, path: Path) -> None:
    """Follows moved and replaced photos by digest. As a plain table, it went by names alone."""
    if (table := UserTable.read(path)).has_rows_above_heading:
        raise UserError(
            f"{path} has rows above its heading, as after a sort. Move the heading to the top, or "
            f"give the file as data.corrections={path}."
        )
    decided, found = Reader(listing, data).read(table, check=False)
    listing.warnings += found.notes
    labels = _labels(decided)
    _relabel(listing, {name: labels[name] for name in found.moved if name in labels}, str(path))
    others = {*found.replaced, *found.moved.values()} - labels.keys()
    unlabelled = [replace(i, label=None) for i in listing.examples if i.name in others]
    _leave_out(listing, others, f"is not the photo that {path} labels")
    listing.spare += unlabelled
    _mark(listing, decided)
    _drop(listing, Decisions(decided.by_photo), str(path))


def _correct(listing: ExampleTable, data: Data, reader: Reader) -> None:
    table, name = UserTable.named(data, "corrections"), str(data.corrections)
    decided, found = reader.read(table)
    listing.warnings += found.notes
    if table.has_decisions and any(each.kind == "labelled" for each in decided.by_photo.values()):
        listing.warnings.append(
            f"`dogs-cats label` asks about hard photos first, so scores on those in {name} may be "
            "worse than on your other photos."
        )
    before = {example.name: example.label for example in listing.examples}
    _drop(listing, decided, name)
    renaming.rename(listing, {old: new for old, (new, _) in decided.by_class.items() if new})
    _relabel(listing, _labels(decided), name)
    _mark(listing, decided)
    changed = sum(
        not label_sets.are_same(each.label, before.get(each.name)) for each in listing.examples
    )
    stated = renaming.stated(data)
    renaming.rename(listing, {old: stated[old] for old in stated if old not in reader.classes})
    had_labels = any(label is not None for label in before.values())
    effect = f"changes {changed:,} of them" if had_labels else f"labels {changed:,} images"
    listing.reading[0] += f" {name} {effect}."


def _labels(decided: Decisions) -> dict[str, str]:
    photos = decided.by_photo.items()
    return {name: label for name, (label, kind) in photos if kind not in WITHOUT_LABEL}


def _relabel(listing: ExampleTable, labels: Mapping[str, str], table: str) -> None:
    if not labels:
        return
    examples = listing.examples + [i for i in listing.spare if i.label is None and i.name in labels]
    listing.spare = [example for example in listing.spare if example.name not in labels]
    listing.left_out = [entry for entry in listing.left_out if entry["file"] not in labels]
    listing.examples = []
    for example in examples:
        if example.name in labels:
            listing.examples.append(replace(example, label=labels[example.name]))
        elif example.label is None and example.split != "test":
            listing.leave_out(example, f"has no label in {table}")
        else:
            listing.examples.append(example)


def _mark(listing: ExampleTable, decided: Decisions) -> None:
    for n, example in enumerate(listing.examples):
        if (own := decided.by_photo.get(example.name)) and own.kind in ("accepted", "reviewed"):
            listing.examples[n] = replace(
                example, accepted=own.kind == "accepted", reviewed=own.kind == "reviewed"
            )


def _drop(listing: ExampleTable, decided: Decisions, table: str) -> None:
    decisions = {i.name: decided.of(i.name, i.label) for i in listing.examples}
    dropped = {name for name, each in decisions.items() if each and each.kind == "dropped"}
    _leave_out(listing, dropped, f"is dropped in {table}")


def _exclude(listing: ExampleTable, data: Data, names: set[str]) -> None:
    labelled = {example.name for example in listing.examples if example.split != "test"}
    if len(names := names & labelled) > len(labelled) / 2:
        raise UserError(
            f"data.exclude ({data.exclude}) lists {len(names):,} of the {len(labelled):,} labelled "
            "images. suspects.csv ranks them all: keep only the rows of photos that do not belong."
        )
    _leave_out(listing, names, "is in data.exclude")


def _leave_out(listing: ExampleTable, names: set[str], reason: str) -> None:
    listing.left_out += [
        {"file": i.name, "reason": reason} for i in listing.examples if i.name in names
    ]
    listing.examples = [example for example in listing.examples if example.name not in names]
