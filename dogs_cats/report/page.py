"""`report.html`: one file, with no script and nothing to fetch."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from dogs_cats.base import files, yaml_text
from dogs_cats.base.text import joined_labels
from dogs_cats.config import Config
from dogs_cats.data.records import Records
from dogs_cats.inference import headline
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.predictor import Images, Predictor
from dogs_cats.report import figures
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runs.held_out import HeldOut
from dogs_cats.scoring import metrics
from dogs_cats.scoring.selective import Curve
from dogs_cats.scoring.tasks import Task

_MISTAKES, _SUSPECTS, _DUPLICATES, _LISTED = 6, 12, 6, 200
_MOST_CLASSES_IN_A_TABLE = 10


def write_report(
    run: RunFolder,
    config: Config,
    records: Records,
    predictor: Predictor,
    summary: dict[str, Any],
    extractor: Extractor,
) -> None:
    held_out, classes = HeldOut.load(run.held_out), records.classes
    widest = held_out.where(held_out.by_best)
    task = records.task
    losses = task.losses(widest.probabilities, widest.labels)
    worst = widest.where(np.argsort(-losses, kind="stable")[:_MISTAKES])
    suspects = [row for row in held_out.suspects(classes)[:_SUSPECTS] if row[3] > 0.5]
    duplicates = records.manifest["duplicates"]
    pictured = [names[:2] for names in duplicates[:_DUPLICATES]]
    encoded = records.images(
        {
            *worst.names.tolist(),
            *(row[0] for row in suspects),
            *(n for pair in pictured for n in pair),
        }
    )
    page = _template().render(
        name=run.path.resolve().name,
        model=summary["model"],
        summary=summary,
        titles=headline.TITLES,
        phases=config.phases,
        curves=_curves(run, config),
        held_out_count=len(losses),
        class_count=len(classes),
        several=task.several,
        reliability=_reliability(widest, task, len(classes)),
        precision=figures.precision_by_share(Curve.of(task, widest.probabilities, widest.labels)),
        **(_by_label(widest, records, summary) if task.several else _by_class(widest, records)),
        mistakes=_mistakes(worst, encoded, predictor, extractor),
        suspects=[(figures.photo(encoded[row[0]]), *row) for row in suspects],
        duplicates=duplicates,
        duplicate_photos=[[(n, figures.photo(encoded[n])) for n in pair] for pair in pictured],
        skipped=records.manifest["skipped"],
        listed=_LISTED,
        config=yaml_text.dump(config.as_dict()),
    )
    files.write_text(run.report, page)


def _curves(run: RunFolder, config: Config) -> Sequence[str] | None:
    if run.folds:  # each has its own
        return None
    lines = [json.loads(line) for line in run.metrics.read_text().splitlines()]
    return figures.learning_curves(lines, [phase.train for phase in config.phases])


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "percent": "{:.1%}".format,
        "loss": "{:.4f}".format,
        "count": "{:,}".format,
    }
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))


def _reliability(held_out: HeldOut, task: Task, class_count: int) -> str:
    predicted, labels = held_out.probabilities, held_out.labels
    if task.several:  # each label of each image is a choice between two
        right = (predicted >= 0.5) == labels
        return figures.reliability(np.maximum(predicted, 1 - predicted).ravel(), right.ravel(), 2)
    return figures.reliability(predicted.max(axis=1), task.decide(predicted) == labels, class_count)


def _by_label(held_out: HeldOut, records: Records, summary: dict[str, Any]) -> dict[str, Any]:
    scores = asdict(records.task.score(held_out.probabilities, held_out.labels))["labels"]
    columns = zip(scores.items(), records.class_counts(), summary["thresholds"], strict=True)
    return {
        "labels": [
            own | {"name": name, "trained": trained, "threshold": threshold}
            for (name, own), trained, threshold in columns
        ]
    }


def _by_class(held_out: HeldOut, records: Records) -> dict[str, Any]:
    classes, trained = records.classes, records.class_counts()
    matrix = metrics.confusion(held_out.probabilities, held_out.labels)
    true, predicted, hits = matrix.sum(axis=1), matrix.sum(axis=0), matrix.diagonal()
    rows = [
        {
            "number": n,
            "name": name,
            "trained": trained[n],
            "held_out": true[n],
            "recall": hits[n] / true[n] if true[n] else None,
            "precision": hits[n] / predicted[n] if predicted[n] else None,
        }
        for n, name in enumerate(classes)
    ]
    if len(classes) <= _MOST_CLASSES_IN_A_TABLE:
        return {
            "classes": rows,
            "matrix": matrix.tolist(),
            "matrix_picture": None,
            "confusions": [],
        }
    wrong = matrix - np.diag(hits)
    commonest = (divmod(int(at), len(classes)) for at in np.argsort(-wrong, None, "stable")[:10])
    return {
        "classes": sorted(rows, key=lambda row: (row["recall"] is None, row["recall"] or 0)),
        "matrix": None,
        "matrix_picture": figures.confusion(matrix),
        "confusions": [(classes[a], classes[b], wrong[a, b]) for a, b in commonest if wrong[a, b]],
    }


def _mistakes(
    worst: HeldOut, encoded: dict[str, bytes], predictor: Predictor, extractor: Extractor
) -> list[dict[str, Any]]:
    task, predicted = predictor.task, worst.probabilities
    answers = task.decide(predicted)
    # With several labels, the map is for the one that is furthest from the truth.
    shown = np.abs(predicted - worst.labels).argmax(axis=1) if task.several else answers

    def text(label: np.ndarray) -> str:
        return joined_labels(predictor.classes[n] for n in task.members(label))

    images = Images.loose([encoded[name] for name in worst.names])
    pixels, maps = predictor.activation_maps(images, shown.tolist(), extractor)
    return [
        {
            "file": worst.names[n],
            "label": text(worst.labels[n]),
            "predicted": text(answers[n]),
            "shown": predictor.classes[shown[n]],
            "probability": predicted[n, shown[n]],
            "pictures": figures.activation_pair(pixels[n], maps[n]),
        }
        for n in range(len(predicted))
    ]
