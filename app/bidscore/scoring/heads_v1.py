"""Heads of format 1, whose graph holds only the weights on the embedding. The others are added here."""

import string
from itertools import product
from pathlib import Path

import numpy as np

from bidscore.arrays import Floats, map_array
from bidscore.features.context import HOUR, LOCAL_HOUR, Context
from bidscore.features.encoding import positions
from bidscore.features.hashing import fingerprints
from bidscore.scoring.heads import HeadInputs, HeadOutputs, Knowledge
from bidscore.scoring.runtime import Graph, Provider

# A campaign's context weights are one array. Each field has a range of it, whose first place stands for no value.
HOURS = 169
UTC_START = 0
UTC_BESIDE_LOCAL_START = HOURS  # used in place of the first range when the local hour is known
LOCAL_START = 2 * HOURS
DEVICE_START = 3 * HOURS
COUNTRY_START = DEVICE_START + 16

_STARTS = {HOUR: UTC_START, LOCAL_HOUR: LOCAL_START, "device_type": DEVICE_START, "country": COUNTRY_START}
_HOURS = [str(hour) for hour in range(1, HOURS)]
# The values that each field's places from 1 up stand for.
VALUES = {
    "country": ["".join(letters) for letters in product(string.ascii_uppercase, repeat=2)],
    "device_type": [str(code) for code in range(1, 16)],
    HOUR: _HOURS,
    LOCAL_HOUR: _HOURS,
}


def weights_of(context: Floats, name: str) -> Floats:
    """The part of the context weights that runs beside a field's VALUES."""
    return context[_STARTS[name] + 1 :][: len(VALUES[name])]


def utc_beside_local(context: Floats) -> Floats:
    return context[UTC_BESIDE_LOCAL_START + 1 :][: len(_HOURS)]


def odds_scales(folder: Path, rates: Floats) -> Floats:
    """Each campaign's base rate over the odds of its intercept, which format 1 keeps only inside the graph.

    The graph multiplies it by exp(-logit) and adds the base rate, so a very low logit shows it in full precision.
    """
    dimension = (folder / "negated.bin").stat().st_size // rates.nbytes
    logit = np.float32(-30)
    feeds = {
        "vectors": np.zeros((1, dimension), np.float32),
        "offsets": np.full((1, len(rates)), logit),
        "top": np.array([1]),
    }
    return (Graph(folder / "heads.onnx", "cpu")(feeds)[0][0] - rates) * np.exp(logit)


def country_number(code: str) -> int:
    return (ord(code[0]) - ord("A")) * 26 + ord(code[1]) - ord("A") + 1


class HeadsV1:
    unlearnt_value: str | None = None

    def __init__(self, folder: Path, provider: Provider, campaigns: int, seed: int) -> None:
        self.graph = Graph(folder / "heads.onnx", provider)
        self._campaigns = campaigns
        self._seed = seed
        self._domains = map_array(folder / "domains.npy")
        self._starts = map_array(folder / "starts.npy").data
        self._columns = map_array(folder / "columns.npy")
        self._weights = map_array(folder / "weights.npy")
        # Only the places that some campaign uses have a row. The others share the first, which is zero.
        self._context_rows: list[int] = map_array(folder / "context_rows.npy").tolist()
        self._context_weights = map_array(folder / "context_weights.npy")
        self.fields = {HOUR, LOCAL_HOUR, "country", "device_type"} if len(self._context_weights) > 1 else set()

    def run(self, inputs: HeadInputs, top: int) -> HeadOutputs:
        offsets = np.zeros((len(inputs.weight_keys), self._campaigns), np.float32)
        prints = fingerprints([key or "" for key in inputs.weight_keys], self._seed)
        for index, row in enumerate(positions(self._domains, prints).tolist()):
            if row >= 0:
                self._read_weights(row, offsets[index])
        rows = [self._rows_of(context) for context in inputs.contexts]
        if rows:
            offsets += self._context_weights[np.array(rows)].sum(axis=1)
        assert inputs.vectors is not None
        inverse_lifts, best = self.graph({"vectors": inputs.vectors, "offsets": offsets, "top": np.array([top])})
        if unknown := [index for index, known in enumerate(inputs.knowledge) if known is Knowledge.NOTHING]:
            inverse_lifts[unknown] = 1
            best[unknown] = np.arange(top)
        return HeadOutputs(inverse_lifts, best, list(map(any, rows)))

    def _read_weights(self, row: int, offsets: Floats) -> None:
        start, stop = self._starts[row], self._starts[row + 1]
        if stop - start == self._campaigns:
            offsets[:] = self._weights[start:stop]
        else:
            offsets.put(self._columns[start:stop], self._weights[start:stop])

    def _rows_of(self, context: Context) -> list[int]:
        values = dict(context)
        places = (
            int(values.get(HOUR, 0)) + (UTC_BESIDE_LOCAL_START if LOCAL_HOUR in values else UTC_START),
            int(values.get(LOCAL_HOUR, 0)) + LOCAL_START,
            int(values.get("device_type", 0)) + DEVICE_START,
            (country_number(values["country"]) if "country" in values else 0) + COUNTRY_START,
        )
        return [self._context_rows[place] for place in places]
