"""A session in progress: turns its views into the inputs of a site's graph, a few views at a time."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from bidscore.arrays import Array, Floats, Ints, map_array
from bidscore.features.hashing import fingerprints
from bidscore.features.history import FEATURE_NAMES, FORMAT_1_FEATURES, History, revisit_features
from bidscore.features.page_groups import FOLDER, PAGE, TEMPLATE, PageGroups
from bidscore.features.session_context import ContextRows
from bidscore.features.sitemap import FIRST_LINK, SiteMap
from bidscore.store.manifest import Site

CONTEXT_FILE = "context.json"
NODES_FILE = "page_nodes.npy"

_FORMAT_1_RECENT_PAGES = 6


class View(msgspec.Struct, gc=False):
    """A page's key, and how the view of it ended. That is read only when a later view follows."""

    key: str
    dwell_seconds: float | None = None
    converted: bool | None = None


class GraphInputs(NamedTuple):
    """`pages` are those of the outcomes from FIRST_LINK on. The last of them have the keys `unlinked_keys`."""

    feeds: dict[str, Array]
    is_known: bool
    pages: Ints
    unlinked_keys: list[str]


class SessionState(ABC):
    def __init__(self, site: Site) -> None:
        self._has_dwell = site.has_dwell
        self._history = History()
        self.hidden = self.cell = np.zeros((1, 1, site.hidden), np.float32)
        self.last_view: View | None = None

    @abstractmethod
    def add(self, views: Sequence[View]) -> GraphInputs:
        """Add views to the session, and give the inputs that predict the last of them."""

    def _history_features(self, views: Sequence[View], folders: Sequence[int]) -> Floats:
        history = self._history
        last = self.last_view
        features = array("f")
        for view, folder in zip(views, folders, strict=True):
            if last:
                history.close(last.dwell_seconds if self._has_dwell else None, bool(last.converted))
            features.extend(history.open(view.key, folder))
            last = view
        self.last_view = last
        return np.frombuffer(features, np.float32).reshape(len(views), -1)


class SiteTables:
    """What a site of format 2 stores beside its graph and its map."""

    def __init__(self, folder: Path, site_map: SiteMap) -> None:
        self.map = site_map
        self.groups = PageGroups.open(folder, site_map.unknown)
        self.page_nodes = map_array(folder / NODES_FILE)
        self.context = ContextRows(msgspec.json.decode((folder / CONTEXT_FILE).read_bytes(), type=dict[str, list[str]]))


class CurrentState(SessionState):
    """A session on a site of format 2, whose next page may be a link or any page of the session."""

    def __init__(self, site: Site, tables: SiteTables, context_rows: Sequence[int]) -> None:
        super().__init__(site)
        self._tables = tables
        self._links_only = site.links_only
        self._context = np.array(context_rows)
        self._latest_views: dict[str, int] = {}  # by page key
        self._pages: list[int] = []  # these three have an entry for each view
        self._folders: list[int] = []
        self._features = np.empty((0, len(FEATURE_NAMES)), np.float32)

    def add(self, views: Sequence[View]) -> GraphInputs:
        site_map = self._tables.map
        keys = [view.key for view in views]
        pages = site_map.find(fingerprints(keys))
        nodes = self._tables.page_nodes.take(pages, axis=0)
        page_numbers = pages.tolist()
        unknown = site_map.unknown
        for number, page in enumerate(page_numbers):
            if page == unknown:
                nodes[number, TEMPLATE], nodes[number, FOLDER] = self._tables.groups.back_off(keys[number])
        folders = nodes[:, FOLDER].tolist()
        features = self._history_features(views, folders)
        self._latest_views.update(zip(keys, range(len(self._pages), len(self._pages) + len(keys)), strict=True))
        self._pages += page_numbers
        self._folders += folders
        self._features = np.concatenate((self._features, features))
        feeds = {"nodes": nodes, "history": features, "context": self._context}
        feeds |= {"hidden": self.hidden, "cell": self.cell}
        is_known = page_numbers[-1] != unknown
        return self._with_outcomes(feeds, is_known, int(nodes[-1, PAGE if is_known else TEMPLATE]))

    def _with_outcomes(self, feeds: dict[str, Array], is_known: bool, source: int) -> GraphInputs:
        """The outcomes are those of the node `source`, and then the session's pages that are not among its links."""
        site_map = self._tables.map
        span = site_map.span(source)
        outcomes = site_map.outcomes[span].tolist()
        places = dict(zip(outcomes, range(len(outcomes)), strict=True))
        unlinked_keys = []
        earlier = []
        revisited = []
        for key, view in self._latest_views.items():
            page = self._pages[view]
            place = places.get(page)
            if place is None:
                if self._links_only:
                    continue
                place = len(outcomes)
                outcomes.append(page)
                unlinked_keys.append(key)
            earlier.append(view)
            revisited.append(place)
        priors = np.zeros(len(outcomes), np.float32)
        priors[: len(places)] = site_map.priors[span]
        now = len(self._pages) - 1
        earlier_views = np.array(earlier, np.int64)
        revisited_places = np.array(revisited, np.int64)
        pages = np.array(outcomes)
        feeds["outcomes"] = site_map.rows[pages]
        feeds["priors"] = priors
        feeds["revisited"] = revisited_places
        feeds["revisit_ages"] = now - earlier_views
        feeds["revisit_features"] = revisit_features(
            self._features, np.array(self._folders), earlier_views, now, priors[revisited_places]
        )
        return GraphInputs(feeds, is_known, pages[FIRST_LINK:], unlinked_keys)


class Format1State(SessionState):
    """A session on a site of format 1, whose next page is a link, with a bonus for each of the last few pages."""

    def __init__(self, site: Site, site_map: SiteMap) -> None:
        super().__init__(site)
        self._map = site_map
        self._recent = [-1] * _FORMAT_1_RECENT_PAGES

    def add(self, views: Sequence[View]) -> GraphInputs:
        site_map = self._map
        pages = site_map.find(fingerprints([view.key for view in views]))
        features = self._history_features(views, [0] * len(views))
        self._recent = (pages[::-1].tolist() + self._recent)[:_FORMAT_1_RECENT_PAGES]
        span = site_map.span(self._recent[0])
        outcomes = site_map.outcomes[span]
        feeds = {
            "pages": site_map.rows[pages, None],
            "actions": features[:, None, :FORMAT_1_FEATURES].copy(),
            "hidden": self.hidden,
            "cell": self.cell,
            "outcomes": site_map.rows[None, outcomes],
            "priors": site_map.priors[None, span],
            "revisits": (outcomes[None, :, None] == self._recent).astype(np.float32),
        }
        return GraphInputs(feeds, self._recent[0] != site_map.unknown, outcomes[FIRST_LINK:], [])
