"""The two models of a pool of impression campaigns, and their weights as heads.

One model knows the inventory alone. It prices a site list, and a request that has none of the log's fields. The other
has every field, fitted jointly, so a domain's weight there is only what its placements and sizes leave over. Its
weights are stored as differences from the first, under a switch that any of those fields turns on.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bidscore.arrays import Floats, Ints
from bidscore.features.terms import PRESENT, features, switch
from bidscore_training.campaigns.effects import Effects, Factor
from bidscore_training.campaigns.head import ALWAYS, Guess, Head, Shared, TermWeights, Validation, Weights
from bidscore_training.campaigns.pool import Levels, Pool
from bidscore_training.campaigns.pool_names import NameFit, NamePenalties, PoolNames, Totals
from bidscore_training.campaigns.predict import calibrating_shift

_MAX_CENTRED_LEVELS = 300
_MIN_CENTRED_COVERAGE = 0.95


class Choices(NamedTuple):
    """What validation decides for the whole pool. `guess_slope` shrinks logits that rest on spelling alone."""

    names: NamePenalties
    crosses: bool = False
    guess_slope: float = 1.0


class _Split(NamedTuple):
    """A term's weights without the place for no value. `own` is None for a lone campaign."""

    shared: Floats
    own: Floats | None


@dataclass(frozen=True)
class PoolModel:
    """`alone` is fitted on listings and `full` on tallies. `name_centres` are the campaigns' mean name logits."""

    pool: Pool
    names: NameFit
    name_centres: Floats
    choices: Choices
    alone: Effects
    full: Effects

    @classmethod
    def fit(
        cls,
        pool: Pool,
        positive: Floats,
        negative: Floats,
        choices: Choices,
        start: Effects | None = None,
    ) -> "PoolModel":
        """Fit on these weights of each tally's classes. `start` is an earlier full fit with the same choices."""
        totals = Totals(pool.by_listing(positive), pool.by_listing(negative))
        without_names, pool_names = _before_names(pool, totals)
        names = pool_names.fit(choices.names)
        traffic = totals.negative + 1e-9
        centres = np.bincount(pool.listing_campaign, names.logits * traffic) / np.bincount(
            pool.listing_campaign, traffic
        )
        centre = centres[pool.listing_campaign]
        guesses = centre + choices.guess_slope * (names.logits - centre)
        offset = np.where(pool.key_features.guessed[pool.numbers][pool.listing_key], guesses, names.logits)
        offset += pool.prior_own
        alone = _fit_alone(pool, totals, offset) if offset.any() else without_names
        empty = Effects(pool.campaign, positive, negative, offset[pool.listing])
        if start and pool.field_levels:
            return cls(pool, names, centres, choices, alone, empty.resuming(start))
        full = empty.with_factors(pool.inventory_factors(pool.listing) + pool.factors(pool.field_levels))
        model = cls(pool, names, centres, choices._replace(crosses=False), alone, full)
        return model.with_crosses() if choices.crosses else model

    def with_crosses(self) -> "PoolModel":
        full = self.full.with_factors(self.pool.factors(self.pool.crossed_levels))
        return replace(self, full=full, choices=self.choices._replace(crosses=True))


def name_penalties(pool: Pool) -> NamePenalties:
    """Chosen on every tally, by leaving out whole keys, so that a log and its totals get the same."""
    totals = Totals(pool.by_listing(pool.positive), pool.by_listing(pool.negative))
    return _before_names(pool, totals)[1].choose_penalties()


def _before_names(pool: Pool, totals: Totals) -> tuple[Effects, PoolNames]:
    """The fit of the inventory alone with no names, whose variance the fit of names needs."""
    without_names = _fit_alone(pool, totals, np.zeros(len(pool.listing_key)))
    return without_names, PoolNames(pool, totals, sum(factor.variance for factor in without_names.factors))


class PoolWeights:
    """A fitted pool's weights, as those that are shared and each campaign's head."""

    def __init__(self, model: PoolModel) -> None:
        pool = model.pool
        self._model = model
        self._switch = switch(field.name for field in pool.fields) if pool.fields else None
        self._terms = pool.field_levels + (pool.crossed_levels if model.choices.crosses else [])
        (self._alone,) = _splits(pool, model.alone.factors)
        self._inventory, *splits = _splits(pool, model.full.factors)
        self._splits = [self._centred(levels, split) for levels, split in zip(self._terms, splits, strict=True)]
        self._centring = sum(
            float(split.shared[0] - centred.shared[0]) for split, centred in zip(splits, self._splits, strict=True)
        )
        self._full_logits = model.full.logits
        self._alone_logits = model.alone.logits[pool.listing]

    def shared(self) -> Shared:
        pool = self._model.pool
        terms = [
            levels.term_weights(np.arange(1, levels.size + 1), split.shared)
            for levels, split in zip(self._terms, self._splits, strict=True)
        ]
        by_key = self._by_key(self._alone.shared, self._inventory.shared)
        keys = [pool.key_features.keys[number] for number in pool.numbers.tolist()]
        traffic = pool.by_listing(pool.tallies["positive_weight"] + pool.tallies["negative_weight"])
        impressions = np.bincount(pool.listing_key, traffic).astype(np.float32)
        return Shared(keys, impressions, Weights.of(self._model.names.shared, by_key, terms))

    def head(self, index: int, factor: float, validation: Validation) -> Head:
        """One campaign's head, with every weight multiplied by `factor`."""
        model, pool = self._model, self._model.pool
        terms = []
        for levels, split in zip(self._terms, self._splits, strict=True):
            if split.own is not None:
                pairs = pool.pairs(levels)
                own = pairs.of_campaign(index)
                terms.append(levels.term_weights(pairs.level[own], split.own[own] * factor))
        intercept = self._intercept(index, self._alone_logits, model.alone, factor)
        if self._switch:
            with_fields = self._intercept(index, self._full_logits, model.full, factor) + self._centring * factor
            switched = features(self._switch, [PRESENT])
            terms.append(TermWeights((self._switch,), switched, np.array([with_fields - intercept])))
        by_key = {ALWAYS: np.zeros(len(pool.member_numbers[index]))}
        if self._alone.own is not None and self._inventory.own is not None:
            listings = pool.listings_of(index)
            by_key = self._by_key(self._alone.own[listings] * factor, self._inventory.own[listings] * factor)
        if index in pool.priors:
            by_key[ALWAYS] = by_key[ALWAYS] + factor * pool.prior_own[pool.listings_of(index)]
        slope = model.choices.guess_slope
        guess = Guess(factor * (1 - slope) * float(model.name_centres[index]), slope)
        weights = Weights.of(model.names.own[index].times(factor), by_key, terms)
        return Head(intercept, weights, validation, guess, shared_factor=factor)

    def _by_key(self, alone: Floats, with_fields: Floats) -> dict[str, Floats]:
        return {ALWAYS: alone, self._switch: with_fields - alone} if self._switch else {ALWAYS: alone}

    def _intercept(self, index: int, logits: Floats, effects: Effects, factor: float) -> float:
        """The intercept at which the campaign's mean probability is its base rate."""
        pool = self._model.pool
        tallies = pool.tallies[pool.tallies_of(index)]
        start = float(effects.intercepts[index] + pool.corrections[index])
        shrunk = start + factor * (logits[pool.tallies_of(index)] - effects.intercepts[index])
        traffic = tallies["positive_weight"] + tallies["negative_weight"]
        return start + calibrating_shift(shrunk, traffic, pool.members[index].base_rate)

    def _centred(self, levels: Levels, split: _Split) -> _Split:
        """Where nearly every row has one of a few values, a request that lacks the field should get their mean."""
        traffic = np.bincount(levels.of_tally, self._model.pool.negative, levels.size + 1)
        if levels.size > _MAX_CENTRED_LEVELS or traffic[1:].sum() < _MIN_CENTRED_COVERAGE * traffic.sum():
            return split
        mean = np.log(np.average(np.exp(split.shared), weights=traffic[1:]))
        return split._replace(shared=split.shared - mean) if len(levels.term) == 1 else split


def _fit_alone(pool: Pool, totals: Totals, offset: Floats) -> Effects:
    listings: Ints = np.arange(len(pool.listing_key), dtype=np.int32)
    return Effects(pool.listing_campaign, *totals, offset).with_factors(pool.inventory_factors(listings))


def _splits(pool: Pool, factors: list[Factor]) -> list[_Split]:
    weights = [factor.weights[1:] for factor in factors]
    if len(pool.members) == 1:
        return [_Split(shared, None) for shared in weights]
    return [_Split(shared, own) for shared, own in zip(weights[::2], weights[1::2], strict=True)]
