"""The listener of `messages` in Jupyter. Its bars are plain HTML, so they need no extension."""

import html
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dogs_cats.base.meter import Meter
from dogs_cats.base.text import printable

SHOW_EVERY_SECONDS = 0.5


def is_running() -> bool:
    """Whether this process is a notebook's kernel. IPython in a terminal is not one."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel")


def message(kind: str, text: str) -> None:
    """A notebook shows standard error in red, so only warnings go there."""
    stream, prefix = (sys.stderr, "Warning: ") if kind == "warning" else (sys.stdout, "")
    stream.write(printable(f"{prefix}{text}\n"))
    stream.flush()


@contextmanager
def task(title: str, total: int | None, unit: str, done: int) -> Iterator[Callable[[int], None]]:
    """The bar appears once the task has lasted a moment, and is redrawn in its place."""
    from IPython.display import DisplayHandle

    meter, place, shown = Meter(total, unit, done), DisplayHandle(), False

    def show(state: str) -> None:
        nonlocal shown
        line = printable(f"{title}: {state}")
        amount = f' value="{meter.done}" max="{total}"' if total else ""
        bar = f"<progress{amount}></progress> {html.escape(line)}"
        (place.update if shown else place.display)({"text/html": bar, "text/plain": line}, raw=True)
        shown = True

    def advance(count: int) -> None:
        if meter.advance(count, SHOW_EVERY_SECONDS):
            show(meter.state())

    try:
        yield advance
    finally:
        if shown:
            total = total or meter.done  # a bar without a total would go on moving
            show(meter.summed_up() or meter.state())
