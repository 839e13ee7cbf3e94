"""Logistic regression by L-BFGS, in blocks of rows that all cores share.

A block at a time keeps memory near the size of the features, and lets a signal stop a fit of any
size. The blocks do not depend on the number of cores, so neither does the result.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dogs_cats.base import signals
from dogs_cats.base.parallel import core_count
from dogs_cats.tasks.task import Task

Map = Callable[..., Iterator[Any]]
_MOST_STEPS, _REMEMBERED_STEPS = 300, 10
_TOLERANCE = 3e-4  # of the gradient's length, over its length at zero weights
_BIAS_UNIT = 0.2  # a bias this small moves the logits about as much as a weight does
_ABSENT_LOGIT = -20.0  # for a class with no image to learn from


@dataclass(frozen=True)
class Block:
    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    """How much each row counts."""
    subjects: np.ndarray | None = None
    """Each row's group, if the labels are those of groups."""


@contextmanager
def all_cores(worthwhile: bool) -> Iterator[Map]:
    """A `map` over our own threads. BLAS and OpenMP get one each, so that they do not fight."""
    with threadpool_limits(1), ThreadPoolExecutor(core_count()) as pool:
        yield pool.map if worthwhile else map


class Regression:
    """Minimises C times the weighted log loss, plus half the squared weights, as scikit-learn does.

    A point is [width + 1, columns], with the biases last. Two classes need only one column: the
    difference of their logits. Given a `prior` kernel, [width, classes], the penalty is on the
    distance from it. A class with no image is then left to the prior, which a penalty on the biases
    allows.
    """

    def __init__(
        self, blocks: Sequence[Block], task: Task, spread: Map, prior: np.ndarray | None = None
    ) -> None:
        self._blocks, self._task, self._map = blocks, task, spread
        labels = np.concatenate([block.labels for block in blocks])
        self._present, self._is_pair = task.fitted_outputs(labels)
        if prior is not None:
            self._present, self._is_pair = np.arange(len(task.classes)), False
        self._total_weight = float(sum(block.weights.sum() for block in blocks))
        columns = 1 if self._is_pair else len(self._present)
        self._point = np.zeros((blocks[0].features.shape[1] + 1, columns), np.float32)
        self._first_slope: float | None = None
        self._prior = prior
        if prior is not None:
            self._point[:-1] = prior

    def fit(self, c: float, on_step: Callable[[], object]) -> tuple[np.ndarray, np.ndarray]:
        """The kernel, [width, classes], and the bias. Each fit starts where the last ended."""
        count = len(self._task.classes)
        kernel = np.zeros((len(self._point) - 1, count), np.float32)
        if len(self._present) < min(2, count):
            return kernel, np.zeros(count, np.float32)
        self._descend(partial(self._loss_and_gradient, 1 / (c * self._total_weight)), on_step)
        point = self._point * np.array([-0.5, 0.5]) if self._is_pair else self._point
        bias = np.full(count, _ABSENT_LOGIT, np.float32)
        kernel[:, self._present], bias[self._present] = point[:-1], _BIAS_UNIT * point[-1]
        return kernel, bias

    def _descend(
        self,
        objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
        on_step: Callable[[], object],
    ) -> None:
        loss, gradient = objective(self._point)
        self._first_slope = self._first_slope or _dot(gradient, gradient) ** 0.5
        history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_REMEMBERED_STEPS)
        for _ in range(_MOST_STEPS):
            if _dot(gradient, gradient) ** 0.5 <= _TOLERANCE * self._first_slope:
                return
            step = _direction(gradient, history)
            for _ in range(20):
                new_loss, new_gradient = objective(self._point + step)
                # The loss is convex: still sloping down means lower, even if rounding hides it.
                if new_loss < loss + 1e-4 * _dot(step, gradient) or _dot(step, new_gradient) < 0:
                    break
                step /= 3
            else:
                return  # float32 can see no lower
            change = new_gradient - gradient
            if (curvature := _dot(step, change)) > 0:
                history.append((step, change, curvature))
            self._point, loss, gradient = self._point + step, new_loss, new_gradient
            on_step()

    def _loss_and_gradient(self, penalty: float, point: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = 0.0, np.zeros_like(point)
        for own_loss, own_gradient in self._map(partial(self._of_block, point), self._blocks):
            loss += own_loss
            gradient += own_gradient
        gradient /= self._total_weight
        moved = point[:-1] if self._prior is None else point[:-1] - self._prior
        gradient[:-1] += penalty * moved
        squares = _dot(moved, moved)
        if self._prior is not None:
            gradient[-1] += penalty * _BIAS_UNIT**2 * point[-1]
            squares += _BIAS_UNIT**2 * _dot(point[-1], point[-1])
        return loss / self._total_weight + penalty / 2 * squares, gradient

    def _of_block(self, point: np.ndarray, block: Block) -> tuple[float, np.ndarray]:
        signals.check()
        logits = block.features @ point[:-1]
        logits += _BIAS_UNIT * point[-1]
        if self._is_pair:
            logits = np.hstack([np.zeros_like(logits), logits])
        task, labels = self._task.standardised(block.labels)
        targets = task.targets(labels)[:, self._present].astype(np.float32)
        loss = float((block.weights * task.loss(logits, targets)).sum(dtype=np.float64))
        errors = task.slope(logits, targets) * block.weights[:, None]
        errors = np.ascontiguousarray(errors[:, 1:]) if self._is_pair else errors
        return loss, np.vstack([block.features.T @ errors, _BIAS_UNIT * errors.sum(axis=0)])


def _dot(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.vdot(one, other))


def _direction(
    gradient: np.ndarray, history: Sequence[tuple[np.ndarray, np.ndarray, float]]
) -> np.ndarray:
    """Newton's step, with the curvature estimated from recent steps and their gradients' changes."""
    direction, shares = -gradient, []
    for step, change, curvature in reversed(history):
        shares.append(_dot(step, direction) / curvature)
        direction -= shares[-1] * change
    if history:
        _, change, curvature = history[-1]
        direction *= curvature / _dot(change, change)
    else:
        direction /= _dot(gradient, gradient) ** 0.5
    for step, change, curvature in history:
        direction += (shares.pop() - _dot(change, direction) / curvature) * step
    return direction
