"""One download over HTTP, which goes on where it stopped when the connection drops."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import requests
import urllib3
from google.resumable_media import InvalidResponse, RetryStrategy
from google.resumable_media.requests import RawDownload

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError

TIMEOUT_SECONDS = 60
MOST_TRIES_WITHOUT_PROGRESS = 4
_REMEDY = (
    "Check the address and the network and try again, or download it yourself and give its path."
)


def download(url: str, path: Path) -> None:
    with path.open("wb") as file, requests.Session() as session, ExitStack() as bars:
        receiver = _Receiver(url, file, session, bars)
        session.headers["Accept-Encoding"] = "identity"
        session.hooks["response"].append(receiver.begin)
        transfer = RawDownload(url, stream=receiver, checksum=None)
        transfer._retry_strategy = _WhileProgressing(receiver)  # it has no public setter
        try:
            transfer.consume(session, timeout=TIMEOUT_SECONDS)
        except InvalidResponse as error:
            answer = f"{error.response.status_code} {error.response.reason}"
            raise UserError(f"Could not download {url}: it answers {answer}. {_REMEDY}") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError) as error:
            cause = f"it ended at {file.tell():,} bytes" if file.tell() else error
            raise UserError(f"Could not download {url}: {cause}. {_REMEDY}") from None


class _Receiver:
    """Writes the file, and makes sure that each answer carries on from the last."""

    def __init__(
        self, url: str, file: IO[bytes], session: requests.Session, bars: ExitStack
    ) -> None:
        self._url, self._file, self._session, self._bars = url, file, session, bars
        self._advance: messages.Advance = lambda count: None
        self.furthest = 0

    def begin(self, response: requests.Response, **_: Any) -> None:
        headers = response.headers
        if response.status_code == 200:  # from the top: the first answer, or it cannot resume
            self._file.seek(0)
            self._file.truncate()
            if version := headers.get("Last-Modified") or headers.get("ETag"):
                self._session.headers["If-Range"] = version
            length = headers.get("Content-Length", "")
            total = int(length) if length.isdecimal() else None
            self._bars.close()
            bar = messages.progress("Downloading", total, "bytes")
            self._advance = self._bars.enter_context(bar)
        expected = f"bytes {self._file.tell()}-"
        if response.status_code == 206 and not headers.get("Content-Range", "").startswith(
            expected
        ):
            raise UserError(f"{self._url} changed while it was downloading. Try again.")

    def write(self, block: bytes) -> None:
        if not self._file.tell() and re.match(rb"\s*<(!doctype|html)", block, re.IGNORECASE):
            raise UserError(
                f"{self._url} gives a web page (HTML), most likely a login page. "
                "Download the file in a browser, and give its path."
            )
        self._advance(self._file.write(block))
        self.furthest = max(self.furthest, self._file.tell())


class _WhileProgressing(RetryStrategy):
    """A large file may drop many times, so only the tries that got no further count."""

    def __init__(self, receiver: _Receiver) -> None:
        super().__init__(max_sleep=2, initial_delay=0.25)
        self._receiver, self._furthest, self._tries = receiver, 0, 0

    def retry_allowed(self, total_sleep: float, num_retries: int) -> bool:
        self._tries = 1 if self._receiver.furthest > self._furthest else self._tries + 1
        self._furthest = self._receiver.furthest
        return self._tries < MOST_TRIES_WITHOUT_PROGRESS
