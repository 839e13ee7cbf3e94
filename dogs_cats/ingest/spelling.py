"""Class names that differ only in how they were typed."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from dogs_cats.base.text import some

_TIMES_COMMONER = 3


def _alike(names: Iterable[str]) -> list[list[str]]:
    """The sets of names that are the same but for case, spacing, full stops and Unicode form."""
    spellings = defaultdict(list)
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold()
        spellings[re.sub(r"(?<=\w)[\s_.\x00-]+", "", plain)].append(name)
    return [own for own in spellings.values() if len(own) > 1]


def slips(labels: Counter[str]) -> dict[str, str]:
    """For each rare spelling of a word in a table, the usual one.

    Letters and numbers are never slips: `a` and `A`, or `1.5` and `15`, may well be two classes.
    """
    found = {}
    for names in _alike(labels):
        usual = max(names, key=labels.__getitem__)
        for name in names:
            is_word = re.search(r"[^\W\d_]{3}", name) and not re.search(r"\d\W\d", name + usual)
            if is_word and labels[name] * _TIMES_COMMONER <= labels[usual]:
                found[name] = usual
    return found


def notes(classes: Iterable[str]) -> list[str]:
    return [
        f"{some(map(repr, names))} are separate classes. If they are one, spell it one way."
        for names in _alike(classes)
    ]
