"""Form fill, dwell and next page for a site's sessions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bidscore.answers import FormFill, NextPage, Page, Prediction, Step
from bidscore.arrays import Array, Floats
from bidscore.features.encoding import positions
from bidscore.features.hashing import fingerprints
from bidscore.features.history import RECENT_PAGES, History
from bidscore.features.pages import page_key
from bidscore.features.session import Event, SessionRequest
from bidscore.features.sitemap import ELSEWHERE, EXIT, FIRST_LINK, SiteMap
from bidscore.scoring.runtime import Graph, Provider
from bidscore.slicing import Sliced
from bidscore.store.manifest import Site
from bidscore.store.versions import Store

_VIEWS_PER_SLICE = 24
_IMPOSSIBLE = 1e-12


class Outlook(NamedTuple):
    """The model's view of one page view. `outcomes` runs beside the page's outcomes in the site map."""

    page: int
    form_fill: float
    dwell_seconds: float | None
    outcomes: Floats


class SiteModel:
    def __init__(self, store: Store, site: Site, provider: Provider) -> None:
        self.site = site
        self.map = SiteMap.open(store.folder(site.part))
        self.graph = Graph(store.folder(site.part) / "session.onnx", provider)

    def predict(self, request: SessionRequest, version: str) -> Sliced[Prediction]:
        walk = Walk(self)
        for start in range(0, len(request.events), _VIEWS_PER_SLICE):
            if start:
                yield
            now = walk.advance(request.events[start : start + _VIEWS_PER_SLICE])
        page = Page(page_key(request.events[-1].page, self.site.key_rules), now.page != self.map.unknown)
        next_pages = self.next_pages(now, request.top)
        forecast, ahead, likeliest, reach = list[Step](), now, next_pages, 1.0
        while likeliest and len(forecast) < request.horizon:
            yield
            # The path assumes the median dwell and no conversion at each view that it passes.
            walk.last = Event("", ahead.dwell_seconds)
            key, reach = likeliest[0].page, reach * likeliest[0].probability
            ahead = walk.advance([Event(key)], normalised=True)
            forecast.append(Step(len(forecast) + 1, key, _short(reach), ahead.form_fill, ahead.dwell_seconds))
            likeliest = self.next_pages(ahead, 1)
        form_fill = FormFill(now.form_fill, now.form_fill >= self.site.threshold)
        leaving, name = _short(now.outcomes[EXIT]), self.site.summary.name
        return Prediction(version, name, page, form_fill, now.dwell_seconds, leaving, next_pages, forecast)

    def next_pages(self, outlook: Outlook, top: int) -> list[NextPage]:
        """The chance of a move that no link covers is shared among the other pages, by their popularity."""
        site = self.map
        pages, chances = site.outcomes[site.span(outlook.page)][FIRST_LINK:], outlook.outcomes[FIRST_LINK:]
        best = (-chances).argsort(kind="stable")[:top]
        found = list(zip(chances[best].tolist(), pages[best].tolist(), strict=True))
        if outlook.outcomes[ELSEWHERE] > _IMPOSSIBLE:
            each = float(outlook.outcomes[ELSEWHERE]) / (1 - float(site.popularity[pages].sum()))
            if len(found) < top or each * site.popularity[site.popular[0]] > found[-1][0]:
                others = site.popular[: top + len(pages)]
                others = others[positions(pages, others) < 0][:top]
                found += zip((each * site.popularity[others]).tolist(), others.tolist(), strict=True)
                found = sorted(found, key=lambda move: -move[0])[:top]
        keys = site.keys([page for _, page in found])
        return [NextPage(key, _short(chance)) for key, (chance, _) in zip(keys, found, strict=True)]


class Walk:
    """A session in progress. The LSTM's state is carried between runs, so views can be given a few at a time."""

    def __init__(self, model: SiteModel) -> None:
        self._model = model
        self._history = History()
        self._recent = [-1] * RECENT_PAGES
        self._hidden = self._cell = np.zeros((1, 1, model.site.hidden), np.float32)
        self.last: Event | None = None  # its outcome is read only when a later view follows

    def advance(self, events: Sequence[Event], *, normalised: bool = False) -> Outlook:
        form_fill, dwell, outcomes, self._hidden, self._cell = self._model.graph(
            self.inputs(events, normalised=normalised)
        )
        seconds = round(max(dwell.item(), 0.0), 2) if self._model.site.has_dwell else None
        return Outlook(self._recent[0], _short(form_fill.item()), seconds, outcomes[0])

    def inputs(self, events: Sequence[Event], *, normalised: bool = False) -> dict[str, Array]:
        site, history, timed = self._model.map, self._history, self._model.site.has_dwell
        rules = self._model.site.key_rules
        prints = fingerprints([event.page if normalised else page_key(event.page, rules) for event in events])
        pages, actions = site.find(prints), list[float]()
        for event, identity in zip(events, prints.tolist(), strict=True):
            if self.last:
                history.close(self.last.dwell_seconds if timed else None, bool(self.last.converted))
            actions += history.open(identity)
            self.last = event
        self._recent = (pages[::-1].tolist() + self._recent)[:RECENT_PAGES]
        span = site.span(self._recent[0])
        outcomes = site.outcomes[span]
        return {
            "pages": site.rows[pages, None],
            "actions": np.array(actions, np.float32).reshape(len(events), 1, -1),
            "hidden": self._hidden,
            "cell": self._cell,
            "outcomes": site.rows[None, outcomes],
            "priors": site.priors[None, span],
            "revisits": (outcomes[None, :, None] == self._recent).astype(np.float32),
        }


def _short(value: float) -> float:
    return float(f"{value:.6g}")
