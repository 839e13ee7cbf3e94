"""The hook protocol, and the hooks that steer or watch a run."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dogs_cats.base import messages
from dogs_cats.config import Config, Phase
from dogs_cats.config.flat import plain_settings
from dogs_cats.runtime import devices
from dogs_cats.training.state import Evaluation


@dataclass(frozen=True)
class Start:
    """What a hook learns of a run before it trains."""

    config: Config
    """As `config.yaml` has it, with every unset key chosen."""
    folder: Path
    """Where the run's files are on this machine: for a run in a bucket, its copy."""
    resumed: bool
    """Whether it goes on from saved work."""
    is_chief: bool
    """False on all hosts but one. Only the chief has the files, and should log."""

    @property
    def settings(self) -> dict[str, bool | int | float | str]:
        """`config` by dotted key, as experiment trackers take it."""
        return plain_settings(self.config)


@dataclass(frozen=True)
class Step:
    """A gradient step that has just been taken."""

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
    """Watches or steers training. Override what you need, and pass it to `train_and_evaluate`.

    With several hosts, a hook must decide alike on each.

    Example:
        >>> class GoodEnough(Hook):
        ...     def after_evaluation(self, evaluation, control):
        ...         control.end_phase = evaluation.validation.accuracy > 0.9
    """

    def before_training(self, start: Start) -> None:
        """Called first, and again each time that the run resumes."""

    def after_step(self, step: Step, control: Control) -> None:
        """Called after each gradient step. A `head` phase has none."""

    def after_evaluation(self, evaluation: Evaluation, control: Control) -> None:
        """Called with each new score on held-out images."""

    def after_training(self, summary: dict[str, Any]) -> None:
        """Called with the contents of `summary.json`, once the run's files are written."""

    def close(self) -> None:
        """Called last, however training ends."""


@contextmanager
def calling_hooks(hooks: Sequence[Hook], start: Start) -> Iterator[Callable[[dict], dict]]:
    """Calls each hook's `before_training` on entry, and its `close` on exit.

    It yields a function that passes the summary to `after_training`, and returns the summary.
    """

    def finish(summary: dict) -> dict:
        for hook in hooks:
            hook.after_training(summary)
        return summary

    with ExitStack() as stack:
        for hook in hooks:
            stack.callback(hook.close)
        for hook in hooks:
            hook.before_training(start)
        yield finish


class EarlyStopping(Hook):
    """`stop_threshold` and `patience`. It reads only the history, so a resume decides the same."""

    def __init__(self, phases: Sequence[Phase]) -> None:
        self._phases = phases

    def after_evaluation(self, evaluation: Evaluation, control: Control) -> None:
        if not evaluation.epoch:  # a head, which took no steps
            return
        phase = self._phases[evaluation.phase]
        stepped = (e for e in control.history if e.phase == evaluation.phase and e.epoch)
        losses = [e.validation.log_loss for e in stepped]
        if phase.stop_threshold and evaluation.validation.accuracy >= phase.stop_threshold:
            messages.say(f"Ending the phase: accuracy has reached {phase.stop_threshold:g}")
            control.end_phase = True
        elif phase.patience and len(losses) - 1 - losses.index(min(losses)) >= phase.patience:
            messages.say(
                f"Ending the phase: no lower validation loss in {phase.patience} evaluations"
            )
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
