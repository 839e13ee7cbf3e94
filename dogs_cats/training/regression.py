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


@contextmanager
def all_cores(worthwhile: bool) -> Iterator[Map]:
    """A `map` over our own threads. BLAS and OpenMP get one each, so that they do not fight."""
    with threadpool_limits(1), ThreadPoolExecutor(core_count()) as pool:
        yield pool.map if worthwhile else map


class Regression:
    """Minimises C times the weighted log loss, plus half the squared weights, as scikit-learn does.

    A point is [width + 1, columns], with the biases last. Two classes need only one column: the
    difference of their logits. Where an image may have several labels, each is a regression of its
    own, and their losses add up.
    """

    def __init__(self, blocks: Sequence[Block], class_count: int, spread: Map) -> None:
        self._blocks, self._class_count, self._map = blocks, class_count, spread
        labels = np.concatenate([block.labels for block in blocks])
        self._errors = _label_errors if labels.ndim == 2 else self._class_errors
        self._present = np.arange(class_count) if labels.ndim == 2 else np.unique(labels)
        self._is_pair = labels.ndim == 1 and len(self._present) == 2
        self._total_weight = float(sum(block.weights.sum() for block in blocks))
        columns = 1 if self._is_pair else len(self._present)
        self._point = np.zeros((blocks[0].features.shape[1] + 1, columns), np.float32)
        self._first_slope: float | None = None

    def fit(self, c: float, on_step: Callable[[], object]) -> tuple[np.ndarray, np.ndarray]:
        """The kernel, [width, classes], and the bias. Each fit starts where the last ended."""
        kernel = np.zeros((len(self._point) - 1, self._class_count), np.float32)
        if len(self._present) < 2:
            return kernel, np.zeros(self._class_count, np.float32)
        self._descend(partial(self._loss_and_gradient, 1 / (c * self._total_weight)), on_step)
        point = self._point * np.array([-0.5, 0.5]) if self._is_pair else self._point
        bias = np.full(self._class_count, _ABSENT_LOGIT, np.float32)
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
        gradient[:-1] += penalty * point[:-1]
        return loss / self._total_weight + penalty / 2 * _dot(point[:-1], point[:-1]), gradient

    def _of_block(self, point: np.ndarray, block: Block) -> tuple[float, np.ndarray]:
        signals.check()
        logits = block.features @ point[:-1]
        logits += _BIAS_UNIT * point[-1]
        loss, errors = self._errors(logits, block)
        return loss, np.vstack([block.features.T @ errors, _BIAS_UNIT * errors.sum(axis=0)])

    def _class_errors(self, logits: np.ndarray, block: Block) -> tuple[float, np.ndarray]:
        """The block's loss, and its slope by each logit."""
        if self._is_pair:
            logits = np.hstack([np.zeros_like(logits), logits])
        truth = np.arange(len(logits)), self._present.searchsorted(block.labels)
        logits -= logits.max(axis=1, keepdims=True)
        true_logits = logits[truth]
        # The floor keeps out denormal numbers, which slow a matrix product many times over.
        errors = np.exp(np.maximum(logits, -40, out=logits), out=logits)
        sums = errors.sum(axis=1)
        loss = (block.weights * (np.log(sums) - true_logits)).sum(dtype=np.float64)
        errors *= (block.weights / sums)[:, None]
        errors[truth] -= block.weights
        return float(loss), np.ascontiguousarray(errors[:, 1:]) if self._is_pair else errors


def _label_errors(logits: np.ndarray, block: Block) -> tuple[float, np.ndarray]:
    """As `_class_errors`, for several labels."""
    weights = block.weights[:, None]
    loss = (weights * (np.logaddexp(0, logits) - block.labels * logits)).sum(dtype=np.float64)
    return float(loss), weights * (1 / (1 + np.exp(-logits.clip(-40, 40))) - block.labels)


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
