"""Fits impression campaigns together, and keeps only as much of each as later days bear out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bidscore.answers import Verdict
from bidscore.arrays import Array, Flags, Floats
from bidscore_training.campaigns.audience import Fit
from bidscore_training.campaigns.counts import NO_DAY, Counts
from bidscore_training.campaigns.effects import Effects
from bidscore_training.campaigns.groups import deal
from bidscore_training.campaigns.head import Validation, flat_head
from bidscore_training.campaigns.key_features import KeyFeatures
from bidscore_training.campaigns.logistic import Line, fit_line, log_loss
from bidscore_training.campaigns.pool import Pool
from bidscore_training.campaigns.pool_model import Choices, PoolModel, PoolWeights, name_penalties
from bidscore_training.campaigns.pool_names import Totals
from bidscore_training.campaigns.predict import PlacedHead, PlacedShared, finish
from bidscore_training.campaigns.validation import Figures, HeldOut, confirmed_slope, measure, shrinkage, verdict_of
from bidscore_training.seeds.prior import Prior

_QUARTERS = 4
_LATER_SHARES = (0.1, 0.6)  # of each class, which the later days must hold to validate on
_MAX_TALLIES_FOR_ROUNDS = 300_000
_MIN_CROSS_GAIN = 3.0  # in held-out log likelihood
_GUESS_PRIOR = Line(shift=0.0, slope=0.9, slope_error=0.25)
_GUESS_SHIFT_ERROR = 1.0
_MIN_SLOPE_SPREAD = 0.3  # between campaigns, however alike the others are
_BORROWED_ERRORS = 2.5


class PoolFit(NamedTuple):
    shared: PlacedShared
    fits: list[Fit]


@dataclass(frozen=True)
class _Round:
    """The share of each tally's positives, and of its negatives, that one round of validation leaves out."""

    positive: Floats
    negative: Floats

    def training(self, pool: Pool) -> Totals:
        return Totals(pool.positive * (1 - self.positive), pool.negative * (1 - self.negative))

    def held_out(self, pool: Pool) -> Totals:
        return Totals(pool.positive * self.positive, pool.negative * self.negative)


def fit_pool(
    members: Sequence[Counts], key_features: KeyFeatures, threads: int = 1, priors: Mapping[int, Prior] | None = None
) -> PoolFit:
    """The members have one goal, and their logs have the same fields. `priors` are by the member's position."""
    pool = Pool(members, key_features, threads, priors or {})
    later = [_later_days(counts.tallies) for counts in members]
    rounds = _rounds(pool, later)
    choices, first = _choose(pool, rounds[0])
    logits = [first.logits, *(PoolModel.fit(pool, *each.training(pool), choices).full.logits for each in rounds[1:])]
    held_out = [_held_out(pool, index, rounds, logits) for index in range(len(members))]
    slopes = [confirmed_slope(each, correction) for each, correction in zip(held_out, pool.corrections, strict=True)]

    weights = PoolWeights(PoolModel.fit(pool, pool.positive, pool.negative, choices, start=first))
    shared = PlacedShared(weights.shared(), key_features)
    borrowed_slopes = _borrowed_slopes(slopes)

    def fit_of(index: int) -> Fit:
        counts, borrowed = members[index], borrowed_slopes[index]
        figures = measure(held_out[index])
        verdict = _verdict(figures, borrowed)
        validation = Validation(verdict, "rows" if later[index] is None else "later days", figures)
        if verdict == "no_signal":
            placed = PlacedHead(flat_head(counts.base_rate, validation), pool.member_numbers[index], key_features)
        else:
            head = weights.head(index, shrinkage(borrowed), validation)
            placed = PlacedHead(head, pool.member_numbers[index], key_features, shared)
        return Fit(finish(placed, counts), held_out[index], 0.0 if verdict == "no_signal" else shrinkage(borrowed))

    return PoolFit(shared, pool.each(fit_of, range(len(members))))


def _later_days(tallies: Array) -> Flags | None:
    """The tallies of the last days, which hold about a quarter of the traffic; or None when the days do not allow it."""
    if (tallies["day"] == NO_DAY).any():
        return None
    days, day = np.unique(tallies["day"], return_inverse=True)
    # The share of each class from each day on.
    positive, negative = (
        np.bincount(day, tallies[tally])[::-1].cumsum()[::-1] / tallies[tally].sum()
        for tally in ("positives", "negative_weight")
    )
    least, most = _LATER_SHARES
    usable = (np.minimum(positive, negative) >= least) & (np.maximum(positive, negative) <= most)
    if not usable.any():
        return None
    return tallies["day"] >= days[usable][np.abs(negative[usable] - 1 / _QUARTERS).argmin()]


def _rounds(pool: Pool, later: Sequence[Flags | None]) -> list[_Round]:
    """Later days are left out once. Undated rows are dealt into quarters, and a small pool leaves out each in turn."""
    undated = any(each is None for each in later)
    count = _QUARTERS if undated and len(pool.tallies) <= _MAX_TALLIES_FOR_ROUNDS else 1
    rounds = [_Round(np.zeros(len(pool.tallies)), np.zeros(len(pool.tallies))) for _ in range(count)]
    for index, later_tallies in enumerate(later):
        own = pool.tallies_of(index)
        if later_tallies is not None:
            rounds[0].positive[own] = rounds[0].negative[own] = later_tallies
            continue
        random = np.random.default_rng(0)
        positive, negative = (deal(pool.tallies[tally][own], _QUARTERS, random) for tally in ("positives", "negatives"))
        for quarter, each in enumerate(rounds):
            each.positive[own] = positive[:, quarter]
            each.negative[own] = negative[:, quarter]
    return rounds


def _choose(pool: Pool, first: _Round) -> tuple[Choices, Effects]:
    """Let one round decide on crosses and on guesses from spelling. Also returns that round's fit."""
    training, held_out = first.training(pool), first.held_out(pool)
    model = PoolModel.fit(pool, *training, Choices(name_penalties(pool)))
    if pool.crossed_levels:
        crossed = model.with_crosses()
        if log_loss(crossed.full.logits, *held_out) < log_loss(model.full.logits, *held_out) - _MIN_CROSS_GAIN:
            model = crossed
    if not any(model.choices.names):
        return model.choices, model.full
    listed = (Totals(*map(pool.by_listing, each)) for each in (training, held_out))
    return model.choices._replace(guess_slope=_guess_slope(model, *listed)), model.full


def _guess_slope(model: PoolModel, training: Totals, held_out: Totals) -> float:
    """Calibrate on held-out impressions of keys that were in neither the visits nor any campaign's training rows."""
    pool = model.pool
    trained = np.bincount(pool.listing_key, training.positive + training.negative) > 0
    unseen = (pool.key_features.guessed[pool.numbers] & ~trained)[pool.listing_key]
    rises = (model.names.logits - model.name_centres[pool.listing_campaign])[unseen]
    classes = held_out.positive[unseen], held_out.negative[unseen]
    line = fit_line(rises, model.alone.logits[unseen] - rises, *classes, _GUESS_PRIOR, _GUESS_SHIFT_ERROR)
    return min(max(line.slope, 0.0), 1.0)


def _held_out(pool: Pool, index: int, rounds: Sequence[_Round], logits: Sequence[Floats]) -> HeldOut:
    """One campaign's left-out examples from every round."""
    own = pool.tallies_of(index)
    pieces, scores = [], []
    for each, round_logits in zip(rounds, logits, strict=True):
        left_out = each.positive[own] + each.negative[own] > 0
        tallies = pool.tallies[own][left_out]
        for tally in ("positives", "positive_weight"):
            tallies[tally] *= each.positive[own][left_out]
        for tally in ("negatives", "negative_weight"):
            tallies[tally] *= each.negative[own][left_out]
        pieces.append(tallies)
        scores.append(round_logits[own][left_out] + pool.corrections[index])
    folds = np.repeat(np.arange(len(rounds)), [len(piece) for piece in pieces])
    sources = np.concatenate([np.flatnonzero(each.positive[own] + each.negative[own]) for each in rounds])
    return HeldOut(np.concatenate(pieces), np.concatenate(scores), folds, grouped=False, sources=sources)


def _borrowed_slopes(slopes: Sequence[Line]) -> list[Line]:
    """Each campaign's slope, given what the others showed. A small campaign cannot judge the shared weights alone."""
    if len(slopes) == 1:
        return list(slopes)
    values = np.array([each.slope for each in slopes])
    variances = np.array([each.slope_error**2 for each in slopes])
    trust = 1 / (variances + _MIN_SLOPE_SPREAD**2)
    excess = np.average((values - np.average(values, weights=trust)) ** 2 - variances, weights=trust**2)
    spread = max(excess, _MIN_SLOPE_SPREAD**2)
    trust = 1 / (variances + spread)
    others = (trust @ values - trust * values) / (trust.sum() - trust)
    others_variance = spread + 1 / (trust.sum() - trust)
    precision = 1 / variances + 1 / others_variance
    means = (values / variances + others / others_variance) / precision
    return [Line(0.0, mean, 1 / math.sqrt(each)) for mean, each in zip(means.tolist(), precision, strict=True)]


def _verdict(figures: Figures, borrowed: Line) -> Verdict:
    if shrinkage(borrowed) == 0:
        return "no_signal"
    if not figures.shows_signal and borrowed.slope > _BORROWED_ERRORS * borrowed.slope_error:
        return "weak"
    return verdict_of(figures)
