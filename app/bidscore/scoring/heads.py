"""The campaigns' heads: one ONNX graph that takes hashed inputs and holds every weight."""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from msgspec import Struct

from bidscore.arrays import Floats, Ints
from bidscore.features.context import Context
from bidscore.features.hashing import gram_features
from bidscore.features.terms import Term, feature_matrix, fields_of
from bidscore.scoring.runtime import Graph, Provider


class Knowledge(IntEnum):
    """How much is known of an inventory key. It is the graph's `knowledge` input."""

    VECTOR = 0  # it, or a parent, was learnt from visits
    NAME = 1  # there is only its spelling, and any weight from examples
    NOTHING = 2


class HeadInputs(NamedTuple):
    """Each list has one item for each impression to score."""

    weight_keys: list[str | None]  # the key whose weights count: empty for blank inventory, None when there is none
    spelt_keys: list[str]
    knowledge: list[Knowledge]
    contexts: Sequence[Context]  # empty when the inventory is scored alone
    vectors: Floats | None


class HeadOutputs(NamedTuple):
    inverse_lifts: Floats  # a row for each impression and a column for each campaign
    best: Ints  # each impression's best columns, in order
    with_context: list[bool]  # whether each impression's percentiles are those of scores with context


class Heads(Protocol):
    """What every format of heads offers. `unlearnt_value` is a field's value that has no weight, if one is needed."""

    graph: Graph
    fields: set[str]
    unlearnt_value: str | None

    def run(self, inputs: HeadInputs, top: int) -> HeadOutputs: ...


class GraphInputs(Struct):
    """The content of inputs.json: what the graph must be given."""

    terms: list[Term]
    grams: bool


class GraphHeads:
    unlearnt_value: str | None = "\0"  # unlike no value, it turns on the switches that the field is a source of

    def __init__(self, folder: Path, provider: Provider) -> None:
        self.graph = Graph(folder / "heads.onnx", provider, outputs=("inverse_lifts", "best"))
        self._wanted = msgspec.json.decode((folder / "inputs.json").read_bytes(), type=GraphInputs)
        self.fields = fields_of(self._wanted.terms)

    def run(self, inputs: HeadInputs, top: int) -> HeadOutputs:
        feeds = {
            "features": feature_matrix(self._wanted.terms, inputs.weight_keys, inputs.contexts),
            "knowledge": np.array(inputs.knowledge, np.int64),
            "top": np.array([top]),
        }
        if inputs.vectors is not None:
            feeds["vectors"] = inputs.vectors
        if self._wanted.grams:
            feeds["grams"], feeds["gram_scale"] = gram_features(inputs.spelt_keys)
        inverse_lifts, best = self.graph(feeds)
        with_context = [any(name in self.fields for name, _ in context) for context in inputs.contexts]
        return HeadOutputs(inverse_lifts, best, with_context)
