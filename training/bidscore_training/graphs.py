"""Builds ONNX graphs whose large tables are external data, which ONNX Runtime maps and workers share."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bidscore.arrays import Array
from bidscore.errors import BidscoreError

OPSET = 18
_IR_VERSION = 9


class GraphBuilder:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._tensors: list[onnx.TensorProto] = []

    def input(self, name: str, dtype: type, *shape: str | int) -> str:
        self._inputs.append(_describe(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: type, *shape: str | int) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_describe(name, dtype, shape))

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        self._tensors.append(numpy_helper.from_array(np.asarray(value, dtype), f"constant{len(self._tensors)}"))
        return self._tensors[-1].name

    def table(self, name: str, values: Array, *, zero_row: bool = False) -> str:
        """A table in a file of its own. `zero_row` appends one, for padding to point at."""
        with (self._folder / f"{name}.bin").open("wb") as file:
            file.write(np.ascontiguousarray(values).data)
            if zero_row:
                file.write(bytes(values.itemsize * values.shape[1]))
        data_type = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = TensorProto(name=name, data_type=data_type, dims=(len(values) + zero_row, *values.shape[1:]))
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=f"{name}.bin")
        self._tensors.append(tensor)
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, results: int, *inputs: str, **attributes: Any) -> list[str]:
        names = [f"{kind}{len(self._nodes)}_{number}" for number in range(results)]
        self._nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    def along(self, kind: str, value: str, axis: int, **attributes: Any) -> str:
        """An operator that takes its axes as an input."""
        return self.op(kind, value, self.constant([axis], np.int64), **attributes)

    def save(self) -> None:
        graph = helper.make_graph(self._nodes, self._name, self._inputs, self._outputs, self._tensors)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=_IR_VERSION)
        (self._folder / f"{self._name}.onnx").write_bytes(model.SerializeToString())


def require_match(what: str, exported: Array, trained: Array) -> None:
    if exported.shape != trained.shape or not np.allclose(exported, trained, rtol=2e-3, atol=1e-6):
        raise BidscoreError(f"ONNX Runtime and the trainer disagree on {what}, so nothing was published")


def _describe(name: str, dtype: type, shape: tuple[str | int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
