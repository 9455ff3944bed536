"""The campaign models that the benchmarks compare, each as a function from examples to the scores of other keys."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from bidscore.arrays import Floats, Ints
from bidscore_training import metrics
from bidscore_training.campaigns.audience import fit_audience
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.head import HeadKind
from bidscore_training.campaigns.key_features import FeatureSource, KeyFeatures
from bidscore_training.campaigns.predict import PlacedHead
from bidscore_training.embeddings.state import Snapshot


def features_of(snapshot: Snapshot, keys: Iterable[str], *, names: bool) -> KeyFeatures:
    source = FeatureSource(snapshot.encoder(names=names), vectors=partial(snapshot.vectors, names=names))
    return KeyFeatures(source, keys)


def places(train: Counts, keys: list[str]) -> Ints:
    """Where each key is among the examples' keys, or -1."""
    number = {key: at for at, key in enumerate(train.keys)}
    return np.array([number.get(key, -1) for key in keys])


def head_scores(train: Counts, keys: list[str], features: KeyFeatures, kind: HeadKind) -> Floats:
    placed = PlacedHead(fit_audience(train, features, kind).head, features.numbers(train.keys), features)
    return placed.key_logits(features.numbers(keys))


def smoothed_rate(train: Counts, keys: list[str]) -> Floats:
    """Each domain's rate, pulled towards the base rate by the strength with the best leave-one-out likelihood."""
    yes, seen, base = train.positives, train.positives + train.negatives, train.base_rate

    def likelihood(strength: float) -> float:
        others = seen - 1 + strength
        hits = np.maximum(yes - 1, 0) + strength * base, np.maximum(seen - yes - 1, 0) + strength * (1 - base)
        return float(yes @ np.log(hits[0] / others) + (seen - yes) @ np.log(hits[1] / others))

    strength = max(2.0 ** np.arange(-1, 12), key=likelihood)
    return np.append((yes + strength * base) / (seen + strength), base)[places(train, keys)]


def quality(scores: Floats, positives: Floats, negatives: Floats) -> tuple[float, float]:
    """AUC and lift at 1%, or NaN without both classes."""
    auc, lift = metrics.auc(scores, positives, negatives), metrics.lift_at(scores, positives, negatives)
    return (np.nan, np.nan) if auc is None or lift is None else (auc, lift)


def held_out_quality(train: Counts, test: Counts, features: KeyFeatures, kind: HeadKind) -> tuple[float, float]:
    return quality(head_scores(train, test.keys, features, kind), test.positives, test.negatives)
