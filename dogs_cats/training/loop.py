"""The run loop: each phase in turn, from wherever the last checkpoint left off."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from dogs_cats.base import messages
from dogs_cats.data.records import Records
from dogs_cats.models import foreign
from dogs_cats.predictors.images import Images
from dogs_cats.training import head_phase, logs, recovery
from dogs_cats.training.hooks import EarlyStopping, Hook, Profiler, Throughput
from dogs_cats.training.job import Job, Request
from dogs_cats.training.state import RunState


def run_phases(request: Request, state: RunState) -> None:
    """Advances `state` to the end of the last phase, or until a limit stops the run."""
    train = Images.of_split(request.records, "train", request.known_features)
    config, run, progress = request.config, request.run, state.progress
    hooks: list[Hook] = []
    metrics = board = None
    if request.devices.hosts.is_chief:
        metrics, speed = logs.MetricsFile(run.metrics, progress.metrics_bytes), Throughput()
        split = "validation" if request.records.splits["validation"] else "train"
        is_misleading = state.began_with(request.records, split) or _is_unscorable(request.records)
        hooks += [speed, metrics, logs.MessageLog(speed, is_misleading)]
        from_first_step = "log_every_steps" not in config.model_fields_set
        board = logs.TensorBoard(run.events, progress.step, speed, from_first_step)
        hooks += [board]
        if config.profile_steps:
            hooks += [Profiler(run.events, *config.profile_steps)]
    hooks += [EarlyStopping(config.phases)]
    watched = replace(request, hooks=[*hooks, *request.hooks])
    job = Job(**vars(watched), train_images=train, state=state, metrics=metrics, board=board)
    with ExitStack() as stack:
        for hook in hooks:  # the user's are closed later, once they have the results
            stack.callback(hook.close)
        recovery.restore_predictions(job)
        while progress.phase < len(config.phases):
            phase = job.phase
            place = f"Phase {progress.phase + 1} of {len(config.phases)}"
            views = foreign.views_for(job.state.model, phase.views)
            seen = [view.size for view in views] if phase.train == "head" else []
            sizes = " and ".join(map(str, dict.fromkeys(seen or [phase.image_size])))
            messages.say(f"{place}: train {phase.train}, at {sizes} px", "heading")
            if phase.train == "head":
                head_phase.run(job)
            elif not _gradient_phase(job):
                return
            state.end_phase()
            job.save()


def _gradient_phase(job: Job) -> bool:
    from dogs_cats.training.gradient_phase import GradientPhase  # it imports TensorFlow

    head_phase.solve_if_random(job)
    return GradientPhase(job).run()


def _is_unscorable(records: Records) -> bool:
    """Cross-validation says nothing of a class that has one photo."""
    groups = np.unique(records.groups("train"), return_inverse=True)[1]
    if records.splits["validation"]:
        return False
    return records.task.are_mostly_alone(records.splits["train"].labels, groups)
