"""How long a plan would take, and how much time there is."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from dogs_cats.base.parallel import core_count
from dogs_cats.config import View
from dogs_cats.models.family import family_of
from dogs_cats.training.auto import fine_tuning
from dogs_cats.training.auto.plans import Member, Plan
from dogs_cats.training.job import Job

# Round figures. Without a budget they stand in for a clock, so that the choice is repeatable.
_CORE_GFLOPS, _GPU_GFLOPS = 250, 50_000
_QUICK_GPU_SECONDS = 60
_THOROUGH_PASSES = 6  # the time of a thorough run, in passes of the second candidate
_SET_UP_IMAGES = 150  # loading, rounding and checking a backbone take as long as this many images
_PASSES_TO_TUNE = 7  # tuning five folds on an image takes as long as this many looks at it
_GRADIENT_SPEED = 0.5  # a ResNet's gradient steps reach this share of the frozen passes' GFLOPS
_SECONDS_TO_SET_UP_FINE_TUNING = 20  # to load TensorFlow, and to build each fold's step
_SECONDS_TO_FINISH = 3  # for the scores, the report and the files


@dataclass(frozen=True)
class Work:
    """A plan, and the share of the images that its members see after any first stage."""

    plan: Plan
    share: float = 1.0

    def shares(self) -> Iterator[tuple[Member, float]]:
        if self.plan.first_stage:
            yield self.plan.first_stage.member, 1.0
        if self.plan.tuned:
            yield self.plan.tuned, 1.0
        for member in self.plan.members:
            yield member, self.share


class Clock:
    """Estimates how long plans take: by measured speeds if there is a time budget, else by FLOPs."""

    def __init__(self, job: Job, trial_count: int) -> None:
        self.budget = job.config.model.time_budget_seconds
        self.head_seconds = 0.0
        """To solve one backbone's head on the trial images. It is measured only with a budget."""
        self._job, self._phase, self._trial_count = job, job.config.phases[0], trial_count
        on, splits = job.devices, job.records.splits
        self._image_count, self._train_count = sum(map(len, splits.values())), len(splits["train"])
        self._gflops: float = _GPU_GFLOPS * on.count if on.on_gpu else _CORE_GFLOPS * core_count()
        self._measured_gflops: dict[int, float] = {}
        self._counted_seconds, self._has_tuned, self._has_fine_tuned = 0.0, False, False
        # The search for copies has shown the labelled images to the first candidate.
        labelled = self._train_count + len(splits["validation"])
        self._images_done = Counter({(0, view): labelled for view in self._phase.views})

    def is_measured(self, member: Member) -> bool:
        return member.candidate in self._measured_gflops

    def measured(self, member: Member, seconds_per_image: float) -> None:
        """Its speed also becomes the guess for the candidates that have not been measured."""
        gflop = self._gflop(member.candidate, member.views(self._phase)[0])
        self._gflops = self._measured_gflops[member.candidate] = gflop / seconds_per_image

    def seconds_to_try(self, work: Work, kept: Work) -> float:
        """For a trial of `work`, and then to finish the run with it or with `kept`."""
        trial = self._feature_seconds(work, self._trial_count)
        finishing = max(self.seconds_to_finish(work), trial + self.seconds_to_finish(kept))
        tuning = self._unpaid_tuning_seconds(work)
        return self.head_seconds * len(work.plan.members) + tuning + finishing

    def seconds_to_finish(self, work: Work) -> float:
        seconds = self._feature_seconds(work, self._image_count)
        if self._train_count > self._trial_count:
            growth = self._train_count / self._trial_count
            seconds += self.head_seconds * len(work.plan.members) * growth
            seconds += self._tuning_seconds(work, self._train_count)
            seconds += self._fine_tuning_seconds(work, self._train_count)
        return seconds

    def _unpaid_tuning_seconds(self, work: Work) -> float:
        """On the trial images, where each network is tuned only once."""
        seconds = 0.0 if self._has_tuned else self._tuning_seconds(work, self._trial_count)
        if not self._has_fine_tuned:
            seconds += self._fine_tuning_seconds(work, self._trial_count)
        return seconds

    def _fine_tuning_seconds(self, work: Work, image_count: int) -> float:
        if not work.plan.fine_tuned:
            return 0.0
        steps = fine_tuning.gflop(self._job, image_count) / (_GRADIENT_SPEED * self._gflops)
        return _SECONDS_TO_SET_UP_FINE_TUNING + steps

    def _tuning_seconds(self, work: Work, image_count: int) -> float:
        if not (tuned := work.plan.tuned):
            return 0.0
        each = self._seconds_per_image(tuned.candidate, tuned.views(self._phase)[0])
        return _PASSES_TO_TUNE * image_count * each

    def tried(self, work: Work) -> None:
        self._counted_seconds += self._unpaid_tuning_seconds(work)
        self._has_tuned |= bool(work.plan.tuned)
        self._has_fine_tuned |= bool(work.plan.fine_tuned)
        self._counted_seconds += self._feature_seconds(work, self._trial_count)
        for key, count in self._images(work, self._trial_count).items():
            self._images_done[key] = max(self._images_done[key], count)

    def seconds_left(self, second: Member, is_extra: bool) -> float:
        """`second` is the second candidate, as it sees the photos. A thorough run may take a
        multiple of its time. Only an extra step needs a budget, a GPU or a thorough run.
        """
        if self.budget is not None:
            return self.budget - (time.monotonic() - self._job.started) - _SECONDS_TO_FINISH
        if not is_extra:
            return math.inf
        quick = _QUICK_GPU_SECONDS if self._job.devices.on_gpu else 0.0
        if not self._job.config.model.thorough:
            return quick
        each = sum(self._seconds_per_image(second.candidate, v) for v in second.views(self._phase))
        allowed = _THOROUGH_PASSES * each * (_SET_UP_IMAGES + self._image_count)
        return max(quick, allowed - self._counted_seconds)

    def ample_budget(self, seconds: float) -> int:
        """A time budget to suggest: twice the work so far plus `seconds`, rounded up to minutes."""
        return 60 * math.ceil(2 * (max(self._counted_seconds, self.budget or 0) + seconds) / 60)

    def _images(self, work: Work, image_count: int) -> dict[tuple[int, View], int]:
        """How many of that many images each candidate sees, in each view."""
        return {
            (member.candidate, view): round(share * image_count)
            for member, share in work.shares()
            for view in member.views(self._phase)
        }

    def _feature_seconds(self, work: Work, image_count: int) -> float:
        """For the features that are not computed yet."""
        wanted = self._images(work, image_count)
        seconds = sum(self._unpaid_seconds(key, count) for key, count in wanted.items())
        ready = {(number, view.size) for number, view in self._images_done}
        to_set_up = {(number, view.size): view for number, view in wanted}
        for (number, size), view in to_set_up.items():
            is_measured = number in self._measured_gflops and size == self._phase.views[0].size
            if (number, size) not in ready and not is_measured:
                seconds += _SET_UP_IMAGES * self._seconds_per_image(number, view)
        return seconds

    def _unpaid_seconds(self, key: tuple[int, View], image_count: int) -> float:
        return max(0, image_count - self._images_done[key]) * self._seconds_per_image(*key)

    def _seconds_per_image(self, candidate: int, view: View) -> float:
        return self._gflop(candidate, view) / self._measured_gflops.get(candidate, self._gflops)

    def _gflop(self, number: int, view: View) -> float:
        candidate = self._job.config.model.candidates[number]
        return family_of(candidate.name).gflop(view.size, candidate.weights)
