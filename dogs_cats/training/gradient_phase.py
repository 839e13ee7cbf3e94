"""A gradient phase: when to step, log, evaluate, save and stop, whichever engine does the steps."""

import math
import shutil
import time
from typing import Any

import numpy as np

from dogs_cats.base import messages, signals
from dogs_cats.base.errors import Stopped, UserError
from dogs_cats.data.records import Records
from dogs_cats.evaluation import calibration
from dogs_cats.predictors.images import Images
from dogs_cats.runtime import devices
from dogs_cats.training import batch_picture, distillation, suggestions
from dogs_cats.training.engines.engine import Engine, engine_params
from dogs_cats.training.engines.native import NativeEngine
from dogs_cats.training.hooks import Control, Step
from dogs_cats.training.job import Job


def check_batch_size(size: object, where: str, device_count: int) -> None:
    if not isinstance(size, int | np.integer) or size < 1:
        raise UserError(f"{where}: {size!r} is not a batch size; use a whole number from 1.")
    if spare := size % device_count:
        near = " or ".join(str(n) for n in (size - spare, size - spare + device_count) if n)
        raise UserError(
            f"{where}: {size} does not divide among {device_count} devices; use {near}."
        )


class GradientPhase:
    def __init__(self, job: Job) -> None:
        self._job, self._phase, self._progress = job, job.phase, job.state.progress
        self._taught = self._records_to_learn_from()
        self._epoch_size = len(self._taught.splits["train"])
        self._total = max(1, round(self._phase.epochs * self._epoch_size))
        self._control = Control(job.state.history)
        self._engine: Engine | None = None
        self._estimator_folder = job.run.checkpoints / "estimator"
        self._unchecked: list[tuple[int, Any]] = []  # losses that may still be on the device
        self._signal = self._out_of_time = 0
        self._snapshot_step = self._progress.step
        self._clock = self._saved_at = time.monotonic()
        count = job.devices.count
        self._largest_batch = max(count, self._epoch_size // count * count)
        self._batch_size = self._wanted_batch_size()
        if max(self._phase.batch_schedule.values()) > self._largest_batch:
            messages.warn(
                f"There are only {self._epoch_size} training images, fewer than one batch; "
                f"training with batches of {self._largest_batch}."
            )

    def _records_to_learn_from(self) -> Records:
        records, progress = self._job.records, self._progress
        if not progress.phase_step:
            progress.without_suggestions = True
        taught = suggestions.left_out(records) if progress.without_suggestions else records
        if count := len(records.splits["train"]) - len(taught.splits["train"]):
            messages.say(
                f"Leaving out {count:,} accepted suggestions, which could give away the labels of "
                "the validation images."
            )
        if self._phase.distill_from:
            return distillation.with_teachers_logits(self._job, taught)
        return taught

    def run(self) -> bool:
        """True if the phase is complete; False if `max_train_steps` or the time budget stopped it."""
        job, progress = self._job, self._progress
        with (
            self._taught.in_shards(
                [str(job.run.path.absolute()), job.devices.hosts.index], job.config.data.shards
            ) as self._records,
            messages.progress(
                "Training", self._total, done=progress.phase_examples
            ) as self._advance,
        ):
            try:
                while True:
                    if progress.evaluation_due:
                        self._evaluate()
                        progress.evaluation_due = False
                        self._obey_hooks()
                        if progress.phase_ending:
                            shutil.rmtree(self._estimator_folder, ignore_errors=True)
                            return True
                        self._save()
                    self._poll()
                    if self._signal:
                        raise Stopped(self._signal)
                    if self._out_of_budget():
                        break
                    self._train()
            except Stopped:
                if self._snapshot_step == progress.step:  # not so if a hook raised it
                    self._save()
                raise
        self._save()
        # A limit has stopped the run. It saves first and evaluates afterwards, so that this extra
        # evaluation does not affect a resumed run.
        evaluated = job.state.history and job.state.history[-1].step == progress.step
        if not evaluated:
            self._evaluate()
        return False

    def _train(self) -> None:
        """Step until there is something else to do."""
        self._batch_size = self._wanted_batch_size()
        count = self._job.devices.count
        smaller = max(1, self._batch_size // count // 2) * count
        override = f"phases.{self._progress.phase}.batch_size={smaller}"
        with devices.explained(self._job.devices.hosts, override):
            self._engine = self._engine or self._start_engine()
            self._engine.train(self._progress.phase_examples, self._batch_size, self._after_step)
            self._take_snapshot()

    def _start_engine(self) -> Engine:
        job, state = self._job, self._job.state
        params = engine_params(
            job.config, self._progress.phase, self._records, state.model, job.devices
        )
        shown = ["epochs", "batch_size", "learning_rate", "freeze_batch_norm", "interpolation"]
        if self._phase.train_image_size:
            shown.append("train_image_size")
        messages.say(" ".join(f"{key}={getattr(params['phase'], key)}" for key in shown), "detail")
        self._show_first_batch(params)
        if job.config.engine == "native":
            return NativeEngine(params, state.optimizer, job.devices)
        from dogs_cats.training.engines.estimator import EstimatorEngine

        folder, step = self._estimator_folder, self._progress.step
        return EstimatorEngine(params, state.optimizer, job.devices, folder, step)

    def _show_first_batch(self, params: dict[str, Any]) -> None:
        job, progress = self._job, self._progress
        if job.board and not progress.phase_step:
            on_device = job.devices.on_gpu and job.config.engine == "native"
            reading = {"batch_size": self._batch_size, "resize_on_device": on_device}
            picture = batch_picture.of_first_batch(params | reading)
            job.board.show(f"first_batch/phase_{progress.phase + 1}", progress.step + 1, picture)

    def _after_step(self, loss: Any, rate: Any, waited: float) -> bool:
        job, progress, size = self._job, self._progress, self._batch_size
        progress.step += 1
        progress.phase_step += 1
        self._advance(min(size, self._total - progress.phase_examples))
        progress.phase_examples += size
        progress.phase_ending = progress.phase_examples >= self._total
        logged = progress.phase_ending or progress.step % job.config.log_every_steps == 0
        self._unchecked.append((progress.step, loss))
        if logged or not job.devices.on_gpu:
            self._check_losses()

        step = Step(progress.phase, progress.step, self._epoch(), size, logged, waited, loss, rate)
        job.tell_hooks(lambda hook: hook.after_step(step, self._control), self._control)
        self._obey_hooks()
        period = max(1, round(self._phase.epochs_between_evals * self._epoch_size))
        progress.evaluation_due = progress.phase_ending or progress.phase_examples % period < size
        if logged or job.devices.hosts.count == 1:  # asking other hosts waits for the device
            self._poll()
        if progress.evaluation_due or self._signal or self._out_of_budget():
            return False
        overdue = time.monotonic() - self._saved_at >= 60 * job.config.checkpoint_every_minutes
        if overdue or progress.step % job.config.checkpoint_every_steps == 0:
            self._take_snapshot()
            self._save()
        return self._wanted_batch_size() == size

    def _epoch(self) -> float:
        return self._progress.phase_examples / self._epoch_size

    def _scheduled_batch_size(self) -> int:
        schedule = self._phase.batch_schedule
        return schedule[max(step for step in schedule if step <= self._progress.phase_step)]

    def _wanted_batch_size(self) -> int:
        size, override = self._scheduled_batch_size(), self._progress.batch_override
        if override and override[0] == size and override[1] % self._job.devices.count == 0:
            size = override[1]
        else:
            self._progress.batch_override = None
        return min(size, self._largest_batch)

    def _obey_hooks(self) -> None:
        control, progress = self._control, self._progress
        progress.phase_ending |= control.end_phase
        if control.batch_size is not None:
            check_batch_size(control.batch_size, "A hook's batch_size", self._job.devices.count)
            progress.batch_override = (self._scheduled_batch_size(), int(control.batch_size))
            control.batch_size = None

    def _poll(self) -> None:
        """Agree with any other hosts on signals and the time budget."""
        now, minutes = time.monotonic(), self._job.config.max_train_minutes
        self._progress.train_seconds += now - self._clock
        self._clock = now
        late = minutes is not None and self._progress.train_seconds >= 60 * minutes
        self._signal, self._out_of_time = self._job.devices.hosts.any(signals.received(), int(late))

    def _out_of_budget(self) -> bool:
        most = self._job.config.max_train_steps
        return bool(self._out_of_time) or (most is not None and self._progress.step >= most)

    def _diverged(self, step: int, what: str) -> UserError:
        return UserError(
            f"Training diverged: {what} not finite (NaN or infinite) at step {step}. The last good "
            f"checkpoint, if any, is kept. Lower phases.{self._progress.phase}.learning_rate, or "
            "lengthen warmup_epochs, and add --restart."
        )

    def _check_losses(self) -> None:
        for step, loss in self._unchecked:
            if not math.isfinite(float(loss)):
                raise self._diverged(step, "the loss is")
        self._unchecked.clear()

    def _take_snapshot(self) -> None:
        assert self._engine is not None
        self._check_losses()
        model, optimizer = self._engine.snapshot()
        if not all(np.isfinite(a).all() for a in (*model.weights.values(), *optimizer.values())):
            raise self._diverged(self._progress.step, "the weights are")
        self._job.state.model, self._job.state.optimizer = model, optimizer
        self._snapshot_step = self._progress.step

    def _save(self) -> None:
        self._job.save()
        self._saved_at = time.monotonic()

    def _evaluate(self) -> None:
        job, model = self._job, self._job.state.averaged_model()
        images = Images.of_split(job.records, "validation")
        try:
            features = job.extractor.features(model, self._phase.views, images, cached=False)
            with np.errstate(all="ignore"):
                calibration.require_finite(logits := model.logits(features))
        except calibration.NotFiniteError:
            raise self._diverged(self._progress.step, "the predictions are") from None
        raw = job.classifier(self._phase, model)
        job.announce(job.validated(self._phase, raw, logits, self._epoch()), self._control)
