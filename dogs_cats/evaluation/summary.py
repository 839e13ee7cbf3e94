"""A run's `summary.json`, and its lines for the terminal."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from dogs_cats import tasks
from dogs_cats.tasks.scores import Scores, figure

SavedScores = dict[str, Any]
"""`asdict` of `Scores`."""
TITLES = {
    "test": "Test",
    "out_of_fold": "Out-of-fold",
    "cross_validation": "Cross-validation",
    "validation": "Validation",
}
_MOST_LABELS_SHOWN = 20


class Training(TypedDict):
    """How the model came to be."""

    finished: bool
    steps: int
    best: dict[str, Any]
    """The `phase` and `step` of the model that was kept."""
    phases: list[SavedScores]
    learning_curve: list[dict[str, float]]
    model: str
    choice: dict[str, Any] | None
    precision: str
    folds: NotRequired[list[dict[str, Any]]]


class SavedEvidence(TypedDict):
    """Which held-out predictions the run's promises rest on."""

    own_validation: bool
    """Whether the validation images are the source's own split."""
    validation_only: bool
    """Whether those overrule cross-validation."""
    doubts: list[str]


class Summary(Training):
    """Runs of the first release lack some of these, the `headline` among them."""

    format_version: int
    classes: list[str]
    metric: str
    thresholds: list[float] | None
    task: dict[str, Any] | None
    images: dict[str, int]
    validation: SavedScores | None
    """The validation scores; or the cross-validation's, if the run has no validation images."""
    cross_validation: SavedScores | None
    out_of_fold: NotRequired[SavedScores | None]
    test: SavedScores | None
    """Each of these scores is of the images that are fair to score, and null if there are none."""
    beats_prior: bool
    engine: str
    device: str
    versions: dict[str, str]
    seconds: float
    headline: dict[str, Any] | None
    """Its scores, and their `split`, `measured_on`, `intervals`, `notes` and `doubts`."""
    no_headline: str | None
    evidence: NotRequired[SavedEvidence]
    advice: list[str]
    competition: bool
    files: list[str]
    file_sizes: dict[str, int]
    table_checksums: dict[str, int]


def each_score(summary: Summary) -> dict[str, str]:
    """A line for each split that was scored."""
    found: dict[str, Any] = dict(summary)
    own = (key for key in TITLES if key != "validation" or summary["images"]["validation"])
    return {k: tasks.restored_scores(found[k]).line(TITLES[k]) for k in own if found.get(k)}


def held_out_title(summary: Summary) -> str:
    """The name of the score that `summary["validation"]` holds."""
    if "folds" in summary:
        return TITLES["out_of_fold"]
    return TITLES["validation" if summary["images"]["validation"] else "cross_validation"]


def lines(summary: Summary) -> list[str]:
    if why := summary.get("no_headline"):
        return [f"No score. {why}"]
    if not (found := summary.get("headline")):
        return list(each_score(summary).values())
    scores = tasks.restored_scores(found)
    return [
        scores.line(TITLES[found["split"]]),
        f"  {intervals_line(scores, found['intervals'])}",
        f"  Measured on {found['measured_on']}.",
        *(f"  {note}" for note in found.get("notes", ())),
        *(f"  Doubt: {doubt}" for doubt in found.get("doubts", ())),
        *(scores.details() if len(summary["classes"]) <= _MOST_LABELS_SHOWN else []),
        *_which_phase(summary),
        *_each_fold(summary, found["split"]),
        *([f"  The model: {summary['model']}."] if summary.get("choice") else []),
    ]


def intervals_line(scores: Scores, intervals: dict[str, list[float]]) -> str:
    keys = list(scores.figures())[:2]
    ranges = (f"{figure(key).name} {interval_text(intervals, key)}" for key in keys)
    return f"95% intervals: {', '.join(ranges)}"


def interval_text(intervals: dict[str, list[float]], key: str) -> str:
    ends = intervals.get(key)
    return " to ".join(map(figure(key).text, ends)) if ends else "not shown"


def _each_fold(summary: Summary, lead: str) -> list[str]:
    if "folds" not in summary:
        return []
    by_fold = _lead_figures(summary, [each["validation"] for each in summary["folds"]], "fold")
    line = f"  The run blends {len(summary['folds'])} models ({summary['model']}). {by_fold}"
    other = each_score(summary).get("out_of_fold")
    return [other, line] if other and lead != "out_of_fold" else [line]


def _which_phase(summary: Summary) -> list[str]:
    if len(summary["phases"]) < 2:
        if summary["steps"] and summary["best"]["step"] == 0:
            return ["  The model is the head that was solved first. The steps did no better."]
        return []
    by_phase = _lead_figures(summary, summary["phases"], "phase")
    return [f"  The model is that of phase {summary['best']['phase'] + 1}. {by_phase}"]


def _lead_figures(summary: Summary, scores: Sequence[SavedScores | None], what: str) -> str:
    key = tasks.restored(summary["classes"], summary).curve_keys[0]
    values = ", ".join(figure(key).text(each[key]) if each else "none" for each in scores)
    title = TITLES["validation"] if what == "fold" else held_out_title(summary)
    return f"{title} {figure(key).name} by {what}: {values}."
