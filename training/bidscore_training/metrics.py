"""Ranking metrics on weighted counts, in which tied scores share their rank."""

import numpy as np

from bidscore.arrays import Floats


def by_score(scores: Floats, positive: Floats, negative: Floats) -> tuple[Floats, Floats, Floats]:
    """The distinct scores, highest first, with the positive and negative weight at each."""
    distinct, group = np.unique(scores, return_inverse=True)
    return distinct[::-1], np.bincount(group, positive)[::-1], np.bincount(group, negative)[::-1]


def auc(scores: Floats, positive: Floats, negative: Floats) -> float | None:
    """None when one class is absent, as for the other metrics."""
    _, hits, misses = by_score(scores, positive, negative)
    if not (hits.sum() and misses.sum()):
        return None
    return float(misses @ (hits.cumsum() - hits / 2) / (hits.sum() * misses.sum()))


def gains(scores: Floats, positive: Floats, negative: Floats, shares: Floats) -> Floats:
    """The share of all positives in each top share of rows. A tie at the cut counts in proportion."""
    _, hits, misses = by_score(scores, positive, negative)
    rows, found = np.append(0, (hits + misses).cumsum()), np.append(0, hits.cumsum())
    return np.interp(shares * rows[-1], rows, found) / found[-1]


def lift_at(scores: Floats, positive: Floats, negative: Floats, share: float = 0.01) -> float | None:
    if not (positive.sum() and negative.sum()):
        return None
    return float(gains(scores, positive, negative, np.array([share]))[0] / share)


def average_precision(scores: Floats, positive: Floats, negative: Floats) -> float | None:
    _, hits, misses = by_score(scores, positive, negative)
    if not hits.sum():
        return None
    return float(hits @ (hits.cumsum() / np.maximum((hits + misses).cumsum(), 1e-12)) / hits.sum())


def best_threshold(scores: Floats, labels: Floats, miss_cost: float | None = None) -> float:
    """The threshold with the best F1, or the lowest cost when a miss is worth `miss_cost` false alarms."""
    distinct, hits, misses = by_score(scores, labels, 1 - labels)
    found, alarms = np.append(0, hits.cumsum()), np.append(0, misses.cumsum())
    merit = found / (found + alarms + found[-1]) if miss_cost is None else miss_cost * found - alarms
    cuts = np.concatenate(([1.0], (distinct[:-1] + distinct[1:]) / 2, [0.0]))
    return float(cuts[merit.argmax()])


def at_threshold(scores: Floats, labels: Floats, threshold: float) -> dict[str, float]:
    called = scores >= threshold
    hits, calls, positives = float(labels[called].sum()), int(called.sum()), float(labels.sum())
    return {
        "f1": 2 * hits / max(calls + positives, 1),
        "accuracy": float((called == labels).mean()),
        "precision": hits / max(calls, 1),
        "recall": hits / max(positives, 1),
    }
