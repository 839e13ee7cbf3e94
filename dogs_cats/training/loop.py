"""The run loop: each phase in turn, from wherever the last checkpoint left off."""

from collections.abc import Sequence
from contextlib import ExitStack

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.config import Config, Phase
from dogs_cats.data.records import Records
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.predictor import Images
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runtime.devices import Devices
from dogs_cats.training import head_phase, logs, recovery
from dogs_cats.training.hooks import EarlyStopping, Hook, Profiler, Throughput
from dogs_cats.training.job import Job
from dogs_cats.training.state import RunState


def check_phases(phases: Sequence[Phase], records: Records, on: Devices) -> None:
    """Raises UserError now for what would otherwise fail in a later phase."""
    for index, phase in enumerate(phases):
        if phase.train == "head":
            continue
        from dogs_cats.training.gradient_phase import check_batch_size  # it imports TensorFlow

        for size in phase.batch_schedule.values():
            check_batch_size(size, f"phases.{index}.batch_size", on.count)
        if not records.splits["validation"]:
            raise UserError(
                f"phases.{index} needs validation images, and there are none. Raise "
                "data.validation_fraction, add images, or use only `head` phases."
            )


def run_phases(
    config: Config,
    records: Records,
    train_images: Images,
    extractor: Extractor,
    run: RunFolder,
    state: RunState,
    user_hooks: Sequence[Hook],
    started: float,
) -> None:
    """Advances `state` to the end of the last phase, or until a limit stops the run."""
    on, progress = extractor.devices, state.progress
    hooks: list[Hook] = []
    metrics = None
    if on.hosts.is_chief:
        metrics, speed = logs.MetricsFile(run.metrics, progress.metrics_bytes), Throughput()
        hooks += [speed, metrics, logs.MessageLog(speed)]
        hooks += [logs.TensorBoard(run.events, progress.step, speed)]
        if config.profile_steps:
            hooks += [Profiler(run.events, *config.profile_steps)]
    hooks += [EarlyStopping(config.phases)]
    job = Job(
        config,
        records,
        train_images,
        on,
        extractor,
        run,
        state,
        [*hooks, *user_hooks],
        metrics,
        started,
    )
    with ExitStack() as stack:
        for hook in hooks:  # the user's are closed later, once they have the results
            stack.callback(hook.close)
        recovery.restore_predictions(job)
        while progress.phase < len(config.phases):
            phase = job.phase
            place = f"Phase {progress.phase + 1} of {len(config.phases)}"
            seen = [view.size for view in phase.views] if phase.train == "head" else []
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

    return GradientPhase(job).run()
