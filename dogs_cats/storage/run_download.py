"""Copies in the cache of runs that are in buckets."""

from pathlib import Path
from typing import Literal

from dogs_cats.base import cache, files, run_files
from dogs_cats.storage import buckets, mirror


def place(address: buckets.Address, purpose: Literal["training", "reading"]) -> Path:
    """A copy for each purpose, so that reading a run never disturbs its training."""
    entry = cache.folder() / "downloads" / cache.key(str(address), purpose)
    cache.hold(entry)
    return entry / (address.key.rpartition("/")[2] or address.bucket)


def is_run(remote: buckets.Folder) -> bool:
    try:
        return files.parse_marker(remote.read(files.RUN_MARKER)) is not None
    except FileNotFoundError:
        return False


def pull(copy: mirror.Mirror, checkpoints: bool) -> None:
    """Brings the copy up to date. If the bucket's folder is not a run, nothing is copied."""
    versions, found = copy.remote.versions(), is_run(copy.remote)
    wanted = {
        name: version
        for name, version in versions.items()
        if not mirror.is_hidden(name)
        and (checkpoints or run_files.CHECKPOINTS not in name.split("/"))
    }
    copy.pull(wanted if found else {}, "Downloading the run")


def for_reading(address: buckets.Address) -> Path:
    """All of the run but its checkpoints. The folder is empty or missing if no run is there."""
    remote, path = buckets.Folder(address), place(address, "reading")
    with cache.exclusive(path.parent):
        pull(mirror.Mirror(path, remote), checkpoints=False)
    return path
