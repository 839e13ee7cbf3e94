"""`dogs-cats predict`: files, folders, archives and tables, to a table as they stream past."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from rich.cells import cell_len

from dogs_cats.base import messages, tables
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.inference import inputs, photo_groups
from dogs_cats.inference.inputs import Photo
from dogs_cats.inference.map_folder import MapFolder
from dogs_cats.inference.sorting import Sorter
from dogs_cats.inference.trained import Answer, TrainedRun, of_groups, predict_each
from dogs_cats.sources.files.archives import Explorer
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
        found = inputs.find(paths, explorer, encoding, options.sort_into)
        if not (photos := found.photos):
            raise UserError(f"Found no images in {some(paths)}.")
        first, groups = "file", None
        if run.answer_per == "group":
            first, (photos, groups) = "group", photo_groups.of_photos(found, run._folders[0])
        maps = None
        if options.explain:
            members = [photo.file for photo in photos]
            maps = MapFolder(
                options.explain, run, members, options.explain_class, options.sort_into
            )
        if options.familiarity:
            run._require_familiarity(with_shares=True)
        on_terminal = not isinstance(out, Path) and out.isatty()
        answers = _answers(run, photos, groups, options, show_bar=not on_terminal)
        answers = itertools.chain([next(answers)], answers)  # any refusal comes before the heading
        extra = []
        if options.familiarity:
            extra.append("familiarity")
        if options.abstain:
            extra.append("abstained")
        task = run._loaded.predictor.task
        if shared := sorted({first, "label", *extra}.intersection(task.columns)):
            messages.warn(f"Two columns are headed {shared[0]}, as a class has that name.")
        heading = [first, "label", *task.columns, *extra]
        rows = (
            [name, *task.row(a.labels, a.probabilities), *(getattr(a, key) for key in extra)]
            for name, a in answers
        )
        if isinstance(out, Path):
            tables.write_file(out, itertools.chain([heading], rows))
        elif on_terminal:
            names = [first, *(groups or (photo.file.name for photo in photos))]
            _write_aligned(out, heading, rows, task, max(map(cell_len, names)))
        else:
            tables.write(out, itertools.chain([heading], rows))
        if maps:
            maps.save()


def _photo_results(
    run: TrainedRun, photos: list[Photo], options: Options, show_bar: bool
) -> Iterator[tuple[str, Answer | str]]:
    """As `predict_each`. It ends in UserError if most of the photos are unreadable."""
    readers, readable = ((photo.file.name, photo.read) for photo in photos), 0
    bar = messages.progress("Predicting", len(photos)) if show_bar else nullcontext(lambda _: None)
    with bar as advance:
        for name, result in predict_each(run, readers, options.abstain, options.precision):
            advance(1)
            if not isinstance(result, str):
                readable += 1
            yield name, result
    if readable < len(photos) / 2:
        raise UserError(
            f"Only {readable:,} of the {len(photos):,} files could be read as images. Mend "
            "or convert the others, or give the readable ones alone."
        )


def _rows(
    run: TrainedRun, photos: list[Photo], groups: list[str] | None, options: Options, show_bar: bool
) -> Iterator[tuple[str, Answer | str, list[Photo]]]:
    """For each photo or each group: its name, its answer or why it has none, and its photos."""
    results = _photo_results(run, photos, options, show_bar)
    if groups is None:
        for photo, (name, result) in zip(photos, results, strict=True):
            yield name, result, [photo]
        return
    every, readable = list(results), defaultdict(list)
    for photo, group, (_, result) in zip(photos, groups, every, strict=True):
        if not isinstance(result, str):
            readable[group].append(photo)
    for group, result in of_groups(run, every, groups, options.abstain, options.precision):
        yield group, result, readable[group]


def _answers(
    run: TrainedRun, photos: list[Photo], groups: list[str] | None, options: Options, show_bar: bool
) -> Iterator[tuple[str, Answer]]:
    sorter = Sorter(options.sort_into, run.classes) if options.sort_into else None
    reasons: Counter[str] = Counter()
    for name, result, own in _rows(run, photos, groups, options, show_bar):
        if isinstance(result, str):
            messages.warn(f"Skipped {name}: {result}.")
            continue
        reason = "unfamiliar" if result.unfamiliar else result.abstained
        reasons[reason] += 1
        if sorter:
            categories = list(map(run._loaded.predictor.task.category, result.labels))
            for photo in own:
                sorter.add(photo.file.name, photo.read(), categories, reason, result.group)
        yield name, result
    if options.abstain:
        messages.say(
            f"Answered {reasons['']:,}; unsure of {reasons['unsure']:,}; "
            f"{reasons['unfamiliar']:,} unfamiliar."
        )
    elif reasons["unfamiliar"] and groups:
        messages.say(
            f"Unfamiliar: {reasons['unfamiliar']:,} of {reasons.total():,} groups. Half of their "
            "photos or more are unlike any that the model learned from. --abstain says which."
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
    widths = [name_width, max(least, sum(longest) + len(longest) - 1)]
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
