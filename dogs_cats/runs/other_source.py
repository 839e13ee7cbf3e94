"""A run's reading, fitted to a source that it is to be scored on or to answer.

What labels mean holds for any source. The run's layout, columns and encoding hold as far as the
source has them. Decisions on single photos are about the run's own source alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import public_url, some
from dogs_cats.config import Data, Reading, Rule
from dogs_cats.config.values import listed
from dogs_cats.data.manifest import Manifest
from dogs_cats.runs import reading
from dogs_cats.sources import contents, grouping, label_sets, renaming, spelling, subjects
from dogs_cats.sources.annotations import exports
from dogs_cats.sources.examples import ExampleTable
from dogs_cats.sources.files import locations
from dogs_cats.sources.files.archives import Explorer
from dogs_cats.sources.layouts.source import Source
from dogs_cats.sources.layouts.survey import survey
from dogs_cats.sources.spool import Spool
from dogs_cats.sources.tables import headings
from dogs_cats.sources.tables.table import Table
from dogs_cats.sources.user_tables import UserTable, label_in
from dogs_cats.tasks.task import Task

Column = str | tuple[str, ...]
_PLAIN_HEADINGS = ("label", "labels", "")  # a table may have no heading


def for_submitting(trained_on: Data, given: Data) -> Data:
    """A submission answers every image, whatever its class or group."""
    data = _with_meaning(trained_on, given).resolved(group_pattern=None, corrections=None)
    if trained_on.answer_per == "group":
        rules = [rule.as_settings() for rule in trained_on.layout or ()]
        column = trained_on.group_column or _column_in(rules, "group_column")
        data = data.resolved(group_pattern=trained_on.group_pattern, group_column=column)
    rename = {name: name for name in data.rename or ()}
    return data.resolved(rename=rename or None, exclude=None)


def for_scoring(
    trained_on: Data,
    given: Data,
    task: Task | None = None,
    detected: Sequence[dict[str, Any]] = (),
) -> Data:
    """`given` names the source. `detected` is the layout that the run found in its own source."""
    if _is_own_source(trained_on, given):
        return _with_meaning(trained_on, given)
    if task and not given.corrections:
        trained_on = trained_on.resolved(rename=_all_renames(trained_on, task) or None)
    data = _with_meaning(trained_on, given)
    try:
        return _fitted(data, trained_on, task, detected)
    except UserError:
        if not trained_on.encoding or "encoding" in given.given_keys:
            raise
    # Only after UTF-8, since an encoding such as cp1252 reads any file without complaint.
    return _fitted(data.resolved(encoding=trained_on.encoding), trained_on, task, detected)


def _all_renames(trained_on: Data, task: Task) -> dict[str, str | None]:
    """Those of `data.rename`, followed by those that the run's corrections make of whole classes."""
    stated, rows = renaming.stated(trained_on), []
    with suppress(UserError):  # without the table, the old names are reported as unknown classes
        rows = UserTable.named(trained_on, "corrections").entries()
    decided = {label_in(r.was): label_in(r.label) or None for r in rows if r.was and not r.file}
    # A class that the run still has was renamed only after it trained, unless another took its name.
    decided = {o: new for o, new in decided.items() if not task.knows(o) or o in decided.values()}
    return decided | {old: new and decided.get(new, new) for old, new in stated.items()}


def _is_own_source(trained_on: Data, given: Data) -> bool:
    own = set(map(public_url, trained_on.sources))
    return own == {public_url(locations.absolute(source)) for source in given.sources}


def _with_meaning(trained_on: Data, given: Data) -> Data:
    keys = reading.KEYS if _is_own_source(trained_on, given) else Reading.MEANING.keys
    if Manifest.read(Path(given.sources[0]).expanduser()):  # their pixels are decoded
        keys = [key for key in keys if key not in ("record_schema", "pixel_range")]
    data = reading.completed(given, trained_on, keys)
    if given.rename:  # the source may have names of its own, besides those that the run changes
        return data.resolved(rename=(trained_on.rename or {}) | given.rename)
    return data


@dataclass(frozen=True)
class _Opened:
    """A source whose readings can be tried without converting it."""

    found: contents.Contents
    spool: Spool

    def tables(self, data: Data) -> list[Table]:
        images = self.found.images
        with suppress(UserError):  # reading the source reports a broken table, if that matters
            others = exports.recognised(images, self.found.others, data)
            return survey(Source(images, others, data.encoding)).tables
        return []

    def examples(self, data: Data) -> ExampleTable:
        with suppress(renaming.UnlistedClassesError):
            return contents.listing(self.found, data, self.spool)
        return contents.listing(self.found, data.resolved(classes=None), self.spool)


@contextmanager
def _opened(paths: list[Path], data: Data) -> Iterator[_Opened]:
    with (
        Explorer() as explorer,
        TemporaryDirectory() as folder,
        closing(Spool(Path(folder))) as spool,
    ):
        yield _Opened(contents.find(paths, data, explorer), spool)


def _fitted(
    data: Data, trained_on: Data, task: Task | None, detected: Sequence[dict[str, Any]]
) -> Data:
    with _opened(locations.locate(data), data) as source:
        if source.found.parquet_files:
            return reading.completed(data, trained_on, ["label_column"])
        if source.found.shards or not source.found.images:
            return data
        if with_layout := _with_own_layout(source, data, trained_on, task):
            data = with_layout
        else:
            data = _with_own_columns(source, data, trained_on, detected)
        examples = source.examples(data)
    data = _with_own_subjects(data, trained_on, examples, detected)
    has_lists = label_sets.any_sets(example.label for example in examples.examples)
    if task and task.multi_label and not has_lists and not data.label_separator:
        # Stating a separator says that a blank cell is an image with no label.
        return data.resolved(label_separator=examples.label_separator or "|")
    return data


def _with_own_subjects(
    data: Data, trained_on: Data, table: ExampleTable, detected: Sequence[dict[str, Any]]
) -> Data:
    """The run's subjects are known again even where each has one image, and so none recurs."""
    if trained_on.group_column == grouping.NO_GROUPS and "group_column" not in data.given_keys:
        return data.resolved(group_column=grouping.NO_GROUPS)
    patterns = [rule["subjects"] for rule in detected if "subjects" in rule]
    rules = [Rule(subjects=p) for p in patterns if subjects.are_shown(p, table.examples, data)]
    return data.resolved(layout=(*(data.layout or ()), *rules)) if rules else data


def _with_own_layout(
    source: _Opened, data: Data, trained_on: Data, task: Task | None
) -> Data | None:
    """None unless the run's layout labels most of the source, with classes that the run has."""
    if not trained_on.layout or "layout" in data.given_keys:
        return None
    if not any(rule.files or rule.table for rule in trained_on.layout):
        return None
    data = reading.completed(data, trained_on, ["layout", "label_column", "group_column"])
    try:
        found = source.examples(data)
    except UserError:
        return None
    labelled = sum(example.label is not None for example in found.examples)
    names = found.classes() or found.labels()  # numbers are no classes
    is_known = not task or any(task.knows(spelling.as_in(task.classes, n)) for n in names)
    return data if is_known and labelled > len(source.found.images) / 2 else None


def _with_own_columns(
    source: _Opened, data: Data, trained_on: Data, detected: Sequence[dict[str, Any]]
) -> Data:
    rules = [rule.as_settings() for rule in trained_on.layout or ()]
    stated = trained_on.label_column or _column_in(rules, "label_column")
    label = stated or _telling_heading(detected)
    group = trained_on.group_column or _column_in(rules, "group_column")
    if data.layout or not (group or label):
        return data
    tables = source.tables(data)
    has_group = group and (group == grouping.NO_GROUPS or any(t.has(group) for t in tables))
    if has_group and "group_column" not in data.given_keys:
        data = data.resolved(group_column=group)
    if not label or "label_column" in data.given_keys:
        return data
    if present := tuple(name for name in listed(label) if any(table.has(name) for table in tables)):
        return data.resolved(label_column=label if isinstance(label, str) else present)
    if stated:
        _require_plain_labels(source.examples(data), tables, trained_on, stated)
    return data


def _telling_heading(detected: Sequence[dict[str, Any]]) -> str | None:
    """That of the one column in which the run found its labels, such as `diagnosis`."""
    column = _column_in([rule for rule in detected if "label_pattern" not in rule], "label_column")
    if not isinstance(column, str) or column.isdecimal() or column.casefold() in _PLAIN_HEADINGS:
        return None
    return column


def _column_in(rules: Sequence[dict[str, Any]], key: str) -> Column | None:
    column = next((rule[key] for rule in rules if rule.get(key)), None)
    return tuple(column) if isinstance(column, list) else column


def _require_plain_labels(
    examples: ExampleTable, tables: list[Table], trained_on: Data, wanted: Column
) -> None:
    """For a source without the run's column: no other column may stand in for it by a guess."""
    if not (used := _column_in(examples.layout, "label_column")):
        return
    columns = {name for table in tables if table.has(used) for name in _other_headings(table)}
    is_plain = len(columns) == 1 and columns <= set(_PLAIN_HEADINGS)
    was_passed_over = is_plain and not str(used).isdecimal() and _has_column(trained_on, used)
    if is_plain and not was_passed_over:
        messages.say(f"The source has no column {some(listed(wanted))}, so its labels are read.")
        return
    remedy = reading.as_words(Data().resolved(label_column=used), ["label_column"])
    raise UserError(
        f"The run learned the column {some(listed(wanted))}, which this source lacks. Its columns "
        f"are {some(sorted(columns), 12)}. Name the one that means the same, as in {remedy}."
    )


def _other_headings(table: Table) -> list[str]:
    """Of the columns that could hold labels."""
    return [
        heading.casefold()
        for column, heading in enumerate(table.heading)
        if column != table.file_column
        and heading.casefold() not in ("split", "group")
        and not headings.GROUP.fullmatch(heading)
    ]


def _has_column(trained_on: Data, column: Column) -> bool:
    """Whether the run's own source has it, as far as that is on this machine."""
    with suppress(UserError):
        paths = [path for source in trained_on.sources for path in locations.matching(source)]
        with _opened(paths, trained_on) as source:
            return any(table.has(column) for table in source.tables(trained_on))
    return False
