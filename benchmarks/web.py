"""Starting `dogs-cats serve`, and sending it photos from many clients."""

import base64
import http.client
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from benchmarks.contest import ROOT

_CLIENTS = 16


@contextmanager
def server(*words: object, **variables: str) -> Iterator[tuple[SplitResult, int]]:
    """The address and the process of `dogs-cats WORDS`, on loopback."""
    command = [sys.executable, "-m", "dogs_cats", *map(str, words), "--port", "0"]
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | variables, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout
            yield urlsplit(process.stdout.readline().split()[-1]), process.pid
        finally:
            process.terminate()


@contextmanager
def _client(address: SplitResult) -> Iterator[Callable[..., bytes]]:
    """Gives a function that gets a path, or posts a body to it."""
    with closing(http.client.HTTPConnection(address.netloc, timeout=120)) as connection:

        def request(path: str, body: bytes | None = None) -> bytes:
            headers = {"Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, body, headers)
            reply = connection.getresponse()
            content = reply.read()
            assert reply.status == 200, content
            return content

        yield request


def request_bodies(paths: list[Path]) -> list[bytes]:
    form = b'{"instances": [{"b64": "%s"}]}'
    return [form % base64.b64encode(path.read_bytes()) for path in paths]


def send(address: SplitResult, bodies: list[bytes]) -> None:
    """Each client keeps its connection, and sends its next image once it has an answer."""
    waiting = iter(bodies)

    def client(_: int) -> None:
        with _client(address) as request:
            for body in waiting:
                request("/v1/models/default:predict", body)

    with ThreadPoolExecutor(_CLIENTS) as pool:
        list(pool.map(client, range(_CLIENTS)))
