"""An embedding snapshot as an ONNX graph."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bidscore.features.hashing import fingerprints
from bidscore_training.embeddings.state import Snapshot
from bidscore_training.graphs import GraphBuilder


def write_embedding(folder: Path, snapshot: Snapshot, named_keys: Sequence[str], *, names: bool) -> None:
    """The vectors of `named_keys`, which are the busiest, are also finished here for the compiled scorer."""
    graph = GraphBuilder(folder, "embedding")
    bucket = graph.input("bucket", np.int64, "keys")
    rows = graph.input("rows", np.int64, "keys", snapshot.hashing.hashes)
    importance = graph.op("Gather", graph.table("importance", snapshot.importance, zero_row=True), bucket)
    shared = graph.op("Gather", graph.table("shared_rows", snapshot.rows), rows)
    vectors = graph.op("LpNormalization", _weighted_sum(graph, importance, shared), axis=1, p=2)
    if names:
        grams = graph.input("grams", np.int64, "keys", "grams")
        spelt = graph.op("Gather", graph.table("gram_rows", snapshot.grams, zero_row=True), grams)
        weights = graph.input("gram_weights", np.float32, "keys", "grams")
        vectors = graph.op("Add", vectors, _weighted_sum(graph, weights, spelt))
    graph.output("vectors", vectors, np.float32, "keys", snapshot.rows.shape[1])
    graph.save()
    np.save(folder / "learnt.npy", snapshot.learnt)
    if named_keys:
        prints = fingerprints(named_keys, snapshot.hashing.seed)
        order = prints.argsort()
        np.save(folder / "finished_keys.npy", prints[order])
        np.save(folder / "finished_vectors.npy", snapshot.vectors([named_keys[at] for at in order], names=names))


def _weighted_sum(graph: GraphBuilder, weights: str, rows: str) -> str:
    """A product and not ReduceSum, whose order of adding, and so its last bits, depend on the batch size."""
    return graph.along("Squeeze", graph.op("MatMul", graph.along("Unsqueeze", weights, 1), rows), 1)
