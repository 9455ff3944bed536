"""The paper's plain model with random weights, as the ONNX graphs that mosec serves."""

from pathlib import Path

import numpy as np

from benchmarks.harness import WORK
from benchmarks.paper_model import DIMENSION, random_snapshot
from benchmarks.peers import PLAIN_CAMPAIGNS, PLAIN_TOP
from benchmarks.traffic import NAMED_CAMPAIGNS
from bidscore_training.graphs import GraphBuilder


def plain_model() -> Path:
    """A folder with one graph for the best ten campaigns, and one that works out only those that are named."""
    folder = WORK / "plain"
    if (folder / "named.onnx").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    snapshot, _ = random_snapshot(0)
    weights = np.random.default_rng(0).standard_normal((PLAIN_CAMPAIGNS, DIMENSION), np.float32)
    for name in ("top", "named"):
        graph = GraphBuilder(folder, name)
        importance = graph.op(
            "Gather", graph.table("importance", snapshot.importance), graph.input("bucket", np.int64, "bids")
        )
        rows = graph.op("Gather", graph.table("shared_rows", snapshot.rows), graph.input("rows", np.int64, "bids", 2))
        vectors = graph.along("Squeeze", graph.op("MatMul", graph.along("Unsqueeze", importance, 1), rows), 1)
        if name == "top":
            logits = graph.op("MatMul", vectors, graph.constant(weights.T))
            logits, best = graph.ops("TopK", 2, logits, graph.constant([PLAIN_TOP], np.int64))
        else:
            named = graph.op(
                "Gather", graph.constant(weights), graph.input("columns", np.int64, "bids", NAMED_CAMPAIGNS)
            )
            logits = graph.along("Squeeze", graph.op("MatMul", named, graph.along("Unsqueeze", vectors, 2)), 2)
        graph.output("probabilities", graph.op("Sigmoid", logits), np.float32, "bids", "scores")
        if name == "top":
            graph.output("best", best, np.int64, "bids", PLAIN_TOP)
        graph.save()
    return folder
