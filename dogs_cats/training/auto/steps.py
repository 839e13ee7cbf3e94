"""What `auto` tries, in order. Each step makes a plan from what the earlier steps found."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from PIL import Image

from dogs_cats.base.text import are_numbers
from dogs_cats.config.architectures import SIGLIP, architecture
from dogs_cats.models.family import family_of
from dogs_cats.training.auto import fine_tuning
from dogs_cats.training.auto.plans import FirstStage, Member, Plan
from dogs_cats.training.heads.fitting import Sample
from dogs_cats.training.job import Job

_GAIN = 0.05  # the share of the log loss that more time must save
_GAIN_OF_JOINING = 0.02  # where the trials have computed the features anyway
# A few labels can hardly rank two models, and with so few SigLIP is nearly always the better.
_GAIN_WITH_FEW_LABELS = -0.25
_FEW_LABELS_FOR_A_CLASS, _FEW_LABELS_IN_ALL = 20, 400
_NOTHING_TO_WIN = 0.005  # log loss, summed over several labels. The floor alone costs 0.001
_LOSS_LEFT = 0.05  # the share of the small model's expected loss that the large one never sees
_MOST_TO_SELECT = 0.4  # with more unsure images, a head on all of them is clearly better
_LOSS_CENTRE_MAY_LEAVE = 0.1  # of that of a blind guess, for any one class
_ELONGATED, _IMAGES_TO_MEASURE = 1.6, 100  # from this ratio of sides, the centre shows under 2/3
_LARGER_ZOOM = 1.5
_LOSS_WORTH_TUNING = 0.15  # of that of a blind guess. Below it, frozen features do well enough
_LOSS_WORTH_FINE_TUNING = 0.25  # likewise. A small ResNet adds little to a model that does better
_MOST_TOKEN_BYTES = 1.5e9


@dataclass(frozen=True)
class Skipped:
    """A step that is not tried, though the user might expect it."""

    why: str


@dataclass(frozen=True)
class Step:
    name: str
    """What the list of trials calls it, if it is skipped."""
    plan: Callable[["SearchState"], Plan | Skipped | None]
    """None where the step does not apply."""
    gain: float
    """The share of the log loss that it must save. Below zero, it also wins a tie."""
    is_extra: bool = False
    """Whether it needs a time budget, a GPU or `model.thorough`."""


@dataclass(frozen=True)
class Tried:
    plan: Plan
    description: str
    losses: np.ndarray
    """Of each image in the sample, out of fold, times its class's weight."""
    gain: float = 0.0
    """As in `Step`."""


@dataclass
class SearchState:
    """What the search knows so far."""

    job: Job
    sample: Sample
    share_seen: Callable[[FirstStage], float]
    """The share of the images that the large model would see after this first stage."""
    best: Tried
    tried: list[Tried] = field(default_factory=list)

    @property
    def has_nothing_to_gain(self) -> bool:
        return bool(self.best.losses.mean() * self.sample.task.choices < _NOTHING_TO_WIN)

    @cached_property
    def side_ratios(self) -> np.ndarray:
        """The long side over the short one, for some of the photos."""
        rows, images = self.sample.spread_rows(_IMAGES_TO_MEASURE, 0), self.sample.images
        sizes = np.array([Image.open(io.BytesIO(images.read(row))).size for row in rows])
        return sizes.max(axis=1) / sizes.min(axis=1)

    @cached_property
    def edges_may_matter(self) -> bool:
        """Whether the centre square cuts something off, and leaves a class unexplained."""
        phase, sample = self.job.config.phases[0], self.sample
        if phase.eval_views or phase.eval_crop_fraction != 1:
            return False
        strata, losses = sample.task.strata(sample.labels), self.tried[0].losses
        worst = max(losses[strata == each].mean() for each in np.unique(strata))
        is_unexplained = worst > _LOSS_CENTRE_MAY_LEAVE * sample.guessing_loss
        return bool(is_unexplained and self.side_ratios.max() > 1)

    def has_tried(self, candidate: int) -> bool:
        return any(candidate in each.plan.candidates for each in self.tried)

    def member(self, candidate: int) -> Member:
        """The candidate as the best plan has it, or else as it would first be tried."""
        for member in self.best.plan.all_members:
            if member.candidate == candidate:
                return member
        is_whole_tried = any(each.plan == _FIRST_ON_WHOLE for each in self.tried)
        if is_whole_tried:
            return Member(candidate, self.best.plan.main.whole)
        return Member(candidate, whole=candidate > 0 and self.edges_may_matter)

    def name_of(self, member: Member) -> str:
        return self.job.config.model.candidates[member.candidate].name


_FIRST_ON_WHOLE = Plan((Member(0, whole=True),))
_NOTHING_TO_GAIN = Skipped("there is next to nothing left to gain")


def in_order(job: Job) -> list[Step]:
    """The steps that follow the first candidate's trial.

    The extra steps come last, so that a run with more time tries all that a shorter run does.
    """
    choice, has_few_labels = job.config.model, _has_few_labels(job)
    first, *others = (candidate.name for candidate in choice.candidates)
    on_whole = f"{first}, on the whole photo"
    # The whole photo wins a tie, since a later candidate may see more in it.
    steps = [Step(on_whole, _whole_for_a_cascade, -_GAIN)]
    if others:
        steps += [
            Step(others[0], _second_candidate, _GAIN),
            Step(f"joining {first}", _joined_with_first, _GAIN_OF_JOINING),
        ]
    steps += [
        Step(on_whole, _whole_for_the_first, -_GAIN),
        Step("a second view", _two_views, _GAIN),
    ]
    tuning = [
        Step("tuning", _with_tuned_second, _GAIN),
        Step("fine-tuning", _with_fine_tuned_resnet, _GAIN_OF_JOINING),
    ]
    for number, name in enumerate(others[1:], 2):
        if name == SIGLIP and has_few_labels and not any(step.is_extra for step in steps):
            steps.append(Step(name, partial(_joined, number), _GAIN_WITH_FEW_LABELS))
            continue
        steps += [
            Step(name, partial(_in_the_cascade, number), _GAIN, is_extra=True),
            Step(name, partial(_joined, number), _GAIN, is_extra=True),
            Step(name, partial(_alone, number), _GAIN_OF_JOINING, is_extra=True),
        ]
        if choice.thorough and number == 2:
            steps += tuning
        steps += [
            Step(f"joining {first}", _joined_with_first, _GAIN_OF_JOINING, is_extra=True),
            Step("a second view", _two_views, _GAIN, is_extra=True),
        ]
    if choice.thorough and len(others) < 2:
        steps += tuning
    if choice.thorough:
        steps.append(Step("a larger view", _larger_view, _GAIN, is_extra=True))
    return steps


def _has_few_labels(job: Job) -> bool:
    few = min(_FEW_LABELS_FOR_A_CLASS * len(job.records.classes), _FEW_LABELS_IN_ALL)
    return len(job.records.splits["train"]) <= few


def _plan(state: SearchState, *members: Member) -> Plan:
    """One head on these. If SigLIP is among them it comes first, and may bring the class names."""
    job, candidates = state.job, state.job.config.model.candidates
    ordered = tuple(sorted(members, key=lambda member: state.name_of(member) != SIGLIP))
    main = candidates[ordered[0].candidate]
    knows_names = main.name == SIGLIP and main.weights == "imagenet"
    are_words = job.records.manifest.classes_named and not are_numbers(job.records.classes)
    has_names = job.records.task.has_confidence and (are_words or job.config.data.descriptions)
    are_wanted = job.config.model.thorough or _has_few_labels(job)
    from_names = bool(knows_names and has_names and are_wanted)
    return Plan(ordered, from_names=from_names, fine_tuned=state.best.plan.fine_tuned)


def _first_stage(state: SearchState) -> FirstStage | None:
    """The first candidate as a first stage, if it is sure of most images."""
    if not state.sample.task.has_confidence:
        return None
    stage = FirstStage(state.member(0), _LOSS_LEFT)
    return stage if state.share_seen(stage) <= _MOST_TO_SELECT else None


def with_less_time(state: SearchState, plan: Plan, most_share: float) -> Plan | None:
    """`plan` as a cascade that passes on at most that share, if it is the second candidate's.

    A later candidate's would take the place of a fuller plan.
    """
    if len(plan.members) > 1 or plan.main.candidate != 1 or state.has_tried(1):
        return None
    if not state.sample.task.has_confidence:
        return None
    return Plan(plan.members, FirstStage(state.member(0), _LOSS_LEFT, most_share))


def _whole_for_a_cascade(state: SearchState) -> Plan | None:
    """Only a first stage needs its own view settled before the second candidate is tried."""
    return _FIRST_ON_WHOLE if state.edges_may_matter and _first_stage(state) else None


def _whole_for_the_first(state: SearchState) -> Plan | None:
    """Where no later candidate has taken the first one's place, and sees the whole photo."""
    return _FIRST_ON_WHOLE if state.edges_may_matter and state.best.plan.candidates == {0} else None


def _second_candidate(state: SearchState) -> Plan | Skipped:
    if state.has_nothing_to_gain:
        return _NOTHING_TO_GAIN
    stage = _first_stage(state)
    return Plan((state.member(1),), stage) if stage else _plan(state, state.member(1))


def _joined_with_first(state: SearchState) -> Plan | None:
    best = state.best.plan
    if best.first_stage or not state.has_tried(1):
        return None
    others = [member for member in best.members if member.candidate] or [state.member(1)]
    has_seen_all = any(
        each.plan.main.candidate and not each.plan.first_stage for each in state.tried
    )
    return _plan(state, *others, state.member(0)) if has_seen_all else None


def _two_views(state: SearchState) -> Plan | None:
    """The main model sees both the centre and the whole of photos that are long and narrow."""
    phase, best = state.job.config.phases[0], state.best.plan
    if phase.eval_views or phase.eval_crop_fraction is None or best.first_stage:
        return None
    if np.median(state.side_ratios) < _ELONGATED:
        return None
    return replace(best, members=(replace(best.main, two_views=True), *best.members[1:]))


def _is_passed_over(state: SearchState, number: int) -> bool:
    """Whether the previous candidate was no gain. That says nothing of SigLIP, which is unlike it."""
    if state.name_of(Member(number)) == SIGLIP:
        return False
    kept = state.best.plan.candidates
    return state.has_tried(number - 1) and not kept & {number - 1, number}


def _why_not(state: SearchState, number: int) -> Skipped | None:
    choice = state.job.config.model
    is_asked_for = choice.thorough or choice.time_budget_seconds or _has_few_labels(state.job)
    if state.has_nothing_to_gain:
        return _NOTHING_TO_GAIN
    if state.name_of(Member(number)) == SIGLIP and not is_asked_for:
        return Skipped("it is a large download; to try it, add model.thorough=true --restart")
    if _is_passed_over(state, number):
        return Skipped("the candidate before it was no gain")
    return None


def _in_the_cascade(number: int, state: SearchState) -> Plan | Skipped | None:
    if not (stage := state.best.plan.first_stage):
        return None
    return _why_not(state, number) or Plan((state.member(number),), stage)


def _joined(number: int, state: SearchState) -> Plan | Skipped:
    """With the larger candidates of the best plan, or else with the second."""
    kept = [member for member in state.best.plan.members if member.candidate not in (0, number)]
    return _why_not(state, number) or _plan(
        state, state.member(number), *(kept or [state.member(1)])
    )


def _alone(number: int, state: SearchState) -> Plan | None:
    """Only where joining it has computed its features."""
    is_joined = any(
        len(each.plan.members) > 1 for each in state.tried if number in each.plan.candidates
    )
    return _plan(state, state.member(number)) if is_joined else None


def _with_tuned_second(state: SearchState) -> Plan | Skipped | None:
    """The best plan's main model beside the second candidate, tuned, where frozen features fail."""
    if len(state.job.config.model.candidates) < 2:
        return None
    best, second = state.best.plan, replace(state.member(1), two_views=False)
    name, phase = state.name_of(second), state.job.config.phases[0]
    if best.first_stage or _has_few_labels(state.job) or not family_of(name).can_tune_last_stage():
        return None
    if state.best.losses.mean() < _LOSS_WORTH_TUNING * state.sample.guessing_loss:
        return Skipped("frozen features do well")
    tokens = 1 + (second.views(phase)[0].size // architecture(name).patch_size) ** 2
    width, count = family_of(name).feature_widths()[0], len(state.job.records.splits["train"])
    if 2 * count * tokens * width > _MOST_TOKEN_BYTES:
        return Skipped("its tokens would not fit in memory")
    return Plan((best.main,), from_names=best.from_names, tuned=second)


def _with_fine_tuned_resnet(state: SearchState) -> Plan | Skipped | None:
    """Beside the best plan, where that does poorly, as on images unlike everyday photos."""
    network = fine_tuning.network(state.job.config.model)
    if not network or _has_few_labels(state.job):
        return None
    if state.best.losses.mean() < _LOSS_WORTH_FINE_TUNING * state.sample.guessing_loss:
        return Skipped("the model so far does well")
    return replace(state.best.plan, first_stage=None, fine_tuned=network.name)


def _larger_view(state: SearchState) -> Plan | Skipped:
    """For the last of the larger candidates: the cheapest, and not SigLIP if there is another."""
    best = state.best.plan
    if state.has_nothing_to_gain:
        return _NOTHING_TO_GAIN
    if best.first_stage:
        return Skipped("the larger model sees only some of the images")
    if state.job.config.phases[0].eval_views:
        return Skipped("eval_views sets the views")
    chosen = ([member for member in best.members if member.candidate] or best.members)[-1]
    members = (replace(m, zoom=_LARGER_ZOOM) if m == chosen else m for m in best.members)
    return replace(best, members=tuple(members))
