"""From a site's events to a published version."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from bidscore.answers import Summary
from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.features.pages import KEY_RULES
from bidscore.scoring.model import Model
from bidscore.store.formats import Format
from bidscore.store.manifest import Manifest, Probe, Site
from bidscore.store.versions import Store
from bidscore_training import metrics, times
from bidscore_training.clickgraph.batches import Sessions
from bidscore_training.clickgraph.evaluate import measure, predict
from bidscore_training.clickgraph.evidence import gather_evidence, page_lifts
from bidscore_training.clickgraph.export import check_export, write_session_graph
from bidscore_training.clickgraph.fit import Options, assess, calibrate, fit
from bidscore_training.clickgraph.graph import LEAST_SESSIONS, build_map
from bidscore_training.clickgraph.model import HIDDEN
from bidscore_training.clickgraph.views import Links, Views
from bidscore_training.gate import auc_collapse, held_back, volume_or_rate_change

VALIDATION_SHARE = 0.1
_LEAST_SESSIONS = 20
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


def build_site(
    store: Store,
    name: str,
    views: Views,
    links: Links | None,
    options: Options,
    miss_cost: float | None,
) -> Site:
    fitted, held = views.split(VALIDATION_SHARE, options.seed)
    site_map = build_map(fitted, links, priors=options.variant == "full")
    if not site_map.unknown:
        raise BidscoreError(f"no page was viewed in {LEAST_SESSIONS} sessions: do the pages' URLs hold ids?")
    training, validation = Sessions(fitted, site_map), Sessions(held, site_map)
    if links and training.off_graph:
        note(f"{training.off_graph:,} training moves follow no link, and teach the next-page head nothing.")
    model, labels = fit(site_map, training, validation, options), held.converted.astype(float)
    calibration = calibrate(assess(model, validation)[0], labels)

    def write(folder: Path) -> None:
        site_map.save(folder)
        np.save(folder / "page_lifts.npy", page_lifts(views, site_map))
        write_session_graph(folder, model, calibration)

    summary = Summary(
        name, float(views.converted.mean()), int(views.converted.sum()), None, times.now(), views.data_through
    )
    site = Site(
        summary,
        store.add_part(write, Format.SITE.number),
        options.variant,
        HIDDEN,
        1.0,
        not np.isnan(fitted.dwell).all(),
        {},
        key_rules=KEY_RULES,
    )
    exported = Model(store, Manifest(sites={name: site}))
    served = exported.site(name)
    check_export(served, model, calibration)
    predictions = predict(served, held)
    threshold = metrics.best_threshold(predictions.form_fill, labels, miss_cost)
    measured = measure(predictions, held, threshold)
    events = [{"page": key, "dwell_seconds": 20} for key in site_map.keys(site_map.popular[:3].tolist())]
    requests: list[dict[str, Any]] = [{"events": events, "horizon": 1}, {"events": [{"page": "/never/seen"}]}]
    probes = [Probe(request, exported.probe_session(name, request)) for request in requests]
    evidence = gather_evidence(views, site_map, predictions.form_fill, labels)
    summary = replace(summary, auc=measured["auc"])
    return replace(site, summary=summary, threshold=threshold, metrics=measured, probes=probes, evidence=evidence)


def _check_views(views: Views, links: Links | None) -> None:
    sessions, converting = int(views.first.sum()), len(np.unique(views.session[views.converted]))
    if sessions < _LEAST_SESSIONS or converting < 2:
        raise BidscoreError(
            f"the events have {sessions} sessions, {converting} with a conversion: {_LEAST_SESSIONS} and 2 are needed. "
            "`bidscore inspect` shows the events that --conversion can name."
        )
    if links and {source for source, _ in links}.isdisjoint(views.keys):
        raise BidscoreError(f"no page in the events is a source in --links: compare {views.keys[0]} and {links[0][0]}")
