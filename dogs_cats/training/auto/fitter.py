"""Fits the plans of `auto` to images."""

import time
from dataclasses import replace
from functools import cached_property

import numpy as np

from dogs_cats.base.errors import UserError
from dogs_cats.config import Config, FrozenFormat, Phase, Pretrained
from dogs_cats.models import phrases, pretrained
from dogs_cats.models.model import Model
from dogs_cats.predictors.cascade import Cascade
from dogs_cats.predictors.images import Images
from dogs_cats.runtime import devices, memory
from dogs_cats.runtime.devices import Devices
from dogs_cats.training.auto import blending, fine_tuning, gates
from dogs_cats.training.auto.blending import Tuned
from dogs_cats.training.auto.plans import FirstStage, Member, Plan
from dogs_cats.training.heads import fitting, joining
from dogs_cats.training.heads.fitting import Fitted, FittedHead, Sample
from dogs_cats.training.job import Job

_IMAGES_TO_WARM_UP, _IMAGES_TO_TIME = 2, 24
Digests = tuple[bytes, ...]


def check_candidates(config: Config, classes: tuple[str, ...]) -> None:
    """Raises UserError now for weights of the user's own that a trial would refuse later."""
    for candidate in config.model.options if config.model.is_auto else ():
        if candidate.weights not in ("imagenet", None):
            _initial_model(candidate, classes, config.seed)


def _initial_model(candidate: Pretrained, classes: tuple[str, ...], seed: int) -> Model:
    model, trained_here = pretrained.initial_model(candidate, classes, seed)
    if trained_here:
        raise UserError(
            f"model.candidates: {candidate.weights} comes from a run, which may have trained on "
            "these images, so cross-validation would flatter it. To start from it, set "
            f"model.name={candidate.name} and model.weights."
        )
    return model


class Fitter:
    """Loads each candidate once, and fits each plan once."""

    def __init__(self, job: Job, frozen_formats: dict[str, FrozenFormat | None]) -> None:
        self.frozen_formats = frozen_formats
        """By each candidate's number. Those that are missing are chosen when first needed."""
        self._job, self._phase = job, job.config.phases[0]
        self._models: dict[int, Model] = {} if job.state.progress.phase else {0: job.state.model}
        self._heads: dict[tuple[Member, bool, Digests], FittedHead] = {}
        self._joined: dict[tuple[Plan, Digests], Fitted] = {}
        self._tuned: dict[tuple[Member, Digests], Tuned] = {}
        self._fine_tuned: dict[Digests, Tuned] = {}

    @cached_property
    def names_kernel(self) -> np.ndarray:
        """SigLIP's features of the classes' names. Raises DownloadError."""
        job = self._job
        return phrases.of_classes(job.records.classes, job.config.data.descriptions)

    def fit(self, plan: Plan, sample: Sample) -> Fitted:
        if plan.first_stage:
            return self._cascade(plan.first_stage, plan.main, sample)
        if plan.fine_tuned:
            rest = self.fit(replace(plan, fine_tuned=None), sample)
            return self._blended(rest, self._fine_tuned_on(sample), sample)
        if plan.tuned:
            rest = self.fit(replace(plan, tuned=None), sample)
            return self._blended(rest, self._tuned_on(plan.tuned, sample), sample)
        if len(plan.members) == 1:
            return self._head(plan.main, sample, plan.from_names).alone
        if (key := (plan, tuple(sample.images.digests))) not in self._joined:
            members = [self._frozen(member, sample) for member in plan.members]
            prior = self.names_kernel if plan.from_names else None
            self._joined[key] = joining.fit(self._job, members, sample, prior)
        return self._joined[key]

    def route(self, stage: FirstStage, sample: Sample) -> gates.Routing:
        small = self._head(stage.member, sample)
        return self._job.devices.hosts.from_chief(
            lambda: gates.route(small, sample, stage.loss_left, stage.most_share)
        )

    def compute_features(self, member: Member, sample: Sample) -> None:
        """So that a later `fit` takes only the time of its head."""
        model, views, frozen_format = self._frozen(member, sample)
        self._job.extractor.features(model, views, sample.images, True, frozen_format)

    def seconds_per_image(self, member: Member, sample: Sample) -> float:
        """For one view, as measured on a few images whose features are not looked up."""
        model, views, frozen_format = self._frozen(member, sample)

        def seconds_for_each_of(count: int) -> float:
            some = sample.images.take(range(min(count, len(sample))))
            unknown, started = Images(some.read, some.digests), time.monotonic()
            self._job.extractor.features(model, views[:1], unknown, False, frozen_format)
            return (time.monotonic() - started) / len(unknown)

        # A GPU takes a whole batch in the time of one image, and compiles for each size of batch.
        on_gpu = self._job.devices.on_gpu
        count = 10 * _IMAGES_TO_TIME if on_gpu else _IMAGES_TO_TIME
        seconds_for_each_of(count if on_gpu else _IMAGES_TO_WARM_UP)
        return seconds_for_each_of(count)

    def keep_only(self, candidates: set[int]) -> None:
        """Frees the memory of the others."""
        for number in set(self._models) - candidates:
            self._job.extractor.forget(self._models.pop(number))
        self._heads = {k: head for k, head in self._heads.items() if k[0].candidate in candidates}
        self._joined = {k: fit for k, fit in self._joined.items() if k[0].candidates <= candidates}

    def _cascade(self, stage: FirstStage, member: Member, sample: Sample) -> Fitted:
        small, routing = self._head(stage.member, sample), self.route(stage, sample)
        large = self._head(member, sample.take(routing.rows))
        weights = self._job.class_weights(self._phase)
        joint = self._job.devices.hosts.from_chief(
            lambda: gates.join(small, large, sample, routing, weights)
        )
        task = sample.tuned_task(joint.out_of_fold)
        is_better, alone = gates.better_alone(small, large, sample, routing)
        cascade = Cascade(small.classifier, large.classifier, joint.gate, is_better, task, alone)
        return Fitted(cascade, joint.out_of_fold, [], joint.reported)

    def _blended(self, rest: Fitted, tuned: Tuned, sample: Sample) -> Fitted:
        weights = self._job.class_weights(self._phase)
        return self._job.devices.hosts.from_chief(
            lambda: blending.blended(rest, tuned, sample, weights)
        )

    def _tuned_on(self, member: Member, sample: Sample) -> Tuned:
        if (key := (member, tuple(sample.images.digests))) not in self._tuned:
            model, _, frozen_format = self._frozen(member, sample)
            phase = self._phase_of(member)
            start = fitting.fit(self._job, phase, model, frozen_format, sample, will_be_tuned=True)
            on = self._ready_for_gradients()
            from dogs_cats.training.auto import tuning  # it imports TensorFlow

            self._tuned[key] = tuning.tuned(self._job, start, sample, on)
            memory.release()
        return self._tuned[key]

    def _fine_tuned_on(self, sample: Sample) -> Tuned:
        if (key := tuple(sample.images.digests)) not in self._fine_tuned:
            on = self._ready_for_gradients()
            self._fine_tuned[key] = fine_tuning.fine_tuned(self._job, sample, on)
        return self._fine_tuned[key]

    def _ready_for_gradients(self) -> Devices:
        """Frees the frozen networks, whose features are kept, and starts TensorFlow."""
        self._job.extractor.forget_all()
        on = self._job.devices
        return on if on.strategy else devices.start(on.runtime)

    def _head(self, member: Member, sample: Sample, from_names: bool = False) -> FittedHead:
        if (key := (member, from_names, tuple(sample.images.digests))) not in self._heads:
            model, _, frozen_format = self._frozen(member, sample)
            prior = self.names_kernel if from_names else None
            self._heads[key] = fitting.fit(
                self._job, self._phase_of(member), model, frozen_format, sample, prior
            )
        return self._heads[key]

    def _frozen(self, member: Member, sample: Sample) -> joining.FrozenBackbone:
        job, number, phase = self._job, member.candidate, self._phase_of(member)
        if number not in self._models:
            candidate = job.config.model.candidates[number]
            self._models[number] = _initial_model(candidate, job.records.classes, job.config.seed)
        model = self._models[number]
        if str(number) not in self.frozen_formats:
            self.frozen_formats[str(number)] = fitting.frozen_format(job, phase, model, sample)
        return joining.FrozenBackbone(model, phase.views, self.frozen_formats[str(number)])

    def _phase_of(self, member: Member) -> Phase:
        return self._phase.model_copy(update={"eval_views": member.views(self._phase)})
