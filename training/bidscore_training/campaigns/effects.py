"""Logistic regression on many fields at once, in which each field learns how large its weights are.

    logit = offset + intercept[campaign] + Σ over factors of weight[factor, level]

Each factor's weights have a normal prior. Its variance is estimated from the data as the fit goes on (Schall,
"Estimation in generalized linear models with random effects", Biometrika 1991), so a field that says nothing shrinks to
nothing and no penalty has to be searched for. A tally has one level of each factor, so a factor's weights do not
interact, and one Newton step moves them all.
"""

from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np
from numba import njit

from bidscore.arrays import Floats, Ints

_PRIOR_VARIANCE = 0.03
_PRIOR_LEVELS = 3  # the prior variance counts as much as this many well-measured levels
_MAX_SWEEPS = 12
_MIN_GAIN = 3e-4  # of log likelihood in a sweep, for each positive
_INTERCEPT_PENALTY = 1e-3
# Each variance is estimated as if the other factors' weights were known. Where factors overlap, as a domain and its
# placements do, that comes out too small, so the last sweeps allow more. This much makes later days calibrated.
_VARIANCE_CORRECTION = 1.7
_FINAL_SWEEPS = 2


@dataclass
class Factor:
    """`level` has each tally's position in `weights`. Position 0 stands for no value, and its weight stays 0."""

    level: Ints
    size: int
    variance: float = _PRIOR_VARIANCE
    weights: Floats = field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        self.weights = self.weights.copy() if len(self.weights) else np.zeros(self.size)


class Effects:
    """A fit in progress. Tallies with no weight take no part in it, and are still scored."""

    def __init__(self, campaign: Ints, positive: Floats, negative: Floats, offset: Floats) -> None:
        self._positive = positive.astype(np.float32)
        self._total = (positive + negative).astype(np.float32)
        self._intercepts = Factor(campaign + 1, int(campaign.max()) + 2)
        self.factors: list[Factor] = []
        odds = np.exp(offset)
        start = (np.bincount(campaign, positive) + 0.1) / (np.bincount(campaign, negative * odds) + 0.1)
        self._intercepts.weights[1:] = np.log(start)
        self._odds = (odds * start[campaign]).astype(np.float32)

    @property
    def intercepts(self) -> Floats:
        return self._intercepts.weights[1:]

    @property
    def logits(self) -> Floats:
        return np.log(self._odds, dtype=np.float64)

    def with_factors(self, factors: list[Factor]) -> "Effects":
        """The fit that has these factors too. It carries on from this one, which is left as it is."""
        grown = self._copy_with(factors)
        for _ in range(_MAX_SWEEPS // 3 if self.factors else _MAX_SWEEPS):
            if grown._sweep() < _MIN_GAIN * self._positive.sum():
                break
        grown._settle(_FINAL_SWEEPS)
        return grown

    def resuming(self, earlier: "Effects") -> "Effects":
        """The fit that starts from the weights and keeps the variances of one on most of the same tallies."""
        resumed = self._copy_with(earlier.factors)
        for factor in resumed.factors:
            resumed._odds *= np.exp(factor.weights).astype(np.float32)[factor.level]
        for _ in range(_FINAL_SWEEPS):
            resumed._step(resumed._intercepts, _INTERCEPT_PENALTY)
        resumed._settle(2 * _FINAL_SWEEPS)
        return resumed

    def _copy_with(self, factors: list[Factor]) -> "Effects":
        copied = copy(self)
        copied._odds = self._odds.copy()
        copied._intercepts = replace(self._intercepts)
        copied.factors = [replace(factor) for factor in (*self.factors, *factors)]
        return copied

    def _settle(self, sweeps: int) -> None:
        """Step every factor with its variance corrected and held still."""
        for _ in range(sweeps):
            self._step(self._intercepts, _INTERCEPT_PENALTY)
            for factor in self.factors:
                self._step(factor, 1 / (_VARIANCE_CORRECTION * factor.variance))

    def _sweep(self) -> float:
        """Step every factor once. Returns about how much the log likelihood gained."""
        gain = self._step(self._intercepts, _INTERCEPT_PENALTY)[0]
        for factor in self.factors:
            step_gain, measured_levels = self._step(factor, 1 / factor.variance)
            squares = float(factor.weights @ factor.weights)
            factor.variance = (squares + _PRIOR_LEVELS * _PRIOR_VARIANCE) / (measured_levels + _PRIOR_LEVELS)
            gain += step_gain
        return gain

    def _step(self, factor: Factor, penalty: float) -> tuple[float, float]:
        return _newton_step(factor.level, factor.weights, penalty, self._odds, self._positive, self._total)


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def _newton_step(
    level: Ints, weights: Floats, penalty: float, odds: Floats, positive: Floats, total: Floats
) -> tuple[float, float]:
    """Move `weights`, and `odds` with them. Returns the gain, and how many levels the data have measured."""
    sums = np.zeros((len(weights), 2))
    for tally in range(len(level)):
        miss = np.float32(1) / (np.float32(1) + odds[tally])
        expected = total[tally] * odds[tally] * miss
        sums[level[tally], 0] += positive[tally] - expected
        sums[level[tally], 1] += expected * miss
    change = np.ones(len(weights), np.float32)
    gain = 0.0
    measured_levels = 0.0
    for index in range(1, len(weights)):
        slope = sums[index, 0] - penalty * weights[index]
        curvature = sums[index, 1] + penalty
        step = min(max(slope / curvature, -1.0), 1.0)
        weights[index] += step
        change[index] = np.exp(step)
        gain += slope * step / 2
        measured_levels += sums[index, 1] / curvature
    for tally in range(len(level)):
        odds[tally] *= change[level[tally]]
    return gain, measured_levels
