"""All that is counted about a site before its network is trained: pages, groups, links and rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bidscore.arrays import Floats, Ints
from bidscore.errors import BidscoreError
from bidscore.features.encoding import positions
from bidscore.features.hashing import fingerprints
from bidscore.features.page_groups import PAGE, PageGroups
from bidscore.features.sitemap import ELSEWHERE_ROW, EXIT_ROW, FALLBACK_ROW, SiteMap
from bidscore.features.templates import TemplateRules
from bidscore.scoring.session_state import NODES_FILE
from bidscore_training.clickgraph.folds import NEW_SESSION, Folds
from bidscore_training.clickgraph.grouping import MIN_PEOPLE, choose_groups, choose_pages
from bidscore_training.clickgraph.links import Outcomes, build_outcomes, observed_moves
from bidscore_training.clickgraph.rates import node_rates
from bidscore_training.clickgraph.views import Links, Views

_MAX_PAGE_ROWS = 2000
_MAX_GROUP_ROWS = 2000


@dataclass(frozen=True)
class CountedSite:
    """
    Attributes:
        page_nodes: For each page of the map and the unknown page, its nodes at the three LEVELS.
        node_rows: Each node's embedding row.
        priors: For each fold, the priors of the map's outcomes.
        rates: For each fold and node, its RATE_FEATURES.
        links_only: Whether a page of the session can come next only through a link.
    """

    map: SiteMap
    groups: PageGroups
    page_nodes: Ints
    node_rows: Ints
    priors: Floats
    rates: Floats
    links_only: bool

    @property
    def row_count(self) -> int:
        return max(int(self.node_rows.max()), ELSEWHERE_ROW) + 1

    def nodes_of(self, keys: Sequence[str]) -> Ints:
        """[key, level]."""
        pages = self.map.find(fingerprints(keys))
        nodes = self.page_nodes[pages]
        unknown = np.flatnonzero(pages == self.map.unknown)
        nodes[unknown] = _nodes([keys[number] for number in unknown.tolist()], self.map.prints, self.groups)
        return nodes

    def save(self, folder: Path) -> None:
        self.map.save(folder)
        self.groups.save(folder)
        np.save(folder / NODES_FILE, self.page_nodes)


def count_site(views: Views, links: Links | None, patterns: Sequence[str], *, full: bool) -> CountedSite:
    """Unless it is `full`, the site is the paper's, with pages and links alone."""
    keys = choose_pages(views, links)
    if not keys:
        raise BidscoreError(f"no page was viewed by {MIN_PEOPLE} people: do the pages' URLs hold ids?")
    prints = fingerprints(keys).copy()
    unknown = len(keys)
    groups = choose_groups(views, unknown, patterns) if full else PageGroups(unknown, TemplateRules(set()), (), ())
    key_nodes = _nodes(views.keys, prints, groups)
    page_nodes = np.vstack((_nodes(keys, prints, groups), np.full(key_nodes.shape[1], unknown)))
    view_nodes = key_nodes[views.page]
    folds = Folds.deal(views)
    moves = observed_moves(views, folds.for_links, view_nodes, unknown, once_a_session=full)
    outcomes = build_outcomes(moves, _link_codes(links, prints), groups.node_count, with_priors=full)
    node_rows = _embedding_rows(views, view_nodes, groups, max_pages=_MAX_PAGE_ROWS if full else unknown)
    page_views = np.bincount(view_nodes[:, PAGE], minlength=unknown + 1)[:unknown]
    return CountedSite(
        _site_map(keys, prints, node_rows, outcomes, page_views),
        groups,
        page_nodes,
        node_rows,
        outcomes.priors,
        node_rates(views, folds.for_rates, groups, key_nodes, page_nodes),
        links_only=links is not None or not full,
    )


def _nodes(keys: Sequence[str], prints: Ints, groups: PageGroups) -> Ints:
    pages = positions(prints, fingerprints(keys))
    above = np.array([groups.back_off(key) for key in keys], np.int64).reshape(-1, 2)
    return np.column_stack((np.where(pages < 0, groups.site_node, pages), above))


def _link_codes(links: Links | None, prints: Ints) -> Ints | None:
    if links is None:
        return None
    sources = positions(prints, fingerprints([source for source, _ in links]))
    targets = positions(prints, fingerprints([target for _, target in links]))
    return (sources * (len(prints) + 1) + targets)[(sources >= 0) & (targets >= 0)]


def _embedding_rows(views: Views, view_nodes: Ints, groups: PageGroups, *, max_pages: int) -> Ints:
    """The pages and the groups with the most sessions get rows of their own. The others are known by their rates."""
    visits = np.unique(views.session[:, None] * groups.node_count + view_nodes) % groups.node_count
    sessions = np.bincount(visits, minlength=groups.node_count)
    busiest = np.argsort(-sessions, kind="stable")[: np.count_nonzero(sessions >= MIN_PEOPLE)]
    pages = busiest[busiest < groups.site_node][:max_pages]
    chosen = np.append(np.sort(pages), busiest[busiest > groups.site_node][:_MAX_GROUP_ROWS])
    rows = np.full(groups.node_count, FALLBACK_ROW)
    rows[chosen] = ELSEWHERE_ROW + 1 + np.arange(len(chosen))
    return rows


def _site_map(keys: Sequence[str], prints: Ints, node_rows: Ints, outcomes: Outcomes, page_views: Ints) -> SiteMap:
    spelt = [key.encode() for key in keys]
    popularity = page_views + 1.0
    return SiteMap(
        prints=prints,
        spelling=np.frombuffer(b"".join(spelt), np.uint8),
        spelling_starts=np.cumsum([0, *map(len, spelt)]),
        rows=np.append(node_rows[: len(keys) + 1], [EXIT_ROW, ELSEWHERE_ROW]),
        starts=outcomes.starts,
        outcomes=outcomes.pages,
        priors=outcomes.priors[NEW_SESSION],
        popularity=popularity / popularity.sum(),
        popular=np.argsort(-popularity, kind="stable"),
    )
