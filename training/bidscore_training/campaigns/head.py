"""A fitted campaign: its weights, what validation said of them, and its percentiles. Attribute names are stored."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from bidscore.answers import Verdict
from bidscore.arrays import Floats, Ints
from bidscore.features.terms import Term
from bidscore.scoring.bids import percentile_bins
from bidscore_training.campaigns.key_features import NameWeights
from bidscore_training.campaigns.validation import Figures

HeadKind = Literal["full", "embedding", "one-hot"]
PERCENTILE_BINS = 4096
ALWAYS = ""  # in place of a switch, for a key's weight that needs none
NO_CAP = 100.0
MIN_WEIGHT = 0.004  # a smaller one is not kept


class TermWeights(NamedTuple):
    """The weights of some of one term's features."""

    term: Term
    features: Ints
    weights: Floats


@dataclass(frozen=True)
class Weights:
    """
    Attributes:
        by_key: Weights that run beside a list of inventory keys, by the switch that they need.
        features: Sorted. They belong to `terms`, and have `feature_weights`.
    """

    names: NameWeights = field(default_factory=NameWeights)
    by_key: dict[str, Floats] = field(default_factory=dict)
    terms: list[Term] = field(default_factory=list)
    features: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    feature_weights: Floats = field(default_factory=lambda: np.zeros(0, np.float32))

    @classmethod
    def of(cls, names: NameWeights, by_key: dict[str, Floats], terms: Iterable[TermWeights] = ()) -> "Weights":
        """Put weights in their stored form, without those that are too small to matter."""
        keyed = {name: (each * (np.abs(each) >= MIN_WEIGHT)).astype(np.float32) for name, each in by_key.items()}
        kept = [(each, large) for each in terms if (large := np.abs(each.weights) >= MIN_WEIGHT).any()]
        if not kept:
            return cls(names, keyed)
        features = np.concatenate([each.features[large] for each, large in kept])
        weights = np.concatenate([each.weights[large] for each, large in kept]).astype(np.float32)
        order = features.argsort()
        return cls(names, keyed, [each.term for each, _ in kept], features[order], weights[order])


@dataclass(frozen=True)
class Shared:
    """The weights that campaigns which were fitted together have in common, and each key's impressions in all."""

    keys: list[str]
    impressions: Floats
    weights: Weights


class Guess(NamedTuple):
    """For a key with no learnt vector, the logit from its spelling becomes min(shift + slope · logit, cap)."""

    shift: float = 0.0
    slope: float = 1.0
    cap: float = NO_CAP

    def of(self, logits: Floats) -> Floats:
        return np.minimum(self.shift + self.slope * logits, self.cap)


@dataclass(frozen=True)
class Validation:
    """`method` names what was left out, and `penalties` are those that it chose."""

    verdict: Verdict
    method: str
    figures: Figures
    penalties: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Percentiles:
    """Each array has a row for scores of the inventory alone, and one for scores with context.

    A row of `grid` is the log lift at which the bins start, and the bins to a unit. `ranks` are in hundredths.
    """

    grid: Floats
    ranks: Ints

    @classmethod
    def of(cls, alone: Floats, with_context: Floats, traffic: Floats) -> "Percentiles":
        """From the two lifts of each input, and how much traffic it stands for."""
        grids, ranks = [], []
        for lifts in (alone, with_context):
            low, high = math.log(lifts.min()), math.log(lifts.max())
            # The lowest and highest scores sit mid-bin, with an empty bin beyond each for scores outside the range.
            bins_per_unit = (PERCENTILE_BINS - 3) / max(high - low, 0.5)
            lowest = low - 1.5 / bins_per_unit
            mass = np.bincount(percentile_bins(lifts, lowest, bins_per_unit, PERCENTILE_BINS), traffic, PERCENTILE_BINS)
            grids.append((lowest, bins_per_unit))
            ranks.append(np.rint((mass.cumsum() - mass / 2) / mass.sum() * 10_000))
        return cls(np.array(grids), np.array(ranks, np.uint16))


@dataclass(frozen=True)
class Head:
    """
    Attributes:
        weights: The campaign's own. `by_key` runs beside the keys of its counts.
        shared_factor: Multiplies the shared weights, if it has any.
        validation: None for a head of format 1.
    """

    intercept: float
    weights: Weights
    validation: Validation | None
    guess: Guess = Guess()  # noqa: RUF009
    shared_factor: float = 0.0
    percentiles: Percentiles | None = None

    @property
    def is_flat(self) -> bool:
        return self.validation is not None and self.validation.verdict == "no_signal"


def flat_head(base_rate: float, validation: Validation) -> Head:
    return Head(math.log(base_rate / (1 - base_rate)), Weights(), validation)
