"""`report.html`, and the page of `evaluate --report`: each one file, with no script and nothing to fetch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from dogs_cats import tasks
from dogs_cats.base import files, yaml_text
from dogs_cats.base.text import number_text, some
from dogs_cats.config import Config
from dogs_cats.data.records import Records
from dogs_cats.evaluation import selecting
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.selective import Curve
from dogs_cats.evaluation.summary import TITLES, Summary, each_score, interval_text, intervals_line
from dogs_cats.inference.heat_maps import Explainer
from dogs_cats.models import foreign
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.report import commands, figures, weakness
from dogs_cats.report.scorecard import Scorecard
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.charts import Chart, Confusion, Reliability, Roc, Scatter, Table
from dogs_cats.tasks.scores import figure
from dogs_cats.tasks.task import Task
from dogs_cats.training.results import Outcome

_MISTAKES, _SUSPECTS, _DUPLICATES, _LISTED = 6, 12, 6, 200
_MOST_CLASSES_IN_A_TABLE = 10


def write_report(
    run: RunFolder,
    config: Config,
    records: Records,
    outcome: Outcome,
    summary: Summary,
    extractor: Extractor,
) -> None:
    held_out, fair, predictor = outcome.held_out.by_group(), outcome.fair, outcome.predictor
    task, lead = records.task, summary["headline"]
    losses = task.losses(fair.probabilities, fair.labels)
    worst = fair.where(np.argsort(-losses, kind="stable")[:_MISTAKES])
    suspects = [
        row for row in held_out.suspects(task, records.reviewed)[:_SUSPECTS] if row[3] > 0.5
    ]
    duplicates = records.manifest.duplicates
    pictured = [names[:2] for names in duplicates[:_DUPLICATES]]
    encoded = records.images(
        {
            *worst.names.tolist(),
            *(row[0] for row in suspects),
            *(n for pair in pictured for n in pair),
        }
    )
    scored = (fair.probabilities, fair.labels)
    charts = _charts(predictor.task, fair, records) if fair else []
    page = _template("page.html").render(
        name=run.path.resolve().name,
        model=summary["model"],
        summary=summary,
        lead=lead and _lead(lead, summary),
        weakness=fair and weakness.described(predictor.task.untuned(), fair),
        steps=[step.rpartition("\n")[::2] for step in summary["advice"]],
        predict=commands.line("predict", commands.Commands(config, run).model_dir, "NEW_PHOTOS"),
        phases=config.phases,
        views=[foreign.views_for(predictor.main.model, phase.views) for phase in config.phases],
        keys=[(key, figure(key)) for key in task.curve_keys],
        curves=_curves(run, config, task.curve_keys[1]),
        task=task,
        charts=[_drawn(chart, fair, task.counted) for chart in charts],
        precision=fair
        and task.has_confidence
        and summary["beats_prior"]
        and not summary["evidence"]["doubts"]  # a run that is in doubt promises no precision
        and figures.precision_by_share(Curve.of(task, *scored, fair.groups)),
        mistakes=_mistakes(worst, encoded, predictor, extractor) if worst else [],
        suspects=[(figures.photo(encoded[row[0]]), *row) for row in suspects],
        duplicates=duplicates,
        duplicate_photos=[[(n, figures.photo(encoded[n])) for n in pair] for pair in pictured],
        skipped=records.manifest.skipped,
        listed=_LISTED,
        config=yaml_text.dump(config.as_dict()),
    )
    files.write_text(run.report, page)


def write_evaluation(path: Path, name: str, title: str, scored: Scored, card: Scorecard) -> None:
    """The scores and charts of the images that `evaluate` scored. `name` is the run's."""
    task, own, scores = scored.task, scored.predictions, scored.scores()
    answers = selecting.answers_to_score(task, own.probabilities, own.labels, own.groups)
    charts = [*card.table(), *card.roc(), *task.charts(own.probabilities, own.labels, answers)]
    unknown = some(list(scored.unknown_classes), 10)
    left_out = [f"Not scored, as the run has no such class: {unknown}."] if unknown else []
    page = _template("evaluation_page.html").render(
        name=name,
        line=scores.line(title),
        ranges=intervals_line(scores, scored.intervals()),
        doubts=scored.doubts,
        notes=[*own.notes, *left_out],
        task=task,
        charts=[_drawn(chart, own, task.counted) for chart in charts],
        precision=None,
    )
    files.write_text(path, page)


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
    shown = tasks.restored_scores(headline).figures().items()
    return headline | {
        "title": TITLES[headline["split"]],
        "figures": [(k, figure(k), v, interval_text(headline["intervals"], k)) for k, v in shown],
        "others": [line for key, line in each_score(summary).items() if key != headline["split"]],
    }


def _curves(run: RunFolder, config: Config, key: str) -> Sequence[figures.Plot] | None:
    if run.folds:  # each has its own
        return None
    lines = [json.loads(line) for line in run.metrics.read_text().splitlines()]
    return figures.learning_curves(lines, [phase.train for phase in config.phases], key)


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "percent": "{:.1%}".format,
        "number": number_text,
        "shown": lambda value, figure: figure.text(value),
        "count": "{:,}".format,
    }
    return environment.get_template(name)


def _groups(chart: Reliability, fair: HeldOut) -> np.ndarray:
    """For each answer. With several labels, an image gives one answer for each."""
    return np.repeat(fair.groups, chart.right.size // len(fair))


def _drawn(chart: Chart, fair: HeldOut, counted: str) -> dict[str, Any]:
    """A section of the page: its `id`, `title` and `note`, and a `picture`, `matrix` or `rows`.

    Beside a `matrix`, the `picture` is only for saving.
    """
    match chart:
        case Table():
            return vars(chart)
        case Roc():
            note = (
                f"{chart.note} Sensitivity is the share of that class that is found, and specificity "
                "the share of the rest that raises no false alarm. Bars are 95% intervals of the "
                "specificity; the dashed line is guessing."
            )
            return {"id": "roc", "title": "ROC curve", "note": note, "picture": figures.roc(chart)}
        case Reliability():
            return {
                "id": "reliability",
                "title": "Reliability",
                "note": "Confidence is the probability that the model gives its answer. On the "
                "dashed line, it is right as often as it claims. Bars are 95% intervals.",
                "picture": figures.reliability(
                    chart.confidence, chart.right, chart.options, _groups(chart, fair)
                ),
            }
        case Scatter(labels, _, low, high):
            inside = ((low <= labels) & (labels <= high)).mean()
            note = f"{inside:.0%} of labels lie within their prediction's interval, between the dashed lines."
            picture = figures.scatter(chart)
            return {
                "id": "scatter",
                "title": "Predicted against true",
                "note": note,
                "picture": picture,
            }
        case Confusion(classes, counts):
            note = f"All {counts.sum():,} held-out {counted}. A row is the label; a column is the prediction."
            section: dict[str, Any] = {"id": "confusion", "title": "Confusion matrix", "note": note}
            section["picture"] = figures.confusion(classes, counts, counted)
            if len(classes) <= _MOST_CLASSES_IN_A_TABLE:
                return section | {"classes": classes, "matrix": counts.tolist()}
            wrong = counts - np.diag(counts.diagonal())
            pairs = (
                divmod(int(at), len(classes)) for at in np.argsort(-wrong, None, "stable")[:10]
            )
            return section | {
                "heading": ("Label", "Mistaken for", counted.capitalize()),
                "rows": [
                    (classes[a], classes[b], f"{wrong[a, b]:,}") for a, b in pairs if wrong[a, b]
                ],
            }


def _mistakes(
    worst: HeldOut, encoded: dict[str, bytes], predictor: Predictor, extractor: Extractor
) -> list[dict[str, Any]]:
    task, predicted = predictor.task, worst.probabilities
    answers, shown = task.decide(predicted), task.telling_outputs(predicted, worst.labels)
    images = Images.loose([encoded[name] for name in worst.names])
    explainer, maps = Explainer(predictor, extractor), []
    if explainer.has_maps:  # of several labels, each map shows the one that is furthest off
        labels = [task.classes[number] if task.multi_label else None for number in shown]
        maps = list(explainer.maps(images, labels, predicted))
    return [
        {
            "file": worst.names[n],
            "label": task.shown(task.text(worst.labels[n])),
            "predicted": task.shown(task.text(answers[n])),
            "shown": task.classes[shown[n]],
            "probability": predicted[n, shown[n]],
            "photo": figures.photo(images.read(n)),
            "map": figures.heat_map(maps[n].picture) if maps else None,
            "map_of": maps[n].evidence_for if maps else None,
        }
        for n in range(len(predicted))
    ]
