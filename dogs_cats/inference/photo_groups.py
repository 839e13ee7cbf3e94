"""The groups of new photos, for a run that gives one answer for each group.

They come from a table's column, or from the paths, read as the run read those of its own source.
"""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dogs_cats.base import decoding, messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Data, Rule
from dogs_cats.data.names import plain
from dogs_cats.inference.inputs import Inputs, Photo
from dogs_cats.runs.folder import RunFolder
from dogs_cats.sources import grouping, subjects
from dogs_cats.sources.examples import Example
from dogs_cats.sources.files.archives import Member
from dogs_cats.sources.layouts import naming, patterns
from dogs_cats.sources.layouts.source import Source
from dogs_cats.sources.layouts.survey import survey
from dogs_cats.sources.tables import headings
from dogs_cats.sources.tables.table import plain_value

Groups = list[str]
"""One for each photo; empty for a photo that has none."""


@dataclass(frozen=True)
class GroupRules:
    """Where a run found the groups of its own source."""

    data: Data
    rules: tuple[Rule, ...]

    @classmethod
    def of(cls, run: RunFolder) -> "GroupRules":
        data, detected = run.read_config().data, (run.marker() or {}).get("layout") or ()
        return cls(data, (*(data.layout or ()), *map(Rule.model_validate, detected)))

    @property
    def columns(self) -> list[str]:
        stated = [self.data.group_column, *(rule.group_column for rule in self.rules)]
        return list(dict.fromkeys(c for c in stated if c and c != grouping.NO_GROUPS))

    def in_paths(self, paths: Sequence[str]) -> Groups:
        """By the layout's `{group}`, else by `data.group_pattern`, else by the run's subjects."""
        groups = [""] * len(paths)
        for found in self._readings_of(paths):
            groups = [earlier or later for earlier, later in zip(groups, found, strict=True)]
        return groups

    def _readings_of(self, paths: Sequence[str]) -> Iterator[Groups]:
        layouts = [rule.files for rule in self.rules if rule.files and "{group}" in rule.files]
        for layout in layouts:
            yield _by_layout(layout, paths)
        if self.data.group_pattern:
            yield _by_pattern(self.data.group_pattern, paths)
        elif known := [rule.subjects for rule in self.rules if rule.subjects]:
            examples = [Example(path, "test", None, 0, bytes) for path in paths]
            found = subjects.named_by(known, examples, self.data)
            yield [found.get(path, "") for path in paths]


def of_photos(found: Inputs, run: RunFolder) -> tuple[list[Photo], Groups]:
    """The photos, each once, and their groups. Raises UserError if any photo has no group."""
    photos = [photo for photo in found.photos if photo.file not in found.tables]
    if not photos:
        raise UserError(f"Found no images beside {some([each.name for each in found.tables])}.")
    group_rules = GroupRules.of(run)
    origin, groups = next(
        (each for each in _candidates(photos, found, group_rules) if any(each[1])), ("", [])
    )
    remedy = _remedy(group_rules)
    if not origin:
        raise UserError(
            f"{run} gives one answer for each group of photos (data.answer_per=group), but nothing "
            f"says which group {photos[0].file.name} is in. {remedy}"
        )
    pairs = list(zip(photos, one_spelling(groups), strict=True))
    if alone := [p.file.name for p, group in pairs if p.file.address and not group]:
        raise UserError(
            f"The groups come from {origin}, where {len(alone):,} of the {len(photos):,} photos have "
            f"none: {some(alone, 3)}. {remedy}"
        )
    decoding.require(groups, "The group")
    if stray := [p.file.name for p, group in pairs if not group]:  # such as a row of totals
        messages.warn(f"Skipped {some(stray)}: no such file, and no group.")
    # A photo that is listed twice must not count twice.
    distinct = {(p.file.address or p.file.name, group): p for p, group in pairs if group}
    groups = [group for _, group in distinct]
    messages.say(f"Groups, from {origin}: {len(set(groups)):,}, of {len(groups):,} photos.")
    return list(distinct.values()), groups


def one_spelling(groups: Groups) -> Groups:
    """`Pat 007` and `pat 7` are one group, which is spelled as it first was."""
    first: dict[str, str] = {}
    return [first.setdefault(plain(group), group) for group in groups]


def _remedy(group_rules: GroupRules) -> str:
    remedy = "Give a table with the columns `file` and `group`, filled in for every photo"
    if pattern := group_rules.data.group_pattern:
        remedy += f", or name the files to fit the run's data.group_pattern, {pattern}"
    return f"{remedy}. In Python, pass `groups`."


def _candidates(
    photos: list[Photo], found: Inputs, group_rules: GroupRules
) -> Iterator[tuple[str, Groups]]:
    """Where the groups could come from, the most explicit first."""
    paths = [photo.file.address or photo.file.name for photo in photos]
    given = _columns_naming(paths, found.tables, group_rules)
    for heading in dict.fromkeys(heading for photo in photos for heading in photo.cells):
        given[heading] = [plain_value(photo.cells.get(heading, "")) for photo in photos]
    yield from _headed([*group_rules.columns, "group"], given)
    yield "the paths", group_rules.in_paths(paths)
    yield from _likely(given, group_rules)
    inside = _columns_naming(paths, found.others, group_rules)
    yield from _headed([*group_rules.columns, "group"], inside)
    yield from _likely(inside, group_rules)


def _headed(wanted: list[str], columns: dict[str, Groups]) -> Iterator[tuple[str, Groups]]:
    names = list(columns)
    for heading in wanted:
        if (place := headings.position(names, heading)) is not None:
            yield f"the column {names[place]}", columns[names[place]]


def _likely(columns: dict[str, Groups], group_rules: GroupRules) -> Iterator[tuple[str, Groups]]:
    """As in training, the column that joins most photos. None stands in for one that was named."""
    if not group_rules.columns:
        names = [heading for heading in columns if headings.GROUP.fullmatch(heading)]
        for heading in sorted(names, key=lambda each: -_joined(columns[each])):
            yield f"the column {heading}", columns[heading]


def _joined(groups: Groups) -> int:
    filled = list(filter(None, groups))
    return len(filled) - len(set(filled))


def _columns_naming(
    paths: list[str], files: list[Member], group_rules: GroupRules
) -> dict[str, Groups]:
    """The columns that could hold groups, in those `files` whose rows name the photos."""
    if not files:
        return {}
    tables = [replace(file, name=file.address.lstrip("/")) for file in files]
    source = Source(_stand_ins(paths), tables, group_rules.data.encoding)
    columns: dict[str, dict[str, str]] = {}
    for table in survey(source).tables:
        wanted = {headings.position(table.heading, each) for each in group_rules.columns}
        for column, heading in enumerate(table.heading):
            if column not in wanted and not headings.GROUP.fullmatch(heading):
                continue
            own = columns.setdefault(heading, {})
            for row, names in zip(table.rows, table.matches, strict=True):
                if len(names) == 1 and (group := plain_value(row.cells[column])):
                    earlier = own.setdefault(source.images[names[0]].address, group)
                    if plain(earlier) != plain(group):
                        raise UserError(
                            f"{table.name}, line {row.line}: {names[0]} has the {heading} {group} "
                            f"here, but {earlier} before. Correct one of them."
                        )
    return {heading: [own.get(path, "") for path in paths] for heading, own in columns.items()}


def _stand_ins(paths: Sequence[str]) -> list[Member]:
    """Files with those paths as their addresses. Their sizes differ, so none passes for a copy."""
    distinct = enumerate(dict.fromkeys(paths))
    return [Member(path.lstrip("/"), size, io.BytesIO, path) for size, path in distinct]


def _by_layout(layout: str, paths: Sequence[str]) -> Groups:
    """New photos lack the folders of splits and classes, so those before the group may be missing."""
    source = Source(_stand_ins(paths), [], None)
    ending = layout[layout.rfind("/", 0, layout.index("{group}")) + 1 :]
    found = {source.images[n].address: match for n, match in source.matching(layout).items()}
    if not found and "**" not in ending:
        fits = patterns.compiled(f"**/{ending}").fullmatch
        found = {path: match for path in paths if (match := fits(path))}
    return [found[path]["group"] if path in found else "" for path in paths]


def _by_pattern(pattern: str, paths: Sequence[str]) -> Groups:
    """A pattern for paths sees as few of the folders around the photos as it needs."""
    named, wrappers = naming.named(_stand_ins(paths))
    names = {member.address: name for name, member in named.items()}
    for start in range(len(wrappers), -1, -1):
        searched = ["/".join([*wrappers[start:], names[path]]) for path in paths]
        if not subjects.is_for_paths(pattern):
            searched = [name.rpartition("/")[2] for name in searched]
        groups = [grouping.captured(pattern, name) for name in searched]
        if any(group not in ("", name) for group, name in zip(groups, searched, strict=True)):
            return groups
    return [""] * len(paths)
