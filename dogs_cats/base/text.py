"""Users' names and lists of them, made fit to show and to sort."""

import functools
import hashlib
import math
import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SCHEME = r"(?i:https?|ftps?):/+"
# The second kind of login has a password with an unescaped /, ? or #. A port is no password.
_LOGIN = r"[^/?#]*@|[^/?#:\[]*:(?!\d+(?:[/?#]|$)).*@"
_URL = re.compile(rf"({_SCHEME})({_LOGIN})?([^?#]*)(.*)", re.DOTALL)
# A path may hold spaces, if a query follows. Closing punctuation belongs to the sentence.
_URL_IN_TEXT = re.compile(rf"{_SCHEME}(?:(?:(?!:/)[^?#\n])*\?\w)?\S*[^\s.,:;)\]'\"`]")
_CODE = "hidden-[0-9a-f]{16}"
_HIDDEN_QUERY = re.compile(rf"\?{_CODE}$")
_HIDDEN_PATH = re.compile(rf"{_CODE}(/[^/]*)?$")
# Our own messages and presets link to these.
_HOSTS_WITH_PUBLIC_PATHS = ("www.kaggle.com", "huggingface.co", "download.microsoft.com")
_PLAIN_WORD = re.compile(r"[0-9]{0,8}|([a-z]*([A-Z][a-z]{2,})*[A-Z]{0,4})[0-9]{0,4}")
FILE_ENDING = re.compile(
    r"(?i)(\.(zip|tar|tgz|tbz2?|txz|gz|bz2|xz|zst|7z|rar|parquet|tfrec(ords?)?|records?|[ct]sv|xlsx|"
    r"jsonl?|txt|jpe?g|png|webp|bmp|gif|tiff?)|-[0-9]{1,5}-of-[0-9]{1,5})+$"
)

NO_LABELS = "(none)"
UNDECODED = re.compile("\ufffd[0-9A-F]{2}")
"""What `decoding` writes for a byte that is not text."""


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file name cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


@functools.lru_cache
def public_url(text: str) -> str:
    """A URL with codes in place of all that could be secret; other text as it is.

    Only the host and a plain file name stay, so `https://host/s/TOKEN/pets.zip?sig=1` becomes
    `https://host/hidden-CODE/pets.zip?hidden-CODE`. The codes tell one address from another.
    """
    if not (url := _URL.fullmatch(without_login_and_query(text))):
        return text
    scheme, _, place, query = url.groups("")
    host, slash, path = place.partition("/")
    if path and host not in _HOSTS_WITH_PUBLIC_PATHS and not _HIDDEN_PATH.match(path):
        folder, _, name = path.rpartition("/")
        shown = [name.replace(" ", "%20")] if is_plain_file_name(name) else []
        if folder or not shown:
            shown.insert(0, f"hidden-{_code(path, host)}")
        path = "/".join(shown)
    return f"{scheme}{host}{slash}{path}{query}"


@functools.lru_cache
def without_login_and_query(text: str) -> str:
    """A URL with `?hidden-CODE` for its login, query and fragment. The code omits the password."""
    if not (url := _URL.fullmatch(text)):
        return text
    scheme, login, place, rest = url.groups("")
    if not login and (not rest or _HIDDEN_QUERY.match(rest)):
        return text
    return f"{scheme}{place}?hidden-{_code((login.partition(':')[0], rest), place)}"


def _code(secret: object, salt: str) -> str:
    """Slow to compute, so that the secret cannot be guessed from it."""
    encoded = ascii(secret).encode(), ascii(salt).encode()
    return hashlib.pbkdf2_hmac("sha256", *encoded, 100_000, 8).hex()


def is_plain_file_name(name: str) -> bool:
    """Whether `name` is words and a known ending, as `CUB_200_2011.tgz` is and a token is not."""
    if not (ending := FILE_ENDING.search(name)):
        return False
    words = re.split(r"[-_. ()]+", unquote(name[: ending.start()]))
    return all(len(word) <= 20 and _PLAIN_WORD.fullmatch(word) for word in words)


def is_hidden(url: str) -> bool:
    """Whether `public_url` has taken something out of `url`."""
    return bool(re.search(rf"[/?]{_CODE}([/?]|$)", url))


def without_secrets(message: str) -> str:
    return _URL_IN_TEXT.sub(lambda url: public_url(url[0]), message)


def some(names: Iterable[object], most: int = 5, between: str = ", ") -> str:
    """The first few of `names`, for a message."""
    texts = [public_url(str(name)) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return between.join(texts[:most]) + rest


def natural_key(text: str) -> tuple[list[Any], str]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]{1,100})", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def joined_labels(names: Iterable[str]) -> str:
    """An image's labels as one cell of a table."""
    return "|".join(names) or NO_LABELS


def number_text(value: float, unit: float | None = None, signed: bool = False) -> str:
    """A number as people write it: 32,934 or 1987 or 0.5398, and never with an exponent.

    It keeps its whole part, and four digits of `unit`, which by default is its own size.
    """
    size = abs(value if unit is None else unit)
    decimals = max(0, 3 - math.floor(math.log10(size))) if 0 < size < math.inf else 0
    value = round(float(value), decimals) + 0.0  # a sum is never -0
    thousands = "," if abs(value) >= 10_000 else ""  # so that a year has none
    text = f"{value:{'+' if signed else '-'}{thousands}.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def without_exponent(number: str) -> str:
    """0.00001 for 1e-05."""
    return f"{Decimal(number):f}" if "e" in number else number


def are_numbers(texts: Iterable[str]) -> bool:
    return all(
        re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", t) for t in texts
    )


def have_fractions(texts: Collection[str]) -> bool:
    """Whether all are numbers, and not all whole."""
    return are_numbers(texts) and any(float(text) % 1 for text in texts)
