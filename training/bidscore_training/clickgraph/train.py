"""From a site's events to a published version."""

import re

from msgspec.structs import replace

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.store.manifest import Site
from bidscore.store.versions import Store
from bidscore_training.clickgraph.build import build_site
from bidscore_training.clickgraph.fit import Options
from bidscore_training.clickgraph.views import Links, Views
from bidscore_training.gate import auc_collapse, held_back, volume_or_rate_change

_MIN_SESSIONS = 20
_MIN_USEFUL_AUC = 0.6
_SITE_NAME = re.compile(r"\w[\w.-]{0,99}")


def check_name(name: str) -> None:
    if not _SITE_NAME.fullmatch(name):
        raise BidscoreError(f"--site {name!r}: the name goes in a URL, so use letters, digits, '.', '_' and '-'")


def train_site(
    store: Store,
    name: str,
    views: Views,
    links: Links | None,
    options: Options,
    miss_cost: float | None = None,
    *,
    publish: bool = True,
    force: bool = False,
) -> tuple[str, Site, dict[str, str]]:
    """Returns a version's name, the site as it stands in that version, and the gate's objection by site."""
    current = store.current_or_empty()
    earlier = None if force else current.sites.get(name)
    reason = earlier and volume_or_rate_change(
        earlier.summary, float(views.converted.mean()), int(views.converted.sum())
    )
    if not reason:
        _check_views(views, links)
        with store.writing():
            site = build_site(store, name, views, links, options, miss_cost)
            if not (reason := earlier and auc_collapse(earlier.summary.auc, site.summary.auc)):
                if (site.summary.auc or 0) < _MIN_USEFUL_AUC:
                    note(f"Warning: on validation sessions, the form-fill probabilities of {name} are near chance.")
                manifest = store.commit(lambda now: replace(now, sites=now.sites | {name: site}), publish=publish)
                return manifest.version, site, {}
    note(held_back(name, reason))
    return current.version, current.sites[name], {name: reason}


def _check_views(views: Views, links: Links | None) -> None:
    sessions = views.session_count
    converting = int(views.session_converts.sum())
    if sessions < _MIN_SESSIONS or converting < 2:
        raise BidscoreError(
            f"the events have {sessions} sessions, {converting} with a conversion: {_MIN_SESSIONS} and 2 are needed. "
            "`bidscore inspect` shows the events that --conversion can name."
        )
    if links and {source for source, _ in links}.isdisjoint(views.keys):
        raise BidscoreError(f"no page in the events is a source in --links: compare {views.keys[0]} and {links[0][0]}")
