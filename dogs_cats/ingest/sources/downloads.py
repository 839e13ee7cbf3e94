"""URLs and Kaggle slugs, fetched once into the cache."""

import hashlib
import re
import shutil
import urllib.parse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dogs_cats.base import cache, files, messages
from dogs_cats.base.errors import UserError
from dogs_cats.ingest.sources import kaggle_client


def is_remote(source: str) -> bool:
    return source.startswith(("https://", "http://", "kaggle:"))


def fetch(source: str, sha256: str | None) -> Path:
    """The downloaded file; or in a Kaggle notebook, the folder of an input that is already there."""
    is_kaggle = source.startswith("kaggle:")
    if is_kaggle and not sha256 and (folder := kaggle_client.mounted(source)):
        messages.say(f"Reading {source} from {folder}")
        return folder
    download = partial(kaggle_client.download if is_kaggle else _from_url, source)
    return _cached(source, sha256, download)


def check_sum(path: Path, expected: str | None, origin: str) -> None:
    if expected:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != expected.lower():
            raise UserError(
                f"{origin} has the SHA-256 checksum {found}, but data.sha256 is {expected}. "
                "Fetch it again, or correct data.sha256."
            )


def _cached(source: str, sha256: str | None, download: Callable[[Path], None]) -> Path:
    folder = cache.folder() / "downloads" / cache.key(source, sha256)
    cache.hold(folder)
    with cache.exclusive(folder):
        if not folder.is_dir():
            staging = folder.with_suffix(files.PARTIAL)
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir(parents=True)
            try:
                download(staging)
                check_sum(next(staging.iterdir()), sha256, source)
                staging.rename(folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    return next(folder.iterdir())


def _from_url(url: str, folder: Path) -> None:
    name = re.sub(r"[^\w.-]", "_", urllib.parse.urlsplit(url).path.rpartition("/")[2])[-100:]
    path = folder / (name.strip(".") or "download")
    from dogs_cats.ingest.sources import resumable  # its libraries are slow to import

    resumable.download(url, path)
