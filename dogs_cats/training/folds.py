"""A k-fold run: each fold as a run of its own, in a folder below it; and then their blend."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from dogs_cats.base import files, messages
from dogs_cats.base.errors import UserError
from dogs_cats.config import Submission
from dogs_cats.convert import store
from dogs_cats.evaluation import evidence
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.summary import Training
from dogs_cats.predictors import cascade
from dogs_cats.predictors.blend import FoldBlend
from dogs_cats.predictors.familiarity import Familiarity
from dogs_cats.runs import locking, remembering
from dogs_cats.training import results, resuming
from dogs_cats.training.job import Request
from dogs_cats.training.results import Outcome


def train_each(whole: Request, train: Callable[[Request], object]) -> None:
    """Calls `train` for each fold that is not finished. A run without folds has none."""
    for number in whole.fold_numbers:
        with _unless_finished(whole, number) as fold:
            if fold:
                train(fold)


@contextmanager
def _unless_finished(whole: Request, number: int) -> Iterator[Request | None]:
    """One fold to train, with its folder held against other processes."""
    run, hosts = whole.run.fold(number), whole.devices.hosts
    own = {"model_dir": str(run), "submission": Submission()}
    config = whole.config.with_data(fold=number).model_copy(update=own)
    messages.say(f"Fold {number + 1} of {config.data.folds}, in {run}", "heading")
    if config.max_train_steps or config.max_train_minutes or config.model.time_budget_seconds:
        messages.say("Each fold has the whole limit on steps or time.")
    with locking.claimed(run) if hosts.is_chief else nullcontext():
        if hosts.from_chief(lambda: resuming.whole_results(resuming.as_begun(config, run), run)):
            messages.say("This fold is already finished.")
            yield None
        else:
            records = store.fold_of(whole.records, config.data)
            yield replace(
                whole,
                config=config,
                run=run,
                records=records,
                started=time.monotonic(),
                restart=False,
            )


def blended(whole: Request) -> Outcome:
    """The folds' models as one predictor. Every fold must have its results."""
    messages.say(f"Blending the {whole.config.data.folds} folds", "heading")
    outcome = whole.devices.hosts.from_chief(lambda: _gathered(whole))
    return results.with_test(outcome, whole)


def _gathered(whole: Request) -> Outcome:
    run, train = whole.run, whole.records.splits["train"]
    members = tuple(cascade.load(fold)[0] for fold in run.folds)
    held_out = HeldOut.out_of_fold([HeldOut.load(fold.held_out) for fold in run.folds])
    expected = sorted(zip(train.names, train.labels.tolist(), strict=True))
    if expected != sorted(zip(held_out.names.tolist(), held_out.labels.tolist(), strict=True)):
        raise UserError(
            f"The folds in {run} do not hold out each image once, as one of them was trained on "
            "other images. Delete that fold's folder, or add --restart."
        )
    memory, task = remembering.of_run(run), whole.records.task
    if task.pooling:
        photos = replace(held_out, pooled=None)
        fair_photos = HeldOut.joined(memory.fair_parts(photos))
        task, held_out = results.pooled(task, photos, fair_photos, whole)
    else:
        task = task.tuned(held_out.probabilities, held_out.labels)
    task = evidence.covering_new_groups(task, HeldOut.joined(memory.fair_parts(held_out)))
    blend = FoldBlend(members, 1.0, task)
    familiar = Familiarity.load(run.folds[0].familiar, blend.feature_model)
    if familiar is None:
        raise UserError(f"{run.folds[0].familiar} is of another model. Delete it, and run again.")

    summaries = [fold.read_summary() for fold in run.folds]
    training = Training(
        finished=all(each["finished"] for each in summaries),
        steps=sum(each["steps"] for each in summaries),
        best={"phase": statistics.mode(each["best"]["phase"] for each in summaries), "step": None},
        phases=[],
        learning_curve=[],
        model=" and ".join(dict.fromkeys(each["model"] for each in summaries)),
        choice=None,
        precision=summaries[0]["precision"],
        folds=[
            {"fold": number, "fingerprint": members[number].main.fingerprint}
            | {key: dict(each)[key] for key in ("model", "steps", "best", "validation")}
            for number, each in enumerate(summaries)
        ],
    )
    # A line for each fold. The steps are in the folds' own files.
    lines = ({key: each[key] for key in ("fold", "validation")} for each in training["folds"])
    files.write_text(run.metrics, "".join(json.dumps(line) + "\n" for line in lines))
    return Outcome(blend, held_out, memory, familiar, training, [], whole.records.doubts)
