"""Figures with their uncertainty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 200


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval.

    >>> f"{Estimate(0.8312, 0.82, 0.8449):.2f}"
    '0.83 (0.82 to 0.84)'
    """

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass(frozen=True)
class Spread:
    """The mean and standard deviation of a figure over folds."""

    mean: float
    deviation: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        """Folds in which the figure is undefined (NaN) are left out."""
        known = np.array([value for value in values if np.isfinite(value)] or [np.nan])
        return cls(float(known.mean()), float(known.std(ddof=int(len(known) > 1))))

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        return f"{self.mean:{spec}} ± {self.deviation:{spec}}"


def bootstrap(
    statistic: Callable[[NDArray[np.intp]], float],
    player: NDArray[np.integer[Any]],
    resamples: int = RESAMPLES,
) -> Estimate:
    """`statistic(row indexes)` on all rows, with an interval from redrawing whole players.

    `player` has each row's player. The draws are seeded, so two calls on the same players are
    paired. A resample in which the statistic is undefined (NaN) is left out.
    """
    distinct, owner = np.unique(player, return_inverse=True)
    rows, random = np.arange(len(player)), np.random.default_rng(0)
    draws = np.empty(resamples)
    for index in range(resamples):
        drawn = random.integers(len(distinct), size=len(distinct))
        draws[index] = statistic(
            np.repeat(rows, np.bincount(drawn, minlength=len(distinct))[owner])
        )
    known = draws[np.isfinite(draws)]
    low, high = np.quantile(known, [0.025, 0.975]) if len(known) else (np.nan, np.nan)
    return Estimate(float(statistic(rows)), float(low), float(high))
