"""From `data.source` to files on this machine, and from those to a listing of images."""

import difflib
import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from dogs_cats.base import cache
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data
from dogs_cats.ingest.items import Listing
from dogs_cats.ingest.layouts import detection, label_tables
from dogs_cats.ingest.sources import archives, cartoons, downloads
from dogs_cats.ingest.sources.archives import Explorer, Member
from dogs_cats.ingest.spool import Spool
from dogs_cats.ingest.tfrecords import foreign, shards

DRAWN = "drawn:"
_STRAY_IMAGES = 10  # a few pictures beside shards are illustrations, not the data


@dataclass(frozen=True)
class Contents:
    shards: list[Member]
    images: list[Member]
    others: list[Member]
    problems: list[str]
    """Missing shards."""


def absolute(source: str) -> str:
    """`source`, meaning the same from any working directory."""
    if downloads.is_remote(source) or source.startswith(DRAWN):
        return source
    path, slashed = Path(source).expanduser(), Path(source.replace("\\", "/")).expanduser()
    if not path.exists() and slashed.exists():
        path = slashed
    return os.path.abspath(path)  # noqa: PTH100 (links stay as they are)


def check(data: Data) -> None:
    """Fail now if a local source is not there."""
    if not data.sources:
        raise UserError(
            "data.source is not set. Give an archive, a folder or TFRecords, "
            "as in data.source=dogs-vs-cats-redux-kernels-edition.zip"
        )
    for source in data.sources:
        if not downloads.is_remote(source) and not source.startswith(DRAWN):
            matching(source)


def locate(data: Data) -> list[Path]:
    """The files and folders of the source, downloaded or drawn if need be."""
    check(data)
    paths = []
    for source in data.sources:
        if source.startswith(DRAWN):
            paths.append(cartoons.download(source.removeprefix(DRAWN)))
        elif downloads.is_remote(source):
            paths.append(downloads.fetch(source, data.sha256))
        else:
            paths += matching(source)
            if paths[-1].is_file():
                downloads.check_sum(paths[-1], data.sha256, source)
    return list(dict.fromkeys(paths))


def matching(source: str) -> list[Path]:
    path = Path(absolute(source))
    if path.exists():
        return [path]
    # Folders that exist are no pattern, whatever their names hold.
    folder = next(parent for parent in path.parents if parent.exists())
    pattern = str(path.relative_to(folder))
    if found := sorted(glob.glob(pattern, root_dir=folder, recursive=True)):  # noqa: PTH207
        return [folder / name for name in found]
    names = [entry.name for entry in folder.iterdir()] if folder.is_dir() else []
    nearest = difflib.get_close_matches(Path(pattern).parts[0], names, cutoff=0.2)
    problem = "matches no file" if glob.has_magic(pattern) else "does not exist"
    hint = (
        f"The nearest names there: {', '.join(nearest)}."
        if nearest
        else "Nothing there is like it."
    )
    if "dogs-vs-cats" in path.name:
        hint += (
            " Download it from https://www.kaggle.com/c/dogs-vs-cats-redux-kernels-edition/data,"
            " or set data.source to where it is."
        )
    raise UserError(f"The source {source} {problem}. Searched in {folder}. {hint}")


def _label_files(paths: list[Path]) -> list[Path]:
    """Lists of class names that lie beside shards given one by one."""
    folders = sorted({path.parent for path in paths if path.is_file()})
    return [file for folder in folders for file in sorted(folder.glob("*labels.txt"))]


def fingerprint(paths: list[Path]) -> str:
    """Changes when a file that could matter is added, removed or written."""
    found = [file for path in paths for _, file in archives.walk(path)] + _label_files(paths)
    states = []
    for file in found:
        if not re.search(r"\.(log|ya?ml|py|ipynb)$|^(submission|predictions)\.csv$", file.name):
            state = file.stat() if file.exists() else None
            states.append(ascii((str(file), state and (state.st_size, state.st_mtime_ns))))
    return cache.key(states)


def contents(paths: list[Path], explorer: Explorer) -> Contents:
    root = Path(os.path.commonpath([path.parent for path in paths]))
    members: list[Member] = []
    for path in paths:
        name = path.relative_to(root).as_posix()
        alone = archives.file_member(path, name)
        if path.is_file() and (
            shards.is_shard(alone) or (len(paths) > 1 and not archives.is_archive(name))
        ):
            members.append(alone)
        else:
            prefix = archives.unpacked_name(name) + "/" if len(paths) > 1 else ""
            members += [Member(prefix + m.name, m.size, m.open) for m in explorer.members(path)]
    pictures = [member for member in members if detection.is_image(member)]
    picture_names = {member.name for member in pictures}
    others = [member for member in members if member.name not in picture_names]
    records = [m for m in others if shards.is_shard(m)] if len(pictures) <= _STRAY_IMAGES else []
    others += [archives.file_member(path, path.name) for path in _label_files(paths)]
    one_file = len(records) == 1 and paths[0].is_file()
    problems = [] if one_file else shards.missing(records, lambda name: (root / name).exists())
    return Contents(records, pictures, others, problems)


def listing(paths: list[Path], data: Data, explorer: Explorer, spool: Spool) -> Listing:
    """Every image of the source. They stay readable while `explorer` and `spool` are open."""
    found = contents(paths, explorer)
    if found.problems:
        raise UserError("\n".join(found.problems))
    if found.shards:
        listed = foreign.list_records(found.shards, found.others, data, spool)
    elif found.images:
        listed = detection.list_images(found.images, found.others, data)
    else:
        held = some(member.name for member in found.others) or "nothing"
        raise UserError(
            f"Found no images and no TFRecords in {some(paths)}; it holds {held}. "
            "Check data.source."
        )
    listed.template = label_tables.template(found.others)
    return listed
