"""The reasons to hold a campaign back: its new examples, their fit, or its refit on new embeddings looks broken."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bidscore.answers import SEEDED, CampaignSummary
from bidscore_training.campaigns.audience import Fit
from bidscore_training.campaigns.counts import NO_DAY, Counts
from bidscore_training.campaigns.fitting import Fitted
from bidscore_training.campaigns.validation import MIN_POSITIVES, measure
from bidscore_training.gate import auc_collapse, volume_or_rate_change
from bidscore_training.times import DAY, iso

_MIN_AUC_DEFICIT = 0.03
_MAX_REFIT_LOSS = 0.01  # of AUC, on average
_MIN_REFITS_TO_AVERAGE = 3
_MAX_STRETCHES = 40
_QUIET_SHARES = (0.2, 0.8)  # of the traffic
_QUIET_RATE = 0.1  # of the rate on the other days
_MIN_MISSING_POSITIVES = 20


def examples_objection(counts: Counts, earlier: CampaignSummary | None) -> str | None:
    """What shows without fitting. A first publication has no `earlier`, and is judged on its own days."""
    if earlier and earlier.kind == SEEDED:
        earlier = None  # its rate was assumed, and it takes either kind
    if earlier and (earlier.kind, earlier.goal) != (counts.kind, counts.goal):
        return f"it would go from {_meaning(earlier.goal)} to {_meaning(counts.goal)}"
    if earlier and (reason := volume_or_rate_change(earlier, counts.base_rate, round(counts.positives.sum()))):
        return reason
    return _quiet_days(counts)


def fit_objection(counts: Counts, fit: Fit, serving: Fitted) -> str | None:
    """Compare a candidate with the campaign as it serves now."""
    assert fit.head.validation
    before = serving.campaign.summary
    if before.verdict == "no_signal" or before.auc is None:
        return None
    auc = fit.head.validation.figures.auc
    if before.auc > auc.high and (reason := auc_collapse(before.auc, auc.value)):
        return reason
    held_out = fit.held_out
    recent = held_out.where(held_out.tallies["day"] > (serving.campaign.last_day or np.inf))
    is_new = recent.tallies["positives"].sum() * counts.independent_positives / counts.positives.sum() >= MIN_POSITIVES
    held_out = recent if is_new else held_out
    candidate = measure(held_out).auc if is_new else auc
    incumbent = measure(replace(held_out, logits=serving.placed.logits(counts)[held_out.sources])).auc.value
    if not is_new:
        # It may have been fitted on these very examples, so it is credited with no more than it validated at.
        incumbent = min(incumbent, before.auc)
    if incumbent - candidate.value > max(_MIN_AUC_DEFICIT, candidate.margin):
        return (
            f"the serving model ranks its held-out examples better (AUC {incumbent:.3f} against {candidate.value:.3f})"
        )
    return None


def refit_objections(refitted: Mapping[str, Fitted], serving: Mapping[str, Fitted]) -> dict[str, str]:
    """The campaigns whose very same examples validate worse on the new embeddings, if that is too many to ignore."""
    aucs = {
        name: (serving[name].campaign.summary.auc or 0.5, each.campaign.summary.auc or 0.5)
        for name, each in refitted.items()
        if serving[name].campaign.summary.verdict == "good"
    }
    losses = np.array([before - after for before, after in aucs.values()])
    broad = len(losses) >= _MIN_REFITS_TO_AVERAGE and losses.mean() > max(
        _MAX_REFIT_LOSS, 3 * losses.std() / len(losses) ** 0.5
    )
    return {
        name: f"on the new embeddings its validation AUC fell from {before:.3f} to {after:.3f}"
        for name, (before, after) in aucs.items()
        if auc_collapse(before, after) or (broad and before - after > _MAX_REFIT_LOSS)
    }


def _meaning(goal: str | None) -> str:
    return f"the chance of an impression's {goal}" if goal else "the chance that a visitor converts"


def _quiet_days(counts: Counts) -> str | None:
    """Look for a run of days with much of the traffic and almost no positives, as when tracking was down."""
    tallies = counts.tallies[counts.tallies["day"] != NO_DAY]
    if not tallies["positives"].any():
        return None
    days, day = np.unique(tallies["day"], return_inverse=True)
    edges = np.unique(np.linspace(0, len(days), _MAX_STRETCHES + 1).round().astype(int))
    # The share of the traffic, and of the positives, from each edge to each later one.
    traffic, positives = (
        (up_to := np.append(0, np.bincount(day, weight).cumsum())[edges] / weight.sum()) - up_to[:, None]
        for weight in (tallies["positive_weight"] + tallies["negative_weight"], tallies["positive_weight"])
    )
    expected = (1 - positives) * traffic / np.maximum(1 - traffic, 1e-9)
    quiet = (traffic >= _QUIET_SHARES[0]) & (traffic <= _QUIET_SHARES[1]) & (positives < _QUIET_RATE * expected)
    quiet &= traffic * counts.independent_positives >= _MIN_MISSING_POSITIVES
    if not quiet.any():
        return None
    start, stop = np.unravel_index(np.where(quiet, traffic - 2 * positives, -1).argmax(), quiet.shape)
    first, last = (str(iso(int(days[place]) * DAY))[:10] for place in (edges[start], edges[stop] - 1))
    return (
        f"from {first} to {last} it has {traffic[start, stop]:.0%} of its traffic and {positives[start, stop]:.0%} of "
        "its positives, as if tracking was down"
    )
