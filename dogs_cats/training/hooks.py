"""The hook protocol, and the hooks that steer or watch a run."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dogs_cats.base import messages
from dogs_cats.config import Phase
from dogs_cats.runtime import devices
from dogs_cats.training.state import Evaluation


@dataclass(frozen=True)
class Step:
    phase: int
    step: int
    """Counts from 1, over all phases."""
    epoch: float
    batch_size: int
    logged: bool
    """True every `log_every_steps` and at a phase's last step, when reading `loss` is free."""
    input_wait_seconds: float
    _loss: Any = field(repr=False)
    _learning_rate: Any = field(repr=False)

    @property
    def loss(self) -> float:
        """Waits for the device."""
        return float(self._loss)

    @property
    def learning_rate(self) -> float:
        return float(self._learning_rate)


@dataclass
class Control:
    """What a hook may ask of the loop, which acts before the next step."""

    history: Sequence[Evaluation]
    """Every evaluation so far, those before a resume included."""
    batch_size: int | None = None
    """Set it to change the batch size, until the phase's schedule next does."""
    end_phase: bool = False
    """Set it to evaluate once more and go on to the next phase. No other hook can unset it."""


class Hook:
    """Override what you need. With several hosts, a hook must decide alike on each."""

    def after_step(self, step: Step, control: Control) -> None:
        pass

    def after_evaluation(self, evaluation: Evaluation, control: Control) -> None:
        pass

    def close(self) -> None:
        """Called when training ends, however it ends."""


class EarlyStopping(Hook):
    """`stop_threshold` and `patience`. It reads only the history, so a resume decides the same."""

    def __init__(self, phases: Sequence[Phase]) -> None:
        self._phases = phases

    def after_evaluation(self, evaluation: Evaluation, control: Control) -> None:
        phase = self._phases[evaluation.phase]
        losses = [e.validation.log_loss for e in control.history if e.phase == evaluation.phase]
        if phase.train == "head":
            return
        if phase.stop_threshold and evaluation.validation.accuracy >= phase.stop_threshold:
            messages.say(f"Ending the phase: accuracy has reached {phase.stop_threshold:g}")
            control.end_phase = True
        elif phase.patience and len(losses) - 1 - losses.index(min(losses)) >= phase.patience:
            messages.say(f"Ending the phase: no better log loss in {phase.patience} evaluations")
            control.end_phase = True


class Throughput(Hook):
    """Images a second, and the share of that time spent waiting for input, between logged steps."""

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self._since: float | None = None
        self._images, self._waited = 0, 0.0

    def after_step(self, step: Step, control: Control) -> None:
        now = time.perf_counter()
        if self._since is None:  # the first step includes tracing, so it is not counted
            self._since, self._images, self._waited = now, 0, 0.0
            return
        self._images += step.batch_size
        self._waited += step.input_wait_seconds
        if step.logged:
            seconds = now - self._since
            self.latest = {
                "images_per_second": self._images / seconds,
                "input_wait_share": self._waited / seconds,
            }
            self._since, self._images, self._waited = now, 0, 0.0

    def after_evaluation(self, evaluation: Evaluation, control: Control) -> None:
        self._since = None


class Profiler(Hook):
    """Records steps `first` to `last` for TensorBoard. Step 1, which traces, is never recorded."""

    def __init__(self, folder: Path, first: int, last: int) -> None:
        self._folder, self._first, self._last = folder, first, last
        self._profiler = devices.load_tensorflow().profiler.experimental
        self._recording = False

    def after_step(self, step: Step, control: Control) -> None:
        if step.step >= self._last:
            self.close()
        elif step.step >= self._first - 1 and not self._recording:
            self._profiler.start(str(self._folder))
            self._recording = True

    def close(self) -> None:
        if self._recording:
            self._recording = False
            self._profiler.stop()
