"""How a run and its report appear in a notebook."""

import html
from dataclasses import dataclass
from pathlib import Path

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import printable
from dogs_cats.evaluation.summary import lines as summary_lines
from dogs_cats.predictors.blend import BlendScores
from dogs_cats.runs.folder import RunFolder


@dataclass(frozen=True)
class Report:
    """A run's `report.html`. As the last value of a notebook's cell, it shows the page."""

    path: Path

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles and the notebook's stay apart.
        # There, a bare #link would load the notebook's own address.
        page = html.escape(self.path.read_text("utf-8").replace('href="#', 'href="about:srcdoc#'))
        style = "width: 100%; height: 45rem; border: 0"
        return f'<iframe title="Training report" sandbox="allow-downloads" style="{style}" srcdoc="{page}"></iframe>'


def report_of(runs: tuple[RunFolder, ...]) -> Report:
    if len(runs) > 1:
        raise UserError("A blend of runs has no report. Load one run to see its own.")
    if not runs[0].report.exists():
        raise UserError(f"{runs[0].report} is missing. Run the training command again to write it.")
    return Report(runs[0].report)


def scores_text(runs: tuple[RunFolder, ...], blend_scores: BlendScores | None) -> str:
    """A line that names the run, and then its scores as `train` gave them."""
    if len(runs) > 1:
        lines = [f"Blend of {', '.join(map(str, runs))}"]
        if blend_scores:
            lines.append(blend_scores.blended.line("Held out by every run"))
        else:
            lines.append("The runs share too few held-out images to score their blend.")
    else:
        try:
            summary = runs[0].read_summary()
            state = "" if summary["finished"] else ", stopped before its end"
            lines = [f"Run {runs[0]}{state}", *summary_lines(summary)]
        except UserError as error:
            lines = [f"Run {runs[0]}", str(error)]
    return printable("\n".join(lines))


def as_html(text: str) -> str:
    """Its first line becomes a heading."""
    name, _, scores = html.escape(text).partition("\n")
    return f'<strong>{name}</strong><pre style="white-space: pre-wrap">{scores}</pre>'
