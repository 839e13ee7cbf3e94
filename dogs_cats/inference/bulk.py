"""`dogs-cats predict`: files, folders and archives, to a table as they stream past."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TextIO

from rich.cells import cell_len

from dogs_cats.base import messages, tables
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key, some
from dogs_cats.data import images
from dogs_cats.inference.trained import TrainedRun, predict_each
from dogs_cats.ingest import contents
from dogs_cats.ingest.sources import archives, locations
from dogs_cats.ingest.sources.archives import Explorer, Member

_MOST_COLUMNS_ON_A_TERMINAL = 6


def predict(run: TrainedRun, paths: Sequence[str], out: Path | TextIO) -> None:
    """Writes CSV to `out`, or an aligned table if that is a terminal."""
    with Explorer() as explorer:
        members = [member for path in paths for member in _images(path, explorer)]
        if not members:
            raise UserError(f"Found no images in {some(paths)}.")
        on_terminal = not isinstance(out, Path) and out.isatty()
        rows = _rows(run, members, show_bar=not on_terminal)
        heading = ["file", "label", *run.classes]
        if isinstance(out, Path):
            tables.write_file(out, itertools.chain([heading], rows))
        elif on_terminal:
            _write_table(out, rows, run.classes, max(cell_len(member.name) for member in members))
        else:
            tables.write(out, itertools.chain([heading], rows))


def _images(text: str, explorer: Explorer) -> list[Member]:
    """Named as the user would type them."""
    given = Path(text).expanduser()
    if given.is_file() and not archives.is_archive(given.name):
        return [archives.file_member(given, text)]
    if not given.exists():
        return [
            member for path in locations.matching(text) for member in _images(str(path), explorer)
        ]
    found = sorted(
        filter(contents.is_image, explorer.members(given)), key=lambda m: natural_key(m.name)
    )
    return [Member(str(Path(text) / member.name), member.size, member.open) for member in found]


def _rows(run: TrainedRun, members: list[Member], show_bar: bool) -> Iterator[list[object]]:
    readers = ((m.name, partial(images.read_limited, m.size, m.read)) for m in members)
    labelled = 0
    bar = messages.progress("Predicting", len(members)) if show_bar else nullcontext(lambda _: None)
    with bar as advance:
        for name, result in predict_each(run, readers):
            advance(1)
            if isinstance(result, str):
                messages.warn(f"Skipped {name}: {result}.")
            else:
                labelled += 1
                yield [name, run.classes[result.argmax()], *result.tolist()]
    if not labelled:
        raise UserError("None of the files is a readable image.")


def _write_table(
    out: TextIO, rows: Iterator[list], classes: Sequence[str], name_width: int
) -> None:
    few = len(classes) <= _MOST_COLUMNS_ON_A_TERMINAL
    columns = list(classes) if few else ["probability"]
    widths = [max(4, name_width), max(5, *map(cell_len, classes))]
    widths += [max(5, cell_len(column)) for column in columns]
    out.write(tables.padded(["file", "label", *columns], widths) + "\n")
    for name, label, *probabilities in rows:
        shown = probabilities if few else [max(probabilities)]
        out.write(tables.padded([name, label, *(f"{p:.3f}" for p in shown)], widths) + "\n")
