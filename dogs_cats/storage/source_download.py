"""Sources in buckets: an object, a folder or a pattern, copied into the cache and kept current."""

import glob
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dogs_cats.base import cache, files
from dogs_cats.base.errors import UserError
from dogs_cats.storage import buckets, mirror


def fetch(sources: Sequence[str]) -> dict[str, list[Path]]:
    """Each source's files or folder. They lie as in their buckets, so images keep their names."""
    if not sources:
        return {}
    addresses = {source: buckets.Address.parse(source) for source in sources}
    entry = cache.folder() / "downloads" / cache.key(sorted(map(str, addresses.values())))
    cache.hold(entry)
    wanted: dict[Path, dict[str, str]] = {}
    paths = {}
    for source, address in addresses.items():
        place = entry / "buckets" / address.scheme / address.bucket
        versions, keys = _find(address)
        wanted.setdefault(place, {}).update(versions)
        paths[source] = [place / key for key in keys]
    with cache.exclusive(entry):
        for place, versions in wanted.items():
            bucket = buckets.Folder(buckets.Address(place.parent.name, place.name, ""))
            mirror.Mirror(place, bucket).pull(versions, "Downloading the source")
    return paths


def _find(address: buckets.Address) -> tuple[dict[str, str], list[str]]:
    """The version of each object to download, and the keys that `address` stands for."""
    if objects := _listed(address):  # what exists is no pattern, whatever its name holds
        return objects, [address.key]
    if not glob.has_magic(address.key):
        raise UserError(f"The source {address} does not exist, or is empty. Check the path.")
    from fsspec.utils import glob_translate

    plain = itertools.takewhile(lambda part: not glob.has_magic(part), address.key.split("/"))
    objects = _listed(replace(address, key="/".join(plain)))
    pattern = re.compile(glob_translate(address.key))
    matches: dict[str, str] = {}
    for name in objects:
        ancestors = itertools.accumulate(name.split("/"), lambda above, part: f"{above}/{part}")
        if first := next(filter(pattern.match, ancestors), None):
            matches[name] = first
    if not matches:
        raise UserError(f"The source {address} matches no object. Check the pattern.")
    # Shards have their class names beside them.
    beside = {name.rpartition("/")[0] for name in matches.values()}
    lists = [n for n in objects if n.endswith("labels.txt") and n.rpartition("/")[0] in beside]
    return {name: objects[name] for name in [*matches, *lists]}, sorted(set(matches.values()))


def _listed(address: buckets.Address) -> dict[str, str]:
    folder = buckets.Folder(address)
    versions = folder.versions()
    # A run may be kept beside its images, and changes while it trains.
    runs = tuple(
        name.removesuffix(files.RUN_MARKER)
        for name in versions
        if name.endswith(f"/{files.RUN_MARKER}") and files.parse_marker(folder.read(name))
    )
    return {
        (address / name).key: version
        for name, version in versions.items()
        if not mirror.is_hidden(name) and not name.startswith(runs)
    }
