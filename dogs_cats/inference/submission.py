"""Writing a competition's submission: as a run ends, or for `dogs-cats submit`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dogs_cats.base import messages, tables
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key, some
from dogs_cats.config import Submission
from dogs_cats.data.names import image_id, plain
from dogs_cats.data.records import Records
from dogs_cats.inference import photo_groups
from dogs_cats.kaggle import forms, sample
from dogs_cats.predictors import loading
from dogs_cats.predictors.blend import BlendScores
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.runs import run_records
from dogs_cats.runs.folder import RunFolder
from dogs_cats.sources.files import locations
from dogs_cats.tasks.pooling import Members

UNNAMED_CLASSES = (
    "The records name no classes, so P(dog) could be upside down. A submission needs their names "
    "in label order, as in data.classes=[cat,dog]."
)


def of_run(
    run: RunFolder, records: Records, tested: np.ndarray | None, by: Predictor, settings: Submission
) -> list[Path]:
    """Writes the run's own, and returns it. Only a competitor is told why there is none."""
    if tested is None:
        why = "The source has no test images."
    elif not by.main.classes_named:
        why = UNNAMED_CLASSES
    elif problem := forms.lack_of_ids(records, by.task):
        why = problem
    else:
        write(run.submission, records, tested, by, settings)
        return [run.submission]
    if sample.is_competition(records):
        messages.warn(f"There is no submission. {why}")
    return []


def submit(
    runs: Sequence[RunFolder], source: str | None, out: Path, hard_labels: bool
) -> tuple[Records, BlendScores | None]:
    """Writes `out`. The first run gives the settings, and the images unless `source` does."""
    loaded, config = loading.load(runs), runs[0].read_config()
    pixel_range = loaded.predictor.main.pixel_range
    if not loaded.predictor.main.classes_named:
        raise UserError(f"{', '.join(map(str, runs))}: {UNNAMED_CLASSES}")
    records = (
        run_records.other(config.data, pixel_range, source, "submit")
        if source
        else run_records.current(runs[0], pixel_range)
    )
    task = loaded.predictor.task
    if source and task.pooling:
        records = _with_groups(records, source, photo_groups.GroupRules.of(runs[0]))
    if not forms.wanted(records, task):
        raise UserError(
            forms.lack_of_ids(records, task)
            or f"{runs[0]} has no test images. Give them with --source."
        )
    predictor = _with_positive_class(loaded.predictor, runs)
    extractor = loading.start_extractor(config.runtime)
    predicted = predictor.probabilities(Images.of_split(records, "test"), extractor)
    settings = config.submission.model_copy(update={"hard_labels": True} if hard_labels else {})
    write(out, records, predicted, predictor, settings)
    return records, loaded.blend_scores


def _with_groups(records: Records, source: str, group_rules: photo_groups.GroupRules) -> Records:
    """Where the run's own groups came from paths, those of another source do so in the same way."""
    test, folder = records.splits["test"], locations.absolute(source)
    if not all(groups := group_rules.in_paths([f"{folder}/{name}" for name in test.names])):
        return records
    pairs = zip(test.rows, photo_groups.one_spelling(groups), strict=True)
    rows = [row._replace(group=group) for row, group in pairs]
    return replace(records, splits=records.splits | {"test": replace(test, rows=rows)})


def _with_positive_class(predictor: Predictor, runs: Sequence[RunFolder]) -> Predictor:
    """A class that any run of a blend states holds for the blend."""
    stated = {name for run in runs if (name := run.read_config().data.positive_class)}
    if len(stated) > 1:
        raise UserError(
            f"The runs differ in data.positive_class ({some(sorted(stated))}), so it is unclear "
            "which class the submission is for. Blend only runs that agree on it."
        )
    if stated <= {predictor.task.positive_class}:
        return predictor
    return replace(predictor, task=replace(predictor.task, positive_class=stated.pop()))  # type: ignore[type-var]


def write(
    path: Path, records: Records, predicted: np.ndarray, by: Predictor, settings: Submission
) -> None:
    """`predicted` has a row for each record of the test split."""
    test = records.splits["test"]
    names = list(test.names)
    key_of: Callable[[str], str] = image_id
    if pooling := by.task.pooling:  # each image has its group's answer
        predicted = pooling.pool(by.task, predicted, test.subjects)
        predicted = predicted[Members.of(test.subjects).numbers]
    if by_group := forms.are_ids_groups(records, by.task):
        names, key_of = test.subjects.tolist(), plain
    rows = dict(zip(map(key_of, names), predicted, strict=True))
    if (unreadable := records.unreadable("test")) and by_group:
        messages.warn(
            f"Unreadable test images play no part, and a group with no other gets "
            f"{by.task.prior_name}: {some(unreadable)}."
        )
    elif unreadable:
        messages.warn(f"Unreadable test images get {by.task.prior_name}: {some(unreadable)}.")
        names += unreadable
    numbers = by.main.label_numbers or records.label_numbers
    if template := records.manifest.template:
        form = forms.of_sample(records, by.task, numbers, settings)
        id_column = template.get("id_column", 0)
        heading = template["columns"].split("\n")
        ids = [(text, key_of(text)) for text in template["ids"].split("\n")]
    else:
        columns, form = forms.without_sample(by.task, numbers, settings)
        heading, id_column = ["id", *columns], 0
        own = {name if by_group else image_id(name): key_of(name) for name in names}
        ids = [(text, own[text]) for text in sorted(own, key=natural_key)]

    def line(text: str, key: str) -> list[object]:
        cells = form.cells(rows[key] if key in rows else np.array(by.main.prior))
        return [*cells[:id_column], tables.Verbatim(text), *cells[id_column:]]

    tables.write_file(path, [heading, *(line(text, key) for text, key in ids)])
    if form.note:
        messages.say(f"In {path.name}, {form.note}.")
