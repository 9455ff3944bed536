"""Writes an embedding snapshot as the files that a published version serves from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bidscore.features.hashing import fingerprints
from bidscore_training.embeddings.state import Snapshot
from bidscore_training.graphs import GraphBuilder


def write_embedding(folder: Path, snapshot: Snapshot, named_keys: Sequence[str], *, names: bool) -> None:
    """Write the embedding's ONNX graph, its tables, and the fingerprints of the learnt keys.

    Args:
        folder: Where the files go.
        snapshot: The embedding.
        named_keys: The busiest keys. Their vectors are computed now, so that the compiled scorer can look them up.
        names: Whether a key's vector includes the n-grams of its name.
    """
    _write_graph(folder, snapshot, names=names)
    np.save(folder / "learnt.npy", snapshot.learnt)
    if named_keys:
        named_fingerprints = fingerprints(named_keys, snapshot.hashing.seed)
        order = named_fingerprints.argsort()
        sorted_keys = [named_keys[index] for index in order]
        np.save(folder / "finished_keys.npy", named_fingerprints[order])
        np.save(folder / "finished_vectors.npy", snapshot.vectors(sorted_keys, names=names))


def _write_graph(folder: Path, snapshot: Snapshot, *, names: bool) -> None:
    """Write the graph that computes `Snapshot.vectors` from the inputs that an Encoder gives."""
    graph = GraphBuilder(folder, "embedding")
    bucket = graph.input("bucket", np.int64, "keys")
    rows = graph.input("rows", np.int64, "keys", snapshot.hashing.hashes)
    importance = graph.op("Gather", graph.table("importance", snapshot.importance, zero_row=True), bucket)
    row_vectors = graph.op("Gather", graph.table("shared_rows", snapshot.rows), rows)
    vectors = graph.op("LpNormalization", _weighted_sum(graph, importance, row_vectors), axis=1, p=2)
    if names:
        grams = graph.input("grams", np.int64, "keys", "grams")
        gram_vectors = graph.op("Gather", graph.table("gram_rows", snapshot.grams, zero_row=True), grams)
        gram_weights = graph.input("gram_weights", np.float32, "keys", "grams")
        vectors = graph.op("Add", vectors, _weighted_sum(graph, gram_weights, gram_vectors))
    graph.output("vectors", vectors, np.float32, "keys", snapshot.dimension)
    graph.save()


def _weighted_sum(graph: GraphBuilder, weights: str, vectors: str) -> str:
    """Add up each key's `vectors` [key, n, column], each times its one of `weights` [key, n].

    This uses MatMul, because ReduceSum's order of adding, and so its last bits, depend on the batch size.
    """
    products = graph.op("MatMul", graph.along("Unsqueeze", weights, 1), vectors)
    return graph.along("Squeeze", products, 1)
