"""URLs and Kaggle slugs, fetched into the cache, and again when they have changed.

Each address has a note in the cache, which names the entry that holds its file. A file is never
written over, so a process that reads the old one is safe.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dogs_cats.base import cache, files, messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import (
    FILE_ENDING,
    is_hidden,
    is_plain_file_name,
    public_url,
    without_login_and_query,
)
from dogs_cats.kaggle import client
from dogs_cats.sources import split_names

NOTE = ".source.json"
SECONDS_TO_ANSWER = 10
"""How long a server is waited for, when there is a copy to use without it."""
_fetched: ContextVar[dict[Path, Path]] = ContextVar("fetched")


@contextmanager
def asking_once() -> Iterator[None]:
    """Inside the block, a source stays the file that it was when it was first fetched."""
    before = _fetched.set({})
    try:
        yield
    finally:
        _fetched.reset(before)


def is_remote(source: str) -> bool:
    return source.startswith(("https://", "http://", "kaggle:"))


def fetch(source: str, sha256: str | None) -> Path:
    """The downloaded file; or in a Kaggle notebook, the folder of an input that is already there."""
    if source.startswith("kaggle:") and not sha256 and (folder := client.mounted(source)):
        messages.say(f"Reading {source} from {folder}")
        return folder
    entry, fetched = _entry(cache.key("note", public_url(source), sha256)), _fetched.get({})
    if entry not in fetched:
        with cache.exclusive(entry):
            fetched[entry] = _up_to_date(source, sha256, entry)
    return fetched[entry]


def check_sum(path: Path, expected: str | None, origin: str) -> None:
    if expected and (found := _sum_of(path)) != expected.lower():
        raise UserError(
            f"{origin} has the SHA-256 checksum {found}, but data.sha256 is {expected}. "
            "Fetch it again, or correct data.sha256."
        )


def _sum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _entry(key: str) -> Path:
    cache.hold(entry := cache.folder() / "downloads" / key)
    return entry


def _up_to_date(source: str, sha256: str | None, entry: Path) -> Path:
    from dogs_cats.sources.files import resumable  # its libraries are slow to import

    shown = public_url(source)
    note = files.read_marker(entry / NOTE) or _note_of_earlier_release(source, sha256)
    copy = next(_entry(note["entry"]).glob("[!.]*"), None)
    if copy and sha256:
        return copy
    hurry_seconds = SECONDS_TO_ANSWER if copy else None
    try:
        url = _url(source, hurry_seconds)
        response = resumable.get(url, hurry_seconds)  # a signed link would refuse HEAD
    except UserError as error:
        if not copy:
            raise
        messages.warn(f"Using the copy in the cache, which may be out of date. {error}")
        return copy
    version, new = resumable.version(response), entry.with_suffix(files.PARTIAL)
    if copy and version and version == note["version"]:
        response.close()
        return copy
    try:
        resumable.save(url, response, new)
        check_sum(new, sha256, shown)
        checksum = sha256 or _sum_of(new)
        if not copy or _sum_of(copy) != checksum:
            copy = _keep(new, _file_name(url), checksum)
    finally:
        new.unlink(missing_ok=True)
    note = {"source": shown, "entry": copy.parent.name, "version": version}
    files.write_json(entry / NOTE, {"made_by": "dogs_cats"} | note)
    return copy


def _note_of_earlier_release(source: str, sha256: str | None) -> dict[str, Any]:
    """Where an earlier release put the file. Its runs need that copy once their link has expired."""
    address = without_login_and_query(source)
    note = cache.folder() / "downloads" / cache.key("note", address, sha256) / NOTE
    return files.read_marker(note) or {"entry": cache.key(address, sha256), "version": {}}


def _url(source: str, hurry_seconds: float | None) -> str:
    if is_hidden(source):
        raise UserError(
            f"{source} lacks its path, password or query, which could be secret and are not kept. "
            "To download it, give the full address as the source."
        )
    return client.signed_link(source, hurry_seconds) if source.startswith("kaggle:") else source


def _file_name(url: str) -> str:
    """The name to save under. If it could be a token, only its split and its ending are kept."""
    path = without_login_and_query(url).partition("?")[0].partition("://")[2].partition("/")[2]
    name = path.rpartition("/")[2]
    if not is_plain_file_name(name):
        splits = sorted(split_names.mentioned(name))
        ending = FILE_ENDING.search(name)
        name = ("-".join(splits) or "download") + (ending[0] if ending else "")
    return re.sub(r"[^\w.-]", "_", name)[-100:].strip(".")


def _keep(new: Path, name: str, checksum: str) -> Path:
    """Moves `new` to an entry named for its content, so a newly signed link gives the same path.

    A file that is already there stays, with its times, so that its records are reused.
    """
    path = _entry(cache.key("content", name, checksum)) / name
    with cache.exclusive(path.parent):
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            new.rename(path)
    return path
