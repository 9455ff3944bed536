"""Impression campaigns that are fitted together, as one table of tallies with each term's levels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from bidscore.arrays import Array, Floats, Ints
from bidscore.features.context import CLOCK
from bidscore.features.fields import FIELDS
from bidscore.features.terms import INVENTORY, Term, cross, features
from bidscore_training.campaigns.context import HOURS, hours_of
from bidscore_training.campaigns.counts import Counts, new_tallies, scale_classes
from bidscore_training.campaigns.effects import Factor
from bidscore_training.campaigns.head import TermWeights
from bidscore_training.campaigns.key_features import Design, KeyFeatures
from bidscore_training.numbering import number_distinct
from bidscore_training.seeds.prior import Prior

T = TypeVar("T")
R = TypeVar("R")
_MAX_NEGATIVES_PER_POSITIVE = 5
_BANDS = 10


class Levels(NamedTuple):
    """One term's values, numbered from 1. Values that share a weight have one level, and each has its own feature."""

    term: Term
    of_tally: Ints
    size: int
    features: Ints
    level_of_feature: Ints | None = None  # None when each feature is a level

    def term_weights(self, levels: Ints, weights: Floats) -> TermWeights:
        """The features of these levels, with their weights."""
        if self.level_of_feature is None:
            return TermWeights(self.term, self.features[levels - 1], weights)
        by_level = np.zeros(self.size + 1)
        by_level[levels] = weights
        return TermWeights(self.term, self.features, by_level[self.level_of_feature])


@dataclass(frozen=True)
class Pairs:
    """The pairs of a campaign and a level that occur, numbered from 1 in campaign order."""

    of_tally: Ints
    level: Ints  # of each pair
    starts: Ints  # where each campaign's pairs start

    def of_campaign(self, index: int) -> slice:
        return slice(self.starts[index], self.starts[index + 1])


class Pool:
    """The members have one goal, and their logs have the same fields. `priors` are by the member's position."""

    def __init__(
        self, members: Sequence[Counts], key_features: KeyFeatures, threads: int, priors: Mapping[int, Prior]
    ) -> None:
        self.threads = threads
        self.members = members
        self.key_features = key_features
        sizes = [len(each.tallies) for each in members]
        self.starts = np.append(0, np.cumsum(sizes))
        self.campaign = np.repeat(np.arange(len(members), dtype=np.int32), sizes)
        self.tallies = new_tallies(len(self.campaign))
        for name in self.tallies.dtype.names or ():
            self.tallies[name] = np.concatenate([each.tallies[name] for each in members])
        scaled = [scale_classes(each, _MAX_NEGATIVES_PER_POSITIVE) for each in members]
        self.positive = np.concatenate([each.positive for each in scaled])
        self.negative = np.concatenate([each.negative for each in scaled])
        self.corrections = np.array([each.correction for each in scaled])

        # A listing is one campaign's entry for one key. They run beside the members' keys, one member after another.
        self.member_numbers = [key_features.numbers(each.keys) for each in members]
        self.listing_starts = np.append(0, np.cumsum([len(each.keys) for each in members]))
        self.listing = (self.listing_starts[self.campaign] + self.tallies["key"]).astype(np.int32)
        self.listing_campaign = np.repeat(np.arange(len(members), dtype=np.int32), np.diff(self.listing_starts))
        self.numbers, listing_key = np.unique(np.concatenate(self.member_numbers), return_inverse=True)
        self.listing_key = listing_key.astype(np.int32)  # a position in `numbers`
        self.fields = [field for field in FIELDS if field.name in members[0].values]
        self.priors = priors
        # What the priors add for each listing: through the embedding, and as the key's own.
        self.prior_names = np.zeros(len(self.listing_key))
        self.prior_own = np.zeros(len(self.listing_key))
        for index, prior in priors.items():
            self.prior_names[self.listings_of(index)] = prior.name_logits(self.member_numbers[index])
            self.prior_own[self.listings_of(index)] = prior.own_of(self.member_numbers[index])
        self._pairs: dict[Term, Pairs] = {}

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Do the same work for several campaigns or terms, side by side."""
        with ThreadPoolExecutor(self.threads) as threads:
            return list(threads.map(work, items))

    def tallies_of(self, index: int) -> slice:
        return slice(self.starts[index], self.starts[index + 1])

    def listings_of(self, index: int) -> slice:
        return slice(self.listing_starts[index], self.listing_starts[index + 1])

    def by_listing(self, of_tallies: Floats) -> Floats:
        return np.bincount(self.listing, of_tallies, len(self.listing_key))

    @cached_property
    def design(self) -> Design:
        """The features of all the pool's keys."""
        return self.key_features.design(self.numbers)

    @cached_property
    def field_levels(self) -> list[Levels]:
        """The terms of single fields and of the clock, where they vary."""
        levels = self.each(lambda field: self._of_field(field.name, banded=field.banded), self.fields)
        levels += [self._hours_of_day(name) for name in CLOCK]
        return [each for each in levels if each.of_tally.min() < each.of_tally.max()]

    @cached_property
    def crossed_levels(self) -> list[Levels]:
        """The terms of the inventory crossed with a field."""
        crossed = {(field.name,) for field in self.fields if field.crossed}
        key = self.listing_key[self.listing].astype(np.int64)
        inventory = self.key_features.inventory[self.numbers]
        levels = []
        for each in (each for each in self.field_levels if each.term in crossed):
            of_tally, pairs = _number((key * (each.size + 1) + each.of_tally) * (each.of_tally > 0))
            keys, values = np.divmod(pairs, each.size + 1)
            pair_features = cross(inventory[keys], each.features[values - 1])
            levels.append(Levels((INVENTORY, *each.term), of_tally, len(pairs), pair_features))
        return levels

    def pairs(self, levels: Levels) -> Pairs:
        if levels.term not in self._pairs:
            size = levels.size + 1
            of_tally, codes = _number((self.campaign.astype(np.int64) * size + levels.of_tally) * (levels.of_tally > 0))
            campaign, level = np.divmod(codes, size)
            self._pairs[levels.term] = Pairs(of_tally, level, campaign.searchsorted(np.arange(len(self.members) + 1)))
        return self._pairs[levels.term]

    def factors(self, terms: Sequence[Levels]) -> list[Factor]:
        """For each term, a factor that the campaigns share and one that each has to itself."""
        factors = []
        for levels, pairs in zip(terms, self.each(self.pairs, terms), strict=True):
            factors += self.shared_and_own(levels.of_tally, levels.size, pairs.of_tally, len(pairs.level))
        return factors

    def inventory_factors(self, listing: Ints) -> list[Factor]:
        """The same for the inventory, over rows that have these listings."""
        return self.shared_and_own(self.listing_key[listing] + 1, len(self.numbers), listing + 1, len(self.listing_key))

    def shared_and_own(self, shared: Ints, shared_count: int, own: Ints, own_count: int) -> list[Factor]:
        """A lone campaign needs only the first."""
        factors = [Factor(shared, shared_count + 1)]
        return factors if len(self.members) == 1 else [*factors, Factor(own, own_count + 1)]

    def _of_field(self, name: str, *, banded: bool) -> Levels:
        listed = pa.array(chain.from_iterable(each.values[name] for each in self.members), pa.string())
        encoded = listed.dictionary_encode()
        values = encoded.dictionary.to_pylist()
        ends = np.cumsum([len(each.values[name]) for each in self.members])
        renumbered = np.split(np.asarray(encoded.indices) + 1, ends[:-1])
        of_tally = np.concatenate(
            [np.append(0, codes)[each.tallies[name]] for codes, each in zip(renumbered, self.members, strict=True)]
        ).astype(np.int32)
        if banded and values:
            return self._in_bands(name, of_tally, np.array(values, float))
        return Levels((name,), of_tally, len(values), features(name, values))

    def _in_bands(self, name: str, of_tally: Ints, numbers: Floats) -> Levels:
        """Bands hold about equal traffic. Every value that the field can have gets its band's weight."""
        order = numbers.argsort()
        traffic = np.bincount(of_tally, self.positive + self.negative, len(numbers) + 1)[1:][order]
        tenth = np.floor((traffic.cumsum() - traffic / 2) / traffic.sum() * _BANDS)
        edges = numbers[order][1:][np.diff(tenth) > 0]
        possible = next(field.every_value for field in self.fields if field.name == name)
        band_of_tally = np.append(0, edges.searchsorted(numbers, "right") + 1)[of_tally].astype(np.int32)
        band_of_possible = edges.searchsorted(np.array(possible, float), "right") + 1
        return Levels((name,), band_of_tally, len(edges) + 1, features(name, possible), band_of_possible)

    def _hours_of_day(self, name: str) -> Levels:
        """A few days of impressions cannot show a weekly pattern, so hours of the week share their hour of the day."""
        hour_of_day = np.arange(len(HOURS), dtype=np.int32) % 24 + 1
        of_tally = np.append(0, hour_of_day)[np.concatenate([hours_of(each, name) for each in self.members])]
        return Levels((name,), of_tally.astype(np.int32), 24, features(name, HOURS), hour_of_day)


def _number(codes: Array) -> tuple[Ints, Ints]:
    """Number the distinct codes from 1 in order, with 0 for 0. Also returns those codes."""
    distinct, number = number_distinct(np.append(0, codes))
    return number[1:], distinct[1:]
