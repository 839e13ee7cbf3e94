"""How far a task has got, in words: its count, rate and time left."""

import time
from datetime import timedelta


class Meter:
    def __init__(self, total: int | None, unit: str, done: int) -> None:
        self.total, self.done, self._unit = total, done, unit
        self._done_before = done
        self._started = self._shown_at = time.monotonic()

    def advance(self, count: int, show_every_seconds: float) -> bool:
        """True if it is time to show the state again."""
        self.done += count
        now = time.monotonic()
        if now - self._shown_at < show_every_seconds:
            return False
        self._shown_at = now
        return True

    def state(self) -> str:
        if not (self.total and self._rate()):
            return self._count_and_rate()
        left = max(0, self.total - self.done) / self._rate()
        return f"{self._count_and_rate()}, {timedelta(seconds=round(left))} left"

    def summed_up(self) -> str | None:
        """None for a task that was too short to mention."""
        seconds = time.monotonic() - self._started
        if seconds <= 1 or self.done <= self._done_before:
            return None
        return f"{self._count_and_rate()}, took {timedelta(seconds=round(seconds))}"

    def _rate(self) -> float:
        return (self.done - self._done_before) / max(time.monotonic() - self._started, 1e-9)

    def _count_and_rate(self) -> str:
        scale, unit = (1e6, "MB") if self._unit == "bytes" else (1, self._unit)
        total = f"/{self.total / scale:,.0f}" if self.total else ""
        done = min(self.done, self.total or self.done)
        return f"{done / scale:,.0f}{total} {unit}, {self._rate() / scale:,.1f}/s"
