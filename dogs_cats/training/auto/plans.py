"""What `auto` may choose: which backbones see which views, and how their answers are combined."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from dogs_cats.config import Phase, View

_RELEASED_LOSS_LEFT, _RELEASED_ZOOM = 0.1, 1.5


@dataclass(frozen=True)
class Member:
    """One backbone, and how it sees a photo."""

    candidate: int
    """Its place in `model.candidates`."""
    whole: bool = False
    """Whether it sees the whole photo, squeezed, in place of the centre."""
    two_views: bool = False
    """Whether it sees both the centre and the whole photo."""
    zoom: float = 1.0
    """The side of its views, over the phase's `image_size`."""

    def views(self, phase: Phase) -> tuple[View, ...]:
        size = round(phase.image_size * self.zoom)
        centre = View(size=size, crop_fraction=phase.eval_crop_fraction)
        whole = View(size=size, crop_fraction=None)
        first, second = (whole, centre) if self.whole else (centre, whole)
        if self.two_views:  # mirrored, for the two views to differ as much as they can
            return first, second.model_copy(update={"flip": True})
        return phase.eval_views or (first,)

    def describe(self, names: Sequence[str], phase: Phase) -> str:
        """`names` are those of the candidates."""
        size = "" if self.zoom == 1 else f" at {self.views(phase)[0].size} px"
        return names[self.candidate] + size

    @property
    def framing(self) -> str:
        if self.two_views:
            return "the centre and the whole photo"
        return "the whole photo" if self.whole else "the centre"


@dataclass(frozen=True)
class FirstStage:
    """The small model of a cascade. It answers the images that it is sure of."""

    member: Member
    loss_left: float
    """The share of its expected loss that may lie in the images that it answers alone."""
    most_share: float = 1.0
    """The most of the images that it may pass on."""


@dataclass(frozen=True)
class Plan:
    members: tuple[Member, ...]
    """One head reads the features of them all."""
    first_stage: FirstStage | None = None
    """With one, there is a single member, which sees only the images that are passed on."""
    from_names: bool = False
    """Whether the head starts from the classes' names. The first member is then SigLIP."""
    tuned: Member | None = None
    """A transformer whose last stage is tuned. Its logits are mixed with those of the one member."""
    fine_tuned: str | None = None
    """The name of a ResNet that is fine-tuned. Its logits are mixed with those of all the rest."""

    @property
    def main(self) -> Member:
        return self.members[0]

    @property
    def all_members(self) -> tuple[Member, ...]:
        other = self.first_stage.member if self.first_stage else self.tuned
        return (other, *self.members) if other else self.members

    @property
    def candidates(self) -> set[int]:
        return {member.candidate for member in self.all_members}

    def describe(self, names: Sequence[str], phase: Phase, share_passed_on: float) -> str:
        text, *others = (member.describe(names, phase) for member in self.members)
        if others:
            text += f" joined with {' and '.join(others)}"
        if self.first_stage:
            small = self.first_stage.member.describe(names, phase)
            text = f"{small}, then {text} for the least sure {share_passed_on:.0%}"
        if self.tuned:
            text = f"tuned {self.tuned.describe(names, phase)} and {text} together"
        framings = list(dict.fromkeys(member.framing for member in self.all_members))
        if any(member.whole or member.two_views for member in self.all_members):
            text += (
                f", on {framings[0] if len(framings) == 1 else 'the centre and the whole photo'}"
            )
        if self.from_names:
            text += ", from the class names"
        return f"{text}, blended with fine-tuned {self.fine_tuned}" if self.fine_tuned else text


def restored(saved: dict[str, Any]) -> Plan | None:
    """The plan that a run saved. None if an earlier release chose a kind that cannot be fitted."""
    if "members" in saved:
        return TypeAdapter(Plan).validate_python(saved)
    whole, zoom = saved.get("squeezed", False), _RELEASED_ZOOM if saved.get("larger") else 1.0
    member = Member(saved["candidate"], whole, saved["whole_photo"], zoom)
    if not saved["cascade"]:
        return Plan((member,))
    if saved["most_share"] is None:  # two heads that both see every image, one of them maybe tuned
        return None
    return Plan((member,), FirstStage(Member(0, whole), _RELEASED_LOSS_LEFT, saved["most_share"]))
