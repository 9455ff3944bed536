"""One loaded version: verified, warmed up and ready to answer."""

import math
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import msgspec

from bidscore.answers import BidAnswer, Campaigns, ModelInfo, Sites
from bidscore.errors import BidscoreError, NotReadyError, StoreError, UnknownSiteError
from bidscore.features.request import BidRequest, parse_request
from bidscore.features.session import SessionRequest
from bidscore.scoring.bids import BidModel, LazyBidModel
from bidscore.scoring.compiled.tables import MAX_COLUMNS, Tables, load_tables
from bidscore.scoring.engines import Engine, EngineChoice
from bidscore.scoring.explaining import Explainer
from bidscore.scoring.graph_engine import GraphEngine
from bidscore.scoring.prices import pricings
from bidscore.scoring.query import Query
from bidscore.scoring.runtime import CPU, Provider
from bidscore.scoring.sessions import SiteModel
from bidscore.slicing import finish
from bidscore.store.manifest import Campaign, Manifest
from bidscore.store.versions import Store

try:
    from bidscore.scoring.compiled.engine import CompiledEngine
except ImportError:
    HAS_COMPILED_SCORER = False
else:
    HAS_COMPILED_SCORER = True
_NOT_BUILT = "the compiled scorer was not built: install a C compiler, then install bidscore again"
_MAX_PROBED_CAMPAIGNS = 5


class Model:
    """`engine` names what scores the bids, and `engine_note` says why that is not the compiled scorer."""

    def __init__(
        self,
        store: Store,
        manifest: Manifest,
        provider: Provider = "cpu",
        earlier: "Model | None" = None,
        engine: EngineChoice = "auto",
    ) -> None:
        """Whatever is unchanged since `earlier` is shared with it, and is not read again."""
        verified = earlier.manifest.parts() if earlier else []
        for part in manifest.parts():
            if part not in verified:
                store.verify(part)
        self._store = store
        self.manifest: Manifest = manifest
        self.version = manifest.version
        self.columns = {each.summary.name: column for column, each in enumerate(manifest.campaigns())}
        self.pricings = pricings(manifest)
        self._sites: dict[str, SiteModel] = {}
        for name, site in manifest.sites.items():
            unchanged = earlier and earlier.manifest.sites.get(name) == site
            self._sites[name] = earlier.site(name) if earlier and unchanged else SiteModel(store, site, provider)
        self.provider = next((site.graph.provider for site in self._sites.values()), CPU if manifest.bids else None)

        self.engine_note = _why_not_compiled(engine, provider, len(self.columns))
        if engine == "compiled" and self.engine_note:
            raise BidscoreError(f"--engine compiled: {self.engine_note}")
        self.engine = "onnxruntime" if self.engine_note else "compiled"
        self.graphs: LazyBidModel | None = LazyBidModel(store, manifest.bids, provider) if manifest.bids else None
        self._tables: Tables | None = None
        if earlier and earlier.manifest.bids == manifest.bids:
            self.graphs = earlier.graphs
            self._tables = earlier._tables
        if manifest.bids:
            self.scorer = self._start_engine()
        self._check_probes(earlier)

    @classmethod
    def open(
        cls, store: Store, version: str | None = None, provider: Provider = "cpu", engine: EngineChoice = "auto"
    ) -> "Model":
        return cls(store, store.manifest(version), provider, engine=engine)

    @cached_property
    def scorer(self) -> Engine:
        """What scores bids. A version with campaigns has set it, so this is reached only in one without."""
        raise _no_campaigns()

    @property
    def bids(self) -> BidModel:
        """The campaigns' graphs in ONNX Runtime, which are loaded when they are first needed."""
        if self.graphs is None:
            raise _no_campaigns()
        return self.graphs.model

    def site(self, name: str) -> SiteModel:
        if name not in self._sites:
            raise UnknownSiteError("site: this model version has none of that name")
        return self._sites[name]

    def campaign(self, name: str) -> Campaign:
        """One campaign, for a command that names it."""
        if self.manifest.bids is None:
            raise _no_campaigns()
        if name not in self.columns:
            near = "".join(f"; is it {each!r}?" for each in get_close_matches(name, self.columns, 1))
            raise BidscoreError(f"version {self.version} has no campaign {name!r}{near}")
        return self.manifest.campaigns()[self.columns[name]]

    def campaigns(self) -> Campaigns:
        return Campaigns(self.version, [each.summary for each in self.manifest.campaigns()])

    def sites(self) -> Sites:
        return Sites(self.version, [site.summary for _, site in sorted(self.manifest.sites.items())])

    def info(self) -> ModelInfo:
        return ModelInfo(self.version, self.manifest.format_version, self.provider, self.engine, self.engine_note)

    def score(self, request: BidRequest, query: Query) -> BidAnswer:
        """Score one bid."""
        return self.scorer.answer(request, query).decoded()

    def width(self, query: Query) -> int:
        """The most scores that the query can give for one impression."""
        return min(query.limit(), len(query.campaigns or self.columns), len(self.columns))

    def probe_bid(self, request: dict[str, Any]) -> dict[str, Any]:
        """The part of an answer that does not depend on the version's name or on the order of near ties."""
        query = Query(campaigns=tuple(self.columns)[:_MAX_PROBED_CAMPAIGNS], at=0)
        answer = self.score(parse_request(msgspec.json.encode(request)), query)
        scores = {f"probability of {score.campaign}": score.probability for score in answer.scores}
        return {"basis": answer.inventory.basis, **scores}

    def probe_session(self, site: str, request: dict[str, Any]) -> dict[str, Any]:
        found = finish(self.site(site).predict(msgspec.convert(request, SessionRequest), self.version))
        return {"known": found.page.known, "form fill": found.form_fill.probability, "exit": found.exit_probability}

    def _start_engine(self) -> Engine:
        assert self.manifest.bids and self.graphs
        explainer = Explainer(self.graphs)
        if self.engine_note:
            self.provider = self.bids.provider
            return GraphEngine(self.bids, self.version, self.pricings, explainer)
        try:
            self._tables = self._tables or load_tables(self._store, self.manifest.bids)
            return CompiledEngine(self._tables, self.manifest, self.pricings, explainer)
        except ValueError as fault:
            raise StoreError(f"the tables of version {self.version} do not fit together: {fault}") from None

    def _check_probes(self, earlier: "Model | None") -> None:
        """The answers were recorded with ONNX Runtime, so this also holds the compiled scorer to it."""
        for name, site in self.manifest.sites.items():
            for probe in [] if earlier and earlier._sites.get(name) is self._sites[name] else site.probes:
                self._expect(self.probe_session(name, probe.request), probe.answer)
        for probe in self.manifest.bids.probes if self.manifest.bids else []:
            self._expect(self.probe_bid(probe.request), probe.answer)

    def _expect(self, found: dict[str, Any], expected: dict[str, Any]) -> None:
        for name, value in expected.items():
            other = found.get(name)
            numbers = isinstance(value, float) and isinstance(other, float)
            if not (math.isclose(other or 0, value, rel_tol=1e-2, abs_tol=1e-9) if numbers else other == value):
                raise StoreError(f"version {self.version} fails its own check: {name} is {other}, not {value}")


def _no_campaigns() -> NotReadyError:
    return NotReadyError("this model version has no campaigns: run `bidscore train campaigns`")


def _why_not_compiled(engine: EngineChoice, provider: Provider, campaigns: int) -> str | None:
    if engine == "onnxruntime":
        return "--engine onnxruntime was given"
    if engine == "auto" and provider == "cuda":
        return "--provider cuda was given"
    if not HAS_COMPILED_SCORER:
        return _NOT_BUILT
    # Each campaign can bring one column of shared weights.
    return f"it takes at most {MAX_COLUMNS // 2:,} campaigns" if campaigns > MAX_COLUMNS // 2 else None
