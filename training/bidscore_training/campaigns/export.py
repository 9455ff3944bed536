"""Campaign heads as one ONNX graph that holds every weight. docs/store.md describes its inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from bidscore.arrays import Floats
from bidscore.features.encoding import positions
from bidscore.features.hashing import fingerprints
from bidscore.features.terms import fields_of
from bidscore.scoring.heads import GraphInputs, Knowledge
from bidscore_training.campaigns.head import NO_CAP
from bidscore_training.campaigns.key_features import KeyFeatures
from bidscore_training.campaigns.lookup import Lookup
from bidscore_training.campaigns.predict import PlacedHead
from bidscore_training.campaigns.tables import Column, build_table
from bidscore_training.graphs import GraphBuilder

_MIN_CAMPAIGNS_FOR_BUSY = 100  # with fewer, working the logits out for each bid costs little
_MAX_BUSY_LOGITS = 32_000_000


class Exported(NamedTuple):
    placed: PlacedHead
    base_rate: float
    kind: str


def write_heads(folder: Path, campaigns: Sequence[Exported], key_features: KeyFeatures) -> None:
    heads = [each.placed.head for each in campaigns]
    pools = list({id(each.placed.shared): each.placed.shared for each in campaigns if each.placed.shared}.values())
    columns = [Column(each.placed.head.weights, each.placed.numbers) for each in campaigns]
    columns += [Column(pool.shared.weights, pool.numbers) for pool in pools]
    # How much of each pool's column is added to each campaign's.
    mixing = np.array(
        [[each.placed.head.shared_factor * (each.placed.shared is pool) for each in campaigns] for pool in pools]
    )
    is_known = np.zeros(len(key_features.keys), bool)
    for column in columns:
        is_known[column.numbers] |= bool(column.weights.by_key)
    known = np.flatnonzero(is_known)
    table = build_table(columns, key_features, known)
    has_grams = any(len(column.weights.names.grams) for column in columns)

    graph = GraphBuilder(folder, "heads")
    lookup = Lookup(graph, table, mixing, len(campaigns))
    logits = lookup.sums(graph.input("features", np.int64, "impressions", len(table.terms)))
    knowledge = graph.input("knowledge", np.int64, "impressions")
    name_logits = graph.constant(0.0)
    if key_features.source.part:
        vectors = graph.input("vectors", np.float32, "impressions", key_features.vectors.shape[1])
        name_logits = graph.op(
            "MatMul",
            vectors,
            graph.table("vector_weights", np.stack([vector_weights(each.placed) for each in campaigns], axis=1)),
        )
    elif has_grams:
        grams = lookup.sums(graph.input("grams", np.int64, "impressions", "grams"))
        name_logits = graph.op(
            "Mul", grams, graph.along("Unsqueeze", graph.input("gram_scale", np.float32, "impressions"), 1)
        )
    _add_outputs(
        graph, campaigns, graph.op("Add", logits, _with_guesses(graph, campaigns, name_logits, knowledge)), knowledge
    )
    graph.save()

    (folder / "inputs.json").write_bytes(msgspec.json.encode(GraphInputs(table.terms, has_grams)))
    keys = [key_features.keys[number] for number in known.tolist()]
    np.save(
        folder / "domains.npy",
        np.unique(fingerprints(list(filter(None, keys)), key_features.source.encoder.hashing.seed)),
    )
    if key_features.source.part:
        _write_busy_logits(folder, campaigns, columns, key_features)
    rows = range(2 if fields_of(table.terms) else 1)
    percentiles = [(head.percentiles, row) for row in rows for head in heads if head.percentiles]
    np.save(folder / "percentiles.npy", np.stack([each.ranks[row] for each, row in percentiles]))
    np.save(folder / "percentile_grid.npy", np.stack([each.grid[row] for each, row in percentiles], axis=1))


def _write_busy_logits(
    folder: Path, campaigns: Sequence[Exported], columns: Sequence[Column], key_features: KeyFeatures
) -> None:
    """For the compiled scorer: what the embedding adds for each campaign, on the keys that most campaigns met."""
    if len(campaigns) < _MIN_CAMPAIGNS_FOR_BUSY:
        return
    encoder = key_features.source.encoder
    prints = fingerprints(key_features.keys, encoder.hashing.seed)
    met_by = np.bincount(np.concatenate([column.numbers for column in columns]), minlength=len(prints))
    learnt = np.flatnonzero(positions(encoder.learnt, prints) >= 0)
    busy = learnt[np.argsort(-met_by[learnt], kind="stable")[: _MAX_BUSY_LOGITS // len(campaigns)]]
    busy = busy[prints[busy].argsort()]
    weights = np.stack([vector_weights(each.placed) for each in campaigns], axis=1)
    np.save(folder / "busy_keys.npy", prints[busy])
    np.save(folder / "busy_logits.npy", key_features.vectors[busy] @ weights)


def vector_weights(placed: PlacedHead) -> Floats:
    """A campaign's own and shared weights on the embedding together."""
    total = np.zeros(placed.key_features.vectors.shape[1], np.float32)
    if len(own := placed.head.weights.names.dense):
        total += own
    if placed.shared and len(shared := placed.shared.shared.weights.names.dense):
        total += placed.head.shared_factor * shared
    return total


def _with_guesses(graph: GraphBuilder, campaigns: Sequence[Exported], name_logits: str, knowledge: str) -> str:
    """Where a key has only its spelling, the logit becomes min(shift + slope · logit, cap)."""
    guesses = np.array([each.placed.head.guess for each in campaigns]).T

    def by_knowledge(name: str, of_guess: Floats, otherwise: float) -> str:
        rows = np.full((len(Knowledge), len(campaigns)), otherwise, np.float32)
        rows[Knowledge.NAME] = of_guess
        return graph.op("Gather", graph.table(name, rows), knowledge)

    shift, slope, cap = guesses
    scaled = graph.op("Mul", name_logits, by_knowledge("guess_slopes", slope, 1))
    shifted = graph.op("Add", scaled, by_knowledge("guess_shifts", shift, 0))
    return graph.op("Min", shifted, by_knowledge("guess_caps", cap, NO_CAP))


def _add_outputs(graph: GraphBuilder, campaigns: Sequence[Exported], logits: str, knowledge: str) -> None:
    """1 / lift = base rate · (1 + exp(-logit)). ONNX Runtime's Sigmoid is too coarse for very small probabilities."""
    rates = np.array([each.base_rate for each in campaigns])
    intercepts = np.array([each.placed.head.intercept for each in campaigns])
    # A score with nothing behind it is exactly the base rate: its odds count for nothing, and its floor is 1.
    is_flat = np.tile([each.placed.head.is_flat for each in campaigns], (len(Knowledge), 1))
    is_flat[Knowledge.NOTHING] |= [each.kind != "impression" for each in campaigns]
    scales = graph.table("odds_scales", np.where(is_flat, 0, rates * np.exp(-intercepts)).astype(np.float32))
    floors = graph.table("odds_floors", np.where(is_flat, 1, rates).astype(np.float32))
    scaled = graph.op("Mul", graph.op("Exp", graph.op("Neg", logits)), graph.op("Gather", scales, knowledge))
    inverse_lifts = graph.op("Add", scaled, graph.op("Gather", floors, knowledge))
    _, best = graph.ops("TopK", 2, inverse_lifts, graph.input("top", np.int64, 1), largest=0)
    shape = "impressions", len(campaigns)
    graph.output("probabilities", graph.op("Div", graph.constant(rates), inverse_lifts), np.float32, *shape)
    graph.output("inverse_lifts", inverse_lifts, np.float32, *shape)
    graph.output("best", best, np.int64, "impressions", "top")
