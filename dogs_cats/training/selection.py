"""Which of two evaluated models a run keeps, and which each fold of the images is reported by."""

import numpy as np

from dogs_cats.data.records import Records
from dogs_cats.evaluation import by_group, calibration
from dogs_cats.evaluation.folds import Folds
from dogs_cats.evaluation.selecting import Selection, select
from dogs_cats.training import suggestions
from dogs_cats.training.state import Candidate, Losses, RunState

# A gradient phase has several tries at one small split, and is calibrated on far fewer images than
# a cross-validated head. So to replace one, it must gain this many standard errors, and this share.
_STANDARD_ERRORS, _SHARE = 0.25, 0.01
_FOLDS = 5


def consider(new: Candidate, state: RunState, records: Records) -> None:
    """Makes `new` the run's best model, if it is better.

    Each fold of the validation images also keeps a best model, chosen by the other folds. The
    reported score uses those, so it does not gain from the luck of picking the best epoch.
    """
    kept, labels = state.best, records.splits["validation"].labels
    if kept is None:
        state.best, state.reported = new, new.predictions
    elif not len(labels):
        state.best = min(kept, new, key=lambda each: each.evaluation.validation.log_loss)
    else:
        ours, theirs = _losses(new, records), _losses(kept, records)
        won = _won(ours, theirs, state, records, "validation")
        state.best = new if won.choice is ours else kept
        state.reported = np.where(won.held_out[:, None], new.predictions, state.reported)


def between_heads(new: np.ndarray, state: RunState, records: Records) -> np.ndarray:
    """The out-of-fold predictions to report, after a `head` phase has made the predictions `new`.

    With no validation images, cross-validation chooses between the phases. Each fold is then
    reported with the phase that the other folds prefer.
    """
    if state.out_of_fold is None or records.splits["validation"]:
        return new
    train = records.splits["train"]
    ours, theirs = (
        by_group.losses(records.task, each, train.labels, train.subjects)
        for each in (new, state.out_of_fold)
    )
    won = _won(Losses(True, ours, ours), Losses(True, theirs, theirs), state, records, "train")
    state.out_of_fold = np.where(won.held_out[:, None], new, state.out_of_fold)
    return state.out_of_fold


def _won(
    new: Losses, best: Losses, state: RunState, records: Records, split: str
) -> Selection[Losses]:
    """Updates `state.fold_bests`. `held_out` is True for each image whose fold's best is `new`."""
    images = records.splits[split]
    strata, can_choose = records.task.strata(images.labels), suggestions.can_choose(images)
    folds = Folds.stratified(images.names, strata, records.groups(split), _FOLDS, seed=0)
    fold_bests = dict(enumerate(state.fold_bests))

    def choose(among: np.ndarray) -> Losses:
        left_out = folds.numbers[~among]
        kept = fold_bests.get(left_out[0], best) if len(left_out) else best
        among = among & can_choose if (among & can_choose).any() else can_choose
        return new if _is_better(new, kept, among) else kept

    won = select(folds, choose, lambda chosen, own: np.full(own.sum(), chosen is new))
    state.fold_bests = won.by_fold
    return won


def _losses(candidate: Candidate, records: Records) -> Losses:
    task, split = candidate.predictor.task, records.splits["validation"]
    labels, groups, can_choose = (
        split.labels,
        records.groups("validation"),
        suggestions.can_choose(split),
    )
    recalibrated = calibration.calibrate(candidate.logits, labels, task, groups, usable=can_choose)
    both = candidate.predictions, recalibrated.held_out
    is_head = bool(candidate.evaluation.cross_validation)
    return Losses(is_head, *(by_group.losses(task, each, labels, split.subjects) for each in both))


def _is_better(new: Losses, kept: Losses, among: np.ndarray) -> bool:
    as_reported = bool(new.as_reported[among].mean() < kept.as_reported[among].mean())
    if new.cross_validated and kept.cross_validated:
        return as_reported
    ours, theirs = new.recalibrated[among], kept.recalibrated[among]
    if not kept.cross_validated:
        return bool(ours.mean() < theirs.mean())
    gains = theirs - ours
    margin = max(_STANDARD_ERRORS * gains.std() / len(gains) ** 0.5, _SHARE * theirs.mean())
    return bool(gains.mean() > margin and as_reported)
