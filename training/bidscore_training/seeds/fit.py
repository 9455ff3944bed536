"""Fits a campaign that has seeds and too few outcomes to be judged on them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import logit, logsumexp

from bidscore.arrays import Floats
from bidscore_training.campaigns.counts import TOTALS, Counts, new_tallies, scale_classes
from bidscore_training.campaigns.head import ALWAYS, Guess, Head, Validation, Weights
from bidscore_training.campaigns.key_features import NameWeights
from bidscore_training.campaigns.logistic import SEARCH_TOLERANCE, Line, Penalties, Problem
from bidscore_training.campaigns.naming import nameable
from bidscore_training.campaigns.predict import PlacedHead, finish
from bidscore_training.campaigns.validation import MIN_NEGATIVES, NO_FIGURES
from bidscore_training.seeds.prior import STRENGTH, Prior
from bidscore_training.seeds.records import Traffic

ASSUMED_RATE = 0.001
MAX_LIFT = 50.0  # of any key in the traffic, until outcomes confirm more
MIN_CONVERTERS = 3  # with fewer, the domains that they went to could point at a person
_CAUTION = 0.8  # the strength that is served is this many errors under its estimate
_MIN_STRENGTH = 0.15
_SPELLING_SLOPE = 2.0  # a vector from spelling alone is much shorter than a learnt one
_OUTCOMES_FACTOR = 0.5  # for what a few outcomes say beside the seeds, which nothing can validate
_PENALTIES = Penalties(features=10.0, own=2.0)
_MAX_NEGATIVES_PER_POSITIVE = 60
_TINY_SHARE = 1e-9


class SeededFit(NamedTuple):
    """`table` is the traffic at the campaign's rate, with every key that the head has a weight for."""

    table: Counts
    head: Head
    is_borne_out: bool


def fit_seeded(campaign: str, prior: Prior, traffic: Traffic, outcomes: Counts | None) -> SeededFit:
    key_features = prior.key_features
    teaching = outcomes if outcomes and _can_teach(outcomes) else None
    strength = prior.strength(teaching) if teaching else STRENGTH
    cautious = max(strength.slope - _CAUTION * strength.slope_error, 0.0)
    served = prior.times(cautious)
    names, taught = _taught(prior, strength, teaching) if teaching else (NameWeights(), {})

    table = _table(campaign, traffic, [key_features.keys[each] for each in prior.numbers.tolist()], _rate(outcomes))
    table = table.with_keys(list(taught))
    numbers = key_features.numbers(table.keys)
    own = served.own_of(numbers) + _OUTCOMES_FACTOR * np.array([taught.get(key, 0) for key in table.keys])
    names = names.times(_OUTCOMES_FACTOR).plus_dense(served.names)
    logits = key_features.logits(names, numbers) + own
    shares = table.negative_weight / table.negative_weight.sum()
    factor = _tempering_factor(logits, shares)
    weights = Weights.of(names.times(factor), {ALWAYS: factor * own})
    # The intercept must be near its final value before guesses from spelling are capped against it.
    intercept = float(logit(table.base_rate) - logsumexp(factor * logits, b=shares))
    head = Head(intercept, weights, Validation("unproven", "", NO_FIGURES), Guess(slope=_SPELLING_SLOPE))
    return SeededFit(table, finish(PlacedHead(head, numbers, key_features), table), cautious >= _MIN_STRENGTH)


def verdict_text(outcomes: Counts | None) -> str:
    """What `unproven` means for this campaign."""
    if outcomes and _can_teach(outcomes):
        return (
            f"Its scores are estimates, from its seeds and {outcomes.independent_positives:.0f} outcomes, "
            "which are too few to confirm them."
        )
    return "Its scores are estimates from its seeds. No outcomes have confirmed them."


def with_other_keys(counts: Counts, head: Head, prior: Prior) -> tuple[Counts, Head]:
    """A head that was fitted on outcomes, with the prior's own scores for the keys that those lack."""
    key_features = prior.key_features
    table = counts.with_keys(key_features.keys[number] for number in prior.numbers.tolist())
    added = prior.own_of(key_features.numbers(table.keys[len(counts.keys) :])).astype(np.float32)
    by_key = {name: np.append(own, added * (name == ALWAYS)) for name, own in head.weights.by_key.items()}
    return table, replace(head, weights=replace(head.weights, by_key=by_key))


def without_people(counts: Counts) -> Counts:
    """Too few outcomes to validate on, in a form that sets no person apart: totals by key, or else one total."""
    by_key = counts.independent_positives >= MIN_CONVERTERS
    keys = counts.keys if by_key else [""]
    tallies = new_tallies(len(keys))
    tallies["key"] = np.arange(len(keys))
    for tally in TOTALS:
        tallies[tally] = np.bincount(counts.tallies["key"] * by_key, counts.tallies[tally], len(keys))
    converters = counts.converters if by_key else np.array([counts.independent_positives])
    return replace(counts, keys=keys, tallies=tallies, converters=converters, values={}, grouping="rows")


def _tempering_factor(logits: Floats, shares: Floats) -> float:
    """The factor on every logit that brings the top lift down to MAX_LIFT, which leaves their order as it is."""

    def excess(factor: float) -> float:
        return float(factor * logits.max() - logsumexp(factor * logits, b=shares) - np.log(MAX_LIFT))

    return float(brentq(excess, 0, 1)) if excess(1) > 0 else 1.0


def _can_teach(outcomes: Counts) -> bool:
    return outcomes.independent_positives >= MIN_CONVERTERS and _shows_rate(outcomes)


def _shows_rate(outcomes: Counts) -> bool:
    return bool(outcomes.negatives.sum() >= MIN_NEGATIVES and outcomes.negative_weight.any())


def _rate(outcomes: Counts | None) -> float:
    """The assumed rate counts for as much as one outcome."""
    if not (outcomes and _shows_rate(outcomes)):
        return ASSUMED_RATE
    seen = outcomes.independent_positives
    if not seen:
        return 1 / (1 / ASSUMED_RATE + float(outcomes.negative_weight.sum()))
    return (seen * outcomes.base_rate + min(ASSUMED_RATE, outcomes.base_rate)) / (seen + 1)


def _taught(prior: Prior, strength: Line, outcomes: Counts) -> tuple[NameWeights, dict[str, float]]:
    """What the outcomes add to the prior: weights on the embedding or the spelling, and some keys' own."""
    numbers = prior.key_features.numbers(outcomes.keys)
    scaled = scale_classes(outcomes, _MAX_NEGATIVES_PER_POSITIVE)
    # One visitor's many domains are worth more than one example, and less than as many visitors.
    evidence = (outcomes.independent_positives / outcomes.converters.sum()) ** 0.5

    def by_key(of_tallies: Floats) -> Floats:
        return np.bincount(outcomes.tallies["key"], of_tallies * evidence, len(numbers))[:, None]

    classes = by_key(scaled.positive), by_key(scaled.negative)
    design = prior.key_features.design(numbers)
    problem = Problem(design.matrix, strength.slope * prior.logits(numbers))
    fit = problem.solve(problem.start(*classes), *classes, _PENALTIES, SEARCH_TOLERANCE / 100)
    own = {outcomes.keys[key]: float(fit.own[key, 0]) for key in np.flatnonzero(nameable(outcomes)).tolist()}
    return design.weights(problem.intercept_and_weights(fit)[1]), own


def _table(campaign: str, traffic: Traffic, seeds_keys: list[str], rate: float) -> Counts:
    keys = list(dict.fromkeys([*traffic.keys, *seeds_keys]))
    shares = np.append(traffic.shares, np.zeros(len(keys) - len(traffic.keys))).clip(_TINY_SHARE)
    tallies = new_tallies(len(keys))
    tallies["key"] = np.arange(len(keys))
    tallies["positive_weight"] = shares * rate
    tallies["negative_weight"] = shares * (1 - rate)
    return Counts(campaign, keys, tallies, np.zeros(len(keys)), is_traffic=True)
