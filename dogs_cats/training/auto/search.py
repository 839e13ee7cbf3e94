"""Takes the steps of `auto` on a sample while there is time, and keeps each that is worth it."""

import time
from dataclasses import asdict, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from dogs_cats.base import messages, signals
from dogs_cats.base.errors import UserError
from dogs_cats.evaluation.selecting import select
from dogs_cats.models.published import DownloadError
from dogs_cats.training.auto import plans, steps
from dogs_cats.training.auto.costs import Clock, Work
from dogs_cats.training.auto.fitter import Fitter
from dogs_cats.training.auto.plans import FirstStage, Member, Plan
from dogs_cats.training.auto.steps import SearchState, Skipped, Step, Tried
from dogs_cats.training.heads.fitting import Fitted, Sample
from dogs_cats.training.job import Job

NOT_DOWNLOADED, CLASS_NAMES = "not tried: it could not be downloaded", "the class names"
"""A verdict and the name of a trial, which later commands look for in `summary.json`."""
_TRIAL_IMAGES, _THOROUGH_TRIAL_IMAGES, _TRIAL_EACH_CLASS = 1000, 2000, 20
_SHARES_TO_CUT_TO = (0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05, 0.02)
_GUESS_ERROR = 2  # a candidate whose speed is not yet measured may be this many times as fast


def fit(job: Job, everything: Sample) -> Fitted:
    """Chooses, unless the run already has, and fits the choice to `everything`."""
    progress = job.state.progress
    fitter = Fitter(job, dict(progress.choice["precisions"]) if progress.choice else {})
    count = _THOROUGH_TRIAL_IMAGES if job.config.model.thorough else _TRIAL_IMAGES
    rows = everything.spread_rows(count, _TRIAL_EACH_CLASS)
    sample = everything.take(rows)
    if progress.choice is None:
        progress.choice = _Search(job, fitter, sample).run()
        job.save()
        signals.check()
    plan, *fold_plans = _saved_plans(job, progress.choice)
    rivals = {p: fitter.fit(p, sample).reported for p in dict.fromkeys(fold_plans) if p != plan}
    fitter.keep_only(plan.candidates)
    messages.say(f"Chose {progress.choice['chosen']}")
    fitted = fitter.fit(plan, everything)
    for (own, _), its_plan in zip(sample.folds, fold_plans, strict=False):
        if its_plan != plan:
            fitted.reported[rows[own]] = rivals[its_plan][own]
    return fitted


def _saved_plans(job: Job, choice: dict[str, Any]) -> list[Plan]:
    """The run's plan, and then the plan that the other folds chose for each fold."""
    found = [plans.restored(each) for each in (choice["plan"], *choice.get("fold_plans", ()))]
    if None in found:
        raise UserError(
            f"An earlier release began {job.run}, and its search chose two models that answer "
            "together, which this release does not fit. To search anew, add --restart."
        )
    return [plan for plan in found if plan]


def better(among: np.ndarray | slice, rival: Tried, tried: Tried) -> Tried:
    """`tried` if it is worth its time, by these images of the sample. Otherwise `rival`."""
    gains, loss = (rival.losses - tried.losses)[among], rival.losses[among].mean()
    gain = gains.mean()
    if max(tried.plan.candidates) > max(rival.plan.candidates):
        # The sample cannot prove a small gain, and a larger backbone is seldom worse.
        gain += 0.5 * gains.std() / len(gains) ** 0.5
    return tried if gain > tried.gain * loss else rival


class _Search:
    def __init__(self, job: Job, fitter: Fitter, sample: Sample) -> None:
        self._job, self._fitter, self._sample = job, fitter, sample
        self._clock, self._agree = Clock(job, len(sample)), job.devices.hosts.from_chief
        self._names = [candidate.name for candidate in job.config.model.candidates]
        self._trials: list[dict[str, Any]] = []
        self._not_downloaded: set[int] = set()
        self._routed: dict[FirstStage, tuple[float, float]] = {}
        messages.say(f"Trying models on {len(sample):,} training images")
        first = self._try_first()
        self._state = SearchState(job, sample, self._share_seen, first, [first])

    def run(self) -> dict[str, Any]:
        """The choice, as `summary.json` holds it."""
        state = self._state
        for step in steps.in_order(self._job):
            plan = step.plan(state)
            if isinstance(plan, Skipped):
                self._note_skipped(step, plan)
            elif plan and self._is_new(plan) and not self._take(step, plan):
                # Stop here, even if a later step would fit. Otherwise a larger budget could
                # crowd that step out, and so give a worse model than a smaller budget does.
                break
        by_other_folds = select(
            self._sample.folds,
            lambda among: reduce(partial(better, among), state.tried),
            lambda tried, own: tried.losses[own],
        )
        return {
            "chosen": state.best.description,
            "plan": asdict(state.best.plan),
            "fold_plans": [asdict(tried.plan) for tried in by_other_folds.by_fold],
            "precisions": self._fitter.frozen_formats,
            "trial_images": len(self._sample),
            "trials": self._trials,
        }

    def _is_new(self, plan: Plan) -> bool:
        is_tried = any(
            replace(plan, from_names=False) == replace(each.plan, from_names=False)
            for each in self._state.tried
        )
        return not is_tried and not plan.candidates & self._not_downloaded

    def _take(self, step: Step, wanted: Plan) -> bool:
        """Tries the plan, or as much of it as there is time for. Returns whether there was time."""
        state = self._state
        self._fitter.keep_only({0, 1} | state.best.plan.candidates | wanted.candidates)
        try:
            plan = self._timed(step, wanted)
            if isinstance(plan, Skipped):
                self._note_skipped(step, plan)
                return False
            tried = self._try(plan, step.gain)
        except DownloadError as error:
            missing = max(wanted.candidates)
            if wanted.fine_tuned and not state.best.plan.fine_tuned:
                name = wanted.fine_tuned
            else:
                name = self._names[missing]
                self._not_downloaded.add(missing)
            messages.warn(f"Going on without {name}. {error}")
            self._note(name, NOT_DOWNLOADED)
            return True
        state.tried.append(tried)
        rival, state.best = state.best, better(slice(None), state.best, tried)
        self._note(tried.description, self._verdict(rival, tried), tried)
        return plan == wanted

    def _timed(self, step: Step, plan: Plan) -> Plan | Skipped:
        """As `_within_time`. With a budget, a new candidate that may fit is first measured."""
        unmeasured = [member for member in plan.members if not self._clock.is_measured(member)]
        if self._clock.budget is not None and unmeasured:
            if isinstance(guessed := self._within_time(step, plan, _GUESS_ERROR), Skipped):
                return guessed
            for member in unmeasured:
                self._measure(member)
        return self._within_time(step, plan)

    def _within_time(self, step: Step, plan: Plan, leeway: float = 1) -> Plan | Skipped:
        """`plan`, or else a cascade that fits in the time that is left, times `leeway`."""
        state, clock = self._state, self._clock
        second = state.member(min(1, len(self._names) - 1))
        left = leeway * self._agree(lambda: clock.seconds_left(second, step.is_extra))
        kept = self._work(state.best.plan)
        if (seconds := clock.seconds_to_try(self._work(plan), kept)) <= left:
            return plan
        for share in _SHARES_TO_CUT_TO:
            less = steps.with_less_time(state, plan, share)
            if less and clock.seconds_to_try(self._work(less), kept) <= left:
                return less
        return Skipped(
            f"it would take about {seconds:,.0f} s more; to try it, add "
            f"model.time_budget_seconds={clock.ample_budget(seconds)} --restart"
        )

    def _measure(self, member: Member) -> None:
        seconds = self._fitter.seconds_per_image(member, self._sample)
        self._clock.measured(member, self._agree(lambda: seconds))

    def _try_first(self) -> Tried:
        plan, clock = Plan((Member(0),)), self._clock
        self._fitter.compute_features(plan.main, self._sample)
        started = time.monotonic()
        first = self._try(plan, 0.0)
        self._note(first.description, "the first candidate", first)
        if clock.budget is not None:
            clock.head_seconds = self._agree(lambda: time.monotonic() - started)
            self._measure(plan.main)
            over = clock.seconds_to_finish(Work(plan)) - clock.seconds_left(plan.main, False)
            if over > 0:
                messages.warn(
                    "Even the fastest candidate will pass model.time_budget_seconds, by about "
                    f"{over:,.0f} s. To be quicker, lower phases.0.image_size or data.max_images."
                )
        return first

    def _try(self, plan: Plan, gain: float) -> Tried:
        if plan.from_names and not self._has_names:
            plan = replace(plan, from_names=False)
        job, sample, phase = self._job, self._sample, self._job.config.phases[0]
        out_of_fold = self._fitter.fit(plan, sample).out_of_fold
        self._clock.tried(self._work(plan))
        weights = sample.task.image_weights(job.class_weights(phase), sample.labels)
        losses = sample.losses(out_of_fold, bool(phase.class_weights)) * weights / weights.mean()
        unsure = self._route(plan.first_stage)[0] if plan.first_stage else 1.0
        # Every host goes by the chief's figures, and so takes the same steps.
        losses = self._agree(lambda: losses)
        return Tried(plan, plan.describe(self._names, phase, unsure), losses, gain)

    @cached_property
    def _has_names(self) -> bool:
        try:
            return self._fitter.names_kernel is not None
        except DownloadError as error:
            messages.warn(f"Going on without {CLASS_NAMES}. {error}")
            self._note(CLASS_NAMES, NOT_DOWNLOADED)
            return False

    def _work(self, plan: Plan) -> Work:
        return Work(plan, self._share_seen(plan.first_stage) if plan.first_stage else 1.0)

    def _share_seen(self, stage: FirstStage) -> float:
        return sum(self._route(stage))

    def _route(self, stage: FirstStage) -> tuple[float, float]:
        """The shares of all the images that are unsure, and that the large head needs besides."""
        if stage not in self._routed:
            routing = self._fitter.route(stage, self._sample)
            others = len(routing.rows) - routing.unsure.sum()  # as many, however many images
            train_count = len(self._job.records.splits["train"])
            self._routed[stage] = float(routing.unsure.mean()), float(others / train_count)
        return self._routed[stage]

    def _verdict(self, rival: Tried, tried: Tried) -> str:
        before, after = (self._sample.task.shown_loss(t.losses.mean()) for t in (rival, tried))
        share = f"{abs(before - after) / before:.0%}"
        change = f"{share} {'better' if after < before else 'worse'}"
        if share == "0%":
            change = "the same"
        if self._state.best is not tried:
            return f"{change}, not worth its time"
        return change if after < before else f"{change}, and kept as the safer choice"

    def _note_skipped(self, step: Step, skipped: Skipped) -> None:
        if all(trial["model"] != step.name for trial in self._trials[-1:]):
            self._note(step.name, f"not tried: {skipped.why}")

    def _note(self, model: str, verdict: str, tried: Tried | None = None) -> None:
        loss = None if tried is None else float(tried.losses.mean())
        self._trials.append({"model": model, "log_loss": loss, "verdict": verdict})
        task = self._sample.task
        score = "" if loss is None else f"{task.loss_figure.name} {task.loss_text(loss)}, "
        messages.say(f"  {model}: {score}{verdict}")
