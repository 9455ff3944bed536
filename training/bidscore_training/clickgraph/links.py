"""The outcomes that can follow each page, from given links or from the moves that were observed, and their priors."""

from typing import NamedTuple

import numpy as np

from bidscore.arrays import Floats, Ints
from bidscore.features.encoding import positions
from bidscore.features.page_groups import PAGE, TEMPLATE
from bidscore.features.sitemap import ELSEWHERE, EXIT, FIRST_LINK
from bidscore_training.clickgraph.folds import BUSY_SESSIONS, FOLDS, NEW_SESSION, sums_without_each_fold
from bidscore_training.clickgraph.views import Views

IMPOSSIBLE = -1e4
# A move seen once stands in for those never seen, and teaches the model how much probability to leave for them.
_MIN_MOVES = 2
_MAX_OBSERVED_LINKS = 32  # of one page; the rest are left to ELSEWHERE


class Outcomes(NamedTuple):
    """`starts` and `pages` are the site map's `starts` and `outcomes`. `priors` has a row of them for each fold."""

    starts: Ints
    pages: Ints
    priors: Floats


class Moves(NamedTuple):
    """Moves from a node to a page, which may be the unknown one. A move's code is source * size + target."""

    codes: Ints
    folds: Ints
    size: int


def observed_moves(views: Views, folds: Ints, view_nodes: Ints, unknown: int, *, once_a_session: bool) -> Moves:
    """Each move counts for its page, and for its template, which stands in for unknown pages."""
    size = unknown + 1
    moving = np.flatnonzero(~views.last)
    in_group = moving[view_nodes[moving, TEMPLATE] != unknown]
    origins = np.concatenate((moving, in_group))
    sources = np.concatenate((view_nodes[moving, PAGE], view_nodes[in_group, TEMPLATE]))
    codes = sources * size + view_nodes[origins + 1, PAGE]
    sessions = views.session[origins]
    if once_a_session:
        distinct, move = np.unique(codes, return_inverse=True)
        sessions, move = np.divmod(np.unique(sessions * len(distinct) + move), max(len(distinct), 1))
        codes = distinct[move]
    return Moves(codes, folds[sessions], size)


def build_outcomes(moves: Moves, given_links: Ints | None, node_count: int, *, with_priors: bool) -> Outcomes:
    """`given_links` are the codes of the only moves that are possible. Without them, common moves are the links."""
    size = moves.size
    links = _common_moves(moves, limited=with_priors) if given_links is None else np.unique(given_links)
    sources, targets = np.divmod(links, size)
    degrees = np.bincount(sources, minlength=node_count)
    starts = np.append(0, (degrees + FIRST_LINK).cumsum())
    link_places = np.arange(len(links)) + FIRST_LINK * (sources + 1)
    elsewhere_places = starts[:-1] + ELSEWHERE
    pages = np.empty(starts[-1], np.int64)
    pages[link_places] = targets
    pages[starts[:-1] + EXIT] = size
    pages[elsewhere_places] = size + 1

    priors = np.zeros((FOLDS + 1, len(pages)), np.float32)
    if with_priors:
        link = positions(links, moves.codes)
        counts = sums_without_each_fold(moves.folds[link >= 0], link[link >= 0], len(links))
        totals = sums_without_each_fold(moves.folds, moves.codes // size, node_count) + 2
        if given_links is None:
            is_busy = totals[NEW_SESSION] >= BUSY_SESSIONS  # and so all of its few links are common ones
            totals[:, is_busy] = totals[NEW_SESSION, is_busy]
            counts[:, is_busy[sources]] = counts[NEW_SESSION, is_busy[sources]]
            # A link that owes its place to a session must not be offered to that session.
            counts[counts < _MIN_MOVES] = 0
            link_priors = np.where(counts > 0, np.log(np.maximum(counts - 0.5, 1) / totals[:, sources]), IMPOSSIBLE)
        else:
            link_priors = np.log((counts + 1) / (totals + degrees)[:, sources])
        priors[:, link_places] = link_priors
        linked = np.array([np.bincount(sources, each, node_count) for each in counts])
        priors[:, elsewhere_places] = np.log(1 - linked / totals)
    priors[:, elsewhere_places[(degrees == size - 1) | (given_links is not None)]] = IMPOSSIBLE
    return Outcomes(starts, pages, priors)


def _common_moves(moves: Moves, *, limited: bool) -> Ints:
    codes, counts = np.unique(moves.codes, return_counts=True)
    is_common = (counts >= _MIN_MOVES) & (codes % moves.size < moves.size - 1)
    codes = codes[is_common]
    if not limited:
        return codes
    sources = codes // moves.size
    commonest_first = np.lexsort((-counts[is_common], sources))
    ranks = np.arange(len(codes)) - np.searchsorted(sources, sources)
    return np.sort(codes[commonest_first[ranks < _MAX_OBSERVED_LINKS]])
