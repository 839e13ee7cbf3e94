"""Kaggle's submission file."""

from pathlib import Path

import numpy as np

from dogs_cats.base import messages, tables
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key, some
from dogs_cats.data.records import Records
from dogs_cats.ingest.items import image_id
from dogs_cats.predictors.predictor import Predictor

UNNAMED_CLASSES = (
    "The records name no classes, so P(dog) could be upside down. A submission needs their names "
    "in label order, as in data.classes=[cat,dog]."
)


def wanted(records: Records) -> bool:
    """Whether the test split makes a submission. Labelled ones may repeat ids, and then do not."""
    names = records.splits["test"].names
    return bool(names) and len(set(map(image_id, names))) == len(names)


def check_template(records: Records) -> None:
    """Raises UserError unless the test images have just the ids of the download's sample."""
    template = records.manifest["template"]
    if not template or not wanted(records):
        return
    ours = set(map(image_id, [*records.splits["test"].names, *records.unreadable("test")]))
    theirs = set(map(image_id, template["ids"].split("\n")))
    gaps = {"have no test image": theirs - ours, "are not in it": ours - theirs}
    if problems := [
        f"{len(ids):,} ids {what} ({some(sorted(ids, key=natural_key))})"
        for what, ids in gaps.items()
        if ids
    ]:
        raise UserError(
            f"The submission would not match {template['file']}, so Kaggle would reject it: "
            f"{'; '.join(problems)}. Download the data again, or remove that file."
        )


def write(
    path: Path, records: Records, predicted: np.ndarray, by: Predictor, hard_labels: bool
) -> None:
    """`predicted` has a row for each record of the test split."""
    if not by.classes_named:
        raise UserError(UNNAMED_CLASSES)
    check_template(records)
    rows = dict(zip(map(image_id, records.splits["test"].names), predicted, strict=True))
    if unreadable := records.unreadable("test"):
        messages.warn(f"Unreadable test images get the class prior: {some(unreadable)}.")
        rows |= {image_id(name): np.array(by.prior) for name in unreadable}
    two = len(by.classes) == 2
    scored = by.classes.index("dog") if "dog" in by.classes else 1

    def cells(row: np.ndarray) -> list[object]:
        if hard_labels:
            return [int(row.argmax() == scored) if two else by.classes[row.argmax()]]
        return [float(row[scored])] if two else row.tolist()

    heading = ["id", *(["label"] if two or hard_labels else by.classes)]
    spelled: dict[str, str] = {}
    if template := records.manifest["template"]:  # its headings, and its ids with any extension
        spelled = {image_id(text): text for text in template["ids"].split("\n")}
        columns = template["columns"].split("\n")
        heading = columns if len(columns) == len(heading) == 2 else [columns[0], *heading[1:]]
    body = ([spelled.get(key, key), *cells(rows[key])] for key in sorted(rows, key=natural_key))
    tables.write_file(path, [heading, *body])
    if two and "dog" not in by.classes:
        messages.say(f"In {path.name}, `label` is for the class {by.classes[scored]}.")
