"""From seeds to a score for every key, before any outcome: the campaign's prior.

    score = direction · vector(key) + the key's own score

The direction points from the average domain to those that the seeds name or match. Scores are in standard deviations of
the traffic. The constants were chosen on communities that were held out of the visits: see docs/benchmarks.md.
"""

from dataclasses import dataclass, replace

import numpy as np

from bidscore.arrays import Floats, Ints, unit
from bidscore.features.encoding import positions
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.key_features import KeyFeatures, NameWeights
from bidscore_training.campaigns.logistic import Line, fit_line
from bidscore_training.seeds.records import Brief, Seeds, Traffic

# What one standard deviation of the score adds to the logit, until outcomes say otherwise.
STRENGTH = Line(shift=0.0, slope=0.8, slope_error=0.5)

MATCHES = 100  # a brief's best matches, which give its direction
_MATCH_TEMPERATURE = 1.75  # a match counts e times less for each this much that its score is under the best
_MIN_AGREEMENT = 0.02
MIN_NAME_SCORE = 2.5  # above this, a learnt domain also gains from its own name
_NAME_WEIGHT = 0.4
_TEXT_WEIGHT = 0.6  # for a key that has a description, or nothing but its name
_RIDGE = 5.0  # on the covariance of the vectors, in mean variances
_DOMAINS_WEIGHT = 0.8  # beside the briefs, from this many domains up:
_ENOUGH_DOMAINS = 5
_UNSEEN_WEIGHT = 0.5
_SEED_SCORE = 1.0  # a seed domain's own
_UNSEEN_SEED_SCORE = 2.5
_MAX_SEED_SHARE = 1e-3  # a busier site is among anyone's first five, so naming it says little about it


@dataclass(frozen=True)
class Prior:
    """`numbers` are the sorted numbers of the keys that have an `own` score."""

    key_features: KeyFeatures
    names: NameWeights
    numbers: Ints
    own: Floats

    def times(self, factor: float) -> "Prior":
        return replace(self, names=self.names.times(factor), own=self.own * factor)

    def own_of(self, numbers: Ints) -> Floats:
        return np.append(self.own, 0.0)[positions(self.numbers, numbers)]

    def name_logits(self, numbers: Ints) -> Floats:
        return self.key_features.logits(self.names, numbers)

    def logits(self, numbers: Ints) -> Floats:
        return self.name_logits(numbers) + self.own_of(numbers)

    def strength(self, counts: Counts) -> Line:
        """STRENGTH, once these outcomes are known. It falls to 0 for seeds that they do not bear out."""
        evidence = counts.independent_positives
        positive = counts.positive_weight / counts.positive_weight.sum() * evidence
        negative = counts.negative_weight / counts.negative_weight.sum() * counts.negatives.sum()
        scores = self.logits(self.key_features.numbers(counts.keys))
        scores -= np.average(scores, weights=negative)
        line = fit_line(scores, np.log(evidence / negative.sum()), positive, negative, STRENGTH, shift_error=10)
        return line._replace(slope=max(line.slope, 0.0))


class PriorMaker:
    """Makes the priors of campaigns that are scaled on the same traffic."""

    def __init__(self, key_features: KeyFeatures, traffic: Traffic) -> None:
        self.traffic = traffic
        self._key_features = key_features
        numbers = key_features.numbers(traffic.keys)
        self._shares = np.bincount(numbers, traffic.shares, len(key_features.keys))
        vectors = key_features.vectors[numbers]
        self._centre = vectors.mean(axis=0)
        self._covariance = _covariance(vectors, traffic.shares)
        # Directions in which all domains differ, such as news against pictures, say least about one campaign.
        spread = _covariance(vectors, np.sqrt(traffic.shares))
        ridge = _RIDGE * spread.trace() / max(len(spread), 1) + 1e-9
        self._whitening = np.linalg.inv(spread + ridge * np.eye(len(spread)))

    def prior(self, seeds: Seeds) -> Prior:
        key_features = self._key_features
        own = np.full(len(key_features.keys), -np.inf)
        direction = np.zeros(len(self._centre))
        for brief in seeds.briefs:
            numbers = key_features.numbers(brief.keys)
            own[numbers] = np.maximum(own[numbers], self._own_scores(brief, numbers))
            matches = np.flatnonzero(~key_features.guessed[numbers])[:MATCHES]
            direction += self._towards(numbers[matches], self._match_weights(numbers[matches], brief.scores[matches]))
        own[np.isinf(own)] = 0

        numbers = key_features.numbers(seeds.domains)
        unseen = key_features.guessed[numbers]
        own[numbers] = own[numbers].clip(0) + np.where(
            unseen, _UNSEEN_SEED_SCORE, _SEED_SCORE * (self._shares[numbers] < _MAX_SEED_SHARE)
        )
        weight = _DOMAINS_WEIGHT * min(len(numbers) / _ENOUGH_DOMAINS, 1) ** 0.5
        of_domains = self._towards(numbers, np.where(unseen, _UNSEEN_WEIGHT, 1))
        direction = self._standardised(self._standardised(direction) + weight * of_domains)
        listed = np.flatnonzero(own).astype(np.int32)
        return Prior(key_features, NameWeights(direction.astype(np.float32)), listed, own[listed])

    def _match_weights(self, numbers: Ints, scores: Floats) -> Floats:
        """A name can match by chance, so a site also counts for more when the other matches' visitors go to it."""
        if not len(numbers):
            return scores
        weights = np.exp((scores - scores[0]) / _MATCH_TEMPERATURE)
        vectors = unit(self._key_features.vectors[numbers] - self._centre)
        cosines = vectors @ vectors.T
        np.fill_diagonal(cosines, 0)
        return weights * np.sqrt((cosines @ weights / weights.sum()).clip(0) + _MIN_AGREEMENT)

    def _own_scores(self, brief: Brief, numbers: Ints) -> Floats:
        rests_on_text = brief.described | self._key_features.guessed[numbers]
        return np.where(
            rests_on_text, _TEXT_WEIGHT * brief.scores, _NAME_WEIGHT * (brief.scores - MIN_NAME_SCORE).clip(0)
        )

    def _towards(self, numbers: Ints, weights: Floats) -> Floats:
        """The direction of these keys. A vector from spelling alone is centred already."""
        learnt = ~self._key_features.guessed[numbers]
        vectors = self._key_features.vectors[numbers] - learnt[:, None] * self._centre
        return self._standardised(self._whitening @ (weights @ unit(vectors)))

    def _standardised(self, direction: Floats) -> Floats:
        """The same direction, with scores whose standard deviation over the traffic is 1."""
        variance = float(direction @ self._covariance @ direction)
        return direction / variance**0.5 if variance > 1e-12 * (direction @ direction) else direction * 0


def _covariance(vectors: Floats, weights: Floats) -> Floats:
    shares = (weights / weights.sum()).astype(np.float32)
    centred = vectors - shares @ vectors
    return ((centred.T * shares) @ centred).astype(np.float64)
