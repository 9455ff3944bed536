"""Scores bids with ONNX Runtime. It is the reference that the compiled scorer is held to, and the way to a GPU."""

import time
from collections.abc import Sequence

import msgspec

from bidscore.answers import BidAnswer, ImpScores, Inventory
from bidscore.features.context import Context
from bidscore.features.inventory import request_inventory
from bidscore.features.request import BidRequest
from bidscore.scoring.bids import BidModel, Ranking
from bidscore.scoring.engines import Answer, imp_id, require_few_impressions
from bidscore.scoring.explaining import Explainer
from bidscore.scoring.prices import Pricing, add_prices
from bidscore.scoring.query import Query, parse_query


class GraphEngine:
    def __init__(self, bids: BidModel, version: str, pricings: dict[str, Pricing], explainer: Explainer) -> None:
        self._bids = bids
        self._version = version
        self._pricings = pricings
        self._explainer = explainer

    def answer(self, request: BidRequest, query: Query) -> Answer:
        if query.explain:
            return self._explainer.answer(self, request, query)
        assert request.imp
        imps = request.imp if query.per_imp else request.imp[:1]
        unknown = [name for name in query.campaigns or () if name not in self._bids.columns]
        known = len(query.campaigns) - len(unknown) if query.campaigns else len(self._bids.names)
        require_few_impressions(len(imps), min(query.limit(), known))
        now = time.time() if query.at is None else query.at
        reader = self._bids.context_reader
        contexts = [reader.from_request(request, imp, now, query) for imp in imps] if query.context else []
        key, source = request_inventory(request)
        rankings = self.rank([key] * len(imps), query, contexts)
        first = rankings[0]
        answer = BidAnswer(
            id=str(request.id),
            model=self._version,
            inventory=Inventory(key, first.matched, first.basis, source),
            scores=first.scores,
            unknown_campaigns=unknown,
            ignored_parameters=list(query.ignored),
        )
        if query.per_imp:
            answer.imps = [ImpScores(imp_id(imp, index), rankings[index].scores) for index, imp in enumerate(imps)]
        return Answer(msgspec.json.encode(answer), first.basis, len(imps))

    def answer_query_string(self, request: BidRequest, text: bytes) -> Answer:
        return self.answer(request, parse_query(text))

    def rank(self, keys: Sequence[str | None], query: Query, contexts: Sequence[Context] = ()) -> list[Ranking]:
        rankings = self._bids.rank(keys, query, contexts)
        if self._pricings:
            for key, ranking in zip(keys, rankings, strict=True):
                add_prices(ranking.scores, key, self._pricings)
        return rankings
