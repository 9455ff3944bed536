"""Every head's weights in one table, with a row for each feature and a column for each campaign.

Weights that campaigns share are further columns, after the campaigns'.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bidscore.arrays import Floats, Ints
from bidscore.features.encoding import positions
from bidscore.features.hashing import fingerprints
from bidscore.features.hosts import parents
from bidscore.features.terms import INVENTORY, PRESENT, Term, cross, features
from bidscore_training.campaigns.head import ALWAYS, Weights
from bidscore_training.campaigns.key_features import KeyFeatures

# Adding a whole row is faster than scattering this share of it, once it has this many weights.
_DENSE_SHARE = 1 / 8
_MIN_DENSE_WEIGHTS = 32


class Column(NamedTuple):
    """`numbers` are those of the keys that `weights.by_key` runs beside."""

    weights: Weights
    numbers: Ints


@dataclass(frozen=True)
class WeightTable:
    """
    Attributes:
        features: Sorted. The other arrays of this length run beside it.
        dense_row: A feature's row in `dense`, counted from 1, or 0 when its weights are listed one by one.
        starts: Where each feature's listed weights start in `columns` and `weights`, and where the last ones end.
    """

    terms: list[Term]
    features: Ints
    dense_row: Ints
    dense: Floats
    starts: Ints
    columns: Ints
    weights: Floats


class _Entries(NamedTuple):
    features: Ints
    weights: Floats


def build_table(columns: Sequence[Column], key_features: KeyFeatures, known: Ints) -> WeightTable:
    """`known` has the numbers of the keys that some column lists."""
    fallbacks = _parent_fallbacks(key_features, known)
    entries = [_entries(column, key_features, fallbacks) for column in columns]
    distinct, sizes = np.unique(np.concatenate([each.features for each in entries]), return_counts=True)
    is_dense = sizes >= max(_DENSE_SHARE * len(columns), _MIN_DENSE_WEIGHTS)
    dense_row = (is_dense.cumsum() * is_dense).astype(np.int32)
    dense = np.zeros((is_dense.sum() + 1, len(columns)), np.float32)
    starts = np.append(0, (sizes * ~is_dense).cumsum())
    listed_columns = np.zeros(starts[-1] + 1, np.min_scalar_type(max(len(columns), 2**8)))
    listed_weights = np.zeros(starts[-1] + 1, np.float32)
    free = starts[:-1].copy()
    for column, each in enumerate(entries):
        rows = distinct.searchsorted(each.features)
        in_dense = is_dense[rows]
        dense[dense_row[rows[in_dense]], column] = each.weights[in_dense]
        listed = rows[~in_dense]
        listed_columns[free[listed]] = column
        listed_weights[free[listed]] = each.weights[~in_dense]
        free[listed] += 1
    terms = {(INVENTORY,), *(term for column in columns for term in terms_of(column.weights))}
    return WeightTable(sorted(terms), distinct, dense_row, dense, starts, listed_columns, listed_weights)


def terms_of(weights: Weights) -> list[Term]:
    """The terms, other than the inventory alone, that have weights."""
    return weights.terms + [(INVENTORY, name) for name, each in weights.by_key.items() if name != ALWAYS and each.any()]


def _parent_fallbacks(key_features: KeyFeatures, known: Ints) -> Ints:
    """Rows of an unlearnt key and a parent that it would fall back to, farthest parent first.

    A campaign that never saw the key must score it as that parent, whether or not another campaign saw it.
    """
    encoder = key_features.source.encoder
    numbers = {key_features.keys[number]: number for number in known.tolist()}

    def learnt(keys: Sequence[str]) -> Ints:
        return positions(encoder.learnt, fingerprints(keys, encoder.hashing.seed)) >= 0

    rows = []
    for number in known[~learnt(list(numbers))].tolist():
        if above := parents(key_features.keys[number]):
            has_vector = learnt(above)
            reach = above[: has_vector.argmax() + 1] if has_vector.any() else above
            rows += [(number, numbers[parent]) for parent in reversed(reach) if parent in numbers]
    return np.array(rows, np.int64).reshape(-1, 2)


def _entries(column: Column, key_features: KeyFeatures, fallbacks: Ints) -> _Entries:
    """One column's weights that are not zero, in the order of their features."""
    weights = column.weights
    pieces = [
        _Entries(weights.features, weights.feature_weights),
        _Entries(weights.names.grams, weights.names.gram_weights),
    ]
    place = np.full(len(key_features.keys), -1, np.int32)
    place[column.numbers] = np.arange(len(column.numbers))
    children, ancestors = fallbacks[(place[fallbacks[:, 0]] < 0) & (place[fallbacks[:, 1]] >= 0)].T
    place[children] = place[ancestors]
    numbers = np.append(column.numbers, np.unique(children))
    inventory = key_features.inventory[numbers]
    for name, by_key in weights.by_key.items():
        keyed = inventory if name == ALWAYS else cross(inventory, features(name, [PRESENT]))
        pieces.append(_Entries(keyed, by_key[place[numbers]]))
    every = _Entries(*(np.concatenate(arrays) for arrays in zip(*pieces, strict=True)))
    kept = np.flatnonzero(every.weights)
    kept = kept[every.features[kept].argsort()]
    return _Entries(every.features[kept], every.weights[kept])
