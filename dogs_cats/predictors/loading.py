"""From finished runs to the predictor that they make together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.config import Runtime
from dogs_cats.evaluation import calibration, evidence, recall
from dogs_cats.evaluation.evidence import Evidence
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.predictors import blend, cascade
from dogs_cats.predictors.blend import Blend, BlendScores, FoldBlend
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.predictor import Predictor
from dogs_cats.runs import saved_evidence
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runtime import devices
from dogs_cats.runtime.hosts import Hosts


@dataclass(frozen=True)
class Loaded:
    predictor: Predictor
    evidence: Callable[[], Evidence | None]
    """Gives what its promises rest on. None for a blend whose runs share too few images."""
    blend_scores: BlendScores | None = None

    def with_recall(self, name: str, share: float) -> "Loaded":
        task = recall.promising(self.predictor.task, self.evidence(), name, share)
        return replace(self, predictor=replace(self.predictor, task=task))  # type: ignore[type-var]


def load(runs: Sequence[RunFolder]) -> Loaded:
    members = tuple[Predictor, ...](
        FoldBlend.load(run) if run.folds else cascade.load(run)[0] for run in runs
    )
    if len(runs) == 1:
        return Loaded(members[0], cache(lambda: saved_evidence.of_run(runs[0])))
    first = members[0].main
    for run, own in zip(runs, (member.main for member in members), strict=True):
        if own.task.classes != first.task.classes:
            raise UserError(
                f"{run} has the classes {some(own.task.classes)}, but {runs[0]} has "
                f"{some(first.task.classes)}. Blend only runs with the same classes."
            )
        if type(own.task) is not type(first.task):
            raise UserError(
                f"{runs[0]} gives an image {first.task.answer}, and {run} {own.task.answer}, so "
                "they cannot be blended."
            )
        if bool(own.task.pooling) != bool(first.task.pooling):
            raise UserError(
                f"Only one of {runs[0]} and {run} answers for each group. Blend only runs with "
                "the same data.answer_per."
            )
        if own.pixel_range != first.pixel_range:
            raise UserError(
                f"{run} scales pixels by {own.pixel_range}, but {runs[0]} by "
                f"{first.pixel_range}. Blend only runs with the same data.pixel_range."
            )
    each = [saved_evidence.of_run(run, by_photo=True) for run in runs]
    task = members[0].task.between([member.task for member in members])
    fit = blend.fit([own.held_out for own in each], task)
    if fit is None and first.task.pooling:
        raise UserError(
            "These runs share too few held-out groups to choose how their blend pools a group's "
            "photos. Use one run alone, or blend runs that were trained on the same source."
        )
    if fit is None:
        messages.say("The runs share too few held-out images, so each keeps its own calibration.")
        return Loaded(Blend(members, 1.0, task), lambda: None)
    blended = Blend(members, fit.scale, evidence.covering_new_groups(fit.task, fit.held_out))
    doubts = [*fit.held_out.doubts, *(doubt for own in each for doubt in own.doubts)]
    if not (test := _blended_test(blended, [own.checks.get("test") for own in each])):
        doubts += [d for run in runs for d in saved_evidence.unchecked_test(run, fit.held_out)]
    found = Evidence(fit.held_out, tuple(dict.fromkeys(doubts)), {"test": test} if test else {})
    blended = replace(blended, task=evidence.covering_the_sources_splits(blended.task, found)[0])
    return Loaded(blended, lambda: found, fit.scores)


def _blended_test(blended: Blend, tests: Sequence[HeldOut | None]) -> HeldOut | None:
    """If every run was tested on the same images."""
    first, task = tests[0], blended.task
    if not first or task.pooling:  # of groups, only the pooled predictions are kept
        return None
    same = [
        own.probabilities
        for own in tests
        if own
        and np.array_equal(own.names, first.names)
        and np.array_equal(own.labels, first.labels)
    ]
    if len(same) < len(tests):
        return None
    logits = task.logits_of(np.stack(same)).mean(axis=0)
    return replace(first, probabilities=calibration.probabilities(logits, blended.scale, task))


def start_extractor(trained_on: Runtime) -> Extractor:
    """On this machine's devices, which need not be those that trained the run."""
    runtime = Runtime(inference_batch_size=trained_on.inference_batch_size)
    return Extractor(devices.start_lazily(runtime, Hosts()))
