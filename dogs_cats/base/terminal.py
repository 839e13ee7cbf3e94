"""Progress and warnings, on standard error: bars on a terminal, plain lines elsewhere."""

import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

PLAIN_LINE_EVERY_SECONDS = 15

_console = Console(
    stderr=True, force_jupyter=False, markup=False, emoji=False, highlight=False, soft_wrap=True
)
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file name cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str, style: str | None = None) -> None:
    with suppress(OSError):  # a closed terminal must not keep a run from saving
        _console.print(printable(text), style=style)


def warn(text: str) -> None:
    say(f"Warning: {text}", "yellow")


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few of `names`, for a message."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


class Bar:
    """A progress bar with rate and time left. `total` is None where it is not known."""

    def __init__(
        self, title: str, total: int | None, unit: str = "images", done: int = 0, shown: bool = True
    ) -> None:
        self.title, self.total, self.unit = printable(title), total, unit
        self.done = self._done_before = done
        self._started = self._printed = time.monotonic()
        self._live = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[state]}", markup=False),
            console=_console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._task = self._live.add_task(self.title, total=total, completed=done, state="")
        self._is_live, self._is_shown = shown and sys.stderr.isatty(), shown

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if self._is_live:
            with suppress(OSError):
                self._live.stop()
        seconds = time.monotonic() - self._started
        if self._is_shown and kind is None and seconds > 1 and self.done > self._done_before:
            say(f"{self.title}: {self._state()}, took {timedelta(seconds=round(seconds))}")

    def advance(self, count: int = 1) -> None:
        self.done += count
        now = time.monotonic()
        if not self._is_shown or now - self._printed < (
            0.1 if self._is_live else PLAIN_LINE_EVERY_SECONDS
        ):
            return
        self._printed = now
        state = self._state()
        if self.total and self._rate():
            left = max(0, self.total - self.done) / self._rate()
            state += f", {timedelta(seconds=round(left))} left"
        if self._is_live:
            self._live.update(self._task, completed=self.done, state=state)
        else:
            say(f"{self.title}: {state}")

    def _rate(self) -> float:
        return (self.done - self._done_before) / max(time.monotonic() - self._started, 1e-9)

    def _state(self) -> str:
        scale, unit = (1e6, "MB") if self.unit == "bytes" else (1, self.unit)
        total = f"/{self.total / scale:,.0f}" if self.total else ""
        done = min(self.done, self.total or self.done)
        return f"{done / scale:,.0f}{total} {unit}, {self._rate() / scale:,.1f}/s"
