"""Seeded, stratified choices of images: the validation split, and folds."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence


def shuffle_key(seed: int, purpose: str, name: str) -> bytes:
    """Sorting by this shuffles, the same on every machine and with every library version."""
    return hashlib.blake2b(f"{seed} {purpose} {name}".encode(), digest_size=8).digest()


def _shuffled_groups(
    names: Sequence[str], groups: Sequence[Hashable], seed: int, purpose: str
) -> list[list[int]]:
    """The indices of each group."""
    members = defaultdict(list)
    for index in sorted(range(len(names)), key=names.__getitem__):
        members[groups[index]].append(index)
    return sorted(members.values(), key=lambda group: shuffle_key(seed, purpose, names[group[0]]))


def _by_class(
    groups: list[list[int]], labels: Sequence[Hashable]
) -> dict[Hashable, list[list[int]]]:
    """The groups that have each class. A patient may have several."""
    by_class = defaultdict(list)
    for group in groups:
        for label in dict.fromkeys(labels[index] for index in group):
            by_class[label].append(group)
    return by_class


def validation(
    names: Sequence[str],
    labels: Sequence[Hashable],
    groups: Sequence[Hashable],
    fraction: float,
    seed: int,
) -> set[int]:
    """The indices to hold out: whole groups, and never a class's last two photos if avoidable."""
    if not fraction:
        return set()
    sizes = Counter(labels)
    wanted = {label: max(1, round(fraction * size)) for label, size in sizes.items()}
    by_class = _by_class(_shuffled_groups(names, groups, seed, "validation"), labels)
    chosen: set[int] = set()
    taken: Counter[Hashable] = Counter()

    def take(group: list[int], limits: Mapping[Hashable, int] = sizes) -> bool:
        """Holds a group out, unless that passes a class's limit or takes its last images."""
        own = Counter(labels[index] for index in group)
        if group[0] in chosen or any(
            taken[label] + count > min(limits[label], sizes[label] - 1)
            for label, count in own.items()
        ):
            return False
        taken.update(own)
        chosen.update(group)
        return True

    for label in sorted(by_class, key=lambda label: len(by_class[label])):  # the rarest first
        candidates = by_class[label][2:]
        for group in candidates:
            take(group, wanted)
        for group in [] if taken[label] else sorted(candidates, key=len):  # none fits: the smallest
            if take(group):
                break
    largest = max(by_class.values(), key=len, default=[])
    if not chosen and len(largest) > 1:
        take(largest[1])
    return chosen


def folds(
    names: Sequence[str],
    labels: Sequence[Hashable],
    groups: Sequence[Hashable],
    count: int,
    seed: int,
) -> list[int]:
    """Each image's fold, of `count`. A group is dealt out with the rarest of its classes."""
    shuffled = _shuffled_groups(names, groups, seed, "folds")
    by_class = _by_class(shuffled, labels)
    by_rarest = defaultdict(list)
    ranks = {label: (len(own), place) for place, (label, own) in enumerate(by_class.items())}
    for group in shuffled:
        by_rarest[min(ranks[labels[index]] for index in group)].append(group)
    fold_of = [0] * len(names)
    dealt = (group for candidates in by_rarest.values() for group in candidates)
    for turn, group in enumerate(dealt):
        for index in group:
            fold_of[index] = turn % count
    return fold_of


def spread_rows(
    digests: Sequence[bytes], labels: Sequence[Hashable], count: int, each_class: int
) -> list[int]:
    """`count` rows at random, and more where a class would have fewer than `each_class`.

    The images' digests give the random order. So the rows picked from a part of a sample are mostly
    those picked from all of it, and their features are computed once.
    """
    seen: Counter[Hashable] = Counter()
    rows = []
    for place, row in enumerate(sorted(range(len(digests)), key=digests.__getitem__)):
        seen[labels[row]] += 1
        if place < count or seen[labels[row]] <= each_class:
            rows.append(row)
    return sorted(rows)
