"""A table alone as the source: its cells are paths, absolute or from its own folder.

A path may lead into an archive, as `photos.zip/cat/1.jpg` does.
"""

import io
import os
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from dogs_cats.base import tables
from dogs_cats.base.errors import UserError
from dogs_cats.config import Data, Rule
from dogs_cats.data import images
from dogs_cats.sources import parquet, split_names
from dogs_cats.sources.files import archives, locations
from dogs_cats.sources.files.archives import Explorer, Member
from dogs_cats.sources.layouts import patterns
from dogs_cats.sources.tables import headings, photo_lists, sheets
from dogs_cats.sources.tables.sheets import Export, Row, Sheet
from dogs_cats.sources.tfrecords import shards


@dataclass
class Listed:
    """The photos that a source of tables names, and those tables."""

    images: list[Member] = field(default_factory=list)
    tables: list[Member] = field(default_factory=list)
    """Their cells give each image's exact name, so that none can mean a namesake."""
    missing: list[dict[str, str]] = field(default_factory=list)
    layout: tuple[Rule, ...] = ()
    """Empty, if it has to be detected."""


def are_all_tables(paths: list[Path]) -> bool:
    """Whether the source is tables alone, so that their cells must say where the photos are."""
    return all(
        path.is_file() and _is_table(archives.file_member(path, path.name)) for path in paths
    )


def _is_table(member: Member) -> bool:
    """Judged by its name, or else by its content. A login page saved as `.zip` is not a table."""
    if member.name.lower().endswith(sheets.SUFFIXES + sheets.NOT_READ):
        return not parquet.holds_images(member)
    if archives.is_archive(member.name) or shards.is_shard(member):
        return False
    start = member.read(2**12)
    return sheets.is_text(start) or sheets.is_binary_table(start)


def files(paths: list[Path], encoding: str | None) -> list[Path]:
    """The photos and archives that a source lists, if it is tables alone."""
    columns = _file_columns(paths, encoding) if are_all_tables(paths) else []
    return sorted({_file_on_disk(path) or path for *_, own in columns for path in own.values()})


def named_files(
    table: Path, encoding: str | None, explorer: Explorer, command: str
) -> list[tuple[Sheet, int, dict[str, Member]]]:
    """Each sheet that lists files, with its column of them, and the file of each cell that has one.

    An error suggests the `command`.
    """
    columns = _file_columns([table], encoding, command)
    found = _existing({path for *_, own in columns for path in own.values()}, encoding, explorer)
    return [
        (sheet, column, {cell: found[path] for cell, path in own.items() if path in found})
        for sheet, column, own in columns
    ]


def _existing(every: set[Path], encoding: str | None, explorer: Explorer) -> dict[Path, Member]:
    @cache
    def inside(archive: Path) -> dict[str, Member]:
        return {member.address: member for member in explorer.members(archive, encoding)}

    found = {}
    for path in every:
        if (holder := _file_on_disk(path)) == path:
            found[path] = archives.file_member(path, "")
        elif holder and (member := inside(holder).get(path.as_posix())):
            found[path] = member
    if not found:
        raise UserError(f"{min(every)} is not in its archive. Check the table and data.encoding.")
    return found


def read(paths: list[Path], data: Data, explorer: Explorer) -> Listed:
    columns, listed = _file_columns(paths, data.encoding), Listed()
    every = {path for *_, own in columns for path in own.values()}
    found = _existing(every, data.encoding, explorer)
    root = locations.common_folder(list(found))
    names = {path: path.relative_to(root).as_posix() for path in sorted(found)}
    listed.images = [replace(found[path], name=name) for path, name in names.items()]
    rules = []
    for sheet, column, own in columns:
        rows = []
        for line, written in sheet.rows:
            cells, file = list(map(tables.unescaped, written)), own.get(written[column])
            if file and file not in names:
                reason = f"{sheet.name}, line {line} names no existing file"
                listed.missing.append({"file": cells[column], "reason": reason})
                continue
            cells[column] = names[file] if file else cells[column]
            rows.append(Row(line, cells))
        listed.tables.append(
            Export(sheet.name, 0, io.BytesIO, rows=rows, separator=sheet.separator, is_source=True)
        )
        rules.append(_rule(sheet, column, list(names.values()), data))
    listed.layout = tuple(filter(None, rules)) if all(rules) else ()
    return listed


def _rule(sheet: Sheet, file_column: int, names: list[str], data: Data) -> Rule | None:
    """The rule for a table with a `label` column, whose other columns then raise no question.

    None means that the layout must be detected: there is no such column, or the table has no
    `split` column while folders such as `val/` may give the splits.
    """
    top = (row.cells for row in sheet.rows[:20])
    heading = next((cells for cells in top if headings.position(cells, "label") is not None), ())
    keys = [key for key in ("split", "group") if headings.position(heading, key) is not None]
    outer_folders = {name.partition("/")[0] for name in names}
    if not heading or ("split" not in keys and any(map(split_names.of_folder, outer_folders))):
        return None
    return Rule(
        table=patterns.literal(sheet.name),
        file_column=heading[file_column] or str(file_column + 1),
        label_column=data.label_column or "label",
        split_column="split" if "split" in keys else None,
        group_column="group" if "group" in keys and not data.group_column else None,
    )


def _file_columns(
    paths: list[Path], encoding: str | None, command: str = "dogs-cats train"
) -> list[tuple[Sheet, int, dict[str, Path]]]:
    """Each sheet that lists files, with its column of them, and the path in each such cell."""
    found, root = list[tuple[Sheet, int, dict[str, Path]]](), locations.common_folder(paths)
    for table in paths:
        path_of = partial(_path_of, table.parent)
        member = archives.file_member(table, table.relative_to(root).as_posix())
        own = sheets.read(member, encoding, path_of, may_be_ours=True)
        count = len(found)
        for sheet in map(photo_lists.one_in_each_row, own):
            columns = {}
            for n, cells in enumerate(zip(*(row.cells for row in sheet.rows), strict=True)):
                listed = {cell: path for cell in set(cells) if (path := path_of(cell))}
                if any(map(_file_on_disk, listed.values())):
                    columns[n] = (headings.position(cells[:20], "file") is not None, listed)
            chosen = [n for n in columns if columns[n][0]] or list(columns)
            if len(chosen) > 1:
                raise UserError(f"{sheet.name} has several columns of files. Head one `file`.")
            found += [(sheet, n, columns[n][1]) for n in chosen]
        if len(found) == count:
            raise UserError(
                f"{table} lists no file that exists. Write absolute paths, or paths from "
                f"{table.parent}; or give the photos too, as in `{command} photos {table.name}`."
            )
    return found


def _path_of(folder: Path, cell: str) -> Path | None:
    """The path in a cell. None unless that file exists, or is named like an image."""
    text = tables.unescaped(cell)
    text = text if os.path.lexists(folder / text) else text.replace("\\", "/")
    path = Path(os.path.normpath(folder / os.path.expanduser(text)))  # noqa: PTH111 (never raises)
    is_file = "/" in text and _file_on_disk(path)
    return path if is_file or images.SUFFIXES.search(text) else None


def _file_on_disk(path: Path) -> Path | None:
    """The file itself, or the archive that the path leads into."""
    if os.path.isfile(path):  # noqa: PTH113 (unlike Path.is_file, it never raises)
        return path
    return next(filter(os.path.isfile, path.parents), None)
