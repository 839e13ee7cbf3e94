"""What to try next, from a run's own figures. A step is a finding, and on its last line a command."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dogs_cats.base.command_line import line
from dogs_cats.base.text import some
from dogs_cats.config.architectures import MOBILENET
from dogs_cats.data.records import Records
from dogs_cats.evaluation import evidence, selecting
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.summary import Summary
from dogs_cats.report import too_short
from dogs_cats.report.commands import Commands
from dogs_cats.sources.grouping import is_roboflow_copy
from dogs_cats.tasks.pooling import Members
from dogs_cats.tasks.task import Task

_MOST_STEPS = 3
_SURE = 0.9  # a suspect's `probability` from which it is worth a look
_SMALL_CLASS, _POOR_RECALL = 10, 0.8
_FEWEST_MISTAKES, _LOSS_LEFT = 10, 0.1  # below either, a better model could gain little
_GAIN_SHARE, _GAIN = 0.08, 0.02  # in log loss; below either, more photos are not worth fetching


def next_steps(
    commands: Commands, records: Records, held_out: HeldOut, fair: HeldOut, summary: Summary
) -> list[str]:
    """The most pressing first. `fair` is the part of `held_out` that is fair to score.

    The mistakes of a guessing, unfinished or briefly trained model teach nothing.
    """
    if not summary["finished"]:
        unlimited = commands.train_again("max_train_steps=null", "max_train_minutes=null")
        return [f"Let the training finish:\n{unlimited}"]
    matrix = records.task.confusion(fair.probabilities, fair.labels)
    steps = [_small_classes(commands, records, matrix), _answer_per_group(commands, records)]
    if longer := too_short.advice(commands, summary):
        steps = [longer, *steps, _pretrained_weights(commands)]
    elif summary["beats_prior"]:
        steps += [
            _disagreements(commands, records, held_out, in_browser=matrix is not None),
            None if matrix is None else _neglected_class(commands, records, matrix),
            _better_model(commands, records.task, fair),
        ]
        if summary["cross_validation"]:  # else the curve is of a head that was not kept
            steps.append(_more_photos(commands, summary["learning_curve"], records.task))
    elif summary["headline"]:
        steps.append(_unseen_edges(commands, fair))
        sheet = commands.with_config("inspect", "--sheet", "samples.png")
        steps.append(
            f"It does not clearly beat guessing. Check the labels in samples.png:\n{sheet}"
        )
        steps.append(_pretrained_weights(commands))
    return [step for step in steps if step][:_MOST_STEPS]


def without_labels(commands: Commands) -> list[str]:
    """For a run from its classes' names alone."""
    evaluate = line("evaluate", commands.model_dir, "LABELLED_PHOTOS")
    return [
        "Label a few photos of each class in a browser. It then prints the command that trains on "
        f"them, for a run with a score:\n{commands.review()}",
        f"Or score this run on photos in a folder for each class, in place of the last word:\n{evaluate}",
    ]


def on_doubts(runs: Sequence[str], doubts: Sequence[str]) -> list[str]:
    """One step if there is any doubt: whatever its cause, photos from elsewhere put it to the test."""
    if not doubts:
        return []
    finding = (
        "To settle a doubt about the score, test the run on labelled photos that no model has seen, "
        "from another occasion or camera, and alike in size and light for every label. Give their "
        "folder or table in place of the last word:"
    )
    if evidence.GUESSING in doubts:
        finding = f"The run's own report.html says how it may beat guessing. {finding}"
    return [f"{finding}\n{line('evaluate', *runs, 'LABELLED_PHOTOS')}"]


def try_it(commands: Commands) -> str:
    predict = line("predict", commands.model_dir, "NEW_PHOTOS")
    return f"Try it on a folder of new photos, in place of the last word:\n{predict}"


def _pretrained_weights(commands: Commands) -> str | None:
    if commands.config.model.weights is not None:
        return None
    best = commands.train_preset("best")
    return f"It began with random weights. Start from pretrained ones:\n{best}"


def _unseen_edges(commands: Commands, fair: HeldOut) -> str | None:
    """`auto` and gradient phases find this out by themselves. A head on a named model does not."""
    config, look = commands.config, fair.images["look"]
    is_centre = [not p.eval_views and p.eval_crop_fraction is not None for p in config.phases]
    if config.model.is_auto or not all(is_centre) or (look["height"] == look["width"]).all():
        return None
    settings = (f"phases.{n}.eval_crop_fraction=null" for n in range(len(config.phases)))
    return (
        "It saw only the centre square of each photo. If the edges matter, show it the whole:\n"
        + commands.train_again(*settings, "--restart")
    )


def _answer_per_group(commands: Commands, records: Records) -> str | None:
    labelled, members = records.labelled, Members.of(records.labelled.subjects)
    has_one_label = (labelled.labels == labelled.labels[members.firsts][members.numbers]).all()
    are_copies = all(is_roboflow_copy(row.name) for row in labelled.rows if row.group)
    if records.task.pooling or members.sizes.max() < 2 or not has_one_label or are_copies:
        return None
    return (
        f"Each of the {len(members.firsts):,} groups has one label, and some have several photos. "
        "If you want one answer for each group, pooled from all its photos:\n"
        + commands.train_again("data.answer_per=group", "--restart")
    )


def _recalls(matrix: np.ndarray) -> np.ndarray:
    return matrix.diagonal() / np.maximum(matrix.sum(axis=1), 1)


def _small_classes(commands: Commands, records: Records, matrix: np.ndarray | None) -> str | None:
    counts, recalls = records.class_counts(), 0 if matrix is None else _recalls(matrix)
    small = np.flatnonzero((counts < _SMALL_CLASS) & (recalls < _POOR_RECALL))
    if not len(small):
        return None
    named = (f"{records.classes[n]} ({counts[n]})" for n in sorted(small, key=counts.__getitem__))
    return (
        f"Too few training photos to learn: {some(named)}. Add photos of each, to {_SMALL_CLASS} "
        f"or more, and then:\n{commands.train_on_more()}"
    )


def _disagreements(
    commands: Commands, records: Records, held_out: HeldOut, in_browser: bool
) -> str | None:
    counts = dict(zip(records.classes, records.class_counts(), strict=True))
    sure = [
        row
        for row in held_out.suspects(records.task, records.reviewed)
        if row[3] > _SURE and counts.get(row[1], _SMALL_CLASS) >= _SMALL_CLASS
    ]
    if not sure:
        return None
    file, (label, predicted) = sure[0][0], map(records.task.shown, sure[0][1:3])
    finding = (
        f"Photos on which the model and the label disagree strongly: {len(sure):,}, at the top of "
        f"suspects.csv. {file} is labelled {label}, and the model answers {predicted}. Either may "
        "be wrong. Change only a label that you know to be wrong, and keep the hard photos: "
        "without them the score would be too good."
    )
    if in_browser:
        return f"{finding} Look at them in a browser:\n{commands.review()}"
    # A run takes one table of corrections, so a second would lose what the first one holds.
    new = Path(f"{Path(commands.model_dir).name}-corrections.csv").resolve()
    table = commands.config.data.corrections or new
    again = commands.train_again(f"data.corrections={table}", "--restart")
    return f"{finding} Put a row of file,label for each wrong label in {table}, and then:\n{again}"


def _neglected_class(commands: Commands, records: Records, matrix: np.ndarray) -> str | None:
    counts, recalls, phases = records.class_counts(), _recalls(matrix), commands.config.phases
    outnumbered = (counts < counts.max() / 3) & (matrix.sum(axis=1) >= _SMALL_CLASS)
    neglected = np.flatnonzero(outnumbered & (recalls < matrix.trace() / matrix.sum() - 0.25))
    if not len(neglected) or any(phase.class_weights for phase in phases):
        return None
    worst = min(neglected, key=recalls.__getitem__)
    settings = (f"phases.{n}.class_weights=balanced" for n in range(len(phases)))
    return (
        f"Only {recalls[worst]:.0%} of {records.classes[worst]} is recognised, and it has just "
        f"{counts[worst]:,} training photos. To make each class count equally:\n"
        + commands.train_again(*settings, "--restart")
    )


def _better_model(commands: Commands, task: Task, fair: HeldOut) -> str | None:
    model, predicted, labels = commands.config.model, fair.probabilities, fair.labels
    is_small = model.name == MOBILENET  # it is chosen for its size, which `best` would not keep
    if model.thorough or (is_small and any(each.distill_from for each in commands.config.phases)):
        return None
    answers = selecting.answers_to_score(task, predicted, labels, fair.groups)
    mistakes = np.count_nonzero(~task.are_right(answers, labels))
    guesses = np.broadcast_to(task.prior(labels), predicted.shape)
    ours, guessing = (task.losses(each, labels).mean() for each in (predicted, guesses))
    if mistakes < _FEWEST_MISTAKES or ours < _LOSS_LEFT * guessing:
        return None
    remedy = f"A longer search may find a better model:\n{commands.train_preset('best')}"
    if is_small:
        remedy = (
            "A model of the same size may do better if it learns from larger ones, which takes "
            f"minutes:\n{commands.train_preset('phone_best')}"
        )
    return (
        f"There is room to gain: over all {len(fair):,} held-out {task.counted}, the "
        f"{task.loss_figure.name} is {task.loss_text(ours)}, where guessing gives "
        f"{task.loss_text(guessing)} and perfect answers 0. {remedy}"
    )


def _more_photos(commands: Commands, curve: list[dict[str, float]], task: Task) -> str | None:
    if len(curve) < 2:
        return None
    (fewer, before), (more, after) = ((p["images"], p["log_loss"]) for p in curve[-2:])
    if before - after < max(_GAIN, _GAIN_SHARE * before):
        return None
    return (
        f"More photos should help: from {fewer:,} to {more:,} of them, the {task.loss_figure.name} "
        f"fell from {task.loss_text(before)} to {task.loss_text(after)}. Add or label "
        f"some, and then:\n{commands.train_on_more()}"
    )
