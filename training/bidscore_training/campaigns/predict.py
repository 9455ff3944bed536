"""The trainer's own arithmetic for a head, on whole tables of counts. The exported graph is held to it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from bidscore.arrays import Floats, Ints
from bidscore.features.encoding import positions
from bidscore.features.terms import INVENTORY, PRESENT, Term, cross, features, sources
from bidscore.scoring.bids import LOWEST_LIFT
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.head import ALWAYS, Head, Percentiles, Shared, Weights
from bidscore_training.campaigns.key_features import KeyFeatures

MIN_PROVING_CONVERTERS = 3
_MAX_LIFT_WITHOUT_PROOF = 2.0


@dataclass(frozen=True)
class PlacedShared:
    """Shared weights, with what they add for every key of `key_features`."""

    shared: Shared
    key_features: KeyFeatures

    @cached_property
    def numbers(self) -> Ints:
        return self.key_features.numbers(self.shared.keys)

    @cached_property
    def name_logits(self) -> Floats:
        return self.key_features.logits(self.shared.weights.names, np.arange(len(self.key_features.keys)))

    @cached_property
    def by_key(self) -> dict[str, Floats]:
        place = _places(self.numbers, np.arange(len(self.key_features.keys)))
        return {name: np.append(each, 0.0)[place] for name, each in self.shared.weights.by_key.items()}


@dataclass(frozen=True)
class PlacedHead:
    """A head with all that scoring needs. `numbers` are those of the keys that it was fitted on."""

    head: Head
    numbers: Ints
    key_features: KeyFeatures
    shared: PlacedShared | None = None

    def name_logits(self, numbers: Ints) -> Floats:
        """What the embedding or the spelling adds for each of these keys."""
        logits = self.key_features.logits(self.head.weights.names, numbers)
        if self.shared:
            logits += self.head.shared_factor * self.shared.name_logits[numbers]
        return np.where(self.key_features.guessed[numbers], self.head.guess.of(logits), logits)

    def key_weights(self, numbers: Ints) -> dict[str, Floats]:
        """The own and shared weights of each of these keys together, by switch."""
        weights = {ALWAYS: np.zeros(len(numbers))}
        place = np.arange(len(numbers)) if numbers is self.numbers else _places(self.numbers, numbers)
        for name, own in self.head.weights.by_key.items():
            weights[name] = np.append(own, 0.0)[place]
        for name, shared in self.shared.by_key.items() if self.shared else ():
            weights[name] = weights.get(name, 0) + self.head.shared_factor * shared[numbers]
        return weights

    def key_logits(self, numbers: Ints) -> Floats:
        """The logit of each of these keys with no context."""
        return self.head.intercept + self.name_logits(numbers) + self.key_weights(numbers)[ALWAYS]

    def context_logits(self, counts: Counts, numbers: Ints) -> Floats:
        """What its context adds for each tally. `numbers` are those of the counts' keys."""
        columns = _Columns(counts, self.key_features.inventory[numbers])
        logits = columns.sum_of(self.head.weights)
        if self.shared:
            logits += self.head.shared_factor * columns.sum_of(self.shared.shared.weights)
        for name, weights in self.key_weights(numbers).items():
            if name != ALWAYS:
                logits += weights[counts.tallies["key"]] * (columns.of_field(name) != 0)
        return logits

    def logits(self, counts: Counts) -> Floats:
        """The logit of each tally."""
        numbers = self.key_features.numbers(counts.keys)
        return self.key_logits(numbers)[counts.tallies["key"]] + self.context_logits(counts, numbers)


class _Columns:
    """The features of a table's tallies."""

    def __init__(self, counts: Counts, inventory: Ints) -> None:
        self._counts = counts
        self._columns = {INVENTORY: inventory[counts.tallies["key"]]}

    def of_field(self, name: str) -> Ints:
        if name not in self._columns:
            tallies, values = self._counts.tallies, self._counts.values
            if name in values:
                codes, of_tally = np.unique(tallies[name], return_inverse=True)
                used = [values[name][code - 1] if code else "" for code in codes.tolist()]
                self._columns[name] = (features(name, used) * (codes > 0))[of_tally]
            else:
                present = np.zeros(len(tallies), bool)
                for source in values.keys() & sources(name):
                    present |= tallies[source] > 0
                self._columns[name] = features(name, [PRESENT]) * present
        return self._columns[name]

    def of_term(self, term: Term) -> Ints:
        return self.of_field(term[0]) if len(term) == 1 else cross(self.of_field(term[0]), self.of_field(term[1]))

    def sum_of(self, weights: Weights) -> Floats:
        total = np.zeros(len(self._counts.tallies))
        for term in weights.terms:
            place = positions(weights.features, self.of_term(term))
            total += weights.feature_weights[place] * (place >= 0)
        return total


def finish(placed: PlacedHead, counts: Counts) -> Head:
    """Make a fitted head fit to serve: cap its guesses, make its lifts average 1, and table its percentiles."""
    if placed.key_features.source.encoder.names and not placed.head.is_flat:
        placed = replace(placed, head=_with_capped_guesses(placed, counts))
    traffic = counts.tallies["positive_weight"] + counts.tallies["negative_weight"]
    alone = placed.key_logits(placed.numbers)[counts.tallies["key"]]
    shift = calibrating_shift(alone, traffic, counts.base_rate)
    with_context = alone + placed.context_logits(counts, placed.numbers)
    lifts = [np.maximum(expit(each + shift) / counts.base_rate, LOWEST_LIFT) for each in (alone, with_context)]
    percentiles = Percentiles.of(lifts[0], lifts[1], traffic)
    return replace(placed.head, intercept=placed.head.intercept + shift, percentiles=percentiles)


def calibrating_shift(logits: Floats, traffic: Floats, rate: float) -> float:
    """What to add to every logit, so that the mean probability over the traffic is `rate`."""
    shift = 0.0
    for _ in range(20):
        mean = float(expit(logits + shift) @ traffic / traffic.sum())
        step = math.log(rate / (1 - rate) * (1 - mean) / mean)
        shift += step
        if abs(step) < 1e-4:
            break
    return shift


def _with_capped_guesses(placed: PlacedHead, counts: Counts) -> Head:
    """Anyone can register a name full of the right words, so spelling alone must rank below proven inventory."""
    head = placed.head
    lifts = expit(placed.key_logits(placed.numbers)) / counts.base_rate
    proven = np.flatnonzero((counts.converters >= MIN_PROVING_CONVERTERS) & (lifts > 1))
    if len(proven):
        weights = counts.converters[proven]
        middling, good = np.quantile(lifts[proven], (0.5, 0.75), weights=weights, method="inverted_cdf")
        max_lift = max(middling / 2, math.sqrt(good))
    else:
        max_lift = min(math.sqrt(max(lifts.max(), 1)), _MAX_LIFT_WITHOUT_PROOF)
    cap = float(logit(max_lift * counts.base_rate)) - head.intercept
    capped = replace(head, guess=head.guess._replace(cap=cap))
    if ALWAYS not in head.weights.by_key:
        return capped
    # A key's own weight takes on what the cap removes: all of it once the key is proven, and part of it before.
    converted = np.flatnonzero(counts.converters)
    numbers = placed.numbers[converted]
    removed = placed.name_logits(numbers) - replace(placed, head=capped).name_logits(numbers)
    own = head.weights.by_key[ALWAYS].copy()
    own[converted] += removed * np.minimum(counts.converters[converted] / MIN_PROVING_CONVERTERS, 1) ** 0.5
    return replace(capped, weights=replace(head.weights, by_key=head.weights.by_key | {ALWAYS: own}))


def _places(listed: Ints, numbers: Ints) -> Ints:
    """Where each of `numbers` is in `listed`, or -1."""
    order = listed.argsort()
    return np.append(order, -1)[positions(listed[order], numbers)]
