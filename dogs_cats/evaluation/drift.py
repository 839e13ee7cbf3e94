"""Whether a set of images, as a whole, is unlike the held-out ones.

An image's offset leads from the nearest cluster of training images. Ordinary images' offsets point all
ways, and cancel. Darker photos, another camera or a new class push many of them the same way.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

_FALSE_ALARMS = 0.01  # well under the one in twenty that is promised, as the test is approximate
_FEWEST_IMAGES = 10
_FEWEST_IN_A_MEAN = 5  # a mean of fewer offsets would give their images away


@dataclass(frozen=True)
class UsualOffsets:
    """The offsets of held-out images. Each class has its own mean, so their shares may change."""

    means: np.ndarray
    counts: np.ndarray
    variance: float
    design_effect: float
    """How many images are worth one independent image, as those of a group are alike."""
    degrees_of_freedom: float

    @classmethod
    def of(
        cls, offsets: np.ndarray, classes: np.ndarray, groups: np.ndarray, sampled: float
    ) -> "UsualOffsets":
        """`classes` is one-hot. `sampled` is the share that these are of their groups' images."""
        counts, squares = classes.sum(axis=0).clip(1), float((offsets**2).sum()) + 1e-9
        by_group = (np.unique(groups)[:, None] == groups) @ offsets
        products = by_group @ by_group.T
        together = float(products.trace()) + 1e-9
        np.fill_diagonal(products, 0)
        means = classes.T @ offsets / counts[:, None]
        means[counts < _FEWEST_IN_A_MEAN] = 0
        return cls(
            means.astype(np.float16),
            counts,
            squares / len(offsets),
            1 + max(0.0, together / squares - 1) / sampled,
            max(1.0, together**2 / (float((products**2).sum()) + 1e-9)),  # Satterthwaite's
        )

    def are_far_from(self, offsets: np.ndarray, squares: float, counts: np.ndarray) -> bool:
        """A chi-squared test, from the sums of a set's offsets, their squares and their classes."""
        count = counts.sum()
        if count < _FEWEST_IMAGES:
            return False
        mean, variance, shares = offsets / count, squares / count, counts / count
        by_chance = (variance + self.variance * (min(self.design_effect, count) - 1)) / count
        by_chance += self.variance * self.design_effect * (shares**2 / self.counts).sum()
        spread = 2 / (9 * self.degrees_of_freedom)  # Wilson and Hilferty's approximation
        limit = (1 - spread + NormalDist().inv_cdf(1 - _FALSE_ALARMS) * spread**0.5) ** 3
        return bool(((mean - shares @ self.means) ** 2).sum() > limit * by_chance)
