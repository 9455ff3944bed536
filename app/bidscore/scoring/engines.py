"""What the two engines that score bids have in common."""

from collections.abc import Sequence
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

from bidscore.answers import Basis, BidAnswer
from bidscore.errors import TooLargeError
from bidscore.features.context import Context
from bidscore.features.request import BidRequest, Imp
from bidscore.scoring.bids import Ranking
from bidscore.scoring.query import MAX_IMPRESSIONS, MOST_SCORES, Query

EngineChoice = Literal["auto", "compiled", "onnxruntime"]
_decode_answer = msgspec.json.Decoder(BidAnswer).decode


class Answer(Struct, gc=False):
    """A bid's answer. It is written as JSON while it is scored, which is much faster than building it first."""

    json: bytes
    basis: Basis
    impressions: int  # how many were scored

    def decoded(self) -> BidAnswer:
        return _decode_answer(self.json)


class Engine(Protocol):
    """Scores come with the bids that the version's rules give."""

    def answer(self, request: BidRequest, query: Query) -> Answer:
        """Score one bid request."""

    def answer_query_string(self, request: BidRequest, text: bytes) -> Answer:
        """The same for a query as text, which an engine may have a quicker way to read."""

    def rank(self, keys: Sequence[str | None], query: Query, contexts: Sequence[Context] = ()) -> list[Ranking]:
        """Score inventory keys, each in its context or else alone."""


def require_few_impressions(impressions: int, scores_each: int) -> None:
    if impressions > MAX_IMPRESSIONS or impressions * scores_each > MOST_SCORES:
        raise TooLargeError(f"imp: per_imp scores at most {MAX_IMPRESSIONS}, and gives {MOST_SCORES:,} scores")


def imp_id(imp: Imp, index: int) -> str:
    return str(index + 1 if imp.id is None else imp.id)
