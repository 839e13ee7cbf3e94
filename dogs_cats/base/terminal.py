"""The default listener of `messages`, on standard error: bars on a terminal, else plain lines."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from dogs_cats.base.text import printable

PLAIN_LINE_EVERY_SECONDS = 15

_console = Console(
    stderr=True, force_jupyter=False, markup=False, emoji=False, highlight=False, soft_wrap=True
)
_STYLES = {"heading": "bold", "detail": "dim", "warning": "yellow", "error": "red"}


def message(kind: str, text: str) -> None:
    prefix = f"{kind.title()}: " if kind in ("warning", "error") else ""
    with suppress(OSError):  # a closed terminal must not keep a run from saving
        _console.print(printable(prefix + text), style=_STYLES.get(kind))


@contextmanager
def task(title: str, total: int | None, unit: str, done: int) -> Iterator[Callable[[int], None]]:
    bar = _Bar(printable(title), total, unit, done)
    try:
        yield bar.advance
    finally:
        bar.erase()
    bar.sum_up()


class _Bar:
    """A progress bar with rate and time left."""

    def __init__(self, title: str, total: int | None, unit: str, done: int) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._done = self._done_before = done
        self._started = self._shown_at = time.monotonic()
        self._live: Progress | None = None
        if sys.stderr.isatty():
            self._live = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(bar_width=20),
                TextColumn("{task.fields[state]}", markup=False),
                console=_console,
                transient=True,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            self._task = self._live.add_task(title, total=total, completed=done, state="")
            self._live.start()

    def advance(self, count: int) -> None:
        self._done += count
        now = time.monotonic()
        if now - self._shown_at < (0.1 if self._live else PLAIN_LINE_EVERY_SECONDS):
            return
        self._shown_at = now
        state = self._state()
        if self._total and self._rate():
            left = max(0, self._total - self._done) / self._rate()
            state += f", {timedelta(seconds=round(left))} left"
        if self._live:
            self._live.update(self._task, completed=self._done, state=state)
        else:
            message("note", f"{self._title}: {state}")

    def erase(self) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()

    def sum_up(self) -> None:
        seconds = time.monotonic() - self._started
        if seconds > 1 and self._done > self._done_before:
            took = timedelta(seconds=round(seconds))
            message("note", f"{self._title}: {self._state()}, took {took}")

    def _rate(self) -> float:
        return (self._done - self._done_before) / max(time.monotonic() - self._started, 1e-9)

    def _state(self) -> str:
        scale, unit = (1e6, "MB") if self._unit == "bytes" else (1, self._unit)
        total = f"/{self._total / scale:,.0f}" if self._total else ""
        done = min(self._done, self._total or self._done)
        return f"{done / scale:,.0f}{total} {unit}, {self._rate() / scale:,.1f}/s"
