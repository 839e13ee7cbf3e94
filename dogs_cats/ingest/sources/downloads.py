"""URLs and Kaggle slugs, fetched once into the cache."""

import hashlib
import http.client
import re
import shutil
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dogs_cats.base import cache, files, messages
from dogs_cats.base.errors import UserError
from dogs_cats.ingest.sources import kaggle_client

TIMEOUT_SECONDS = 60


def is_remote(source: str) -> bool:
    return source.startswith(("https://", "http://", "kaggle:"))


def fetch(source: str, sha256: str | None) -> Path:
    """The downloaded file."""
    is_kaggle = source.startswith("kaggle:")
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
    request = urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]")
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            length, received = response.length, 0
            with (
                path.open("wb") as file,
                messages.progress("Downloading", length, "bytes") as advance,
            ):
                while block := response.read(2**18):
                    if not received and re.match(rb"\s*<(!doctype|html)", block, re.IGNORECASE):
                        raise UserError(
                            f"{url} gives a web page (HTML), most likely a login page. "
                            "Download the file in a browser, and give its path."
                        )
                    received += file.write(block)
                    advance(len(block))
            if length is not None and received < length:
                raise http.client.HTTPException(f"it ended at {received:,} of {length:,} bytes")
    except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as e:
        raise UserError(
            f"Could not download {url}: {e}. Check the address and the network and try again, "
            "or download it yourself and give its path."
        ) from None
