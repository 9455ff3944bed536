"""All three tasks, measured on the answers that the server would give."""

from dataclasses import dataclass

import numpy as np

from bidscore.arrays import Flags, Floats
from bidscore.features.session_context import ContextRows
from bidscore.features.sitemap import EXIT
from bidscore.scoring.session_state import View
from bidscore.scoring.sessions import SiteModel
from bidscore_training import metrics
from bidscore_training.clickgraph.context import session_rows
from bidscore_training.clickgraph.views import Views

_TOP = 5


@dataclass(frozen=True)
class Predictions:
    """Per view. `rank` is the true next page's place among the pages, from 0; infinite when it is not listed."""

    form_fill: Floats
    dwell: Floats
    leaving: Floats
    rank: Floats


def predict(model: SiteModel, views: Views) -> Predictions:
    """Ask the served model about every view."""
    form_fill, dwell, leaving, rank = np.full((4, len(views.page)), np.inf)
    keys = [views.keys[page] for page in views.page.tolist()]
    context_rows = session_rows(views, model.tables.context if model.tables else ContextRows({}))
    state = model.start()
    columns = zip(keys, views.dwell.tolist(), views.converted.tolist(), strict=True)
    for number, (key, seconds, converted) in enumerate(columns):
        if views.first[number]:
            state = model.start(context_rows[views.session[number]].tolist())
        prediction = model.advance(state, [View(key, seconds if seconds >= 0 else None, converted)])
        form_fill[number] = prediction.form_fill
        dwell[number] = np.nan if prediction.dwell_seconds is None else prediction.dwell_seconds
        leaving[number] = prediction.outcomes[EXIT]
        if not views.last[number]:
            listed = [each.page for each in model.next_pages(prediction, _TOP)]
            if keys[number + 1] in listed:
                rank[number] = listed.index(keys[number + 1])
    return Predictions(form_fill, dwell, leaving, rank)


def measure(predictions: Predictions, views: Views, threshold: float) -> dict[str, float | None]:
    labels = views.converted.astype(float)
    left = views.last.astype(float)
    errors = np.abs(np.log1p(predictions.dwell) - np.log1p(views.dwell))
    ranks = predictions.rank[~views.last]
    return {
        "views": len(labels),
        "auc": metrics.auc(predictions.form_fill, labels, 1 - labels),
        "average_precision": metrics.average_precision(predictions.form_fill, labels, 1 - labels),
        **metrics.at_threshold(predictions.form_fill, labels, threshold),
        "mean_probability": _mean(predictions.form_fill),
        "conversion_rate": _mean(labels),
        "log_dwell_mae": _mean(errors[~np.isnan(errors)]),
        "next_page_hit_at_1": _mean(ranks < 1),
        "next_page_hit_at_5": _mean(ranks < _TOP),
        "exit_auc": metrics.auc(predictions.leaving, left, 1 - left),
    }


def evaluate(model: SiteModel, views: Views) -> dict[str, float | None]:
    return measure(predict(model, views), views, model.site.threshold)


def _mean(values: Floats | Flags) -> float | None:
    return float(values.mean()) if len(values) else None
