"""A finished run's score: on the images that it held out, or on another source's."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from dogs_cats.base import cache, messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key, some
from dogs_cats.config import Data, Reading
from dogs_cats.config.loading import load_config
from dogs_cats.data.names import class_name
from dogs_cats.data.records import Records
from dogs_cats.evaluation import operating, recall
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.summary import TITLES
from dogs_cats.inference.abstention import DriftCheck
from dogs_cats.predictors import recognising
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.loading import Loaded
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.runs import other_source, reading, remembering, run_records, saved_evidence
from dogs_cats.runs.folder import RunFolder
from dogs_cats.sources import spelling
from dogs_cats.tasks.task import Task


def of_held_out(runs: Sequence[RunFolder], loaded: Loaded) -> Scored:
    """As the runs recorded them, since a final calibration may have seen these images' labels."""
    if (evidence := loaded.evidence()) is None:
        raise UserError(
            "These runs share too few held-out images to score their blend on. "
            "Give a source of labelled images that none of them trained on."
        )
    held_out = evidence.held_out
    # Thresholds that were tuned on the training images may score the validation images.
    task, has_both = loaded.predictor.task, len(set(held_out.is_validation)) == 2
    rows = held_out.is_validation if held_out.is_validation.any() else held_out.by_best
    task = recall.cross_fitted(task, held_out, rows)
    held_out = held_out.where(rows)
    doubts = [*held_out.doubts, *(doubt for run in runs for doubt in saved_evidence.doubts(run))]
    if doubt := evidence.test_doubt(task):
        doubts.append(doubt)
    held_out = replace(held_out, doubts=tuple(doubts))
    scored = Scored(held_out, task if has_both and len(runs) == 1 else task.untuned())
    if not scored.can_be_scored:
        why = " ".join([f"{runs[0]} has no held-out images to score.", *held_out.notes])
        raise UserError(f"{why} Give `evaluate` a source of labelled images that are new to it.")
    return scored


def operating_points(loaded: Loaded, scored: Scored, is_own: bool) -> operating.OperatingPoints:
    """Of a run with `--recall`. `is_own` says that `scored` is of its held-out images."""
    evidence = loaded.evidence()
    assert evidence  # its threshold was set on that
    return operating.points(scored, loaded.predictor.task, evidence.held_out, is_own)


def title(runs: Sequence[RunFolder], own: HeldOut) -> str:
    """What `train` calls a score on those held-out images."""
    crossed = "out_of_fold" if runs[0].folds else "cross_validation"
    return TITLES["validation" if own.is_validation.any() else crossed]


def of_source(
    runs: Sequence[RunFolder],
    predictor: Predictor,
    extractor: Extractor,
    drift_check: DriftCheck | None,
    source: str,
    overrides: Iterable[str],
) -> Scored:
    """On those of its images that no run has seen. Raises UserError if those are too few."""
    with cache.holding():
        task = predictor.task
        found = labelled([(run, predictor) for run in runs], source, overrides)
        known, images = known_classes(found, task, source), Images.of_split(found, "test")
        predicted = predictor.probabilities(images, extractor)
        if drift_check:
            one_of_each = np.unique(found.identities("test")["together"], return_index=True)[1]
            distinct = images.take(one_of_each)
            drift_check.see(distinct, predictor.feature_model.features(distinct, extractor))
            drift_check.warn_if_unlike()
        every = HeldOut.of_test(found, found.splits["test"].labels, predicted, task=task)
    unknown = {name: count for name, count in _label_counts(found).items() if name not in known}
    if unknown:
        listed = some([f"{name} ({count:,} images)" for name, count in unknown.items()], 10)
        messages.warn(f"Not scored, as the run has no such class: {listed}. See data.rename.")
    scored = on_classes(known, every, found, task)
    if absent := [name for name in task.classes if name not in scored.task.classes]:
        messages.warn(f"Not scored, as the source never gives {some(absent)}.")
    every, task = scored.predictions, scored.task
    memories = list(map(remembering.of_run, runs))
    if task.recall_target:  # the validation images set its threshold
        memories = [replace(m, train=np.concatenate([m.train, m.validation])) for m in memories]
    fair = recognising.unseen_of(every, images, memories, predictor, extractor)
    if Scored(fair, task).can_be_scored:
        return Scored(fair, task, unknown, found)
    if task.recall_target:
        raise UserError(
            f"--recall cannot be scored on {source}: only {len(fair):,} of its {task.counted} are "
            "new to the model and its threshold. Give new images, or no source."
        )
    total = f"{len(every.by_group()):,} {task.counted}"
    raise UserError(
        f"Only {len(fair):,} of these {total} are new to the model, which is too few "
        f"to score. {' '.join(fair.notes)} Give images that it has not seen, with labels from a "
        "person; or give no source, for the score on the images that the run held out."
    )


def labelled(
    runs: Sequence[tuple[RunFolder, Predictor]], source: str, overrides: Iterable[str]
) -> Records:
    """`source`, as the first run reads it. Raises UserError if another run finds other labels."""
    given = load_config(None, overrides).with_data(source=source).data
    units = {"group" if predictor.task.pooling else "image" for _, predictor in runs}
    if "answer_per" in given.given_keys and units != {given.answer_per}:
        raise UserError(
            "data.answer_per is settled when a run is trained, and its score follows that. Leave the "
            "setting out here, or train another run with it."
        )
    found: list[tuple[Data, Records]] = []
    for run, predictor in runs:
        trained_on = run.read_config().data.resolved(pixel_range=predictor.main.pixel_range)
        detected = (run.marker() or {}).get("layout") or ()
        data = other_source.for_scoring(trained_on, given, predictor.task, detected)
        if not found:  # the runs may differ in their corrections, and the first one's hold
            given = given.model_copy(update={k: getattr(data, k) for k in Reading.DECISIONS.keys})
        if all(data.model_dump() != earlier.model_dump() for earlier, _ in found):
            found.append((data, run_records.prepared(data, "evaluate")))
            _require_same_labels(found[0], found[-1], [each.task for _, each in runs], source)
    if "group" in units and not any(row.group for row in found[0][1].splits["test"].rows):
        raise UserError(
            f"The run gives one answer for each group of photos (data.answer_per=group), but {source} "
            "states no groups. Give a table with the columns `file`, `label` and `group`, or add "
            "data.group_column or data.group_pattern. If each photo is a whole group, add "
            "'data.group_pattern=()$'."
        )
    return found[0][1]


def _require_same_labels(
    first: tuple[Data, Records], second: tuple[Data, Records], tasks: list[Task], source: str
) -> None:
    """As far as the classes go that every run has."""

    def labels(found: Records) -> dict[str, set[str]]:
        test, classes = found.splits["test"], tasks[0].classes
        shared = {
            name: spelling.as_in(classes, name)
            for name in _label_counts(found)
            if all(task.knows(spelling.as_in(task.classes, name)) for task in tasks)
        }
        own = ({shared[n] for n in found.task.names(each) if n in shared} for each in test.labels)
        return {
            image: names
            for image, names in zip(test.names, own, strict=True)
            if names or tasks[0].multi_label
        }

    if first is second:
        return
    ours, theirs = labels(first[1]), labels(second[1])
    if differing := [image for image in ours if theirs.get(image, ours[image]) != ours[image]]:
        keys = [key for key in reading.KEYS if getattr(first[0], key) != getattr(second[0], key)]
        raise UserError(
            f"The runs read {source} differently, and so disagree on the labels of "
            f"{some(differing, 3)}. Add the settings that give its true labels, one of:\n"
            + "\n".join(f"  {reading.as_words(data, keys)}" for data, _ in (first, second))
        )


def known_classes(found: Records, task: Task, source: str) -> list[str]:
    """Those of the source's classes that the run has too."""
    if found.task.multi_label and not task.multi_label:
        raise UserError(f"The source gives images {found.task.answer}, and the run one.")
    given = [*_label_counts(found), *(_label_columns(found) if task.multi_label else ())]
    known = [name for name in given if task.knows(spelling.as_in(task.classes, name))]
    if not known:
        raise UserError(
            f"{source} has only classes that the run does not: {some(found.classes)}. Its own are "
            f"{some(task.classes, 10)}. Change them with data.rename; if they are label numbers, "
            "name them with data.classes=[...]."
        )
    return known


def _label_counts(found: Records) -> dict[str, int]:
    """The images of each class, or of each number."""
    counts = Counter(n for label in found.splits["test"].labels for n in found.task.names(label))
    return {name: counts[name] for name in sorted(counts, key=natural_key)}


def _label_columns(found: Records) -> list[str]:
    """A table's 0/1 columns. One that is 0 throughout gives no class, but says that none has it."""
    named = (rule.get("label_column") for rule in found.manifest.layout)
    columns = [class_name(each) for own in named if isinstance(own, list) for each in own]
    return [name for name in columns if name not in (found.manifest.rename or ())]


def on_classes(classes: Collection[str], every: HeldOut, found: Records, task: Task) -> Scored:
    """From the labels of `found` to the run's. With one label, other classes' images are dropped."""
    own = {name: spelling.as_in(task.classes, name) for name in classes}
    names = [[own[n] for n in found.task.names(label) if n in own] for label in every.labels]
    if task.multi_label:
        columns = np.isin(task.classes, list(own.values()))
        cuts = tuple(compress(task.thresholds or (), columns)) or None
        if (target := task.recall_target) and not columns[target.number]:
            raise UserError(f"--recall: the source never gives {task.classes[target.number]}.")
        target = target and target._replace(number=int(columns[: target.number].sum()))
        kept = tuple(compress(task.classes, columns))
        task = replace(task, classes=kept, thresholds=cuts, recall_target=target)
        pooled = None if every.pooled is None else every.pooled[:, columns]
        every = replace(every, probabilities=every.probabilities[:, columns], pooled=pooled)
    else:
        every, names = (
            every.where(np.array(list(map(bool, names)), bool)),
            list(filter(None, names)),
        )
    return Scored(replace(every, labels=task.encoded(names)), task)
