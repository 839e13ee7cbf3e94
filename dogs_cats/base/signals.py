"""Ctrl-C, SIGTERM and SIGHUP, turned into a stop at a safe moment.

An exception thrown into TensorFlow at a random line is mangled or lost, so a signal only leaves a
note, and long loops call `check`. Blocking waits, where throwing is safe, are `interruptible`.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from dogs_cats.base.errors import Stopped

_received = 0
_insisted = False
_interruptible = False


def _on_signal(number: int, frame: FrameType | None) -> None:
    global _received, _insisted
    _received, _insisted = number, bool(_received) and number == signal.SIGINT
    if _interruptible:
        raise Stopped(number)


@contextmanager
def handled() -> Iterator[None]:
    """Handle the stop signals inside the block. Under `nohup`, SIGHUP stays ignored."""
    global _received, _insisted
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            left_alone = (
                (_on_signal, None, signal.SIG_IGN) if name == "SIGHUP" else (_on_signal, None)
            )
            if number and signal.getsignal(number) not in left_alone:
                previous[number] = signal.signal(number, _on_signal)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if previous:
            _received, _insisted = 0, False


@contextmanager
def interruptible() -> Iterator[None]:
    """Inside the block, a signal raises `Stopped` at once."""
    global _interruptible
    before, _interruptible = _interruptible, True
    try:
        check()
        yield
    finally:
        _interruptible = before


def received() -> int:
    """The number of the signal that asked for a stop, or 0."""
    return _received


def insisted() -> bool:
    """Whether Ctrl-C was pressed while a stop was already under way."""
    return _insisted


def check() -> None:
    if _received:
        raise Stopped(_received)


@contextmanager
def fatal() -> Iterator[None]:
    """Let signals end the process: for a wait in native code, with nothing yet to save."""
    is_main = threading.current_thread() is threading.main_thread()
    ours = [n for n in signal.valid_signals() if is_main and signal.getsignal(n) is _on_signal]
    for number in ours:
        signal.signal(number, signal.SIG_DFL)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, _on_signal)
