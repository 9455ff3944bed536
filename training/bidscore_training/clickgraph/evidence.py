"""What the report shows of a site, gathered while its sessions are at hand."""

import numpy as np

from bidscore.arrays import Flags, Floats, Ints
from bidscore.features.hashing import fingerprints
from bidscore.features.sitemap import SiteMap
from bidscore.store.manifest import Evidence, Lead
from bidscore_training import metrics
from bidscore_training.clickgraph.grouping import MIN_PEOPLE
from bidscore_training.clickgraph.views import Views

_LEADS = 15


def gather_evidence(views: Views, site: SiteMap, held_scores: Floats, held_labels: Floats) -> Evidence:
    thresholds = []
    for threshold in (np.arange(1, 100) / 100 * held_scores.max()).tolist():
        found = metrics.at_threshold(held_scores, held_labels, threshold)
        thresholds.append((round(threshold, 6), round(found["precision"], 4), round(found["recall"], 4)))
    at, (ahead, share) = np.arange(len(views.page)), _converts_ahead(views)
    page = np.where(site.find(fingerprints(views.keys)) == site.unknown, -1, np.arange(len(views.keys)))[views.page]
    # A path is a view with the two before it, where the session has them.
    path = [
        np.where((at >= back) & (views.session[at - back] == views.session), page[at - back], -2) for back in (2, 1, 0)
    ]
    pages = _leads(views, page[:, None], ahead, share)
    return Evidence(thresholds, share, pages, _leads(views, np.column_stack(path), views.converted, 0))


def page_lifts(views: Views, site: SiteMap) -> Floats:
    """For each page of the site map, how many times as often its sessions convert there or later as sessions do."""
    ahead, share = _converts_ahead(views)
    sessions, converted = _sessions(views, site.find(fingerprints(views.keys))[views.page], ahead, site.unknown + 1)
    return ((converted + 1) / (sessions * share + 1)).astype(np.float32)


def _converts_ahead(views: Views) -> tuple[Flags, float]:
    """Which views have a conversion on or after them, and the share of sessions that convert."""
    at = np.arange(len(views.page))
    last = np.maximum.reduceat(np.where(views.converted, at, -1), np.flatnonzero(views.first))
    return at <= last[views.session], float((last >= 0).mean())


def _sessions(views: Views, group: Ints, converts: Flags, groups: int) -> tuple[Ints, Ints]:
    """How many sessions have a view in each group, and how many have one there that converts."""
    pairs = group * len(group) + views.session
    every, converting = (np.bincount(np.unique(p) // len(group), minlength=groups) for p in (pairs, pairs[converts]))
    return every, converting


def _leads(views: Views, paths: Ints, converts: Flags, expected: float) -> list[Lead]:
    """Those with the most converting sessions beyond the share that is `expected`. Rare pages, at -1, go unnamed."""
    path = np.zeros(len(paths), np.int64)
    for pages in paths.T:  # far quicker than finding the distinct rows at once
        _, examples, path = np.unique(path * (len(views.keys) + 2) + pages + 2, return_index=True, return_inverse=True)
    distinct = paths[examples]
    sessions, converted = _sessions(views, path, converts, len(distinct))
    merit = np.where((sessions >= MIN_PEOPLE) & (distinct != -1).all(axis=1), converted - expected * sessions, 0)
    return [
        Lead([views.keys[page] for page in distinct[at].tolist() if page >= 0], int(sessions[at]), int(converted[at]))
        for at in np.argsort(-merit, kind="stable")[:_LEADS]
        if merit[at] > 0
    ]
