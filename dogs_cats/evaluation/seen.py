"""What a model has seen, set against what it is scored on. Every score goes through `unseen`."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dogs_cats.data import identities, likeness
from dogs_cats.data.identities import IDENTITY
from dogs_cats.evaluation import copies
from dogs_cats.evaluation.held_out import GROUPS_ON_ONE_SIDE, HeldOut, are_grouped
from dogs_cats.tasks.pooling import Members

ENOUGH_IMAGES = 30
"""With fewer, a score says so little that another set of images is preferred."""
_no_images = partial(np.zeros, 0, IDENTITY)


@dataclass(frozen=True)
class Seen:
    """Each array has an `IDENTITY` for each image."""

    learned: np.ndarray = field(default_factory=_no_images)
    chose: np.ndarray = field(default_factory=_no_images)
    """The images that only picked the model from several, or calibrated it."""
    unknown: tuple[str, ...] = ()
    """Runs that had a part in the model, and whose images are not known."""
    foreign: tuple[str, ...] = ()
    """Files of weights from another program. They are a doubt too, but favour no split."""

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(
            _union(self.learned, other.learned),
            _union(self.chose, other.chose),
            tuple(dict.fromkeys(self.unknown + other.unknown)),
            tuple(dict.fromkeys(self.foreign + other.foreign)),
        )


def _union(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    both = np.concatenate([one, other])
    return both[np.unique(both[["digest", "stated_group"]], return_index=True)[1]]


def same_photos(images: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each image is one of `known`, or a copy of one."""
    same = np.isin(images["digest"], known["digest"])
    signatures = (each["look"]["signature"] for each in (images[~same], known))
    same[~same] = likeness.are_copies(*signatures)
    return same


def _same_groups(images: np.ndarray, known: np.ndarray) -> np.ndarray:
    found, is_stated = np.zeros(len(images), bool), known["stated_group"] != 0
    for salt in np.unique(known["salt"][is_stated]):
        groups = known["stated_group"][is_stated & (known["salt"] == salt)]
        ours = identities.salted(images, int(salt))
        found |= np.isin(ours["stated_group"], groups) | np.isin(ours["group_as_typed"], groups)
    return found


def _look_alikes(images: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each looks like one of `known`, as the next frame of a video does.

    Scans or drawings may all look alike. Training did not keep those together, and they do not count.
    """
    signatures = known["look"]["signature"]
    rows, others = likeness.look_alikes(images["look"]["signature"], signatures).T
    matched = np.unique(others)
    places, neighbours = likeness.look_alikes(signatures[matched], signatures).T
    crowd = matched[places][known["together"][matched[places]] != known["together"][neighbours]]
    return np.isin(np.arange(len(images)), rows[~np.isin(others, crowd)])


def marked(images: np.ndarray, seen: Seen) -> np.ndarray:
    """`images`, with each altered copy and look-alike of what was `seen` marked for `unseen`.

    That search is slow and needs the images' features, so a memory keeps its result.
    """
    found = images.copy()
    for mark, known in (("like_learned", seen.learned), ("like_chosen", seen.chose)):
        found[mark] |= _same_groups(found, known)  # which two different salts would hide later
        rows = ~(found["like_learned"] | found[mark] | np.isin(found["digest"], known["digest"]))
        if len(known) and len(new := found[rows]):
            found[mark][rows] = copies.among(new, known) | _look_alikes(new, known)
    return found


def are_among(images: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each image is in effect one of `known`: a copy, or of the same group."""
    return same_photos(images, known) | _same_groups(images, known)


def unseen(predictions: HeldOut, seen: Seen, learner: str = "the model") -> HeldOut:
    """The predictions that are fair to score, with what was left out and what is still in doubt.

    Photos that are `pooled` become a row for each group, and a group is kept or left out whole.
    """
    images, notes = predictions.images, []
    kept = np.ones(len(images), bool)

    is_pooled = predictions.subjects is not None
    members = predictions.members if is_pooled else Members.of(range(len(images)))
    unit = " groups" if is_pooled else ""

    def with_their_groups(rows: np.ndarray) -> np.ndarray:
        return np.isin(members.numbers, members.numbers[rows])

    def count(rows: np.ndarray) -> int:
        return int(rows[members.firsts].sum())

    def leave_out(rows: np.ndarray, why: str) -> None:
        rows = with_their_groups(rows)
        if left := count(rows & kept):
            notes.append(f"{left:,} of the {len(members.firsts):,}{unit} are left out: {why}.")
        kept[rows] = False

    leave_out(same_photos(images, seen.learned), f"{learner} learned from them, or from copies")
    leave_out(_same_groups(images, seen.learned), f"{learner} learned from others of their group")
    leave_out(images["like_learned"], "they are altered copies or look-alikes of training images")
    leave_out(images["accepted"], "their labels are a model's suggestions")
    doubts = [
        f"The images that {run} learned from are not known. If these are among them, the score is "
        "too good."
        for run in seen.unknown + seen.foreign
    ]
    chose = kept & with_their_groups(are_among(images, seen.chose) | images["like_chosen"])
    if count(kept & ~chose) >= ENOUGH_IMAGES:
        leave_out(chose, f"they helped to choose {learner}")
    elif chose.any():
        doubts.append(
            f"{chose.sum():,} of these images helped to choose {learner}, so the score is a little "
            "hopeful."
        )
    if kept.any() and len(seen.learned) and are_grouped(seen.learned) != are_grouped(images):
        doubts.append(GROUPS_ON_ONE_SIDE)
    return replace(predictions.where(kept), notes=tuple(notes), doubts=tuple(doubts)).by_group()
