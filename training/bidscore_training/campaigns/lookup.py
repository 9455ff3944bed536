"""Looking features up in the table of weights, and adding their rows, in ONNX operators."""

import numpy as np
from onnx import TensorProto

from bidscore.arrays import Floats
from bidscore_training.campaigns.tables import WeightTable
from bidscore_training.graphs import GraphBuilder

_FEATURE_RANGE = 2**63


class Lookup:
    """`mixing` has a row for each shared column of the table, and says how much of it each campaign gets."""

    def __init__(self, graph: GraphBuilder, table: WeightTable, mixing: Floats, campaigns: int) -> None:
        self._graph = graph
        self._campaigns = campaigns
        self._width = campaigns + len(mixing)
        self._mixing = graph.table("mixing", mixing.astype(np.float32)) if len(mixing) else None
        # Features are evenly spread hashes, so one's size says nearly where it is: in a short window from there.
        buckets = max(len(table.features), 2)
        self._bucket_size = _FEATURE_RANGE // buckets + 1
        directory = (table.features // self._bucket_size).searchsorted(np.arange(buckets + 1))
        self._window = max(int(np.diff(directory).max()), 1)
        self._directory = graph.table("directory", directory[:-1].astype(np.int32))
        self._features = graph.table("features_sorted", np.append(table.features, np.full(self._window, -1)))
        self._starts = graph.table("starts", table.starts.astype(np.int32))
        self._columns = graph.table("columns", table.columns)
        self._weights = graph.table("weights", table.weights)
        self._has_dense = len(table.dense) > 1
        if self._has_dense:
            self._dense_row = graph.table("dense_row", table.dense_row)
            self._dense = graph.table("dense", table.dense)

    def sums(self, features: str) -> str:
        """For each row of features, each campaign's sum of their weights. An unknown feature adds nothing."""
        op = self._graph.op
        impression, row = self._find(features)
        shape = op("Concat", op("Shape", features, end=1), self._whole([self._width]), axis=0)
        sums = op("ConstantOfShape", shape)
        if self._has_dense:
            sums = self._add_dense(sums, impression, row)
        sums = op("Reshape", self._add_listed(op("Reshape", sums, self._whole([-1])), impression, row), shape)
        if self._mixing is None:
            return sums
        own, shared = self._graph.ops(
            "Split", 2, sums, self._whole([self._campaigns, self._width - self._campaigns]), axis=1
        )
        return op("Add", own, op("MatMul", shared, self._mixing))

    def _find(self, features: str) -> tuple[str, str]:
        """For each feature that the table has: which impression it belongs to, and its row."""
        op = self._graph.op
        start = self._gather_whole(self._directory, op("Div", features, self._whole(self._bucket_size)))
        window = op("Add", self._graph.along("Unsqueeze", start, 2), self._whole(np.arange(self._window)))
        matches = op("Equal", op("Gather", self._features, window), self._graph.along("Unsqueeze", features, 2))
        places = op("NonZero", matches)
        return op("Gather", places, self._whole(0)), op("GatherND", window, op("Transpose", places))

    def _add_dense(self, sums: str, impression: str, row: str) -> str:
        op = self._graph.op
        dense_row = self._gather_whole(self._dense_row, row)
        is_dense = op("Greater", dense_row, self._whole(0))
        targets = self._graph.along("Unsqueeze", op("Compress", impression, is_dense), 1)
        return op(
            "ScatterND", sums, targets, op("Gather", self._dense, op("Compress", dense_row, is_dense)), reduction="add"
        )

    def _add_listed(self, flat_sums: str, impression: str, row: str) -> str:
        """Rows list different numbers of weights, so all of them are laid end to end."""
        op = self._graph.op
        zero, one = self._whole(0), self._whole(1)
        stop = self._gather_whole(self._starts, op("Add", row, one))
        length = op("Sub", stop, self._gather_whole(self._starts, row))
        end = op("CumSum", length, zero)
        total = op("ReduceSum", length, keepdims=0)
        position = op("Range", zero, total, one)
        # Counting the rows that have ended by each position says which row it belongs to.
        no_ends = op("Expand", zero, self._graph.along("Unsqueeze", op("Add", total, one), 0))
        ends = op("ScatterElements", no_ends, end, op("Expand", one, op("Shape", end)), reduction="add")
        owner = op("Slice", op("CumSum", ends, zero), self._whole([0]), self._whole([-1]))
        entry = op("Add", position, op("GatherElements", op("Sub", stop, end), owner))
        row_start = op("GatherElements", op("Mul", impression, self._whole(self._width)), owner)
        target = op("Add", row_start, self._gather_whole(self._columns, entry))
        return op("ScatterElements", flat_sums, target, op("GatherElements", self._weights, entry), reduction="add")

    def _gather_whole(self, table: str, indexes: str) -> str:
        """Whole numbers from a table of any width, as 64 bits."""
        return self._graph.op("Cast", self._graph.op("Gather", table, indexes), to=TensorProto.INT64)

    def _whole(self, value: object) -> str:
        return self._graph.constant(value, np.int64)
