"""One loaded version: verified, warmed up and ready to answer."""

import math
import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from bidscore.answers import BidAnswer, Campaigns, ImpScores, Inventory, ModelInfo, Sites
from bidscore.errors import NotReadyError, StoreError, TooLargeError, UnknownSiteError
from bidscore.features.context import Context
from bidscore.features.inventory import request_inventory
from bidscore.features.request import BidRequest, parse_request
from bidscore.features.session import SessionRequest
from bidscore.scoring.bids import BidModel, Ranking
from bidscore.scoring.prices import add_prices, pricings
from bidscore.scoring.query import MAX_IMPRESSIONS, MOST_SCORES, Query
from bidscore.scoring.runtime import Provider
from bidscore.scoring.sessions import SiteModel
from bidscore.slicing import finish
from bidscore.store.manifest import Manifest
from bidscore.store.versions import Store

Engine = Literal["auto", "compiled", "onnxruntime"]


class ImpFeatures(NamedTuple):
    """One impression to score. Its id is read only when the answer names it."""

    id: str
    context: Context


class RequestFeatures(NamedTuple):
    """All that is taken from a request. `source` is the field that the inventory key came from."""

    key: str | None
    source: str | None
    imps: tuple[ImpFeatures, ...]


_INVENTORY_ALONE = (ImpFeatures("", ()),)


class Model:
    def __init__(
        self,
        store: Store,
        manifest: Manifest,
        provider: Provider = "cpu",
        earlier: "Model | None" = None,
        engine: Engine = "auto",
    ) -> None:
        """Whatever is unchanged since `earlier` is shared with it."""
        for part in manifest.parts():
            store.verify(part)
        self.manifest = manifest
        self.version = manifest.version
        self.engine = "onnxruntime"
        self.engine_note: str | None = None  # why the compiled scorer is not in use
        self._bids: BidModel | None = None
        if earlier and earlier.manifest.bids == manifest.bids:
            self._bids = earlier._bids
        elif manifest.bids:
            self._bids = BidModel(store, manifest.bids, provider)
        self._sites: dict[str, SiteModel] = {}
        for name, site in manifest.sites.items():
            unchanged = earlier and earlier.manifest.sites.get(name) == site
            self._sites[name] = earlier.site(name) if earlier and unchanged else SiteModel(store, site, provider)
        providers = [site.graph.provider for site in self._sites.values()]
        self.provider = self._bids.provider if self._bids else next(iter(providers), None)
        self.pricings = pricings(manifest)
        self._check_probes()

    @classmethod
    def open(cls, store: Store, version: str | None = None, provider: Provider = "cpu") -> "Model":
        return cls(store, store.manifest(version), provider)

    @property
    def bids(self) -> BidModel:
        if self._bids is None:
            raise NotReadyError("this model version has no campaigns: run `bidscore train campaigns`")
        return self._bids

    def site(self, name: str) -> SiteModel:
        if name not in self._sites:
            raise UnknownSiteError("site: this model version has none of that name")
        return self._sites[name]

    def campaigns(self) -> Campaigns:
        return Campaigns(self.version, [each.summary for each in self.manifest.campaigns()])

    def sites(self) -> Sites:
        return Sites(self.version, [site.summary for _, site in sorted(self.manifest.sites.items())])

    def info(self) -> ModelInfo:
        return ModelInfo(self.version, self.manifest.format_version, self.provider)

    def score(self, request: BidRequest, query: Query) -> BidAnswer:
        """Score one bid at once."""
        (answer,) = self.answer([self.features(request, query)], query)
        answer.id = str(request.id)
        return answer

    def imps(self, request: BidRequest, query: Query) -> tuple[ImpFeatures, ...]:
        """The impressions that the query asks about: the first, or with per_imp all of them."""
        reader = self.bids.context_reader
        uses_context = query.context and reader.names
        if not (uses_context or query.per_imp):
            return _INVENTORY_ALONE
        assert request.imp
        now = time.time() if query.at is None else query.at
        if not query.per_imp:
            return (ImpFeatures("", reader.from_request(request, request.imp[0], now, query)),)
        if len(request.imp) > MAX_IMPRESSIONS or len(request.imp) * self.width(query) > MOST_SCORES:
            raise TooLargeError(f"imp: per_imp scores at most {MAX_IMPRESSIONS}, and gives {MOST_SCORES:,} scores")
        return tuple(
            ImpFeatures(
                str(number if imp.id is None else imp.id),
                reader.from_request(request, imp, now, query) if uses_context else (),
            )
            for number, imp in enumerate(request.imp, 1)
        )

    def features(self, request: BidRequest, query: Query) -> RequestFeatures:
        return RequestFeatures(*request_inventory(request), self.imps(request, query))

    def width(self, query: Query) -> int:
        """The most scores that the query can give for one impression."""
        return min(query.limit(), len(query.campaigns or self.bids.names), len(self.bids.names))

    def rank(self, keys: Sequence[str | None], query: Query, contexts: Sequence[Context] = ()) -> list[Ranking]:
        """Each key's scores, with the bids that the rules give."""
        rankings = self.bids.rank(keys, query, contexts)
        if self.pricings:
            for key, ranking in zip(keys, rankings, strict=True):
                add_prices(ranking.scores, key, self.pricings)
        return rankings

    def answer(self, requests: Sequence[RequestFeatures], query: Query) -> list[BidAnswer]:
        """Answers with empty ids, which the caller fills in."""
        unknown = [name for name in query.campaigns or () if name not in self.bids.columns]
        keys = [request.key for request in requests for _ in request.imps]
        contexts = [imp.context for request in requests for imp in request.imps]
        rankings = iter(self.rank(keys, query, contexts))
        answers = []
        for request in requests:
            own = [next(rankings) for _ in request.imps]
            inventory = Inventory(request.key, own[0].matched, own[0].basis, request.source)
            answer = BidAnswer("", self.version, inventory, own[0].scores, unknown)
            if query.per_imp:
                answer.imps = [ImpScores(imp.id, each.scores) for imp, each in zip(request.imps, own, strict=True)]
            answers.append(answer)
        return answers

    def probe_bid(self, request: dict[str, Any]) -> dict[str, Any]:
        """The part of an answer that does not depend on the version's name or on the order of near ties."""
        query = Query(campaigns=tuple(self.bids.names[:5]), at=0)
        (answer,) = self.answer([self.features(parse_request(msgspec.json.encode(request)), query)], query)
        scores = {f"probability of {score.campaign}": score.probability for score in answer.scores}
        return {"basis": answer.inventory.basis, **scores}

    def probe_session(self, site: str, request: dict[str, Any]) -> dict[str, Any]:
        found = finish(self.site(site).predict(msgspec.convert(request, SessionRequest), self.version))
        return {"known": found.page.known, "form fill": found.form_fill.probability, "exit": found.exit_probability}

    def _check_probes(self) -> None:
        for name, site in self.manifest.sites.items():
            for probe in site.probes:
                self._expect(self.probe_session(name, probe.request), probe.answer)
        for probe in self.manifest.bids.probes if self.manifest.bids else []:
            self._expect(self.probe_bid(probe.request), probe.answer)

    def _expect(self, found: dict[str, Any], expected: dict[str, Any]) -> None:
        for name, value in expected.items():
            other = found.get(name)
            numbers = isinstance(value, float) and isinstance(other, float)
            if not (math.isclose(other or 0, value, rel_tol=1e-2, abs_tol=1e-9) if numbers else other == value):
                raise StoreError(f"version {self.version} fails its own check: {name} is {other}, not {value}")
