"""Objects under an `s3://` or `gs://` address, through fsspec, with its failures explained.

Credentials stay with the cloud's own client, which also retries each request a few times.
"""

import errno
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dogs_cats.base.errors import UserError

# One slash will do, since pathlib drops the other.
_ADDRESS = re.compile(r"(s3|gs):/+(.*)", re.IGNORECASE | re.DOTALL)
_EXTRAS = {"s3": "s3", "gs": "gcs"}
_CREDENTIALS = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.",
    "gs": "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`.",
}
_BAD_CREDENTIALS = re.compile(
    r"Credential|ProfileNotFound|RefreshError|Token|InvalidAccessKeyId|SignatureDoesNotMatch|^401$"
)
_TEMPORARY_FAILURE = re.compile(
    r"Connect|Disconnect|ClientOSError|HTTPClientError|Timeout|Payload|Incomplete|Proxy|Transport|"
    r"SlowDown|^(408|429|5..)$"
)


class UnreachableError(UserError):
    """The network or the server failed. A later try may work."""


def is_address(text: object) -> bool:
    return bool(_ADDRESS.match(str(text)))


def require_local(path: object, setting: str) -> None:
    """Otherwise an address would be taken for a folder named `s3:`."""
    if found := re.match(r"([a-zA-Z]\w+)://|(s3|gs):[/\\]", str(path)):
        raise UserError(
            f"{setting} cannot be a {found[1] or found[2]}:// address. Give a path on this "
            "machine. Only a source and a run can be in a bucket, as s3://... or gs://..."
        )


@dataclass(frozen=True)
class Address:
    scheme: str
    bucket: str
    key: str
    """With no slash at either end."""

    @classmethod
    def parse(cls, text: object) -> "Address":
        found = _ADDRESS.match(str(text))
        assert found
        scheme, (bucket, _, key) = found[1].lower(), found[2].partition("/")
        if re.search(r"^[^/]*@|^[^/]*:.*@|\?.*=", found[2]):  # not repeated: it may hold a secret
            raise UserError(
                f"A {scheme}:// address cannot hold credentials or a query, since it is saved with "
                f"the run. Write {scheme}://BUCKET/PATH. {_CREDENTIALS[scheme]}"
            )
        if not re.fullmatch(r"\w[\w.-]*", bucket) or {".", ".."} & set(key.split("/")):
            raise UserError(f"{text} is not an address. Write {scheme}://BUCKET/PATH.")
        return cls(scheme, bucket, key.strip("/"))

    def __truediv__(self, name: str) -> "Address":
        return Address(self.scheme, self.bucket, f"{self.key}/{name}".strip("/"))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".rstrip("/")


def _file_system(scheme: str) -> Any:
    try:
        if scheme == "s3":
            from s3fs import S3FileSystem as FileSystem
        else:
            for library in ("gcsfs", "google.auth"):  # they log what they then raise, or get past
                logging.getLogger(library).setLevel(logging.CRITICAL)
            from gcsfs.core import GCSFileSystem as FileSystem
    except ImportError:
        raise UserError(
            f"{scheme}:// needs an extra. In the project's folder, run "
            f"pip install '.[{_EXTRAS[scheme]}]', or set DOGS_CATS_EXTRAS={_EXTRAS[scheme]} for "
            "scripts/train."
        ) from None
    # Nothing is remembered, since other machines write too, and credentials may have changed.
    return FileSystem(use_listings_cache=False, skip_instance_cache=True)


class Folder:
    """The objects below an address, by their names there. A missing one is FileNotFoundError.

    An object appears whole or not at all. Its version changes whenever its content does.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        with self._explained("open"):
            self._system = _file_system(address.scheme)

    def versions(self) -> dict[str, str]:
        """Each object's version, by name. If the address is itself an object, its name is empty."""
        try:
            with self._explained("list"):
                found = self._system.find(self._path(""), detail=True)
        except FileNotFoundError:
            raise UserError(
                f"{self.address}: there is no bucket named {self.address.bucket}. "
                "Create it, or correct the name."
            ) from None
        named = {
            path.removeprefix(self._path("")).removeprefix("/"): _version(facts)
            for path, facts in found.items()
            if facts["type"] == "file" and not path.endswith("/")
        }
        # Some programs mark a folder with an empty object of its name.
        folders = {name[: slash.start()] for name in named for slash in re.finditer("^|/", name)}
        return {n: v for n, v in named.items() if n not in folders or list(named) == [""]}

    def version(self, name: str) -> str:
        with self._explained("read", name):
            return _version(self._system.info(self._path(name)))

    def read(self, name: str) -> bytes:
        with self._explained("read", name):
            return self._system.cat_file(self._path(name))

    def write(self, name: str, content: bytes, mode: str = "overwrite") -> None:
        """In the mode `create`, an object that exists is FileExistsError."""
        with self._explained("write", name):
            self._system.pipe_file(self._path(name), content, mode=mode)

    def download(self, paths: dict[str, Path]) -> None:
        """Downloads the named objects to these paths, all at once."""
        with self._explained("read"):
            self._system.get(list(map(self._path, paths)), list(map(str, paths.values())))

    def copy(self, name: str, to: "Folder") -> None:
        with to._explained("write", name):
            self._system.cp_file(self._path(name), to._path(name))

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._explained("delete", name):
            self._system.rm_file(self._path(name))

    def _path(self, name: str) -> str:
        return str(self.address / name).partition("://")[2]

    @contextmanager
    def _explained(self, verb: str, name: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each client has many kinds, with no common base
            on_disk = isinstance(error, OSError) and (
                error.filename or error.errno in (errno.ENOSPC, errno.EDQUOT)
            )
            if on_disk or isinstance(error, UserError | FileNotFoundError | FileExistsError):
                raise
            raise _explanation(
                error, f"Could not {verb} {self.address / name}", self.address
            ) from None


def _version(facts: dict[str, Any]) -> str:
    return str(facts.get("ETag") or facts["generation"]).strip('"')


def _explanation(error: Exception, failed: str, address: Address) -> UserError:
    """The cause and the remedy, told from the error's type and the server's code and status."""
    answer = getattr(error.__cause__, "response", None)
    signs = [type(error).__name__, getattr(error, "code", "")]
    if isinstance(answer, dict):  # S3's
        signs += [answer["Error"].get("Code"), answer["ResponseMetadata"].get("HTTPStatusCode")]
        if answer["Error"].get("Code") == "400":  # the answer to HEAD has no body to say why
            return UserError(f"{failed}: the credentials may have expired. {_CREDENTIALS['s3']}")
    said = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
    if any(_BAD_CREDENTIALS.search(str(sign)) for sign in signs):
        return UserError(
            f"{failed}: there are no credentials that work ({said}). {_CREDENTIALS[address.scheme]}"
        )
    if isinstance(error, PermissionError) or said.startswith("Forbidden"):
        return UserError(
            f"{failed}: permission is denied ({said}). A source needs the rights to list and read "
            "objects, and a model_dir also to write and delete them."
        )
    if any(_TEMPORARY_FAILURE.search(str(sign)) for sign in signs):
        return UnreachableError(f"{failed}: the network or the server failed ({said}). Try again.")
    return UserError(f"{failed}: {said}.")
