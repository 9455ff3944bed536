"""What can be said of an inventory key without examples: its embedding, or else the grams of its spelling."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bidscore.arrays import Floats, Ints
from bidscore.features.encoding import Encoder, nearest, positions
from bidscore.features.hashing import fingerprints, gram_features
from bidscore.features.terms import INVENTORY, features
from bidscore.store.manifest import Hashing, Part
from bidscore_training.numbering import number_distinct

_COMMON_GRAM_DAMPING = 0.15  # a gram in n keys is scaled by n to the minus this, so that .com counts for little
_MIN_GRAM_WEIGHT = 0.05  # smaller ones are most of the grams, and change no score by much
_KEYS_AT_ONCE = 8192


@dataclass(frozen=True)
class FeatureSource:
    """An embedding snapshot, with its part in the store and a function for its vectors; or no embedding."""

    encoder: Encoder
    part: Part | None = None
    vectors: Callable[[Sequence[str]], Floats] | None = None

    @property
    def identity(self) -> tuple[str | None, bool]:
        """Heads that were fitted on one source are right for any other with the same identity."""
        return self.part.id if self.part else None, self.encoder.names

    @classmethod
    def without_embedding(cls, *, names: bool) -> "FeatureSource":
        return cls(Encoder(Hashing(), np.empty(0, np.uint64), names))


@dataclass(frozen=True)
class NameWeights:
    """Weights on the embedding, or on `grams`, which are sorted features. These attribute names are stored."""

    dense: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    grams: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    gram_weights: Floats = field(default_factory=lambda: np.zeros(0, np.float32))

    def times(self, factor: float) -> "NameWeights":
        return NameWeights(self.dense * np.float32(factor), self.grams, self.gram_weights * np.float32(factor))

    def plus_dense(self, other: "NameWeights") -> "NameWeights":
        """These weights, with the other's on the embedding added."""
        if not len(other.dense):
            return self
        return replace(self, dense=self.dense + other.dense if len(self.dense) else other.dense)


class Design(NamedTuple):
    """A matrix with a row for each of some keys. When it is sparse, `grams` has each column's feature."""

    matrix: Any
    grams: Ints | None = None
    column_scales: Floats | float = 1.0

    def weights(self, fitted: Floats) -> NameWeights:
        if self.grams is None:
            return NameWeights(dense=fitted.astype(np.float32))
        fitted = fitted * self.column_scales
        kept = np.abs(fitted) >= _MIN_GRAM_WEIGHT
        return NameWeights(grams=self.grams[kept], gram_weights=fitted[kept].astype(np.float32))


class KeyFeatures:
    """The features of every key that some campaign has, worked out once. Keys are addressed by their numbers."""

    def __init__(self, source: FeatureSource, keys: Iterable[str]) -> None:
        self.source = source
        self._numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        self.keys = list(self._numbers)
        self.inventory = features(INVENTORY, self.keys)
        encoder = source.encoder
        prints = fingerprints(self.keys, encoder.hashing.seed)
        vector_keys, _ = nearest(self.keys, prints, encoder.learnt, encoder.hashing.seed)
        # A guess rests on spelling, since neither the key nor a parent was learnt from visits.
        self.guessed = np.array([bool(key) and not learnt for key, learnt in zip(self.keys, vector_keys, strict=True)])
        self.vectors = source.vectors(self.keys) if source.vectors else np.zeros((len(self.keys), 0), np.float32)
        self.uses_grams = encoder.names and source.vectors is None

    def numbers(self, keys: Sequence[str]) -> Ints:
        return np.fromiter(map(self._numbers.__getitem__, keys), np.int32, len(keys))

    def design(self, numbers: Ints) -> Design:
        if not self.uses_grams:
            return Design(self.vectors[numbers])
        matrix, grams = self._grams
        rows = matrix[numbers]
        used, columns = number_distinct(rows.indices)
        scales = np.bincount(columns).astype(np.float32) ** -_COMMON_GRAM_DAMPING
        entries = rows.data * scales[columns], columns, rows.indptr
        return Design(sparse.csr_array(entries, (len(numbers), len(used))), grams[used], scales)

    def logits(self, weights: NameWeights, numbers: Ints) -> Floats:
        if len(weights.dense):
            return (self.vectors[numbers] @ weights.dense).astype(np.float64)
        if not len(weights.grams):
            return np.zeros(len(numbers))
        matrix, grams = self._grams
        columns = positions(grams, weights.grams)
        known = columns >= 0
        rows = matrix[numbers]
        place = positions(columns[known], rows.indices)
        rows.data *= np.append(weights.gram_weights[known], np.float32(0))[place]
        return rows.sum(axis=1, dtype=np.float64)

    @cached_property
    def _grams(self) -> tuple[Any, Ints]:
        """A sparse matrix of keys by grams, and the sorted features of its columns."""
        pieces, scales, lengths = [], [], []
        for start in range(0, len(self.keys), _KEYS_AT_ONCE):
            grams, scale = gram_features(self.keys[start : start + _KEYS_AT_ONCE])
            pieces.append(grams[grams != 0])
            scales.append(scale)
            lengths.append(np.count_nonzero(grams, axis=1))
        distinct, columns = number_distinct(np.concatenate(pieces))
        length = np.concatenate(lengths)
        entries = np.repeat(np.concatenate(scales), length), columns, np.append(0, length.cumsum()).astype(np.int32)
        return sparse.csr_array(entries, (len(self.keys), len(distinct))), distinct
