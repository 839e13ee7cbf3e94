"""Requests that wait at the same time go through the model together."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Generic, TypeVar

from dogs_cats.base import cache

Input = TypeVar("Input")
Output = TypeVar("Output")
_FULL_BATCH = 64


class Batcher(Generic[Input, Output]):
    """It never waits for a batch to fill: the next is whatever arrived during the last."""

    def __init__(self, work: Callable[[Sequence[Input]], Sequence[Output]]) -> None:
        """`work` gives an output for each input. Only one thread ever calls it."""
        self._work = work
        self._waiting: queue.SimpleQueue[tuple[Sequence[Input], Future] | None] = (
            queue.SimpleQueue()
        )

    def submit(self, inputs: Sequence[Input]) -> Future[Sequence[Output]]:
        self._waiting.put((inputs, future := Future[Sequence[Output]]()))
        return future

    @contextmanager
    def running(self) -> Iterator[None]:
        """All that was submitted inside the block is done by its end."""
        thread = threading.Thread(target=self._keep_working)
        thread.start()
        try:
            yield
        finally:
            self._waiting.put(None)
            thread.join()

    def _keep_working(self) -> None:
        with cache.holding():
            is_last = False
            while not is_last:
                batch, size = [], 0
                while not batch or (size < _FULL_BATCH and not self._waiting.empty()):
                    if is_last := (request := self._waiting.get()) is None:
                        break
                    if request and request[1].set_running_or_notify_cancel():
                        batch.append(request)
                        size += len(request[0])
                if batch:
                    self._answer(batch)

    def _answer(self, batch: list[tuple[Sequence[Input], Future]]) -> None:
        try:
            outputs = iter(self._work([each for inputs, _ in batch for each in inputs]))
        except BaseException as error:
            if len(batch) == 1:
                batch[0][1].set_exception(RuntimeError(repr(error)))
            else:  # one at a time, so that only the request at fault fails
                for request in batch:
                    self._answer([request])
            return
        for inputs, future in batch:
            future.set_result([next(outputs) for _ in inputs])
