"""A run's own predictor, to and from its files.

`model.safetensors` always holds one model. Of a cascade it holds the large one, the gate, and the
fingerprint of the small one, which lies beside it.
"""

from dataclasses import asdict
from typing import Any

from dogs_cats.base.errors import UserError
from dogs_cats.predictors.cascade import Cascade, Gate
from dogs_cats.predictors.classifier import REWRITE_MODEL, Classifier
from dogs_cats.runs.folder import RunFolder
from dogs_cats.scoring import tasks

RunPredictor = Classifier | Cascade


def cascade_facts(predictor: RunPredictor) -> dict[str, Any] | None:
    """What joins a cascade's two models; None for a single model."""
    if isinstance(predictor, Classifier):
        return None
    return {
        "gate": asdict(predictor.gate),
        "large_is_better": predictor.large_is_better,
        "thresholds": tasks.saved_thresholds(predictor.task),
        "small": predictor.small.fingerprint,
    }


def joined(small: Classifier, large: Classifier, facts: dict[str, Any]) -> Cascade:
    task = tasks.restored(large.classes, facts.get("thresholds"))
    return Cascade(small, large, Gate(**facts["gate"]), facts["large_is_better"], task)


def predict_alike(one: RunPredictor, other: RunPredictor) -> bool:
    same_main = one.main.fingerprint == other.main.fingerprint
    return same_main and cascade_facts(one) == cascade_facts(other)


def save(run: RunFolder, predictor: RunPredictor, record: dict[str, Any]) -> None:
    """`record` tells how it was trained."""
    if isinstance(predictor, Cascade):
        predictor.small.save(run.small_model)
    predictor.main.save(run.model, training=record, cascade=cascade_facts(predictor))
    if isinstance(predictor, Classifier):
        run.small_model.unlink(missing_ok=True)


def load(run: RunFolder) -> tuple[RunPredictor, dict[str, Any] | None]:
    """The predictor, and the record of its training if it has one."""
    main, notes = Classifier.load_with_notes(run.model)
    if not (facts := notes.get("cascade")):
        return main, notes.get("training")
    small = Classifier.load(run.small_model)
    if small.fingerprint != facts["small"]:
        raise UserError(f"{run.small_model} does not belong with {run.model}. {REWRITE_MODEL}")
    return joined(small, main, facts), notes.get("training")
