"""What a finished run found doubtful in the source: its suspects and its duplicates."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dogs_cats import tasks
from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.runs import run_records
from dogs_cats.runs.folder import RunFolder
from dogs_cats.web.label.book import LabelState, names_today

LEAST_DOUBT = 0.25  # the probability of another class that makes a label a suspect


@dataclass(frozen=True)
class Review:
    ranked: dict[int, tuple[str, str, float]]
    """By row, the most doubtful first: its label, its rival, and the rival's probability."""
    duplicates: list[list[int]]
    why_no_duplicates: str = ""
    """Set if the run's duplicates could not be loaded."""
    trained_labels: Mapping[int, str | None] = field(default_factory=dict)
    """By row, where it is known: the label that the run had, or None if it lacked the photo."""

    def corrections_missed(self, now: LabelState) -> int:
        """How many photos the run had with another label than today's, or did not have."""
        return sum(
            label != now.labels[row]
            for row, label in self.trained_labels.items()
            if label or now.kinds[row]
        )

    def suspects(self, now: LabelState) -> dict[int, tuple[str, float]]:
        """The doubted photos that still have the run's label. Classes go by their names of today."""
        unreviewed = (row for row in self.ranked if now.kinds[row] != "reviewed")
        names = names_today((self.ranked[row][0], now.labels[row]) for row in unreviewed)
        return {
            row: (names.get(other, other), probability)
            for row, (label, other, probability) in self.ranked.items()
            if probability >= LEAST_DOUBT
            and now.labels[row] == names.get(label, label) != names.get(other, other)
        }


def of_run(run: RunFolder, rows: Mapping[str, int]) -> Review:
    """`rows` has each photo's row by its name."""
    summary = run.read_summary()
    ranked = HeldOut.load(run.held_out).suspects(tasks.restored(summary["classes"], summary))
    if len(unknown := [name for name, *_ in ranked if name not in rows]) > len(ranked) / 2:
        raise UserError(
            f"{run.path} was trained on other photos: the source lacks {some(unknown, 3)}. "
            f"Its own source is {some(run.read_config().data.sources)}."
        )
    suspects = {rows[name]: (label, other, p) for name, label, other, p in ranked if name in rows}
    trained: dict[str, str | None] = {name: label for name, label, *_ in ranked}
    try:
        records = run_records.own(run)
    except UserError as error:
        messages.warn(problem := f"The run's duplicates could not be loaded. {error}")
        return Review(suspects, [], problem, _by_row(trained, rows))
    manifest = records.manifest
    if not run.read_config().data.max_images:  # else a photo may be absent only by chance
        unreadable = {each["file"] for each in manifest.skipped if "split" in each}
        trained = dict.fromkeys(rows.keys() - unreadable)
    labels = [*manifest.classes, None]
    for split in records.splits.values():
        trained |= {row.name: labels[row.label_number] for row in split.rows}
    copies = [[rows[name] for name in own if name in rows] for own in manifest.duplicates]
    return Review(suspects, copies, "", _by_row(trained, rows))


def _by_row(labels: Mapping[str, str | None], rows: Mapping[str, int]) -> dict[int, str | None]:
    return {rows[name]: label for name, label in labels.items() if name in rows}
