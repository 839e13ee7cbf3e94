"""A finished run, or a blend of several, opened to predict and to score."""

import itertools
import os
import statistics
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.parallel import core_count, parallel_map
from dogs_cats.base.text import some
from dogs_cats.data import images as cleaning
from dogs_cats.evaluation import operating
from dogs_cats.evaluation.headline import Scored
from dogs_cats.inference import abstention, display, inputs, photo_groups, pictures, scoring
from dogs_cats.inference.abstention import DriftCheck, Reason, Threshold
from dogs_cats.inference.heat_maps import Explainer, HeatMap
from dogs_cats.inference.pictures import Pictures
from dogs_cats.predictors import loading
from dogs_cats.predictors.blend import BlendScores
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.familiarity import Familiarity
from dogs_cats.predictors.images import Images
from dogs_cats.runs import saved_evidence
from dogs_cats.runs.folder import RunFolder, finished_run
from dogs_cats.sources import frames
from dogs_cats.sources.files.archives import Explorer
from dogs_cats.sources.tables.table import plain_value
from dogs_cats.tasks.scores import Scores

_IMAGES_IN_HAND = 128
_Result = TypeVar("_Result")


def load_run(path: str | Path | Sequence[str | Path], *others: str | Path) -> "TrainedRun":
    """Open a trained run, to predict and to score with it.

    Args:
        path: The run's `model_dir`, on this machine or in a bucket; or a list of runs to blend.
        *others: More runs to blend with it. All must have the same classes.

    Raises:
        UserError: A folder is not a run, or has no model yet.

    Example:
        >>> load_run("runs/demo").classes
        ('cat', 'dog')
    """
    paths = [path, *others] if isinstance(path, str | os.PathLike) else [*path, *others]
    if not paths:
        raise UserError("load_run needs at least one run folder.")
    folders = tuple(map(finished_run, paths))
    return TrainedRun(folders, loading.load(folders))


@dataclass(frozen=True)
class Answer:
    """What `TrainedRun.classify` says of one image, or of one group of them."""

    labels: tuple[str, ...]
    """The class, the grade or the number; or, of several labels, those that apply."""
    probabilities: np.ndarray
    """In the order of the run's `classes`. Of a number, it holds that number alone."""
    abstained: Reason = ""
    """Empty, `unsure` or `unfamiliar`."""
    interval: tuple[float, float] | None = None
    """Of a number: where the true one lies, nine times in ten."""
    familiarity: float | None = None
    """The share of held-out images that are less familiar than this one, if the run can tell."""
    unfamiliar: bool = False
    """Whether the image is unlike any that the model learned from. It needs no `abstain`."""
    doubts: tuple[str, ...] = ()
    """The run's `doubts`."""
    group: str | None = None
    """Its name, if the run gives one answer for each group."""


@dataclass(frozen=True)
class TrainedRun:
    """What `load_run` gives. Printed, or as the last value of a notebook's cell, it shows its scores."""

    _folders: tuple[RunFolder, ...]
    _loaded: loading.Loaded
    _thresholds: dict[float | None, Threshold] = field(default_factory=dict)
    _warned: set[str] = field(default_factory=set)

    def __repr__(self) -> str:
        return display.scores_text(self._folders, self.blend_scores)

    def _repr_html_(self) -> str:
        return display.as_html(repr(self))

    def report(self) -> display.Report:
        """The run's report. As the last value of a notebook's cell, it shows the page.

        Example:
            >>> load_run("runs/demo").report().path.name
            'report.html'
        """
        return display.report_of(self._folders)

    @property
    def multi_label(self) -> bool:
        """Whether an image may have several labels, or none."""
        return self._loaded.predictor.task.multi_label

    @property
    def answer_per(self) -> str:
        """`image`; or `group`, if the run gives one answer for all the photos of a subject."""
        return "group" if self._loaded.predictor.task.pooling else "image"

    @property
    def can_abstain(self) -> bool:
        """False if abstaining would first need the run's records."""
        return self._folders[0].familiar.exists()

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes, in the order of the probabilities."""
        return self._loaded.predictor.task.classes

    @property
    def blend_scores(self) -> BlendScores | None:
        """A blend's `blended` scores, and its runs' `alone`, on the images that all held out."""
        return self._loaded.blend_scores

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        """Why its answers may be worse than its score or its probabilities say."""
        each = (doubt for run in self._folders for doubt in saved_evidence.doubts(run))
        return tuple(dict.fromkeys(each))

    def with_recall(self, name: str, share: float) -> "TrainedRun":
        """The same run, answering that class often enough to find `share` of its new images.

        Args:
            name: The class to find.
            share: The recall to promise, such as 0.95.

        Example:
            >>> load_run("runs/demo").with_recall("dog", 0.8).classify("photos/dog/0.jpg")[0].labels
            ('dog',)
        """
        return TrainedRun(self._folders, self._loaded.with_recall(name, share))

    def predict(self, images: Pictures, groups: Iterable[object] | None = None) -> np.ndarray:
        """Calibrated probabilities, with a row for each image and a column for each class.

        A run of numbers has one column, which is the number.

        Args:
            images: One image or many. An image is a path, a file's bytes, a Pillow image, or a
                uint8 array of [height, width] or [height, width, channels]. A folder, an archive, a
                table or a pattern stands for its images, in the order that `table` gives.
            groups: For a run that answers per group: each image's group. A row is then a group, in
                the order of their first images. If None, a table or the paths must give the groups.

        Raises:
            UserError: An image is unreadable.

        Example:
            >>> load_run("runs/demo").predict(["photos/cat/0.jpg", "photos/dog/0.jpg"]).round()
            array([[1., 0.],
                   [0., 1.]])
        """
        rows = [answer.probabilities for answer in self.classify(images, groups=groups)]
        return np.array(rows).reshape(-1, len(self.classes))

    def classify(
        self,
        images: Pictures,
        abstain: bool = False,
        precision: float | None = None,
        groups: Iterable[object] | None = None,
    ) -> list[Answer]:
        """An `Answer` for each image or group, with its labels and its probabilities.

        Args:
            images: As for `predict`.
            abstain: Mark images that are unlike the training images, and answers that are unsure.
            precision: With `abstain`, the share of unmarked answers to get right. Where that
                cannot be promised, all are marked. None is 0.95 where it can be, else no promise.
            groups: As for `predict`.

        Example:
            >>> load_run("runs/demo").classify("photos/dog/0.jpg")[0].labels
            ('dog',)
        """
        with self._grouped(images, groups) as (named, own):
            results = predict_each(self, named, abstain, precision)
            if own is not None:
                checked = ((name, _readable(name, result)) for name, result in results)
                results = of_groups(self, checked, own, abstain, precision)
            return [_readable(*each) for each in _counting(results, self.answer_per)]

    def table(
        self, images: Pictures, groups: Iterable[object] | None = None
    ) -> dict[str, list[Any]]:
        """The columns that `dogs-cats predict` writes, ready to make a data frame of.

        Args:
            images: As for `predict`. Unreadable ones are skipped, with a warning.
            groups: As for `predict`.

        Example:
            >>> load_run("runs/demo").table("photos")["label"]
            ['cat', 'dog']
        """
        task, rows = self._loaded.predictor.task, []
        first = "group" if task.pooling else "file"
        if len(set(heading := [first, "label", *task.columns])) < len(heading):
            raise UserError(
                f"A class is named `{first}` or `label`, as a column is. Use `classify`."
            )
        with self._grouped(images, groups) as (named, own):
            results = predict_each(self, named)
            if own is not None:
                results = of_groups(self, results, own)
            for name, answer in _counting(results, self.answer_per):
                if isinstance(answer, str):
                    messages.warn(f"Skipped {name}: {answer}.")
                else:
                    rows.append([name, *task.row(answer.labels, answer.probabilities)])
        return {column: [row[n] for row in rows] for n, column in enumerate(heading)}

    def embed(self, images: Pictures) -> np.ndarray:
        """Features, with a row for each image. In a cascade or a blend, those of its first model.

        Args:
            images: As for `predict`.

        Example:
            >>> len(load_run("runs/demo").embed("photos"))
            2
        """
        feature_model, parts = self._loaded.predictor.feature_model, []
        with self._named(images) as named:
            for chunk in _cleaned(self, named):
                clean = Images.loose([_readable(*each).encoded for each in chunk])
                clean = replace(clean, may_be_cached=len(chunk) > 1)
                parts.append(feature_model.features(clean, self._extractor))
        return np.concatenate(parts) if parts else np.empty((0, 0))

    def explain(self, images: Pictures, label: str | None = None) -> list[HeatMap]:
        """A `HeatMap` for each image, which shows where in it the evidence lies.

        Args:
            images: As for `predict`.
            label: The class to show. If None: of two classes the positive one, else the answer.

        Raises:
            UserError: An image is unreadable, or a backbone gives no feature map.

        Example:
            >>> load_run("runs/demo").explain("photos/dog/0.jpg")[0].evidence_for
            'dog'
        """
        self._explainer.require_maps(label)
        with self._named(images) as named:
            return [_readable(*each) for each in explain_each(self, named, label)]

    def evaluate(self, source: str | Path | None = None, overrides: Iterable[str] = ()) -> Scores:
        """The run's `accuracy`, `balanced_accuracy` and `log_loss`, and the `count` of images.

        Args:
            source: Labelled images, of which the unseen ones are scored. If None, the images that the run held out.
            overrides: Settings that say how to read `source`, such as "data.classes=[cat,dog]".

        Raises:
            UserError: Too few images of `source` are new to the model.

        Example:
            >>> load_run("runs/demo").evaluate("photos").count
            2
        """
        return self._scored(frames.as_source(source), overrides).scores()

    def operating_points(
        self,
        name: str,
        share: float,
        source: str | Path | None = None,
        overrides: Iterable[str] = (),
    ) -> operating.OperatingPoints:
        """How the threshold of `with_recall` does, and the specificity at exactly that sensitivity.

        Args:
            name: The class to find.
            share: The recall to promise, such as 0.95.
            source: As for `evaluate`.
            overrides: As for `evaluate`.

        Example:
            >>> load_run("runs/demo").operating_points("dog", 0.8).set_on.includes_scored
            True
        """
        seeking = self.with_recall(name, share)
        scored = seeking._scored(frames.as_source(source), overrides)
        return scoring.operating_points(seeking._loaded, scored, is_own=source is None)

    def _scored(self, source: str | Path | None, overrides: Iterable[str]) -> Scored:
        if source is None:
            scored = scoring.of_held_out(self._folders, self._loaded)
        else:
            by = (self._loaded.predictor, self._extractor, self._drift_check())
            scored = scoring.of_source(self._folders, *by, str(source), overrides)
        for note in scored.predictions.notes:
            messages.say(f"Images: {note}")
        for doubt in scored.doubts:
            messages.warn(doubt)
        return scored

    def _threshold(self, precision: float | None) -> Threshold:
        if precision not in self._thresholds:
            task, evidence = self._loaded.predictor.task, self._loaded.evidence()
            self._thresholds[precision] = abstention.threshold_for(task, evidence, precision)
        self._require_familiarity()
        return self._thresholds[precision]

    @cached_property
    def _familiarity(self) -> Familiarity | None:
        return Familiarity.load(self._folders[0].familiar, self._loaded.predictor.feature_model)

    def _require_familiarity(self, with_shares: bool = False) -> None:
        if not self._familiarity or (with_shares and not self._familiarity.has_shares):
            by = (self._loaded.predictor, self._extractor)
            vars(self)["_familiarity"] = abstention.make_familiarity(self._folders[0], *by)

    def _warn_once(self) -> None:
        """Of what holds for all its answers."""
        found = [f"Doubt: {doubt}" for doubt in self.doubts]
        if not self._familiarity:
            found.append(
                f"{self._folders[0]} cannot tell unfamiliar photos yet. Predict once with --abstain, "
                "or abstain=True, and it learns that from its training images."
            )
        for warning in found:
            if warning not in self._warned:
                self._warned.add(warning)
                messages.warn(warning)

    def _drift_check(self) -> DriftCheck | None:
        return DriftCheck(self._familiarity) if self._familiarity else None

    def _answers(
        self, images: Images, threshold: Threshold | None, drift_check: DriftCheck | None
    ) -> Iterator[Answer]:
        predictor, task = self._loaded.predictor, self._loaded.predictor.task
        predicted = predictor.probabilities(images, self._extractor)
        shares = np.ones(len(images))
        if drift_check:
            shares = drift_check.see(
                images, predictor.feature_model.features(images, self._extractor)
            )
        reasons = threshold.reasons(task, predicted, shares) if threshold else None
        unfamiliar = abstention.are_unfamiliar(shares).tolist()
        for n, answer in enumerate(task.decide(predicted)):
            reason, interval = reasons[n] if reasons else "", task.interval(predicted[n])
            share = (
                round(float(shares[n]), 4)
                if drift_check and drift_check.familiar.has_shares
                else None
            )
            yield Answer(
                task.names(answer),
                predicted[n],
                reason,
                interval,
                share,
                unfamiliar[n],
                self.doubts,
            )

    @contextmanager
    def _named(self, images: Pictures) -> Iterator[Iterable[tuple[str, Callable[[], bytes]]]]:
        with Explorer() as explorer:
            yield pictures.named(images, explorer, self._encoding)

    @contextmanager
    def _grouped(
        self, images: Pictures, groups: Iterable[object] | None
    ) -> Iterator[tuple[Iterable[tuple[str, Callable[[], bytes]]], list[str] | None]]:
        """As `_named`, with each image's group if the run answers per group."""
        if self.answer_per == "image":
            if groups is not None:
                raise UserError("`groups` needs a run that was trained with data.answer_per=group.")
            with self._named(images) as named:
                yield named, None
        elif groups is not None:
            with self._named(images) as named:
                every = list(named)
                yield every, _group_names(groups, len(every))
        else:
            paths = list(pictures.listed(images))
            if not all(isinstance(each, str | os.PathLike) for each in paths):
                raise UserError(
                    "This run gives one answer for each group of photos. Pass `groups`, with each "
                    'image\'s group, as in groups=["ann", "ann", "bob"].'
                )
            with Explorer() as explorer:
                found = inputs.find(list(map(os.fsdecode, paths)), explorer, self._encoding)
                if not found.photos:
                    raise UserError(f"Found no images in {some(paths)}.")
                photos, own = photo_groups.of_photos(found, self._folders[0])
                yield [(photo.file.name, photo.read) for photo in photos], own

    @cached_property
    def _encoding(self) -> str | None:
        return self._folders[0].read_config().data.encoding

    @cached_property
    def _explainer(self) -> Explainer:
        stated = (run.read_config().data.positive_class for run in self._folders)
        return Explainer(self._loaded.predictor, self._extractor, next(filter(None, stated), None))

    @cached_property
    def _extractor(self) -> Extractor:
        return loading.start_extractor(self._folders[0].read_config().runtime)


def predict_each(
    run: TrainedRun,
    images: Iterable[tuple[str, Callable[[], bytes]]],
    abstain: bool = False,
    precision: float | None = None,
    as_a_set: bool = True,
) -> Iterator[tuple[str, Answer | str]]:
    """Each image's answer, or why it is unreadable, with only a few in memory at a time.

    Of images that come `as_a_set`, features that `train` or `label` has cached are reused.
    """
    if precision is not None and not abstain:
        raise UserError("A precision is only for abstaining. Add --abstain, or abstain=True.")
    threshold = run._threshold(precision) if abstain else None
    run._warn_once()
    drift_check, reused = run._drift_check(), 0
    for chunk in _cleaned(run, images):
        good = Images.loose([each.encoded for _, each in chunk if not isinstance(each, str)])
        good = replace(good, may_be_cached=as_a_set and len(good) > 1)  # one is not worth a search
        answers = run._answers(good, threshold, drift_check)
        for name, each in chunk:
            yield name, each if isinstance(each, str) else next(answers)
        reused += len(good.found_in_cache)
    if reused:
        messages.say(f"Reused the cached features of {reused:,} images", "detail")
    if drift_check and as_a_set:
        drift_check.warn_if_unlike()


def of_groups(
    run: TrainedRun,
    results: Iterable[tuple[str, Answer | str]],
    groups: Sequence[str],
    abstain: bool = False,
    precision: float | None = None,
) -> Iterator[tuple[str, Answer | str]]:
    """Each group's answer, or why it has none, from what `predict_each` gives for its photos."""
    readable: dict[str, list[Answer]] = {group: [] for group in groups}
    incomplete = set()
    for group, (name, result) in zip(groups, results, strict=True):
        if isinstance(result, str):
            messages.warn(f"Skipped {name}, of the group {group}: {result}.")
            incomplete.add(group)
        else:
            readable[group].append(result)
    for group, own in readable.items():
        if not own:
            yield group, "none of its photos can be read"
            continue
        answer = replace(pooled(run, own, abstain, precision), group=group)
        if abstain and group in incomplete:  # the photo that is lost may be the one that tells
            answer = replace(answer, abstained=answer.abstained or "unsure")
        yield group, answer


def pooled(
    run: TrainedRun, photos: Sequence[Answer], abstain: bool, precision: float | None
) -> Answer:
    """One answer from those for a group's photos. It is unfamiliar if half of them or more are."""
    task = run._loaded.predictor.task
    assert task.pooling
    each = np.array([photo.probabilities for photo in photos])
    predicted = task.pooling.pool(task, each, [0] * len(photos))
    is_unfamiliar = 2 * sum(photo.unfamiliar for photo in photos) >= len(photos)
    shares = [photo.familiarity for photo in photos if photo.familiarity is not None]
    reason: Reason = ""
    if abstain:
        share = np.zeros(1) if is_unfamiliar else np.ones(1)
        (reason,) = run._threshold(precision).reasons(task, predicted, share)
    return Answer(
        task.names(task.decide(predicted)[0]),
        predicted[0],
        reason,
        task.interval(predicted[0]),
        statistics.median_low(shares) if shares else None,
        is_unfamiliar,
        run.doubts,
    )


def _group_names(groups: Iterable[object], count: int) -> list[str]:
    """One name alone is the group of all `count` images."""
    given = [groups] * count if isinstance(groups, str) else list(groups)
    if len(given) != count:
        raise UserError(f"There are {count:,} images, but {len(given):,} `groups`. Give one each.")
    names = [plain_value(str(group).strip()) for group in given]
    if blank := [n for n, name in enumerate(names) if name in ("", "None", "nan", "<NA>")]:
        raise UserError(f"`groups` has no value at the positions {some(blank)}. Fill them in.")
    return photo_groups.one_spelling(names)


def _counting(
    results: Iterable[tuple[str, Answer | str]], unit: str
) -> Iterator[tuple[str, Answer | str]]:
    """Passes them on, and then says how many were unfamiliar. Each is for one `unit`."""
    flags = []
    for name, answer in results:
        if not isinstance(answer, str):
            flags.append(answer.unfamiliar)
        yield name, answer
    if any(flags):
        messages.say(
            f"{sum(flags):,} of {len(flags):,} {unit}s are unfamiliar: unlike any that the model "
            "learned from. `classify` marks them."
        )


def _cleaned(
    run: TrainedRun, images: Iterable[tuple[str, Callable[[], bytes]]]
) -> Iterator[list[tuple[str, cleaning.CleanImage | str]]]:
    remaining = iter(images)
    clean = partial(cleaning.try_clean, pixel_range=run._loaded.predictor.main.pixel_range)
    while chunk := list(itertools.islice(remaining, _IMAGES_IN_HAND)):
        names, readers = zip(*chunk, strict=True)
        with warnings.catch_warnings(action="ignore"):  # Pillow's, about metadata and size
            cleaned = list(parallel_map(clean, readers, _images_per_task(len(readers))))
        yield list(zip(names, cleaned, strict=True))


def _images_per_task(count: int) -> int:
    """How many images to hand over at once. A few large photos must still reach every core."""
    return min(8, max(1, count // (8 * core_count())))


def _readable(name: str, result: _Result | str) -> _Result:
    if isinstance(result, str):
        raise UserError(f"{name} is unreadable: {result}.")
    return result


def abstention_threshold(run: TrainedRun, asked: float | None) -> Threshold:
    """Where answers become unsure, and what that promises, when that precision is asked for."""
    return run._threshold(asked)


def explain_each(
    run: TrainedRun, images: Iterable[tuple[str, Callable[[], bytes]]], label: str | None = None
) -> Iterator[tuple[str, HeatMap | str]]:
    """Each image's heat map, or why it is unreadable, with only a few in memory at a time."""
    for chunk in _cleaned(run, images):
        good = Images.loose([each.encoded for _, each in chunk if not isinstance(each, str)])
        maps = run._explainer.maps(good, [label] * len(good))
        for name, each in chunk:
            yield name, each if isinstance(each, str) else next(maps)
