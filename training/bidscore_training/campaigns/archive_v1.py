"""Reads counts and fitted heads of format 1, which are JSON with arrays as raw bytes in a fixed layout."""

import hashlib
import zlib
from pathlib import Path

import numpy as np
from msgspec import Struct

from bidscore.arrays import Floats
from bidscore.features.context import HOUR, LOCAL_HOUR
from bidscore.features.terms import features
from bidscore.scoring import heads_v1
from bidscore.store.formats import Format, decode_versioned
from bidscore_training.campaigns import groups
from bidscore_training.campaigns.context import hour_weights
from bidscore_training.campaigns.counts import TOTALS, Counts, Grouping, new_tallies
from bidscore_training.campaigns.head import ALWAYS, Head, Percentiles, TermWeights, Weights
from bidscore_training.campaigns.key_features import NameWeights

_TALLY = np.dtype(
    [("key", "<i4")]
    + [(name, "<u2") for name in (HOUR, LOCAL_HOUR, "country", "device_type", "fold")]
    + [(name, "<f8") for name in ("positives", "negatives", "positive_weight", "negative_weight")]
)
_DIGEST_BYTES = 32


class _StoredCounts(Struct):
    campaign: str
    data_through: str | None
    window: str | None
    people: int | None
    keys: list[str]
    cells: bytes
    converters: bytes


class _StoredHead(Struct):
    intercept: float
    dense: bytes
    sparse: bytes
    context: bytes
    percentile_grid: list[list[float]]
    percentiles: bytes


def decode_counts(content: bytes, what: str) -> Counts:
    stored = decode_versioned(content, _StoredCounts, Format.COUNTS, what)
    old = np.frombuffer(zlib.decompress(stored.cells), _TALLY)
    values = {name: each for name, each in heads_v1.VALUES.items() if old[name].any()}
    tallies = new_tallies(len(old), values)
    for name in ("key", *TOTALS, *values):
        tallies[name] = old[name]
    tallies["group"] = old["fold"]
    converters = np.frombuffer(zlib.decompress(stored.converters), "<f8")
    grouping: Grouping = "people" if stored.people else "periods"
    counts = Counts(
        stored.campaign,
        stored.keys,
        tallies,
        converters,
        values,
        grouping,
        stored.data_through,
        stored.window,
        stored.people,
    )
    # Format 1 made folds of people, or of whole hours, or of rows that had context. Other examples have none yet.
    if stored.people or old["fold"].any():
        return counts
    return groups.group_without_people(groups.count_weights(counts) if groups.weights_are_counts(tallies) else counts)


def read_head(path: Path) -> Head | None:
    """None when the file is missing or damaged."""
    content = path.read_bytes() if path.exists() else b""
    digest, content = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    if hashlib.sha256(content).digest() != digest:
        return None
    stored = decode_versioned(content, _StoredHead, Format.FIT, str(path))
    dense, own, context = (np.frombuffer(each, np.float32) for each in (stored.dense, stored.sparse, stored.context))
    ranks = np.frombuffer(stored.percentiles, np.uint16).reshape(2, -1)
    others = Weights.of(NameWeights(), {}, _context_terms(context) if len(context) else [])
    weights = Weights(
        NameWeights(dense), {ALWAYS: own} if len(own) else {}, others.terms, others.features, others.feature_weights
    )
    return Head(stored.intercept, weights, None, percentiles=Percentiles(np.array(stored.percentile_grid), ranks))


def _context_terms(context: Floats) -> list[TermWeights]:
    utc, local = (heads_v1.weights_of(context, name) for name in (HOUR, LOCAL_HOUR))
    terms = hour_weights(utc, local, heads_v1.utc_beside_local(context) - utc)
    for name in ("country", "device_type"):
        terms.append(TermWeights((name,), features(name, heads_v1.VALUES[name]), heads_v1.weights_of(context, name)))
    return terms
