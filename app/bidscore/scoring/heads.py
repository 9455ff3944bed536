"""Runs the campaigns' heads. A head is one campaign's logistic model, and one ONNX graph holds all of them."""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from msgspec import Struct

from bidscore.arrays import Array, Float32s, Int64s
from bidscore.features.context import Context
from bidscore.features.hashing import gram_features
from bidscore.features.terms import Term, feature_matrix, fields_of
from bidscore.scoring.runtime import Graph, Provider


class Knowledge(IntEnum):
    """What the model knows of an inventory key. It is the graph's `knowledge` input."""

    VECTOR = 0  # it, or a parent, was learnt from visits
    NAME = 1  # there is only its spelling, and any weight from examples
    NOTHING = 2  # it is blank, or it is new to a model that does not use spelling


class HeadInputs(NamedTuple):
    """What the heads are given. Each list has one item for each impression to score."""

    weight_keys: list[str | None]  # the key whose weights count: empty for blank inventory, None when there is none
    spelt_keys: list[str]  # the key whose spelling counts
    knowledge: list[Knowledge]
    contexts: Sequence[Context]  # empty when the inventory is scored alone
    vectors: Float32s | None  # None when the version has no embedding


class HeadOutputs(NamedTuple):
    """What the heads return. Each array has a row for each impression."""

    inverse_lifts: Float32s  # 1 / lift, with a column for each campaign
    best: Int64s  # the columns of the `top` highest lifts, highest first
    with_context: list[bool]  # whether each ranks among scores with context; empty when no contexts were given


class Heads(Protocol):
    """What the heads of every stored format offer.

    Attributes:
        fields: The fields of a context that some campaign uses.
        unlearnt_value: What an explanation gives a field to take its weight away. None means to leave the field out.
    """

    graph: Graph
    fields: set[str]
    unlearnt_value: str | None

    def run(self, inputs: HeadInputs, top: int) -> HeadOutputs:
        """Score every campaign for each impression, and find the best `top`."""


class GraphInputs(Struct):
    """The content of inputs.json: the term in each column of the graph's `features`, and whether it takes `grams`."""

    terms: list[Term]
    grams: bool


class GraphHeads:
    """The Heads of the current format, whose graph holds every weight."""

    # Leaving a field out would also turn off the switches that depend on it. This value only has no weight.
    unlearnt_value: str | None = "\0"

    def __init__(self, folder: Path, provider: Provider) -> None:
        self.graph = Graph(folder / "heads.onnx", provider, outputs=("inverse_lifts", "best"))
        self._graph_inputs = msgspec.json.decode((folder / "inputs.json").read_bytes(), type=GraphInputs)
        self.fields = fields_of(self._graph_inputs.terms)

    def run(self, inputs: HeadInputs, top: int) -> HeadOutputs:
        feeds: dict[str, Array] = {
            "features": feature_matrix(self._graph_inputs.terms, inputs.weight_keys, inputs.contexts),
            "knowledge": np.array(inputs.knowledge, np.int64),
            "top": np.array([top]),
        }
        if inputs.vectors is not None:
            feeds["vectors"] = inputs.vectors
        if self._graph_inputs.grams:
            feeds["grams"], feeds["gram_scale"] = gram_features(inputs.spelt_keys)
        inverse_lifts, best = self.graph(feeds)
        with_context = [any(name in self.fields for name, _ in context) for context in inputs.contexts]
        return HeadOutputs(inverse_lifts, best, with_context)
