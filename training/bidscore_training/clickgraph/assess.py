"""The network's losses and predictions on sessions that it does not learn from, and its calibration."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn

from bidscore.arrays import Floats, Ints
from bidscore.features.sitemap import ELSEWHERE, EXIT
from bidscore_training.clickgraph.batches import RULED_OUT, Batch, Sessions
from bidscore_training.clickgraph.evaluate import Predictions
from bidscore_training.clickgraph.model import ClickGraph, Outputs, log_softmax

_VIEWS_PER_BATCH = 4096
_MIN_STANDARD_ERRORS = 2.5


class Calibration(NamedTuple):
    """Platt's change to the form-fill logit."""

    slope: float = 1.0
    shift: float = 0.0

    def probability(self, logits: Tensor) -> Tensor:
        return (logits * self.slope + self.shift).sigmoid()


class Assessment(NamedTuple):
    """For each view of the sessions, in order. `losses` has a column for form fill, dwell and next page."""

    form_logits: Floats
    losses: Floats
    predictions: Predictions


def view_losses(model: ClickGraph, batch: Batch, outputs: Outputs) -> Tensor:
    """[view, task]: the three terms of eq. 11."""
    labels = batch.labels
    form = nn.functional.binary_cross_entropy_with_logits(outputs.form_logit, labels.converted, reduction="none")
    errors = (outputs.dwell - model.standardise(labels.dwell.nan_to_num())) * ~labels.dwell.isnan()
    dwell = errors.abs() if model.full else errors.square() / 2  # absolute error makes the estimate a median
    log_chances = log_softmax(outputs.outcome_logits, batch.owner, len(form))
    move = -log_chances.gather(0, labels.taken.clamp(min=0)) * (labels.taken != RULED_OUT)
    return torch.stack([form, dwell, move], dim=1)


@torch.no_grad()
def assess(
    model: ClickGraph,
    sessions: Sessions,
    chosen: Ints,
    fields: Collection[str] | None = None,
    calibration: Calibration = Calibration(),  # noqa: B008
) -> Assessment:
    """Run the `chosen` sessions, with only these `fields` of their context if any are named."""
    model.eval()
    views = []
    rows = []
    for blocks in sessions.plan(chosen, _VIEWS_PER_BATCH, np.random.default_rng(0)):
        batch = sessions.batch(blocks, fields=fields)
        outputs = model(batch.inputs, batch.outcomes)
        chances = log_softmax(outputs.outcome_logits, batch.owner, len(batch.views)).exp()
        columns = (
            outputs.form_logit,
            calibration.probability(outputs.form_logit),
            model.seconds(outputs.dwell).clamp(min=0),
            chances[batch.exits],
            _ranks(batch, chances),
            view_losses(model, batch, outputs),
        )
        views.append(batch.views)
        rows.append(torch.column_stack(columns).cpu().numpy())
    logits, form_fill, dwell, leaving, rank, *losses = np.concatenate(rows, dtype=float)[
        np.concatenate(views).argsort()
    ].T
    return Assessment(logits, np.column_stack(losses), Predictions(form_fill, dwell, leaving, rank))


def helpful_fields(
    model: ClickGraph, sessions: Sessions, chosen: Ints, candidates: Collection[str], weights: Floats
) -> list[str]:
    """Add the fields of the context one at a time, and keep each that lowers the sessions' loss beyond noise."""
    session = np.repeat(np.arange(len(chosen)), sessions.lengths[chosen])

    def session_losses(fields: list[str]) -> Floats:
        return np.bincount(session, assess(model, sessions, chosen, fields).losses @ weights)

    kept: list[str] = []
    losses = session_losses(kept) if candidates else np.empty(0)
    for name in candidates:
        with_field = session_losses([*kept, name])
        gains = losses - with_field
        if gains.mean() > _MIN_STANDARD_ERRORS * gains.std() / math.sqrt(len(gains)):
            kept.append(name)
            losses = with_field
    return kept


def calibrate(logits: Floats, labels: Floats) -> Calibration:
    """The calibration is drawn towards no change when there are few conversions to go on."""
    centre = math.log((labels.sum() + 1) / (len(labels) - labels.sum() + 1))

    def cost(change: Floats) -> float:
        moved = logits + change[0] * (logits - centre) + change[1]
        return float((np.logaddexp(0, moved) - labels * moved).sum() + 10 * change @ change)

    steeper, higher = minimize(
        cost, np.zeros(2), method="Nelder-Mead", options={"initial_simplex": np.eye(3, 2) / 10}
    ).x
    return Calibration(float(1 + steeper), float(higher - steeper * centre))


def _ranks(batch: Batch, chances: Tensor) -> Tensor:
    """The true next page's place among each view's pages. It is infinite when that page is no outcome."""
    owner = batch.owner
    taken = batch.labels.taken
    page_chances = chances.clone()
    page_chances[batch.exits] = 0
    page_chances[batch.exits + (ELSEWHERE - EXIT)] = 0
    true_chances = page_chances[taken] * (taken != RULED_OUT)
    ranks = torch.zeros_like(true_chances).scatter_add(0, owner, (page_chances > true_chances[owner]).float())
    return ranks.where(true_chances > 0, math.inf)
