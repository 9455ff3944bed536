"""Fits one site's model to its views, and writes it to the store as a part that is not yet published."""

from dataclasses import replace as replace_fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from bidscore.answers import Summary
from bidscore.console import note
from bidscore.features.pages import KEY_RULES
from bidscore.features.session_context import ContextRows
from bidscore.scoring.model import Model
from bidscore.store.formats import Format
from bidscore.store.manifest import Manifest, Probe, Site
from bidscore.store.versions import Store
from bidscore_training import metrics, times
from bidscore_training.clickgraph.assess import Calibration, assess, calibrate, helpful_fields
from bidscore_training.clickgraph.batches import Sessions
from bidscore_training.clickgraph.context import common_values, kept_rows
from bidscore_training.clickgraph.evaluate import Predictions, measure
from bidscore_training.clickgraph.evidence import gather_evidence, page_lifts
from bidscore_training.clickgraph.export import check_export, write_site
from bidscore_training.clickgraph.fit import Options, Split, fit
from bidscore_training.clickgraph.folds import Folds
from bidscore_training.clickgraph.model import ClickGraph
from bidscore_training.clickgraph.site import CountedSite, count_site
from bidscore_training.clickgraph.views import Links, Views
from bidscore_training.devices import choose_device

VALIDATION_SHARE = 0.1


class _Fitted(NamedTuple):
    """`context` has the values of the fields that are used. `held` are the validation sessions' views."""

    counted: CountedSite
    network: ClickGraph
    context: dict[str, list[str]]
    calibration: Calibration
    held: Views
    predictions: Predictions


def build_site(
    store: Store, name: str, views: Views, links: Links | None, options: Options, miss_cost: float | None
) -> Site:
    """The site as a manifest would hold it, after its exported graph has been checked."""
    fitted = _fit_site(views, links, options)
    site_map = fitted.counted.map

    def write(folder: Path) -> None:
        write_site(folder, fitted.network, fitted.counted, fitted.context, fitted.calibration)
        np.save(folder / "page_lifts.npy", page_lifts(views, site_map))

    labels = fitted.held.converted.astype(float)
    threshold = metrics.best_threshold(fitted.predictions.form_fill, labels, miss_cost)
    measured = measure(fitted.predictions, fitted.held, threshold)
    conversions = int(views.converted.sum())
    site = Site(
        Summary(name, conversions / len(views.page), conversions, measured["auc"], times.now(), views.data_through),
        part=store.add_part(write, Format.SITE.number),
        variant=options.variant,
        hidden=fitted.network.sizes.hidden,
        threshold=threshold,
        has_dwell=not np.isnan(views.dwell).all(),
        metrics=measured,
        evidence=gather_evidence(views, site_map, fitted.predictions.form_fill, labels),
        key_rules=KEY_RULES,
        links_only=fitted.counted.links_only,
        context=list(fitted.context),
    )
    exported = Model(store, Manifest(sites={name: site}))
    check_export(exported.site(name), fitted.network, fitted.counted, fitted.context, fitted.calibration)
    events = [{"page": key, "dwell_seconds": 20} for key in site_map.keys(site_map.popular[:3].tolist())]
    requests: list[dict[str, Any]] = [{"events": events, "horizon": 1}, {"events": [{"page": "/never/seen"}]}]
    return replace(site, probes=[Probe(request, exported.probe_session(name, request)) for request in requests])


def _fit_site(views: Views, links: Links | None, options: Options) -> _Fitted:
    torch.set_num_threads(1)  # see gradients.py
    torch.manual_seed(options.seed)
    device = choose_device(options.device)
    is_full = options.variant == "full"
    is_held = views.held_out(VALIDATION_SHARE, options.seed)
    split = Split(np.flatnonzero(~is_held), np.flatnonzero(is_held))
    if is_full:
        counted = count_site(views, links, options.page_patterns, full=True)
    else:  # the paper's model has no counts that leave a session out
        counted = count_site(views.only(~is_held[views.session]), links, (), full=False)
    values = common_values(views) if is_full else {}
    context_rows = ContextRows(values)
    sessions = Sessions(views, Folds.deal(views), counted, context_rows, device)
    if links and sessions.unlinked_moves:
        note(f"{sessions.unlinked_moves:,} moves follow no link, and teach the next-page head nothing.")

    dwell = views.dwell[~np.isnan(views.dwell)]
    network = ClickGraph(counted.row_count, context_rows.row_count, dwell, options.variant).to(device)
    network = fit(network, sessions, split, options)
    fields = helpful_fields(network, sessions, split.validation, values, np.array(options.task_weights))
    if is_full and views.context:
        unused = ", ".join(name for name in views.context if name not in fields) or "none"
        note(f"Context that helps on validation sessions: {', '.join(fields) or 'none'}. Left out: {unused}.")
    held = views.only(is_held[views.session])
    assessment = assess(network, sessions, split.validation, fields)
    calibration = calibrate(assessment.form_logits, held.converted.astype(float))
    form_fill = calibration.probability(torch.from_numpy(assessment.form_logits)).numpy()
    context = {name: values[name] for name in fields}
    network = network.cpu().eval()
    network.keep_context_rows(kept_rows(values, context))
    return _Fitted(
        counted, network, context, calibration, held, replace_fields(assessment.predictions, form_fill=form_fill)
    )
