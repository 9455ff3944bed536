"""What held-out examples say of a campaign: its figures, their intervals, and a verdict in plain words."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, stdtrit

from bidscore.answers import Verdict
from bidscore.arrays import Array, Flags, Floats, Ints
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.logistic import Line, fit_line

MIN_POSITIVES = 10
MIN_NEGATIVES = 10
SHARES = np.array([0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100]) / 100
_TOP = 0.01
_CALIBRATION_EDGES = np.array([0.01, 0.03, 0.07, 0.15, 0.3, 0.5, 0.75])
_GOOD_AUC = 0.6
_GOOD_LIFT = 3.0
_Z = 1.96


class Estimate(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        return max(self.high - self.value, self.value - self.low)


@dataclass(frozen=True)
class HeldOut:
    """Examples, each scored by a model that was not fitted on it.

    Attributes:
        tallies: Their day, group and totals, as in Counts.
        logits: True logits, after any correction for sampling.
        folds: Which model scored each. Scores are compared only within a fold.
        grouped: Whether examples of one group depend on each other.
        sources: Where each came from among the campaign's tallies.
    """

    tallies: Array
    logits: Floats
    folds: Ints
    grouped: bool
    sources: Ints

    def where(self, chosen: Flags | Ints) -> "HeldOut":
        return HeldOut(
            self.tallies[chosen], self.logits[chosen], self.folds[chosen], self.grouped, self.sources[chosen]
        )

    def with_both_classes(self) -> "HeldOut":
        """Without the folds that lack a class, and so cannot be ranked."""
        positive, negative = (np.bincount(self.folds, self.tallies[each]) for each in ("positives", "negatives"))
        return self.where(((positive > 0) & (negative > 0))[self.folds])


@dataclass(frozen=True)
class Figures:
    """These attribute names are stored.

    Attributes:
        lift: Of the best 1% of traffic.
        gain: The mean log lift that positives were given. It is above 0 only when the lifts are better than none.
        curve: The lift of the best of each of SHARES.
        calibration: Pairs of predicted and observed rate, from the highest scores to the lowest.
        positives: How many independent positives the figures rest on.
    """

    auc: Estimate
    lift: Estimate
    gain: Estimate
    curve: list[float]
    calibration: list[tuple[float, float]]
    positives: int

    @property
    def shows_signal(self) -> bool:
        """The AUC finds a broad signal, and the gain one that lies in a small share of the traffic."""
        return (self.auc.low > 0.5 and self.gain.value > 0) or self.gain.low > 1e-6


NO_FIGURES = Figures(Estimate(0.5, 0, 1), Estimate(1, 0, 1 / _TOP), Estimate(0, 0, 0), [1.0] * len(SHARES), [], 0)


def skip_reason(counts: Counts) -> str | None:
    """Why there is too little to fit and validate, if so."""
    positives = counts.independent_positives
    what = f"{counts.goal}s" if counts.goal else "positive examples" if counts.people is None else "converting visitors"
    if positives < MIN_POSITIVES:
        return f"it has {positives:.0f} {what} and needs {MIN_POSITIVES}"
    negatives = counts.negatives.sum() if counts.negative_weight.any() else 0
    if negatives < MIN_NEGATIVES:
        return f"it has {negatives:.0f} negative examples and needs {MIN_NEGATIVES}"
    return None


def measure(held_out: HeldOut, independence: float = 1.0) -> Figures:
    """The figures of held-out scores. `independence` is the independent positives over the positive examples."""
    held_out = held_out.with_both_classes()
    tallies = held_out.tallies
    if not len(tallies):
        return NO_FIGURES
    positive, negative = tallies["positive_weight"], tallies["negative_weight"]
    probabilities = expit(held_out.logits)
    negatives_below, positives_above, lifts = np.empty((3, len(tallies)))
    found = np.zeros(len(SHARES))
    folds = np.unique(held_out.folds)
    for fold in folds:
        own = np.flatnonzero(held_out.folds == fold)
        _, rank = np.unique(-held_out.logits[own], return_inverse=True)
        hits, misses = np.bincount(rank, positive[own]), np.bincount(rank, negative[own])
        negatives_below[own] = (1 - (misses.cumsum() - misses / 2) / misses.sum())[rank]
        positives_above[own] = ((hits.cumsum() - hits / 2) / hits.sum())[rank]
        lifts[own] = probabilities[own] / np.average(probabilities[own], weights=positive[own] + negative[own])
        traffic = np.append(0, (hits + misses).cumsum())
        found += np.interp(SHARES * traffic[-1], traffic, np.append(0, hits.cumsum()))
    # In cross-validation any two folds each score the other, so a chance likeness between them counts twice.
    inflation = 2 if len(folds) > 1 else 1
    auc = _estimate(held_out, negatives_below, positives_above, inflation)
    curve = found / positive.sum() / SHARES
    positives = tallies["positives"].sum() * independence
    return Figures(
        auc=Estimate(auc.value, max(auc.low, 0.0), min(auc.high, 1.0)),
        lift=_lift(float(curve[np.isclose(SHARES, _TOP)][0]), positives / inflation),
        gain=_estimate(held_out, np.log(np.maximum(lifts, 1e-12)), -lifts, inflation),
        curve=curve.round(3).tolist(),
        calibration=_calibration(probabilities, positive, negative),
        positives=round(positives),
    )


def confirmed_slope(held_out: HeldOut, correction: float, independence: float = 1.0) -> Line:
    """How much of the spread of the logits the held-out examples bear out: 1 for all of it, and 0 for none.

    `correction` is that of the classes' scaling in the fit, which is used again here.
    """
    tallies = held_out.tallies
    positive, negative = tallies["positive_weight"], tallies["negative_weight"] * math.exp(correction)
    if not (positive.any() and negative.any()):
        return Line(0, 0, 10)
    scale = tallies["positives"].sum() * independence / positive.sum()
    means = np.bincount(held_out.folds, negative * held_out.logits) / np.bincount(held_out.folds, negative).clip(1e-12)
    base = math.log(positive.sum() / negative.sum())
    spread = held_out.logits - means[held_out.folds]
    return fit_line(spread, base, positive * scale, negative * scale, Line(0, 0, 10), shift_error=10)


def shrinkage(slope: Line) -> float:
    """The factor for a campaign's weights. They are shrunk only when the slope is under 1 by more than its error."""
    return min(max(slope.slope + slope.slope_error, 0.0), 1.0)


def verdict_of(figures: Figures) -> Verdict:
    if not figures.shows_signal:
        return "no_signal"
    return "good" if figures.auc.low >= _GOOD_AUC or figures.lift.low >= _GOOD_LIFT else "weak"


def verdict_text(verdict: Verdict, figures: Figures, method: str) -> str:
    """One or two sentences for a buyer. `method` says what was left out, as in "people"."""
    auc = f"AUC {figures.auc.value:.2f}, {figures.auc.low:.2f} to {figures.auc.high:.2f}"
    if verdict == "no_signal":
        return f"On {method} that were left out it cannot be told from chance ({auc}), so every score has lift 1."
    if verdict == "good":
        return f"It clearly finds better traffic, on {method} that were left out ({auc})."
    if figures.shows_signal:
        return f"It beats chance on {method} that were left out, by a small or uncertain margin ({auc})."
    return f"Its own outcomes are too few to judge ({auc}). It leans on what the other campaigns bore out."


def _estimate(held_out: HeldOut, of_positives: Floats, of_negatives: Floats, inflation: int) -> Estimate:
    """The mean of a figure over the positives. `of_negatives` is how each negative moves that mean."""
    tallies = held_out.tallies
    value = float(np.average(of_positives, weights=tallies["positive_weight"]))
    influences = [
        weight / weight.sum() * (figure - np.average(figure, weights=weight))
        for figure, weight in ((of_positives, tallies["positive_weight"]), (of_negatives, tallies["negative_weight"]))
    ]
    if held_out.grouped:
        units = np.count_nonzero(np.bincount(tallies["group"], tallies["positives"]))
        variance = (np.bincount(tallies["group"], influences[0] + influences[1]) ** 2).sum()
    else:
        units = round(tallies["positives"].sum())
        variance = sum(
            (influence**2 / np.maximum(tallies[count], 1)).sum()
            for influence, count in zip(influences, ("positives", "negatives"), strict=True)
        )
    if units < 2:
        return Estimate(value, -math.inf, math.inf)
    margin = float(stdtrit(units - 1, 0.975)) * math.sqrt(inflation * variance * units / (units - 1))
    return Estimate(value, value - margin, value + margin)


def _lift(lift: float, positives: float) -> Estimate:
    """Wilson's interval for the share of the positives that lie in the best traffic."""
    share = min(lift * _TOP, 1)
    pull = _Z**2 / positives
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Estimate(lift, max(centre - margin, 0) / _TOP, (centre + margin) / _TOP)


def _calibration(probabilities: Floats, positive: Floats, negative: Floats) -> list[tuple[float, float]]:
    _, rank = np.unique(-probabilities, return_inverse=True)
    weight = positive + negative
    traffic = np.bincount(rank, weight)
    band = _CALIBRATION_EDGES.searchsorted((traffic.cumsum() - traffic / 2) / traffic.sum())[rank]
    predicted, observed, total = (np.bincount(band, each) for each in (probabilities * weight, positive, weight))
    return [(float(predicted[each] / total[each]), float(observed[each] / total[each])) for each in total.nonzero()[0]]
