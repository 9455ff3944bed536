"""The parts of a score's logit, for `explain=true` and `bidscore explain`.

The logit is a sum, so the graphs are run with one more input counted in each row, and each part is the step between two
rows. No arithmetic is written again.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from bidscore.answers import Score
from bidscore.arrays import Floats
from bidscore.errors import TooLargeError
from bidscore.features.context import CLOCK, HOUR, Context
from bidscore.features.inventory import request_inventory
from bidscore.features.request import BidRequest
from bidscore.scoring.bids import LOWEST_LIFT, BidModel, LazyBidModel
from bidscore.scoring.engines import Answer, Engine
from bidscore.scoring.heads import HeadInputs, Knowledge
from bidscore.scoring.query import MAX_EXPLAINED, Query

BASE_RATE = "base_rate"
BROWSING = "browsing"
SPELLING = "spelling"
DOMAIN = "domain"
_DIGITS = 5
_MAX_PROBABILITY = 1 - 1e-7


class _Step(NamedTuple):
    """The inputs that count once `part` has been added."""

    part: str
    vector: Floats | None
    weight_key: str | None
    context: Context


class Explainer:
    def __init__(self, graphs: LazyBidModel) -> None:
        self._graphs = graphs

    def answer(self, engine: Engine, request: BidRequest, query: Query) -> Answer:
        """The engine's own answer, with the parts of each score."""
        assert request.imp
        at = time.time() if query.at is None else query.at
        plain = engine.answer(request, replace(query, explain=False, at=at))
        answer = plain.decoded()
        if sum(len(imp.scores) for imp in answer.imps) + len(answer.scores) > MAX_EXPLAINED:
            raise TooLargeError(f"explain: at most {MAX_EXPLAINED:,} scores are explained; lower top")
        bids = self._graphs.model
        key, _ = request_inventory(request)
        scored = [(request.imp[0], answer.scores)]
        scored += [(imp, listed.scores) for imp, listed in zip(request.imp, answer.imps, strict=False)]
        for imp, scores in scored:
            context = bids.context_reader.from_request(request, imp, at, query) if query.context else ()
            add_parts(bids, key, context, scores)
        return replace(plain, json=msgspec.json.encode(answer))


def add_parts(bids: BidModel, key: str | None, context: Context, scores: Sequence[Score]) -> None:
    """Set `parts` on scores that were given for this key and context."""
    _, inputs = bids.head_inputs([key], [context])
    steps = _steps(bids, key, context, inputs)
    rows = HeadInputs(
        weight_keys=[step.weight_key for step in steps],
        spelt_keys=inputs.spelt_keys * len(steps),
        knowledge=inputs.knowledge * len(steps),
        contexts=[step.context for step in steps],
        vectors=None if inputs.vectors is None else np.array([step.vector for step in steps]),
    )
    columns = [bids.columns[score.campaign] for score in scores]
    rates = bids.base_rates[columns]
    lifts = np.maximum(1 / bids.heads.run(rows, 1).inverse_lifts[:, columns].astype(np.float64), LOWEST_LIFT)
    probabilities = np.minimum(np.vstack([rates, lifts * rates]), _MAX_PROBABILITY)
    logits = np.log(probabilities / (1 - probabilities))
    names = [BASE_RATE, *(step.part for step in steps)]
    always = dict.fromkeys((BASE_RATE, BROWSING, SPELLING, DOMAIN), 0.0)
    for score, parts in zip(scores, np.diff(logits, axis=0, prepend=0).round(_DIGITS).T.tolist(), strict=True):
        score.parts = always | {name: part for name, part in zip(names, parts, strict=True) if part}


def _steps(bids: BidModel, key: str | None, context: Context, inputs: HeadInputs) -> list[_Step]:
    (knowledge,) = inputs.knowledge
    (weight_key,) = inputs.weight_keys
    vector = None if inputs.vectors is None else inputs.vectors[0]

    def counting(names: set[str]) -> Context:
        kept = ((name, value if name in names else bids.heads.unlearnt_value) for name, value in context)
        return tuple((name, value) for name, value in kept if value)

    counted: set[str] = set()
    steps = []
    if key and knowledge is Knowledge.VECTOR:
        steps.append(_Step(BROWSING, bids.vectors([key], spelling=False)[0], None, counting(counted)))
    if bids.encoder.names and knowledge is not Knowledge.NOTHING:
        steps.append(_Step(SPELLING, vector, None, counting(counted)))
    steps.append(_Step(DOMAIN, vector, weight_key, counting(counted)))
    for part in dict.fromkeys(HOUR if name in CLOCK else name for name, _ in context):
        counted.update(CLOCK if part == HOUR else [part])
        steps.append(_Step(part, vector, weight_key, counting(counted)))
    return steps
