"""Bytes to text, for files that do not say how they are encoded."""

import codecs
from typing import NamedTuple

from dogs_cats.base.errors import UserError

_USUAL_ENCODINGS = ("utf-8", "gbk", "cp1252")


class Decoded(NamedTuple):
    text: str
    encoding: str


def first_fitting(data: bytes, encodings: tuple[str, ...]) -> Decoded:
    """By the byte-order mark, else by the first of `encodings` that fits, else as Latin-1."""
    from bs4.dammit import UnicodeDammit

    # The library would go on to guess by statistics, which misreads short Chinese labels. It
    # never gets there, because Latin-1 fits any bytes.
    found = UnicodeDammit(data, user_encodings=[*encodings, "latin-1"])
    return Decoded(found.unicode_markup or "", codecs.lookup(found.original_encoding or "").name)


def table_text(data: bytes, name: str, encoding: str | None) -> tuple[str, str | None]:
    """The text of the table `name`, and a warning if its encoding had to be guessed."""
    if not data.removeprefix(codecs.BOM_UTF8):
        return "", None
    allowed = (codecs.lookup(encoding).name,) if encoding else _USUAL_ENCODINGS
    text, used = first_fitting(data, allowed)
    if used.startswith("utf") or (encoding and used in allowed):
        return text, None
    if used not in allowed:
        raise UserError(
            f"{name} is not {' or '.join(allowed)} text. Save it as UTF-8, or give its encoding "
            "in data.encoding."
        )
    example = next(line for line in text.splitlines() if not line.isascii()).strip()[:60]
    return text, (
        f"{name} is not UTF-8, so it was read as {used}, which gives `{example}`. If that is "
        "garbled, set data.encoding, such as cp1252 (Western Europe), gbk (China) or cp932 "
        f"(Japan). If it is right, data.encoding={used} ends this warning."
    )
