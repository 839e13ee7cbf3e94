"""What the page of `serve` and an exported page share: their files, and the rules they explain."""

import math
from pathlib import Path
from typing import Any

from dogs_cats.inference.abstention import Threshold
from dogs_cats.tasks.task import Task

FILES = Path(__file__).with_name("answer_page")
_NEVER_SURE = 2.0  # above any probability, and unlike infinity it fits in JSON


def rules(task: Task, threshold: Threshold) -> dict[str, Any]:
    """How the run gets from probabilities to an answer, as `answer_page/words.js` reads it."""
    recall = None
    if task.recall_target:
        number, share, least = task.recall_target
        recall = {"class": number, "share": share, "from": float(least)}
    return {
        "classes": task.classes,
        "target": task.target,
        "metric": task.judged_by,
        "thresholds": task.saved()["thresholds"],
        "recall": recall,
        "sure_from": min(threshold.confidence, _NEVER_SURE),
        "precision": threshold.precision,
        "decimals": max(0, 2 - math.floor(math.log10(task.fine_unit))),
    }
