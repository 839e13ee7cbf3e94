"""`report.html` for a run from its classes' names alone: its answers, for a person to look over."""

import numpy as np

from dogs_cats.base import files, messages, yaml_text
from dogs_cats.base.text import some
from dogs_cats.config import Config
from dogs_cats.data.records import Records
from dogs_cats.evaluation.summary import Summary
from dogs_cats.report import advice, figures, templates
from dogs_cats.report.commands import Commands
from dogs_cats.runs.folder import RunFolder
from dogs_cats.sources import unlabelled

_PHOTOS_OF_A_CLASS = 6
_NEARLY_ALL = 0.9


def say_answers(records: Records, predicted: np.ndarray) -> None:
    counts = np.bincount(predicted.argmax(axis=1), minlength=len(records.classes))
    each = [f"{count:,} {name}" for name, count in zip(records.classes, counts, strict=True)]
    messages.say(f"Its answers for those: {some(each, 20)}.")
    if counts.max() > _NEARLY_ALL * counts.sum():
        messages.warn(
            f"Nearly every photo is called {records.classes[counts.argmax()]}. Unless that is so, "
            "the model does not know these names: use data.descriptions, or label some photos."
        )


def write(
    run: RunFolder, config: Config, records: Records, predicted: np.ndarray, summary: Summary
) -> None:
    """`predicted` has the probabilities of the photos in `records`."""
    photos, answers = records.splits["train"], predicted.argmax(axis=1)
    described, sections = unlabelled.descriptions(config.data, records.classes), []
    for number, name in enumerate(records.classes):
        rows = np.flatnonzero(answers == number)
        rows = rows[np.argsort(-predicted[rows, number], kind="stable")]
        places = np.linspace(0, len(rows) - 1, min(_PHOTOS_OF_A_CLASS, len(rows))).round()
        shown = [
            (figures.photo(photos.read(row)), photos.names[row], predicted[row, number])
            for row in rows[places.astype(int)]
        ]
        sections.append((name, described.get(name), len(rows), shown))
    page = templates.render(
        "names_page.html",
        name=run.path.resolve().name,
        summary=summary,
        sections=sections,
        steps=[*summary["advice"], advice.try_it(Commands(config, run))],
        skipped=records.manifest.skipped,
        config=yaml_text.dump(config.as_dict()),
    )
    files.write_text(run.report, page)
