"""An export's held-out score: the run's, or its own if it does not answer exactly as the run does."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dogs_cats import tasks
from dogs_cats.base import cache, messages, signals
from dogs_cats.base.errors import UserError
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.splits import spread_rows
from dogs_cats.evaluation.summary import TITLES
from dogs_cats.inference import scoring
from dogs_cats.inference.exports.whole_run import WholeRun
from dogs_cats.inference.trained import TrainedRun
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.runs import run_records

_MOST_IMAGES = 500


def of_run(run: TrainedRun) -> list[str]:
    """Lines for a file that answers as its run does. A run may lack what they need."""
    try:
        if len(run._folders) == 1 and (lead := run._folders[0].read_summary().get("headline")):
            line, doubts = (
                tasks.restored_scores(lead).line(TITLES[lead["split"]]),
                lead.get("doubts"),
            )
        else:
            scored, title = _held_out(run)
            line, doubts = scored.scores().line(title), scored.doubts
    except UserError as error:
        return [f"It has no score. {error}"]
    return [
        f"Its score, which is the run's{_without_recall(run)}. {line}",
        *(f"Doubt: {doubt}" for doubt in doubts or ()),
    ]


def of_file(
    run: TrainedRun, whole: WholeRun, predict: Callable[[bytes], np.ndarray], extractor: Extractor
) -> list[str]:
    """Lines with the file's own score, and the run's on the same images.

    The run's final model may have learned from its held-out images, as after cross-validation, so
    the file's answers for them would score too well. Each held-out prediction is therefore moved by
    as much as the file's logits differ from the run's. For test images that is the file's answer.
    """
    try:
        scored, title = _held_out(run)
        with cache.holding():
            rows, images, owners = _images_of(run, scored, title)
    except UserError as error:
        return [f"This file has no score of its own, and the run's may not hold for it. {error}"]
    task, held_out, answers = scored.task, scored.predictions.where(rows), []
    with messages.progress("Scoring the export", len(images)) as advance:
        for row in range(len(images)):
            signals.check()
            answers.append(predict(images.read(row)))
            advance(1)
    found = np.vstack(answers).astype(np.float64)
    wanted = whole.predictor.probabilities(images, extractor)
    if pooling := whole.task.pooling:
        found, wanted = (pooling.pool(whole.task, each, owners) for each in (found, wanted))
    logits = task.logits_of(held_out.probabilities) + task.logits_of(found) - task.logits_of(wanted)
    moved = replace(held_out, probabilities=task.floored(task.link(logits)))
    is_estimate = title not in (TITLES["test"], TITLES["validation"])
    how = ", estimated from how far it differs from the run" if is_estimate else ""
    lines = [
        f"This file's own score{_without_recall(run)}{how}. {Scored(moved, task).scores().line(title)}",
        f"The run's score on those images. {Scored(held_out, task).scores().line(title)}",
    ]
    if whole.precision:
        decided = whole.task.decide(moved.probabilities)
        sure = whole.task.confidence(moved.probabilities, decided) >= whole.least_confidence
        lines.append(
            f"The file is sure of {sure.sum():,} of those, and right about "
            f"{task.are_right(decided, moved.labels)[sure].sum():,}. The run promises a precision "
            f"of {whole.precision:g}."
        )
    return [*lines, *(f"Doubt: {doubt}" for doubt in scored.doubts)]


def _without_recall(run: TrainedRun) -> str:
    return ", without --recall" if run._loaded.predictor.task.recall_target else ""


def _held_out(run: TrainedRun) -> tuple[Scored, str]:
    """The predictions behind the run's headline, and what `train` calls them."""
    lead, evidence = run._folders[0].read_summary().get("headline"), run._loaded.evidence()
    if lead and lead["split"] == "test" and evidence and (test := evidence.checks.get("test")):
        scored, title = Scored(test, run._loaded.predictor.task), TITLES["test"]
    else:
        scored = scoring.of_held_out(run._folders, run._loaded)
        title = scoring.title(run._folders, scored.predictions)
    return replace(scored, task=replace(scored.task, recall_target=None)), title


def _images_of(run: TrainedRun, scored: Scored, title: str) -> tuple[np.ndarray, Images, list[int]]:
    """A sample of the scored rows; their images, from the run's records; and each image's row.

    A group's row has all its photos.
    """
    records = run_records.own(run._folders[0])
    splits = ["test"] if title == TITLES["test"] else ["train", "validation"]
    places = {
        name: (records.splits[split], row)
        for split in splits
        for row, name in enumerate(records.splits[split].names)
    }
    if not places.keys() >= set(scored.predictions.names.tolist()):
        raise UserError("Some of the run's held-out images are gone from its source.")
    own = [places[name] for name in scored.predictions.names.tolist()]
    digests = [split.digests[row] for split, row in own]
    photos = [[place] for place in own]
    if scored.task.pooling:
        by_group = defaultdict(list)
        for split, row in places.values():
            by_group[split, split.subjects[row]].append((split, row))
        photos = [by_group[split, split.subjects[row]] for split, row in own]
    most = max(1, _MOST_IMAGES * len(photos) // sum(map(len, photos)))
    rows = spread_rows(digests, [0] * len(own), most, 0)
    images = Images.loose([split.read(row) for n in rows for split, row in photos[n]], lasting=True)
    return np.array(rows), images, [n for n in rows for _ in photos[n]]
