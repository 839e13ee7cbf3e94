"""Bytes to text, with no guessing.

A byte that does not decode becomes U+FFFD and its value in hex. So names stay distinct, a stray
byte in a column of notes does no harm, and `require` stops wherever such text would be used.
"""

import codecs
from collections.abc import Iterable
from typing import Any

import webencodings

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import UNDECODED

KEEP_BYTES = "dogs_cats.keep_bytes"
"""For the `errors` argument of a decoder."""


def _keep_bytes(error: Any) -> tuple[str, int]:
    return "".join(f"\ufffd{n:02X}" for n in error.object[error.start : error.end]), error.end


codecs.register_error(KEEP_BYTES, _keep_bytes)


def text(data: bytes, encoding: str | None = None) -> str:
    """Decodes by the byte-order mark, or else as `encoding`, which is UTF-8 unless given."""
    codec = codecs.lookup(encoding or "utf-8")  # the library's own list lacks cp850 and others
    return webencodings.decode(data, webencodings.Encoding(codec.name, codec), KEEP_BYTES)[0]


def is_utf8(data: bytes) -> bool:
    return not UNDECODED.search(text(data))


def require(texts: Iterable[str | None], place: str) -> None:
    """Raises UserError, which names the setting, if any of `texts` did not decode."""
    if bad := next(filter(UNDECODED.search, filter(None, texts)), None):
        raise UserError(f"{place} `{bad[:80]}` cannot be read as text.")
