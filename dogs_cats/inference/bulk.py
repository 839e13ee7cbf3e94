"""`dogs-cats predict`: files, folders and archives, to a table as they stream past."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from rich.cells import cell_len

from dogs_cats.base import messages, tables
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.data import images
from dogs_cats.inference import inputs
from dogs_cats.inference.map_folder import MapFolder
from dogs_cats.inference.sorting import Sorter
from dogs_cats.inference.trained import Answer, TrainedRun, predict_each
from dogs_cats.sources.files.archives import Explorer, Member
from dogs_cats.tasks.task import Task

_MOST_COLUMNS_ON_A_TERMINAL = 6


@dataclass(frozen=True)
class Options:
    abstain: bool = False
    precision: float | None = None
    sort_into: Path | None = None
    familiarity: bool = False
    explain: Path | None = None
    explain_class: str | None = None


def predict(run: TrainedRun, paths: Sequence[str], out: Path | TextIO, options: Options) -> None:
    """Writes CSV to `out`, or an aligned table if that is a terminal."""
    encoding = run._encoding
    with Explorer() as explorer:
        photos = inputs.find(paths, explorer, encoding, options.sort_into).photos
        members = [photo.file for photo in photos]
        if not members:
            raise UserError(f"Found no images in {some(paths)}.")
        maps = None
        if options.explain:
            maps = MapFolder(
                options.explain, run, members, options.explain_class, options.sort_into
            )
        if options.familiarity:
            run._require_familiarity(with_shares=True)
        on_terminal = not isinstance(out, Path) and out.isatty()
        answers = _answers(run, members, options, show_bar=not on_terminal)
        answers = itertools.chain([next(answers)], answers)  # any refusal comes before the heading
        extra = ["familiarity"] * options.familiarity + ["abstained"] * options.abstain
        task = run._loaded.predictor.task
        if shared := sorted({"file", "label", *extra}.intersection(task.columns)):
            messages.warn(f"Two columns are headed {shared[0]}, as a class has that name.")
        heading = ["file", "label", *task.columns, *extra]
        rows = (
            [name, *task.row(a.labels, a.probabilities), *(getattr(a, key) for key in extra)]
            for name, a in answers
        )
        if isinstance(out, Path):
            tables.write_file(out, itertools.chain([heading], rows))
        elif on_terminal:
            _write_aligned(out, heading, rows, task, max(cell_len(m.name) for m in members))
        else:
            tables.write(out, itertools.chain([heading], rows))
        if maps:
            maps.save()


def _answers(
    run: TrainedRun, members: list[Member], options: Options, show_bar: bool
) -> Iterator[tuple[str, Answer]]:
    sorter = Sorter(options.sort_into, run.classes) if options.sort_into else None
    readers = ((m.name, partial(images.read_limited, m.size, m.read)) for m in members)
    results = predict_each(run, readers, options.abstain, options.precision)
    reasons: Counter[str] = Counter()
    bar = messages.progress("Predicting", len(members)) if show_bar else nullcontext(lambda _: None)
    with bar as advance:
        for member, (name, result) in zip(members, results, strict=True):
            advance(1)
            if isinstance(result, str):
                messages.warn(f"Skipped {name}: {result}.")
                continue
            reason = "unfamiliar" if result.unfamiliar else result.abstained
            reasons[reason] += 1
            if sorter:
                categories = list(map(run._loaded.predictor.task.category, result.labels))
                sorter.add(name, member.read(), categories, reason)
            yield name, result
    if reasons.total() < len(members) / 2:
        raise UserError(
            f"Only {reasons.total():,} of the {len(members):,} files could be read as images. Mend "
            "or convert the others, or give the readable ones alone."
        )
    if options.abstain:
        messages.say(
            f"Answered {reasons['']:,}; unsure of {reasons['unsure']:,}; "
            f"{reasons['unfamiliar']:,} unfamiliar."
        )
    elif reasons["unfamiliar"]:
        messages.say(
            f"Unfamiliar: {reasons['unfamiliar']:,} of {reasons.total():,}, unlike any image that "
            "the model learned from. About 2 in 100 ordinary images are counted too. --abstain "
            "says which."
        )
    if sorter:
        messages.say(
            f"Made {sorter.new_copies:,} new copies in {sorter.folder}; earlier ones stay."
        )


def _write_aligned(
    out: TextIO, heading: list[str], rows: Iterator[list[Any]], task: Task, name_width: int
) -> None:
    """Of many classes, only the highest probability is shown."""
    figures = slice(2, 2 + len(task.columns))
    few = len(task.columns) <= _MOST_COLUMNS_ON_A_TERMINAL
    heading[figures] = task.columns if few else ["probability"]
    longest = sorted(map(cell_len, task.classes))[-3 if task.multi_label else -1 :]
    least = 5 if task.has_confidence else 10
    widths = [max(4, name_width), max(least, sum(longest) + len(longest) - 1)]
    widths += [max(least, cell_len(column)) for column in heading[2:]]
    out.write(tables.padded(heading, widths) + "\n")
    for row in rows:
        if task.has_confidence:
            row[figures] = [f"{p:.3f}" for p in (row[figures] if few else [max(row[figures])])]
        else:
            row[figures.start - 1 : figures.stop] = map(
                task.shown, row[figures.start - 1 : figures.stop]
            )
        out.write(tables.padded(list(map(str, row)), widths) + "\n")
