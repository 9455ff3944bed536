"""Campaign scores for inventory keys."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bidscore.answers import SEEDED, Basis, Score
from bidscore.arrays import Array, Floats, Ints, in_batches, map_array
from bidscore.features.context import Context, ContextReader
from bidscore.features.encoding import Encoder, nearest
from bidscore.features.hashing import fingerprints
from bidscore.scoring.heads import GraphHeads, HeadInputs, HeadOutputs, Heads, Knowledge
from bidscore.scoring.heads_v1 import HeadsV1
from bidscore.scoring.query import Query
from bidscore.scoring.rounding import significant
from bidscore.scoring.runtime import Graph, Provider
from bidscore.store.manifest import Bids
from bidscore.store.versions import Store

LOWEST_LIFT = 1e-12


class Match(NamedTuple):
    """The learnt key that stands for an inventory key, if any, and how the key is known."""

    matched: str | None
    basis: Basis


class Ranking(NamedTuple):
    matched: str | None
    basis: Basis
    scores: list[Score]


class BidModel:
    def __init__(self, store: Store, bids: Bids, provider: Provider) -> None:
        self.names = [campaign.summary.name for campaign in bids.campaigns]
        self.columns = {name: column for column, name in enumerate(self.names)}
        self.base_rates = np.array([campaign.summary.base_rate for campaign in bids.campaigns])
        self._estimated = {each.summary.name for each in bids.campaigns if each.summary.kind == SEEDED}
        self._embed = None
        learnt = np.empty(0, np.uint64)
        if bids.embedding:
            self._embed = Graph(store.folder(bids.embedding) / "embedding.onnx", provider)
            learnt = map_array(store.folder(bids.embedding) / "learnt.npy")
        self.encoder = Encoder(bids.hashing, learnt, bids.names)
        folder = store.folder(bids.heads)
        self.heads: Heads
        if bids.heads.format_version == 1:
            self.heads = HeadsV1(folder, provider, len(self.names), bids.hashing.seed)
        else:
            self.heads = GraphHeads(folder, provider)
        self.provider = self.heads.graph.provider
        self.context_reader = ContextReader(self.heads.fields)
        self._domains = map_array(folder / "domains.npy")
        self._percentiles = map_array(folder / "percentiles.npy")
        self._lowest, self._bins_per_unit = map_array(folder / "percentile_grid.npy")

    def rank(self, keys: Sequence[str | None], query: Query, contexts: Sequence[Context] = ()) -> list[Ranking]:
        """Score every key in one run of the graphs. With no contexts, on the inventory alone."""
        top = min(query.limit(), len(self.names))
        matches, (inverse_lifts, best, with_context) = self._run(keys, top, contexts)
        # Scores with context have percentile tables of their own, after the others.
        tables = np.array(with_context)[:, None] * len(self.names) if any(with_context) else None
        if query.campaigns is None and not query.min_percentile:
            scores = self._scores(best, inverse_lifts[np.arange(len(keys))[:, None], best], tables)
        else:
            scores = self._filtered(inverse_lifts, query, top, tables)
        for score in chain.from_iterable(scores) if self._estimated else ():
            score.estimated = score.campaign in self._estimated
        return [Ranking(matched, basis, found) for (matched, basis), found in zip(matches, scores, strict=True)]

    def probabilities(self, keys: Sequence[str | None], contexts: Sequence[Context] = ()) -> Floats:
        """One row per key and one column per campaign."""
        return self.base_rates / self._run(keys, 1, contexts)[1].inverse_lifts

    def vectors(self, keys: Sequence[str], *, spelling: bool = True) -> Floats:
        """The embedding of each key, in a version that has one. With `spelling` off, only what browsing gave it."""
        seed = self.encoder.hashing.seed
        return in_batches(lambda some: self._embedded(some, fingerprints(some, seed), spelling=spelling)[1], keys)

    def _embedded(self, keys: Sequence[str], prints: Ints, *, spelling: bool = True) -> tuple[list[str], Any]:
        """The learnt key that each key is embedded as, or the empty string; and the vectors, or None."""
        if self._embed is None:
            return [""] * len(keys), None
        vector_keys, feeds = self.encoder.inputs(keys, prints)
        if self.encoder.names and not spelling:
            feeds["gram_weights"][:] = 0
        return vector_keys, self._embed(feeds)[0]

    def _run(
        self, keys: Sequence[str | None], top: int, contexts: Sequence[Context]
    ) -> tuple[list[Match], HeadOutputs]:
        matches, inputs = self.head_inputs(keys, contexts)
        return matches, self.heads.run(inputs, top)

    def head_inputs(self, keys: Sequence[str | None], contexts: Sequence[Context]) -> tuple[list[Match], HeadInputs]:
        """How each key is known, and what the heads are given for it."""
        texts = [key or "" for key in keys]
        seed = self.encoder.hashing.seed
        prints = fingerprints(texts, seed)
        vector_keys, vectors = self._embedded(texts, prints)
        example_keys, _ = nearest(texts, prints, self._domains, seed)
        inputs = HeadInputs([], [], [], contexts if any(contexts) else (), vectors)
        matches = []
        for key, vector_key, example_key in zip(texts, vector_keys, example_keys, strict=True):
            match = self._match(key, vector_key, example_key)
            matches.append(match)
            # Weights of a parent above the vector's key do not count.
            has_weights = not key or example_key == match.matched
            inputs.weight_keys.append(example_key if has_weights else None)
            inputs.spelt_keys.append(match.matched or key)
            if vector_key:
                inputs.knowledge.append(Knowledge.VECTOR)
            else:
                inputs.knowledge.append(Knowledge.NOTHING if match.basis == "none" else Knowledge.NAME)
        return matches, inputs

    def _match(self, key: str, vector_key: str, example_key: str) -> Match:
        if key and key in (vector_key, example_key):
            return Match(key, "embedding" if key == vector_key else "examples")
        if vector_key or example_key:
            # Both are parents of the key, so the longer is the nearer.
            return Match(max(vector_key, example_key, key=len), "parent")
        return Match(None, "name" if key and self.encoder.names else "none")

    def _filtered(self, inverse_lifts: Floats, query: Query, top: int, tables: Ints | None) -> list[list[Score]]:
        if query.campaigns is None:
            columns = np.arange(len(self.names))
        else:
            columns = np.array(sorted(self.columns[name] for name in query.campaigns if name in self.columns), np.int64)
        found = []
        for at, row in enumerate(inverse_lifts[:, columns]):
            table = 0 if tables is None else tables[at]
            kept = np.flatnonzero(self._percentile(columns + table, _lifts(row)) >= query.min_percentile)
            kept = kept[np.argsort(row[kept], kind="stable")[:top]]
            found += self._scores(columns[None, kept], row[None, kept], table)
        return found

    def _scores(self, columns: Ints, inverse_lifts: Floats, tables: Ints | int | None) -> list[list[Score]]:
        count, width = columns.shape
        places = (columns if tables is None else columns + tables).ravel()
        columns, lifts = columns.ravel(), _lifts(inverse_lifts.ravel())
        rounded = significant(np.concatenate((np.minimum(lifts * self.base_rates[columns], 1), lifts)))
        probabilities, shown = rounded[: len(lifts)], rounded[len(lifts) :]
        names = map(self.names.__getitem__, columns.tolist())
        percentiles = self._percentile(places, lifts)
        flat = list(map(Score, names, probabilities.tolist(), shown.tolist(), percentiles.tolist()))
        rows = [flat[row * width : (row + 1) * width] for row in range(count)]
        for tie in (shown[1:] == shown[:-1]).nonzero()[0].tolist():
            # Rounding can tie two lifts that were ordered by their last bits.
            if (tie + 1) % width and columns[tie] > columns[tie + 1]:
                rows[tie // width].sort(key=lambda score: (-score.lift, score.campaign))
        return rows

    def _percentile(self, places: Ints, lifts: Floats) -> Floats:
        bins = percentile_bins(lifts, self._lowest[places], self._bins_per_unit[places], self._percentiles.shape[1])
        return self._percentiles[places, bins] / 100


class LazyBidModel:
    """Loads the graphs when they are first needed. Beside the compiled scorer, that may be never."""

    def __init__(self, store: Store, bids: Bids, provider: Provider) -> None:
        self._load = partial(BidModel, store, bids, provider)
        self.is_loaded = False

    @cached_property
    def model(self) -> BidModel:
        model = self._load()
        self.is_loaded = True
        return model


def percentile_bins(lifts: Floats, lowest: Array | float, bins_per_unit: Array | float, bins: int) -> Ints:
    """Percentiles are tabled on an even grid of log lift, so that reading one is an index and not a search."""
    return np.minimum(np.maximum((np.log(lifts) - lowest) * bins_per_unit, 0), bins - 1).astype(np.intp)


def _lifts(inverse_lifts: Floats) -> Floats:
    return np.maximum(1 / inverse_lifts.astype(np.float64), LOWEST_LIFT)
