"""The path patterns of a layout: `*`, `**`, `?`, and the parts `{label}`, `{split}` and `{group}`."""

import re
from collections.abc import Iterable
from functools import cache

from dogs_cats.sources import split_names

_TOKENS = {
    "**/": "(?:.*/)?",
    "**{label}": "(?P<label>.+)",  # nested folders, such as hangar/indoor
    "**": ".*",
    "*": "[^/]*",
    "?": "[^/]",
    "{label}": "(?P<label>[^/]+)",
    "{group}": "(?P<group>[^/]+)",
    "{split}": f"(?P<split>[^/]*?{split_names.WORD.pattern}[^/]*?)",
}
_TOKEN = re.compile(f"({'|'.join(map(re.escape, _TOKENS))})")


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """A regular expression for whole paths. A pattern with no slash is for names in any folder."""
    pattern = pattern.replace("\\", "/")
    pattern = re.sub(r"^\.?/", "", pattern) if "/" in pattern else f"**/{pattern}"
    if pattern.endswith("/"):
        pattern += "**"
    pieces = (_TOKENS.get(piece) or re.escape(piece) for piece in _TOKEN.split(pattern))
    return re.compile("".join(pieces), re.DOTALL)


def literal(text: str) -> str:
    """A pattern for `text` itself."""
    return re.sub(r"[*{}\\\x00-\x1f]", "?", text)


def of_folders(folders: Iterable[str]) -> str:
    """The start of a pattern for what lies below these nested folders."""
    return "".join(f"{literal(folder)}/" for folder in folders)


def split_named(pattern: str) -> str | None:
    """The split that one of the pattern's own folders names, as in `val/images/*`."""
    folders = pattern.replace("\\", "/").split("/")[:-1]
    named = (split_names.of_name(folder) for folder in reversed(folders) if "{split}" not in folder)
    return next(filter(None, named), None)
