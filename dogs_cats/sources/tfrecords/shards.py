"""TFRecord files as a set: which they are, which are missing, their splits, and their records."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NoReturn

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.files import READ_ERRORS
from dogs_cats.base.text import some
from dogs_cats.data import tfrecord
from dogs_cats.sources import split_names
from dogs_cats.sources.files.archives import Member

_SHARD_NAME = re.compile(r"\.(tfrec|tfrecords?|records?)(\.(gz|gzip|zlib|z))?$|-of-[0-9]+$", re.I)
_NUMBERED = re.compile(r"(.*?)([0-9]{1,7})(-of-([0-9]{1,7})(?![0-9]).*)", re.DOTALL)


def is_shard(member: Member) -> bool:
    """Judged by its content, or else by its name, so that a damaged shard is reported."""
    try:
        start = member.read(tfrecord.SNIFF_BYTES)
    except (OSError, *READ_ERRORS):
        start = b""
    return bool(tfrecord.compression(start) or _SHARD_NAME.search(member.name))


def missing(shards: list[Member], exists: Callable[[str], bool]) -> list[str]:
    """A message for each numbered set with gaps. A shard that `exists` was left out on purpose."""
    sets = defaultdict(set)
    for shard in shards:
        if match := _NUMBERED.fullmatch(shard.name):
            sets[match[1], len(match[4]), match[3], int(match[4])].add(match[2])
    problems = []
    for (prefix, digits, suffix, total), written in sets.items():
        numbers = set(map(int, written))
        first = 1 if total in numbers and 0 not in numbers else 0
        width = min(map(len, written), default=digits)
        gaps = (n for n in range(first, first + total) if n not in numbers)
        if absent := [name for n in gaps if not exists(name := f"{prefix}{n:0{width}}{suffix}")]:
            problems.append(
                f"Missing {len(absent):,} of {total:,} shards: {some(absent)}. "
                "Copy or write them again."
            )
    return problems


def splits(shards: list[Member]) -> dict[str, str]:
    """Each shard's split, by the last word of its path that names one; `train` if none does."""
    words = split_names.SPLIT_WORDS | {"eval": "eval", "dev": "validation"}
    found = {shard.name: split_names.of_path(shard.name, words) for shard in shards}
    eval_means = "test" if "validation" in found.values() else "validation"
    return {name: eval_means if split == "eval" else split for name, split in found.items()}


def refuse(problem: str) -> NoReturn:
    raise UserError(problem)


def examples(
    shards: list[Member], report: Callable[[str], None] = refuse
) -> Iterator[tuple[Member, int, tfrecord.Features]]:
    """(shard, record number from 1, features). Damage is `report`ed, and ends its shard."""
    with messages.progress(
        "Reading records", sum(shard.size for shard in shards), "bytes"
    ) as advance:
        for shard in shards:
            good = 0
            try:
                with shard.open() as file:
                    for payload in tfrecord.payloads(file):
                        yield shard, good + 1, tfrecord.parse(payload)
                        good += 1
                if not good:
                    report(f"{shard.name} is empty: it holds no records. Was its writer closed?")
            except (tfrecord.DamageError, *READ_ERRORS) as error:
                report(
                    f"{shard.name}: record {good + 1} {error}; {good} records before it are good. "
                    "Copy or write the file again."
                )
            advance(shard.size)
