"""The lines that `train` ends with: the score, where the results are, and what to do next."""

from pathlib import Path

from dogs_cats.base import command_line
from dogs_cats.evaluation.summary import Summary
from dogs_cats.evaluation.summary import lines as summary_lines
from dogs_cats.storage import buckets


def lines(model_dir: str, summary: Summary) -> list[str]:
    where = "before the end of each fold" if "folds" in summary else f"at step {summary['steps']}"
    found = [] if summary["finished"] else [f"Stopped {where}, by a limit on steps or minutes."]
    found += [*summary_lines(summary), f"Run folder: {model_dir}"]
    folder = buckets.Address.parse(model_dir) if buckets.is_address(model_dir) else Path(model_dir)
    if "report.html" in summary["files"]:
        found.append(f"Report: {folder / 'report.html'}")
    if "submission.csv" in summary["files"] and summary.get("competition", True):
        found.append(f"Submission: {folder / 'submission.csv'}")
    if steps := summary.get("advice"):
        indented = (step.replace("\n", "\n       ") for step in steps)
        found += ["Next steps:", *(f"  {n}. {step}" for n, step in enumerate(indented, 1))]
    run = f"./{model_dir}" if model_dir.startswith("-") else model_dir
    predict = command_line.line("predict", run, "NEW_PHOTOS")
    return [*found, f"Try it on a folder of new photos: {predict}"]
