"""The photos that a report shows, each with what the model and the label say of it."""

from dataclasses import dataclass, replace

import numpy as np

from dogs_cats.data.records import Records
from dogs_cats.evaluation import selecting
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.inference.heat_maps import Explainer
from dogs_cats.predictors.images import Images
from dogs_cats.report import figures
from dogs_cats.tasks.task import Task

_MISTAKES, _SUSPECTS = 6, 12
_LEAST_SUSPECT = 0.5  # the `probability` in suspects.csv


@dataclass(frozen=True)
class Photo:
    file: str
    picture: str
    label: str
    verdicts: list[str]
    """What the model says. With several labels, a line for each that it disputes."""
    heat_map: str | None = None
    evidence_for: str | None = None


@dataclass(frozen=True)
class Worst:
    photos: list[Photo]
    are_wrong: bool
    """If no answer is wrong, the photos are the right answers that came nearest to it."""


def worst(task: Task, fair: HeldOut, records: Records, explainer: Explainer | None = None) -> Worst:
    """By the same answers as the scores count, so a photo is a mistake only if it is one there."""
    answers = selecting.answers_to_score(task, fair.probabilities, fair.labels, fair.groups)
    wrong = ~task.are_right(answers, fair.labels)
    rows = np.argsort(-task.losses(fair.probabilities, fair.labels), kind="stable")
    rows = (rows[wrong[rows]] if wrong.any() else rows)[:_MISTAKES]
    own, answers = fair.where(rows), answers[rows]
    encoded = _encoded(own, records)
    photos = _captioned(task, own, answers, encoded)
    if explainer and explainer.has_maps:
        about = [
            task.classes[_disputed(*each)[0]] if task.multi_label else None
            for each in zip(own.labels, answers, own.probabilities, strict=True)
        ]
        maps = explainer.maps(Images.loose(encoded), about, own.probabilities)
        photos = [
            replace(photo, heat_map=figures.heat_map(each.picture), evidence_for=each.evidence_for)
            for photo, each in zip(photos, maps, strict=True)
        ]
    return Worst(photos, bool(wrong.any()))


def suspects(held_out: HeldOut, records: Records) -> list[Photo]:
    """The top of suspects.csv."""
    task = records.task
    top = held_out.suspects(task, records.reviewed)[:_SUSPECTS]
    row_of = {name: row for row, name in enumerate(held_out.names.tolist())}
    rows = np.array([row_of[name] for name, *_, chance in top if chance > _LEAST_SUSPECT], int)
    rivals, _ = task.rivals(held_out.probabilities, held_out.labels)
    own = held_out.where(rows)
    return _captioned(task, own, rivals[rows], _encoded(own, records))


def _encoded(own: HeldOut, records: Records) -> list[bytes]:
    """Records that were read only to be scored hold all their images as test images."""
    names, test = own.names.tolist(), records.splits["test"]
    found = records.images(set(names))
    return [found.get(name) or test.read(test.names.index(name)) for name in names]


def _captioned(task: Task, own: HeldOut, answers: np.ndarray, encoded: list[bytes]) -> list[Photo]:
    return [
        Photo(
            str(own.names[n]),
            figures.photo(encoded[n]),
            ", ".join(map(task.shown, task.names(own.labels[n]))) or "with none",
            verdicts(task, own.labels[n], answers[n], own.probabilities[n]),
        )
        for n in range(len(own))
    ]


def verdicts(task: Task, label: np.ndarray, answer: np.ndarray, predicted: np.ndarray) -> list[str]:
    """Each percentage is the model's probability for the class that it stands beside."""
    if not task.has_confidence:
        return [f"Answers {task.shown(task.text(answer))}"]
    if not task.multi_label:
        return [f"Answers {task.classes[int(answer)]} ({predicted[int(answer)]:.1%})"]
    verbs = {(1, 0): "Misses", (0, 1): "Adds", (1, 1): "Finds", (0, 0): "Rules out"}
    return [
        f"{verbs[int(label[n]), int(answer[n])]} {task.classes[n]} ({predicted[n]:.1%})"
        for n in _disputed(label, answer, predicted)
    ]


def _disputed(label: np.ndarray, answer: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Of several labels, those answered wrongly, the furthest off first; or else the closest call."""
    order = np.argsort(-np.abs(predicted - label), kind="stable")
    wrong = order[label[order] != answer[order]]
    return wrong if len(wrong) else order[:1]
