"""Runs side by side."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from dogs_cats import tasks
from dogs_cats.base import cache, messages, tables
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config.flat import flatten
from dogs_cats.config.loading import load_config
from dogs_cats.evaluation import paired
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.held_out import HeldOut, shared_rows
from dogs_cats.evaluation.summary import held_out_title
from dogs_cats.inference import scoring
from dogs_cats.predictors import loading, recognising
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.runs import overwriting, remembering
from dogs_cats.runs.folder import RunFolder, finished_run
from dogs_cats.sources import spelling
from dogs_cats.tasks.charts import cell
from dogs_cats.tasks.pooling import Pooling
from dogs_cats.tasks.scores import figure
from dogs_cats.tasks.task import Task

_PLAIN_MEAN = "The run that answers per image is scored by group too, by the mean over its photos."


def side_by_side(paths: Sequence[str]) -> list[str]:
    """A table with a column for each run, and a verdict on each against the first."""
    folders = [finished_run(path) for path in paths]
    summaries = [folder.read_summary() for folder in folders]
    settings = [flatten(folder.read_config().as_dict()) for folder in folders]
    rows = [["", *paths]]
    for key in dict.fromkeys(key for each in settings for key in each):
        values = [str(each.get(key, "-")) for each in settings]
        # Of a phase that only some runs have, what it trains says enough.
        telling = len(set(values) - {"-"}) > 1 or (len(set(values)) > 1 and key.endswith(".train"))
        if telling and key != "model_dir":
            rows.append([key, *values])
    scores = [each and tasks.restored_scores(each) for each in (s["validation"] for s in summaries)]
    figures = [each.figures() if each else {} for each in scores]
    titles = set(map(held_out_title, summaries))
    title = titles.pop().lower() if len(titles) == 1 else "held-out"
    for key in dict.fromkeys(key for each in figures for key in each):
        cells = (figure(key).text(each[key]) if key in each else "-" for each in figures)
        rows.append([f"{title} {figure(key).name}", *cells])
    judged = [tasks.restored(each["classes"], each).untuned() for each in summaries]
    units = " or ".join(dict.fromkeys(task.counted for task in judged))
    rows.append([f"{title} {units}", *(f"{each.count if each else 0:,}" for each in scores)])
    rows.append(["steps", *(f"{summary['steps']:,}" for summary in summaries)])

    held_out = list(map(remembering.fair_predictions, folders))
    verdicts = [
        f"{paths[n]} against {paths[0]}: {_verdict(held_out[0], held_out[n], judged[0], judged[n])}"
        for n in range(1, len(paths))
    ]
    for path, own, summary in zip(paths, held_out, summaries, strict=True):
        doubts = [*own.doubts, *(summary.get("headline") or {}).get("doubts", ())]
        verdicts += [f"Doubt about {path}: {doubt}" for doubt in dict.fromkeys(doubts)]
    return [*tables.aligned(rows), "", *verdicts]


def _for_groups(task: Task) -> Task:
    return replace(task, pooling=task.pooling or Pooling())


def _by_group(own: HeldOut, task: Task) -> HeldOut:
    """A run that answers per image gets a row for each of the groups that its source states."""
    if task.pooling:
        return own
    stated = own.images["stated_group"]
    groups = np.where(stated != 0, stated, own.images["digest"])
    return replace(own, subjects=groups).with_pooled(_for_groups(task)).by_group()


def _verdict(old: HeldOut, new: HeldOut, old_task: Task, new_task: Task) -> str:
    unit, note = new_task.counted, ""
    if unit != old_task.counted:
        old, new = _by_group(old, old_task), _by_group(new, new_task)
        unit, note = "groups", f" {_PLAIN_MEAN} Its own scores above are by image."
    old, new = shared_rows([old, new])
    is_alike = (type(old_task), old_task.classes) == (type(new_task), new_task.classes)
    if not is_alike or len(old) < paired.FEWEST_IMAGES:
        return (
            f"they hold out different {unit} or classes, so the scores above cannot be compared, and "
            "the difference cannot be tested. Test both on new images, with --on SOURCE."
        )
    found = paired.difference(Scored(old, old_task), Scored(new, new_task))
    if not np.isfinite(found.difference):
        return f"{found.metric} is not defined on the {unit} that both held out. Use --on SOURCE."
    return f"{found.verdict(unit)} that both held out.{note}"


def on_source(
    paths: Sequence[str], source: str, overrides: Sequence[str], out: Path | None
) -> tuple[dict[str, Any], list[str]]:
    """An old run and a new one, on images that neither has seen: as JSON, and as lines."""
    folders = [finished_run(path) for path in paths]
    models = [loading.load([folder]).predictor for folder in folders]
    _require_comparable(folders[1], *models)
    judged = [model.task for model in models]
    if is_mixed := judged[0].counted != judged[1].counted:
        judged = list(map(_for_groups, judged))
    config, unit = folders[1].read_config(), judged[1].counted
    out = out or (Path() if folders[1].address else folders[1].path) / "changed_answers.csv"
    inputs = [source, *overwriting.read_for(load_config(None, overrides).data)]
    with overwriting.guarded(out, folders, inputs), cache.holding():
        extractor = loading.start_extractor(config.runtime)
        # The first says how to read the source, so it must be one that knows the groups.
        order = (0, 1) if is_mixed and models[0].task.pooling else (1, 0)
        found = scoring.labelled([(folders[n], models[n]) for n in order], source, overrides)
        known = [scoring.known_classes(found, model.task, source) for model in models]
        shared, images = set(known[0]) & set(known[1]), Images.of_split(found, "test")
        memories = list(map(remembering.of_run, folders))
        predicted = (model.probabilities(images, extractor) for model in models)
        every = (
            HeldOut.of_test(found, found.splits["test"].labels, each, task=task)
            for each, task in zip(predicted, judged, strict=True)
        )
        fair = [
            recognising.unseen_of(each, images, memories, models[0], extractor, "one of the models")
            for each in every
        ]
        old, new = (scoring.on_classes(shared, fair[n], found, judged[n]) for n in (0, 1))
        if not shared or len(new.predictions) < paired.FEWEST_IMAGES:
            of_classes = ", and of classes that both have" if new.task.has_confidence else ""
            raise UserError(
                f"{source} has too few {unit} that are new to both runs{of_classes}. "
                f"{' '.join(fair[1].notes)} Give at least {paired.FEWEST_IMAGES}."
            )
        truth = list(map(found.task.names, fair[1].labels))
        answers = [_answers(models[n].task, fair[n], found.classes) for n in (0, 1)]
        first, names = "file", fair[1].names
        if fair[1].subjects is not None:
            first, names = "group", fair[1].subjects
        changed = [
            (name, *map("|".join, (label, before, after)))
            for name, label, before, after in zip(names, truth, *answers, strict=True)
            if set(before) != set(after)
        ]
        tables.write_file(out, [(first, "label", "old", "new"), *changed])

    result, notes = paired.difference(old, new), list(fair[1].notes)
    if not np.isfinite(result.difference):
        raise UserError(f"{result.metric} is not defined on {source}. Give images of more classes.")
    if is_mixed:
        notes.append(_PLAIN_MEAN)
    if others := [name for name in found.classes if name not in shared]:
        notes.append(f"The scores leave out {some(others)}, as only classes of both runs count.")
    doubts = list(dict.fromkeys([*old.doubts, *new.doubts]))
    for doubt in doubts:
        messages.warn(doubt)
    classes = found.classes if new.task.has_confidence else ()
    each_class = {name: _recalls(name, truth, answers, known) for name in classes}
    rows = [
        [name, f"{own['count']:,}", *(cell(v, ".1%") for v in own["recall"])]
        for name, own in each_class.items()
    ]
    heading, shown = ["Class", unit.capitalize(), "Old recall", "New recall"], figure(result.metric)
    lines = [
        *(f"{p}: {shown.name} {shown.text(s)}" for p, s in zip(paths, result.scores, strict=True)),
        f"{paths[1]} against {paths[0]}: {result.verdict(unit)} that are new to both.",
        *(f"  {line}" for line in [*notes, *(f"Doubt: {doubt}" for doubt in doubts)]),
        *(["", *tables.aligned([heading, *rows]), ""] if rows else []),
        f"{len(changed):,} answers changed: {out}",
    ]
    more = {"per_class": each_class, "changed": str(out), "notes": notes, "doubts": doubts}
    return asdict(result) | more, lines


def _require_comparable(new_run: RunFolder, old: Predictor, new: Predictor) -> None:
    renamed = new_run.read_config().data.rename or {}
    if type(old.task) is not type(new.task):
        why = f"one gives an image {old.task.answer}, and the other {new.task.answer}"
    elif old.main.pixel_range != new.main.pixel_range:
        why = "they have different values of data.pixel_range"
    elif merged := [n for n in old.task.classes if renamed.get(n) and n not in new.task.classes]:
        why = f"the new one's data.rename changes {some(merged)}"
    else:
        return
    raise UserError(f"These runs cannot be compared, as {why}. Use `evaluate` on each.")


def _answers(task: Task, own: HeldOut, classes: Sequence[str]) -> list[list[str]]:
    """For each image, the classes that the run gives it, as the source spells them."""
    spelled = {name: spelling.as_in(classes, name) for name in task.classes}
    answers = map(task.names, task.decide(own.probabilities))
    return [[spelled.get(name, name) for name in names] for names in answers]


def _recalls(
    name: str, truth: list[tuple[str, ...]], answers: list[list[list[str]]], known: list[list[str]]
) -> dict[str, Any]:
    """A class's `count`, and each run's `recall` of it: None if the run lacks it."""
    rows = [row for row, own in enumerate(truth) if name in own]
    recalls = [
        sum(name in own[row] for row in rows) / len(rows) if rows and name in classes else None
        for own, classes in zip(answers, known, strict=True)
    ]
    return {"count": len(rows), "recall": recalls}
