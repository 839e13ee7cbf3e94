"""`held_out.csv`: the answers that a run's scores rest on, for the user's own analysis."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dogs_cats.base import messages, tables
from dogs_cats.base.tables import HELD_OUT_HEADING
from dogs_cats.data.records import Records
from dogs_cats.evaluation import selecting
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.training import head_phase, results
from dogs_cats.training.heads import fitting
from dogs_cats.training.job import Request
from dogs_cats.training.results import Outcome

_SPLITS_HELD_OUT_WHOLE = ("validation", "test")


def write(request: Request, outcome: Outcome | None) -> Path:
    """A row for each answer that is fair to score. A run from names alone has no `outcome`."""
    columns = request.records.task.columns
    if shared := sorted(set(HELD_OUT_HEADING).intersection(columns)):
        messages.warn(
            f"Two columns of held_out.csv are headed {shared[0]}, as a class has that name."
        )
    rows = _rows(request, outcome) if outcome else ()
    tables.write_file(request.run.held_out_table, [(*HELD_OUT_HEADING, *columns), *rows])
    return request.run.held_out_table


def _rows(request: Request, outcome: Outcome) -> Iterator[list[object]]:
    for key, part in results.scored(request, outcome).items():
        if not part.predictions:
            continue
        folds: Mapping[str, object]
        if key in _SPLITS_HELD_OUT_WHOLE:
            split, folds = key, dict.fromkeys(part.predictions.names.tolist(), key)
        else:
            split, folds = "train", _fold_numbers(request, outcome)
        groups = _group_names(request.records, split)
        for name, *cells in sorted(_answers(part), key=lambda row: row[0]):
            yield [name, groups[name], folds[name], *cells]


def _answers(part: Scored) -> Iterator[list[Any]]:
    """File, truth and answer. As in the scores, no image helps to set its own thresholds."""
    task, own = part.task, part.predictions
    answers = selecting.answers_to_score(task, own.probabilities, own.labels, own.groups)
    for n, name in enumerate(own.names.tolist()):
        truth = "|".join(task.names(own.labels[n]))
        yield [name, truth, *task.row(task.names(answers[n]), own.probabilities[n])]


def _group_names(records: Records, split: str) -> dict[str, str]:
    """By file: the source's own name for its group, or else a name that its copies share."""
    rows = zip(records.splits[split].rows, records.groups(split), strict=True)
    return {row.name: row.group or found for row, found in rows}


def _fold_numbers(request: Request, outcome: Outcome) -> dict[str, int]:
    """By file: the fold that was held out when that training image was predicted."""
    if request.fold_numbers:
        saved = (HeldOut.load(fold.held_out) for fold in request.run.folds)
        return {
            name: number
            for number, own in enumerate(saved)
            for name in own.names[own.is_validation].tolist()
        }
    config, records = request.config, request.records
    phase = head_phase.as_head_phase(config.phases[outcome.training["best"]["phase"]])
    folds = fitting.head_folds(records, phase.folds, config.seed)
    return dict(zip(records.splits["train"].names, folds.numbers.tolist(), strict=True))
