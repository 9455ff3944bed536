"""An audience campaign's weights for fields and hours, added where held-out examples show a gain.

They are fitted one term at a time on what the inventory leaves unexplained, so that each averages out. A field that a
request lacks, and `context=off`, then cost no calibration.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bidscore.arrays import Floats, Ints
from bidscore.features.context import CLOCK, HOUR, HOURS_IN_A_WEEK, LOCAL_HOUR
from bidscore.features.terms import PRESENT, cross, features, switch
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.groups import FOLDS, folds
from bidscore_training.campaigns.head import TermWeights

_PENALTIES = (1.0, 8.0, 64.0)
_MIN_GAIN = 3.0  # in held-out log likelihood; by chance a useless term seldom gains this much
_MAX_NEWTON_STEPS = 6
_WEEK = np.arange(HOURS_IN_A_WEEK)
HOURS = [str(hour + 1) for hour in _WEEK]
# From an hour of the week to its level in each term: hour of day, day, and the hour itself. Level 0 is no value.
_HOUR_TERMS = tuple(np.append(0, levels + 1) for levels in (_WEEK % 24, _WEEK // 24, _WEEK))


@dataclass(frozen=True)
class ContextFit:
    """`held_out` is what context adds to each tally's logit, by the weights of the other folds."""

    terms: list[TermWeights]
    held_out: Floats


class _Residual:
    """What is still unexplained of each tally, as terms are added."""

    def __init__(self, logits: Floats, positive: Floats, negative: Floats, fold: Ints) -> None:
        self._positive = positive
        self._total = positive + negative
        self._fold = fold
        self.logits = logits
        # A fold whose rate is off on the whole is no term's gain.
        self.logits = logits + self._solve(fold + 1, FOLDS + 1, 0.01)[fold + 1]
        self.held_out = np.zeros(len(logits))

    def fit(self, level: Ints, size: int) -> Floats:
        """A term's weights, which are zero unless it gains, and gains alike in every fold."""
        if len(np.unique(level[level > 0])) < 2:
            return np.zeros(size)
        before = self._losses(0)
        best_gain, best = _MIN_GAIN, None
        for penalty in _PENALTIES:
            shifts = self._cross_validated(level, size, penalty)
            gains = before - self._losses(shifts)
            if gains.sum() > best_gain and gains.mean() > gains.std(ddof=1):
                best_gain, best = gains.sum(), (penalty, shifts)
        if best is None:
            return np.zeros(size)
        penalty, shifts = best
        weights = self._solve(level, size, penalty)
        self.logits = self.logits + weights[level]
        self.held_out = self.held_out + shifts
        return weights

    def fit_hours(self, hours: Ints) -> Floats:
        """The weight of each hour of the week."""
        return np.sum([self.fit(term[hours], term.max() + 1)[term[1:]] for term in _HOUR_TERMS], axis=0)

    def _cross_validated(self, level: Ints, size: int, penalty: float) -> Floats:
        """Each tally's weight, fitted without its fold."""
        shifts = np.zeros(len(level))
        for fold in range(FOLDS):
            held_out = self._fold == fold
            shifts[held_out] = self._solve(level * ~held_out, size, penalty)[level[held_out]]
        return shifts

    def _solve(self, level: Ints, size: int, penalty: float) -> Floats:
        """The best weight for each level but 0."""
        weights = np.zeros(size)
        odds = np.exp(np.minimum(self.logits, 30))
        for _ in range(_MAX_NEWTON_STEPS):
            probability = 1 - 1 / (1 + odds * np.exp(weights)[level])
            expected = self._total * probability
            slope = np.bincount(level, self._positive - expected, size) - penalty * weights
            step = np.clip(slope / (np.bincount(level, expected * (1 - probability), size) + penalty), -1, 1)
            weights[1:] += step[1:]
            if np.abs(step[1:]).max() < 0.1:
                break
        return weights

    def _losses(self, shifts: Floats | float) -> Floats:
        probability = expit(self.logits + shifts).clip(1e-12, 1 - 1e-12)
        losses = -self._positive * np.log(probability) - (self._total - self._positive) * np.log1p(-probability)
        return np.bincount(self._fold, losses, FOLDS)


def fit_context(counts: Counts, logits: Floats, positive: Floats, negative: Floats) -> ContextFit:
    """Fit context on top of each tally's held-out logit, with these weights for its two classes."""
    tallies = counts.tallies
    residual = _Residual(logits, positive, negative, folds(tallies))
    terms = []
    for name, values in counts.values.items():
        if name not in CLOCK:
            weights = residual.fit(tallies[name].astype(np.int64), len(values) + 1)[1:]
            terms.append(TermWeights((name,), features(name, values), weights))
    # Most requests have no UTC offset, so UTC hours are fitted on every example. Local hours replace them where known.
    before_hours = residual.logits, residual.held_out
    utc = residual.fit_hours(hours_of(counts, HOUR))
    held_out = residual.held_out
    residual.logits, residual.held_out = before_hours
    local = residual.fit_hours(hours_of(counts, LOCAL_HOUR))
    if local.any():
        held_out = np.where(tallies[LOCAL_HOUR] > 0, residual.held_out, held_out)
    terms += hour_weights(utc, local, -utc * local.any())
    return ContextFit([each for each in terms if each.weights.any()], held_out)


def hours_of(counts: Counts, name: str) -> Ints:
    """Each tally's hour of the week by one of the two clocks, or 0."""
    if name not in counts.values:
        return np.zeros(len(counts.tallies), np.int64)
    return np.array([0, *map(int, counts.values[name])])[counts.tallies[name]]


def hour_weights(utc: Floats, local: Floats, utc_beside_local: Floats) -> list[TermWeights]:
    """The terms for weights by hour of the week. The last is added to the first when the local hour is known."""
    has_local = switch([LOCAL_HOUR])
    return [
        TermWeights((HOUR,), features(HOUR, HOURS), utc),
        TermWeights((LOCAL_HOUR,), features(LOCAL_HOUR, HOURS), local),
        TermWeights((HOUR, has_local), cross(features(HOUR, HOURS), features(has_local, [PRESENT])), utc_beside_local),
    ]
