"""`report.html`, and the page of `evaluate --report`: each one file, with no script and nothing to fetch."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dogs_cats import tasks
from dogs_cats.base import cache, files, yaml_text
from dogs_cats.base.text import some
from dogs_cats.config import Config
from dogs_cats.data.records import Records
from dogs_cats.evaluation import selecting
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.summary import TITLES, SavedScores, Summary, each_score, interval_text
from dogs_cats.inference.heat_maps import Explainer
from dogs_cats.models import foreign
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.report import advice, figures, photos, sections, templates, weakness
from dogs_cats.report.commands import Commands, address_of
from dogs_cats.report.scorecard import Scorecard
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.charts import Chart
from dogs_cats.tasks.scores import Figure, Scores, figure
from dogs_cats.tasks.task import Task
from dogs_cats.training.results import Outcome

_DUPLICATES = 6
_LINK_TITLES = {"confusion": "Confusion", "roc": "ROC", "precision": "When sure"}


def write_report(
    run: RunFolder,
    config: Config,
    records: Records,
    outcome: Outcome,
    summary: Summary,
    extractor: Extractor,
) -> None:
    fair, predictor = outcome.fair, outcome.predictor
    task, untuned, lead = records.task, predictor.task.untuned(), summary["headline"]
    pictured = [names[:2] for names in records.manifest.duplicates[:_DUPLICATES]]
    encoded = records.images({name for pair in pictured for name in pair})
    charts = _charts(predictor.task, fair, records) if fair else []
    drawn = [sections.section(chart, fair, task.counted) for chart in charts]
    # A run that is in doubt promises no precision.
    if (
        fair
        and task.has_confidence
        and summary["beats_prior"]
        and not summary["evidence"]["doubts"]
    ):
        drawn.append(sections.precision(task, fair))
    commands = Commands(config, run)
    on_doubts = advice.on_doubts([commands.model_dir], lead["doubts"] if lead else [])
    page = templates.render(
        "page.html",
        name=run.path.resolve().name,
        summary=summary,
        task=task,
        lead=lead and _lead(lead, summary),
        weakness=fair and weakness.described(untuned, fair),
        worst=fair and photos.worst(untuned, fair, records, Explainer(predictor, extractor)),
        steps=[*on_doubts, *summary["advice"], advice.try_it(commands)],
        suspects=photos.suspects(outcome.held_out.by_group(), records),
        charts=drawn,
        chart_links=_links(drawn),
        duplicates=records.manifest.duplicates,
        duplicate_photos=[[(n, figures.photo(encoded[n])) for n in pair] for pair in pictured],
        related=records.notes,
        skipped=records.manifest.skipped,
        trials=_trials(task, summary),
        keys=list(map(figure, task.curve_keys)),
        folds=_folds(task, summary),
        phases=_phases(config, predictor, summary),
        curves=_curves(run, config, task.curve_keys[1]),
        config=yaml_text.dump(config.as_dict()),
    )
    files.write_text(run.report, page)


def write_evaluation(
    path: Path, runs: Sequence[RunFolder], title: str, scored: Scored, card: Scorecard
) -> None:
    """The scores, worst mistakes and charts of the images that `evaluate` scored."""
    task, own, scores = scored.task, scored.predictions, scored.scores()
    answers = selecting.answers_to_score(task, own.probabilities, own.labels, own.groups)
    charts = [*card.table(), *card.roc(), *task.charts(own.probabilities, own.labels, answers)]
    drawn = [sections.section(chart, own, task.counted) for chart in charts]
    unknown = some(list(scored.unknown_classes), 10)
    left_out = [f"Not scored, as the run has no such class: {unknown}."] if unknown else []
    worst = None
    if scored.records:
        with cache.holding():
            cache.hold(scored.records.folder)
            worst = photos.worst(task, own, scored.records)
    page = templates.render(
        "evaluation_page.html",
        name=" + ".join(run.path.resolve().name for run in runs),
        task=task,
        line=scores.line(title),
        figures=_figures(scores, scored.intervals()),
        doubts=scored.doubts,
        notes=[*own.notes, *left_out],
        weakness=weakness.described(task, own),
        worst=worst,
        steps=advice.on_doubts(list(map(address_of, runs)), scored.doubts),
        charts=drawn,
        chart_links=_links(drawn),
    )
    files.write_text(path, page)


def _links(drawn: list[dict[str, Any]]) -> list[tuple[str, str, bool]]:
    return [(each["id"], _LINK_TITLES.get(each["id"], each["title"]), True) for each in drawn]


def _figures(
    scores: Scores, intervals: dict[str, list[float]]
) -> list[tuple[str, Figure, float, str]]:
    return [(k, figure(k), v, interval_text(intervals, k)) for k, v in scores.figures().items()]


def _charts(task: Task, fair: HeldOut, records: Records) -> list[Chart]:
    """Untuned, since these images set the task's thresholds."""
    card = Scorecard(Scored(fair, task.untuned()), records.label_numbers)
    more = {"Trained": [f"{count:,}" for count in records.class_counts()]}
    if task.multi_label:
        more["Threshold"] = [f"{cut:.1%}" for cut in task.saved()["thresholds"]]
    scored = (fair.probabilities, fair.labels)
    answers = selecting.answers_to_score(task.untuned(), *scored, fair.groups)
    return [*card.table(more), *task.untuned().charts(*scored, answers), *card.roc()]


def _lead(headline: dict[str, Any], summary: Summary) -> dict[str, Any]:
    return headline | {
        "title": TITLES[headline["split"]],
        "figures": _figures(tasks.restored_scores(headline), headline["intervals"]),
        "others": [line for key, line in each_score(summary).items() if key != headline["split"]],
    }


def _curves(run: RunFolder, config: Config, key: str) -> Sequence[figures.Plot] | None:
    if run.folds:  # each has its own
        return None
    lines = [json.loads(line) for line in run.metrics.read_text().splitlines()]
    return figures.learning_curves(lines, [phase.train for phase in config.phases], key)


def _trials(task: Task, summary: Summary) -> list[tuple[str, ...]]:
    return [
        (
            trial["model"],
            "" if trial["log_loss"] is None else task.loss_text(trial["log_loss"]),
            trial["verdict"],
        )
        for trial in (summary["choice"] or {}).get("trials", ())
    ]


def _cells(task: Task, scores: SavedScores) -> list[str]:
    return [figure(key).text(scores[key]) for key in task.curve_keys]


def _phases(config: Config, predictor: Predictor, summary: Summary) -> list[tuple[str, ...]]:
    rows = []
    for number, (phase, scores) in enumerate(zip(config.phases, summary["phases"], strict=False)):
        views = foreign.views_for(predictor.main.model, phase.views)
        sizes = ", ".join(dict.fromkeys(str(view.size) for view in views))
        kept = " (kept)" if number == summary["best"]["phase"] else ""
        name = f"{number + 1}: {phase.train}{kept}"
        rows.append((name, f"{sizes} px", *_cells(predictor.task, scores)))
    return rows


def _folds(task: Task, summary: Summary) -> list[tuple[str, ...]]:
    """A row for each fold, one for their mean, and one for all their answers together."""

    def row(name: str, model: str, scores: SavedScores | None) -> tuple[str, ...]:
        if not scores:
            return (name, model)
        return (name, model, f"{scores['count']:,}", *_cells(task, scores))

    folds = summary.get("folds", [])
    rows = [row(f"fold-{each['fold']}", each["model"], each["validation"]) for each in folds]
    if scored := [each["validation"] for each in folds if each["validation"]]:
        mean = {key: statistics.fmean(each[key] for each in scored) for key in task.curve_keys}
        rows.append(("Mean of the folds", "", "", *_cells(task, mean)))
        rows.append(row("All together", "", summary.get("out_of_fold")))
    return rows
