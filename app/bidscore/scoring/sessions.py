"""Form fill, dwell and next page for a site's sessions."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from bidscore.answers import FormFill, NextPage, Page, Prediction, Step
from bidscore.arrays import Floats
from bidscore.features.pages import page_key
from bidscore.features.session import SessionRequest
from bidscore.features.session_context import ABSENT_ROW
from bidscore.features.sitemap import ELSEWHERE, EXIT, FIRST_LINK, SiteMap
from bidscore.scoring.runtime import Graph, Provider
from bidscore.scoring.session_state import CurrentState, Format1State, GraphInputs, SessionState, SiteTables, View
from bidscore.slicing import Sliced
from bidscore.store.manifest import Site
from bidscore.store.versions import Store

_VIEWS_PER_SLICE = 24
_IMPOSSIBLE = 1e-12


class ViewPrediction(NamedTuple):
    """What the model expects of one view. `outcomes` has the chances of EXIT, ELSEWHERE and each of `inputs.pages`."""

    inputs: GraphInputs
    form_fill: float
    dwell_seconds: float | None
    outcomes: Floats


class SiteModel:
    """One site of a loaded version."""

    def __init__(self, store: Store, site: Site, provider: Provider) -> None:
        folder = store.folder(site.part)
        self.site = site
        self.map = SiteMap.open(folder)
        self.graph = Graph(folder / "session.onnx", provider)
        self.tables = SiteTables(folder, self.map) if site.part.format_version > 1 else None

    def predict(self, request: SessionRequest, version: str) -> Sliced[Prediction]:
        """Answer a request about the last of its views."""
        events = request.events
        context_rows = self.tables.context.of_request(request.context, events[0].page) if self.tables else []
        state = self.start(context_rows)
        rules = self.site.key_rules
        for start in range(0, len(events), _VIEWS_PER_SLICE):
            if start:
                yield
            some_events = events[start : start + _VIEWS_PER_SLICE]
            views = [View(page_key(event.page, rules), event.dwell_seconds, event.converted) for event in some_events]
            now = self.advance(state, views)
        next_pages = self.next_pages(now, request.top)
        return Prediction(
            model=version,
            site=self.site.summary.name,
            page=Page(views[-1].key, now.inputs.is_known),
            form_fill=FormFill(now.form_fill, now.form_fill >= request.threshold_or(self.site.threshold)),
            dwell_seconds=now.dwell_seconds,
            exit_probability=_rounded(now.outcomes[EXIT]),
            next_pages=next_pages,
            forecast=(yield from self._forecast(state, now, next_pages, request.horizon)),
        )

    def start(self, context_rows: Sequence[int] = (ABSENT_ROW,)) -> SessionState:
        """A session with no views yet."""
        return CurrentState(self.site, self.tables, context_rows) if self.tables else Format1State(self.site, self.map)

    def advance(self, state: SessionState, views: Sequence[View]) -> ViewPrediction:
        """Add views to a session, and predict the last of them."""
        inputs = state.add(views)
        feeds = {name: inputs.feeds[name] for name in self.graph.input_names}  # the paper's variant takes fewer
        form_fill, dwell, outcomes, state.hidden, state.cell = self.graph(feeds)
        seconds = round(max(dwell.item(), 0.0), 2) if self.site.has_dwell else None
        return ViewPrediction(inputs, _rounded(form_fill.item()), seconds, outcomes.ravel())

    def next_pages(self, prediction: ViewPrediction, top: int) -> list[NextPage]:
        """The likeliest next pages, likeliest first."""
        inputs = prediction.inputs
        chances = prediction.outcomes[FIRST_LINK:]
        best = (-chances).argsort(kind="stable")[:top]
        link_count = len(chances) - len(inputs.unlinked_keys)
        pages = []
        for place, page, chance in zip(best.tolist(), inputs.pages[best].tolist(), chances[best].tolist(), strict=True):
            key = self.map.key(page) if place < link_count else inputs.unlinked_keys[place - link_count]
            pages.append(NextPage(key, _rounded(chance)))
        pages += self._other_pages(prediction, top, pages[-1].probability if len(pages) == top else 0.0)
        return sorted(pages, key=attrgetter("probability"), reverse=True)[:top]

    def _other_pages(self, prediction: ViewPrediction, top: int, chance_to_beat: float) -> list[NextPage]:
        """Share the chance of ELSEWHERE among the known pages that are no outcome, by their popularity."""
        site_map = self.map
        elsewhere = float(prediction.outcomes[ELSEWHERE])
        if elsewhere <= _IMPOSSIBLE:
            return []
        listed = prediction.inputs.pages
        listed = listed[listed != site_map.unknown]
        if len(listed) == site_map.unknown:
            return []
        scale = elsewhere / (1 - float(site_map.popularity[listed].sum()))
        if scale * site_map.popularity[site_map.popular[0]] <= chance_to_beat:
            return []
        is_listed = set(listed.tolist()).__contains__
        others = [page for page in site_map.popular[: top + len(listed)].tolist() if not is_listed(page)][:top]
        chances = (scale * site_map.popularity[others]).tolist()
        return [
            NextPage(site_map.key(page), _rounded(chance))
            for page, chance in zip(others, chances, strict=True)
            if chance > chance_to_beat
        ]

    def _forecast(
        self, state: SessionState, now: ViewPrediction, next_pages: list[NextPage], horizon: int
    ) -> Sliced[list[Step]]:
        """Follow the likeliest page, assuming the median dwell and no conversion at each view."""
        steps: list[Step] = []
        reach = 1.0
        while next_pages and len(steps) < horizon:
            yield
            likeliest = next_pages[0]
            reach *= likeliest.probability
            state.last_view = View("", now.dwell_seconds)
            now = self.advance(state, [View(likeliest.page)])
            steps.append(Step(len(steps) + 1, likeliest.page, _rounded(reach), now.form_fill, now.dwell_seconds))
            next_pages = self.next_pages(now, 1)
        return steps


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
