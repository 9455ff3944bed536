"""From a key and a context to features: the numbers under which weights are stored.

A term is one field, or two that are crossed. A feature is the hash of a term together with its value, and 0 stands for
no value. Stored models depend on every constant here, and docs/store.md describes them.
"""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from bidscore.arrays import Ints
from bidscore.features.context import Context
from bidscore.features.hashing import MIXER, fingerprints

Term: TypeAlias = tuple[str, ...]

INVENTORY = "inventory"
PRESENT = "1"  # the only value of a switch
_SWITCH = "any:"


def switch(fields: Iterable[str]) -> str:
    """The name of a derived field that has a value when any of `fields` has one."""
    return _SWITCH + ",".join(sorted(fields))


def sources(name: str) -> list[str]:
    """The fields that a switch is derived from. Any other field is its own source."""
    return name.removeprefix(_SWITCH).split(",")


def fields_of(terms: Iterable[Term]) -> set[str]:
    """The fields of a context that these terms read."""
    return {source for term in terms for name in term for source in sources(name)} - {INVENTORY}


def features(name: str, values: Sequence[str]) -> Ints:
    """The feature of each value of one field."""
    return (fingerprints([f"{name}={value}" for value in values]) >> np.uint64(1)).view(np.int64)


def cross(first: Ints, second: Ints) -> Ints:
    """The feature of each pair of features, or 0 where either is 0."""
    mixed = (first.view(np.uint64) * MIXER + second.view(np.uint64)) * MIXER >> np.uint64(1)
    return np.where((first == 0) | (second == 0), 0, mixed.view(np.int64))


def feature_matrix(terms: Sequence[Term], keys: Sequence[str | None], contexts: Sequence[Context]) -> Ints:
    """One row for each key and its context, and one column for each term. A key of None has no inventory feature."""
    rows = [dict(context) for context in contexts] or [{}] * len(keys)
    columns = {}
    for name in {name for term in terms for name in term}:
        values: Sequence[str | None]
        if name == INVENTORY:
            values = keys
        elif name.startswith(_SWITCH):
            fields = sources(name)
            values = [None if row.keys().isdisjoint(fields) else PRESENT for row in rows]
        else:
            values = [row.get(name) for row in rows]
        columns[name] = features(name, [value or "" for value in values]) * [value is not None for value in values]
    matrix = np.empty((len(keys), len(terms)), np.int64)
    for index, term in enumerate(terms):
        matrix[:, index] = columns[term[0]] if len(term) == 1 else cross(columns[term[0]], columns[term[1]])
    return matrix
