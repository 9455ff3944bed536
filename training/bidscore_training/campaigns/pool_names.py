"""What the embedding, or else the spelling, of a key says about impression campaigns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bidscore.arrays import Floats
from bidscore_training.campaigns.key_features import Design, NameWeights
from bidscore_training.campaigns.logistic import SEARCH_TOLERANCE, Penalties, Problem, own_weights
from bidscore_training.campaigns.pool import Pool

_NO_WEIGHTS = 1e9
_PENALTIES = (10.0, 3.0, 1.0, 0.3)
_MIN_GAIN = 3.0  # in held-out log likelihood, over the stronger penalty before
_MIN_POSITIVES = 50  # for a campaign to get weights of its own
_MAX_SPELLING_CAMPAIGNS = 100  # grams are slow to fit and large to store, so only the largest get their own
_TRIAL_CAMPAIGNS = 8
_KEY_FOLDS = 3


class Totals(NamedTuple):
    """The weight of each class, for each listing of a pool."""

    positive: Floats
    negative: Floats


class NamePenalties(NamedTuple):
    """None means that those weights are not used."""

    shared: float | None = None
    own: float | None = None


@dataclass(frozen=True)
class NameFit:
    """`logits` is what the shared and the own weights together add, for each listing."""

    shared: NameWeights
    own: list[NameWeights]
    logits: Floats


class _Keys:
    """Some keys to fit on. Each has a weight of its own, with `variance`, that soaks up what is particular to it."""

    def __init__(self, design: Design, totals: Totals, offset: Floats | float, variance: float) -> None:
        self._design = design
        self._problem = Problem(self._design.matrix, offset)
        self._positive = totals.positive[:, None]
        self._negative = totals.negative[:, None]
        self._variance = variance

    def weights(self, penalty: float) -> NameWeights:
        classes = self._positive, self._negative
        penalties = Penalties(penalty, 1 / self._variance)
        fit = self._problem.solve(self._problem.start(*classes), *classes, penalties, SEARCH_TOLERANCE)
        return self._design.weights(self._problem.intercept_and_weights(fit)[1])

    def held_out_losses(self, penalties: Sequence[float]) -> Iterator[float]:
        """Whole keys are left out in turn, since a name is of use only if it says something about other keys."""
        is_held_out = np.random.default_rng(0).permutation(len(self._positive))[:, None] % _KEY_FOLDS == np.arange(
            _KEY_FOLDS
        )
        training = self._positive * ~is_held_out, self._negative * ~is_held_out
        held_out = self._positive * is_held_out, (self._positive + self._negative) * is_held_out
        fits = self._problem.start(*training)
        for penalty in penalties:
            fits = self._problem.solve(fits, *training, Penalties(penalty, 1 / self._variance), SEARCH_TOLERANCE)
            yield own_weights(fits.shared, np.zeros(is_held_out.shape), self._variance, *held_out)[1].sum()


class PoolNames:
    """`variance` is that of the inventory's own weights."""

    def __init__(self, pool: Pool, training: Totals, variance: float) -> None:
        self._pool = pool
        self._training = training
        self._variance = variance
        self._key_features = pool.key_features
        positives = np.bincount(pool.listing_campaign, pool.by_listing(pool.positive))
        # Largest first. A lone campaign's weights are the shared ones.
        large = [index for index in np.argsort(-positives, kind="stable") if positives[index] >= _MIN_POSITIVES]
        large = large[:_MAX_SPELLING_CAMPAIGNS] if self._key_features.uses_grams else large
        self._large: list[int] = large if len(pool.members) > 1 else []

    def choose_penalties(self) -> NamePenalties:
        if not (self._key_features.uses_grams or self._key_features.vectors.shape[1]):
            return NamePenalties()
        shared = _best_penalty([self._all_keys()])
        offsets = self.fit(NamePenalties(shared)).logits
        trials = self._large[:_TRIAL_CAMPAIGNS]
        own = _best_penalty([self._own_keys(index, offsets) for index in trials])
        return NamePenalties(shared, own)

    def fit(self, penalties: NamePenalties) -> NameFit:
        pool = self._pool
        shared = self._all_keys().weights(penalties.shared) if penalties.shared else NameWeights()
        logits = self._key_features.logits(shared, pool.numbers)[pool.listing_key] + pool.prior_names
        of_priors = [
            pool.priors[index].names if index in pool.priors else NameWeights() for index in range(len(pool.members))
        ]
        if not penalties.own:
            return NameFit(shared, of_priors, logits)

        def fit_own(index: int) -> tuple[NameWeights, Floats]:
            weights = (
                self._own_keys(index, logits).weights(penalties.own)
                if penalties.own and index in large
                else NameWeights()
            )
            return weights.plus_dense(of_priors[index]), self._key_features.logits(weights, pool.member_numbers[index])

        large = set(self._large)
        own, own_logits = zip(*pool.each(fit_own, range(len(pool.members))), strict=True)
        return NameFit(shared, list(own), logits + np.concatenate(own_logits))

    def _all_keys(self) -> _Keys:
        """Every campaign's classes are scaled to one ratio, so their totals can be added up."""
        pool = self._pool
        traffic = self._training.negative + 1e-9
        priors = np.bincount(pool.listing_key, (pool.prior_names + pool.prior_own) * traffic)
        offset = priors / np.bincount(pool.listing_key, traffic)
        return _Keys(pool.design, self._pooled(self._training), offset, self._variance)

    def _own_keys(self, index: int, offsets: Floats) -> _Keys:
        design = self._key_features.design(self._pool.member_numbers[index])
        own = self._pool.listings_of(index)
        return _Keys(design, self._of(index, self._training), offsets[own] + self._pool.prior_own[own], self._variance)

    def _pooled(self, totals: Totals) -> Totals:
        return Totals(*(np.bincount(self._pool.listing_key, each) for each in totals))

    def _of(self, index: int, totals: Totals) -> Totals:
        return Totals(*(each[self._pool.listings_of(index)] for each in totals))


def _best_penalty(trials: Sequence[_Keys]) -> float | None:
    """Weaken the penalty, from one that allows no weights, for as long as the keys that are left out gain."""
    losses = map(sum, zip(*(keys.held_out_losses((_NO_WEIGHTS, *_PENALTIES)) for keys in trials), strict=True))
    best = None
    best_loss = last_loss = next(losses, 0.0)
    for penalty, loss in zip(_PENALTIES, losses, strict=False):
        if loss >= last_loss:
            break
        if loss < best_loss - _MIN_GAIN:
            best, best_loss = penalty, loss
        last_loss = loss
    return best
