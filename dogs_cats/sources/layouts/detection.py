"""Proposes a layout that accounts for every image and every file, or asks which is right."""

import shlex
from contextlib import suppress
from dataclasses import replace

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import public_url, some
from dogs_cats.config import Data, Rule
from dogs_cats.sources.examples import ExampleTable
from dogs_cats.sources.files.archives import Member
from dogs_cats.sources.layouts import companions, listing, questions, unread
from dogs_cats.sources.layouts.offers import WITHOUT_LABELS
from dogs_cats.sources.layouts.proposal import Proposal
from dogs_cats.sources.layouts.questions import Questions
from dogs_cats.sources.layouts.source import Source
from dogs_cats.sources.layouts.survey import survey
from dogs_cats.sources.tables import headings
from dogs_cats.sources.tables.table import Table


def list_images(pictures: list[Member], others: list[Member], data: Data) -> ExampleTable:
    """The examples that `data.layout` gives. A layout that is absent, or only ignores, is detected."""
    source, layout = Source(pictures, others, data.encoding), data.layout or ()
    ignored = tuple(pattern for rule in layout for pattern in rule.ignore)
    plain_table_advice = (
        "Any source can be given as a plain table. Write one, finish it in a spreadsheet, and train on it:\n"
        f"  dogs-cats inspect {shlex.join(map(public_url, data.sources))} --table FILE.csv"
    )
    try:
        if any(rule.files or rule.table for rule in layout):
            listed = _as_stated(layout, source, ignored, data)
        else:
            listed = _detected(source, ignored, data)
    except UserError as error:
        by_names = [WITHOUT_LABELS] if data.classes and not layout else []
        raise UserError("\n\n".join([str(error).rstrip(), *by_names, plain_table_advice])) from None
    return replace(
        listed, label_advice=f"{listed.label_advice.strip()}\n\n{plain_table_advice}".lstrip()
    )


def _as_stated(
    layout: tuple[Rule, ...], source: Source, ignored: tuple[str, ...], data: Data
) -> ExampleTable:
    listed = listing.of_layout(layout, source, data)
    listed.label_advice = "In data.layout, labels need {label} in `files`, or a `label_column`."
    tables = [table for rule in layout if rule.table for table in source.tables(rule)]
    with suppress(UserError):  # a layout may be stated to pass over a broken table
        tables += survey(source.ignoring(ignored)).tables
    _add_group_columns(listed, tables, data)
    return listed


def _detected(source: Source, ignored: tuple[str, ...], data: Data) -> ExampleTable:
    def propose(asked: Questions) -> ExampleTable:
        ignore = (*ignored, *companions.ignore_patterns(source.ignoring(ignored), asked))
        if not (view := source.ignoring(ignore)).examples:
            raise UserError(f"data.layout: no image is left without {some(ignore)}.")
        proposal = Proposal(view, ignore, data, asked)
        listed = proposal.listing()
        if asked.assumed:
            return listed
        reasons = unread.reasons(listed, view, proposal.found)
        if reasons and (asked.doubts or any(example.label for example in listed.examples)):
            asked.is_open = False  # any offer would pass over what may be the main table
            raise UserError(_about_unread(reasons, ignored))
        listed.label_advice = (
            _about_unread(reasons, ignored) if reasons else proposal.label_advice(listed)
        )
        _add_group_columns(listed, proposal.found.tables, data)
        return listed

    return questions.settle(propose, data)


def _about_unread(reasons: dict[str, str], ignored: tuple[str, ...]) -> str:
    patterns = ",".join(map(repr, (*ignored, *reasons)))
    setting = shlex.quote(f"data.layout.ignore=[{patterns}]".replace("'", '"'))
    remedy = f"If no labels, splits or images are there, add {setting}"
    return "\n".join([*list(reasons.values())[:5], remedy])


def _add_group_columns(listed: ExampleTable, tables: list[Table], data: Data) -> None:
    """Notes the columns with a heading such as `patient_id`, for `grouping` to choose from."""
    labels = [data.label_column, *(rule.get("label_column") for rule in listed.layout)]
    for table in tables:
        taken = {table.file_column, *(table.find(each) for each in labels if isinstance(each, str))}
        for column, heading in enumerate(table.heading):
            if column not in taken and headings.GROUP.fullmatch(heading):
                listed.group_columns.setdefault(heading, {}).update(table.cells(column))
                if table.sheet.path in listed.unused:
                    listed.unused.remove(table.sheet.path)
                    listed.unused_columns += listing.other_columns(table).values()
