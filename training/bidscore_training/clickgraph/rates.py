"""How each page, template and folder differs from the level above it: in conversions, exits, repeat views and dwell."""

import numpy as np
from scipy import sparse

from bidscore.arrays import Floats, Ints
from bidscore.features.page_groups import FOLDER, PAGE, TEMPLATE, PageGroups
from bidscore.features.templates import folders_of
from bidscore_training.clickgraph.folds import BUSY_SESSIONS, FOLDS, NEW_SESSION, sums_without_each_fold
from bidscore_training.clickgraph.views import Views

# For each measure, the number of events that the level above is worth when a node's mean is drawn towards it.
_PRIOR_EVENTS = {
    "conversion": 1.0,
    "conversion in the session": 2.0,
    "exit": 3.0,
    "same page again": 2.0,
    "dwell": 30.0,
}
RATE_FEATURES = len(_PRIOR_EVENTS) + 1  # and the number of sessions


def node_rates(views: Views, folds: Ints, groups: PageGroups, key_nodes: Ints, page_nodes: Ints) -> Floats:
    """[fold, node, RATE_FEATURES]: the logarithms of a node's means over those of the level above, and of its size.

    The level above a page is its template. That above a template or a folder is the site, whose own row is zero.
    `key_nodes` has the nodes of each of `views.keys`, and `page_nodes` those of each stored page.
    """
    members = _members(views.keys, groups, key_nodes)
    view_folds = folds[views.session]
    weights = _view_weights(views)

    def node_sums(values: Floats) -> Floats:
        return sums_without_each_fold(view_folds, views.page, len(views.keys), values) @ members

    sizes = node_sums(weights)
    pages = slice(groups.site_node)
    rates = np.empty((FOLDS + 1, groups.node_count, RATE_FEATURES), np.float32)
    rates[:, :, -1] = np.log1p(sizes) / 8
    for number, (name, values) in enumerate(_measures(views).items()):
        site_mean = (values @ weights + 1) / (weights.sum() + 2)
        sums = node_sums(values * weights)
        prior = _PRIOR_EVENTS[name]
        # This is the mean of a gamma posterior for the ratio, whose prior has a mean of one.
        ratios = (sums + prior) / (sizes * site_mean + prior)
        ratios[:, groups.site_node] = 1
        expected = sizes[:, pages] * site_mean * ratios[:, page_nodes[pages, TEMPLATE]]
        ratios[:, pages] = (sums[:, pages] + prior) / (expected + prior)
        rates[:, :, number] = np.log(ratios)
    is_busy = sizes[NEW_SESSION] >= BUSY_SESSIONS
    rates[:, is_busy] = rates[NEW_SESSION, is_busy]
    return rates


def _measures(views: Views) -> dict[str, Floats]:
    log_dwell = np.log1p(views.dwell)
    is_timed = ~np.isnan(log_dwell)
    return {
        "conversion": views.converted * 1.0,
        "conversion in the session": views.session_converts[views.session] * 1.0,
        "exit": views.last * 1.0,
        "same page again": (~views.last & (views.page == np.roll(views.page, -1))) * 1.0,
        "dwell": np.where(is_timed, log_dwell, log_dwell[is_timed].mean() if is_timed.any() else 0),
    }


def _view_weights(views: Views) -> Floats:
    """A session's views of one page weigh one in all, so that no visitor decides a page's rates."""
    _, pair, repeats = np.unique(views.session * len(views.keys) + views.page, return_inverse=True, return_counts=True)
    return 1 / repeats[pair]


def _members(keys: list[str], groups: PageGroups, key_nodes: Ints) -> sparse.csr_array:
    """[key, node]: one where a key is the page, has the template, or lies anywhere below the folder."""
    pairs = []
    for number, (key, nodes) in enumerate(zip(keys, key_nodes.tolist(), strict=True)):
        below = {groups.folders[name] for name in folders_of(key) if name in groups.folders}
        own = {nodes[PAGE], nodes[TEMPLATE], nodes[FOLDER], *below} - {groups.site_node}
        pairs += [(number, node) for node in own]
    places = np.array(pairs, np.int64).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(pairs), np.float32), places), (len(keys), groups.node_count))
