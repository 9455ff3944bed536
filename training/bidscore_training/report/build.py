"""Gathers a version's campaigns and sites, and writes the page."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bidscore.features.sitemap import FALLBACK_ROW
from bidscore.scoring.model import Model
from bidscore.store.versions import Store
from bidscore.web.page import assemble
from bidscore_training import times
from bidscore_training.campaigns.counts import Counts
from bidscore_training.outputs import check_output, write_output
from bidscore_training.report.campaigns import describe_campaigns
from bidscore_training.report.maps import map_data

_MOST_PAGES = 20_000


def write_report(store: Store, version: str | None, later: Iterable[Counts], output: Path) -> str:
    """Returns the version's name."""
    check_output(output)
    model = Model.open(store, version)
    campaigns, domains = describe_campaigns(store, model, later) if model.manifest.bids else ([], None)
    sites = [_describe_site(store, model, name) for name in sorted(model.manifest.sites)]
    data = {
        "version": model.version,
        "written": times.now(),
        "campaigns": campaigns,
        "domains": domains,
        "sites": sites,
    }
    write_output(output, assemble(__package__, "report.html", ["charts.js", "map.js", "report.js"], data))
    return model.version


def _describe_site(store: Store, model: Model, name: str) -> dict[str, Any]:
    served = model.site(name)
    site, pages = served.site, np.argsort(-served.map.popularity[: served.map.unknown], kind="stable")
    pages = pages[served.map.rows[pages] != FALLBACK_ROW][:_MOST_PAGES]
    table = np.fromfile(store.folder(site.part) / "page_embedding.bin", "<f4").reshape(served.map.rows.max() + 1, -1)
    keys = served.map.keys(pages.tolist())
    return {
        "summary": site.summary,
        "metrics": site.metrics,
        "threshold": site.threshold,
        "evidence": site.evidence,
        "map": map_data(keys, table[served.map.rows[pages]]),
        "lifts": np.load(store.folder(site.part) / "page_lifts.npy")[pages].astype("<f4").tobytes(),
    }
