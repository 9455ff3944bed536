"""How a stored version does on labelled data, scored as the server would."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import cast

import numpy as np
from scipy.special import xlog1py, xlogy

from bidscore.answers import SEEDED, CampaignSummary
from bidscore.arrays import Floats
from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.scoring.bids import BidModel
from bidscore.scoring.model import Model
from bidscore.store.manifest import Campaign
from bidscore.store.versions import Store
from bidscore_training import metrics
from bidscore_training.campaigns.archive import Archive
from bidscore_training.campaigns.counts import NO_DAY, Counts, Goal
from bidscore_training.logs.workspace import Workspace

_TALLIES_AT_ONCE = 512
_MAX_EARLIER_SHARE = 0.05  # of dated examples, which may lie in the days that were trained on
_MIN_CONTAINED_SHARE = 0.98  # of undated examples that the training counts could hold, at which they are the same
_MIN_TELLING_KEYS = 10
_MAX_NAMED = 5


@dataclass(frozen=True)
class CampaignResult:
    """The ranking figures are None when the examples lack one of the classes.

    Attributes:
        flat_log_loss: That of the campaign's base rate, for comparison.
        predicted: The sum of the probabilities, by weight, which should be near `observed`.
        calibration: `predicted` over `observed`.
        trained_on: Whether these examples seem to overlap those that the campaign was trained on.
    """

    campaign: str
    examples: int
    positives: int
    auc: float | None
    lift_at_1: float | None
    log_loss: float
    flat_log_loss: float
    predicted: float
    observed: float
    calibration: float | None
    trained_on: bool


@dataclass(frozen=True)
class Evaluation:
    """`calibration` is over all the campaigns together."""

    campaigns: list[CampaignResult]
    mean_auc: float | None
    mean_lift_at_1: float | None
    mean_log_loss: float | None
    calibration: float | None
    unknown_campaigns: list[str]


def score_tallies(model: BidModel, counts: Counts) -> Floats:
    """The probability that the server would give each tally."""
    column = model.columns[counts.campaign]
    used = [name for name in counts.values if name in model.context_reader.names]
    inputs = np.column_stack([counts.tallies[name] for name in ("key", *used)])
    _, first, of_tally = np.unique(inputs, axis=0, return_index=True, return_inverse=True)
    scores = []
    for start in range(0, len(first), _TALLIES_AT_ONCE):
        tallies = counts.tallies[first[start : start + _TALLIES_AT_ONCE]]
        keys = [counts.keys[key] for key in tallies["key"].tolist()]
        scores.append(model.probabilities(keys, counts.contexts(tallies))[:, column].copy())
    return np.concatenate(scores)[of_tally.ravel()]


def evaluate(store: Store, model: Model, examples: Iterable[Counts]) -> Evaluation:
    """Measure each campaign, and warn of whatever makes the figures mislead."""
    campaigns = {each.summary.name: each for each in model.manifest.campaigns()}
    results = []
    unknown = []
    seeded = []
    mismatched = []
    for counts in examples:
        campaign = campaigns.get(counts.campaign)
        if campaign is None:
            unknown.append(counts.campaign)
        elif len(counts.tallies):
            if campaign.summary.kind == SEEDED:
                seeded.append(counts.campaign)
            elif campaign.summary.goal != counts.goal:
                mismatched.append(counts.campaign)
            scores = score_tallies(model.bids, counts)
            results.append(_result(counts, scores, campaign.summary, was_trained_on(store, campaign, counts)))
    if not results:
        raise BidscoreError(f"the model has none of the examples' campaigns ({_some(unknown)})")
    if unknown:
        note(f"Not in the model: {', '.join(unknown)}")
    if seeded:
        note(f"Warning: {_some(seeded)} are seeded, and their rates are assumed, so only ranks compare.")
    if mismatched:
        note(f"Warning: {_some(mismatched)} predict another outcome than these files hold, so only ranks compare.")
    if overlapping := [each.campaign for each in results if each.trained_on]:
        note(f"Warning: {_some(overlapping)} seem to have been trained on this data, so the figures are too good.")
    observed = sum(each.observed for each in results)
    return Evaluation(
        campaigns=results,
        mean_auc=_mean(each.auc for each in results),
        mean_lift_at_1=_mean(each.lift_at_1 for each in results),
        mean_log_loss=_mean(each.log_loss for each in results),
        calibration=sum(each.predicted for each in results) / observed if observed else None,
        unknown_campaigns=unknown,
    )


def trained_goal(model: Model, space: Workspace) -> Goal | None:
    """The goal that the campaigns in the impressions that were read were trained for."""
    named = set(space.engine.fetch("SELECT DISTINCT campaign FROM impressions")[0].to_pylist())
    goals = {each.summary.goal for each in model.manifest.campaigns() if each.summary.name in named} - {None}
    if len(goals) > 1:
        raise BidscoreError("some of these campaigns predict clicks and some conversions: choose with --goal")
    return cast(Goal, goals.pop()) if goals else None


def was_trained_on(store: Store, campaign: Campaign, counts: Counts) -> bool:
    """Whether the examples overlap the campaign's own: by their days, or else by their counts for each key."""
    tallies = counts.tallies
    if campaign.last_day is not None and (tallies["day"] != NO_DAY).all():
        is_earlier = tallies["day"] <= campaign.last_day
        if counts.data_through and campaign.summary.data_through and campaign.summary.window is None:
            # The last day may be shared, with training ending where these examples begin.
            is_earlier &= (tallies["day"] < campaign.last_day) | (counts.data_through <= campaign.summary.data_through)
        return bool(np.average(is_earlier, weights=tallies["positives"] + tallies["negatives"]) > _MAX_EARLIER_SHARE)
    outcomes = campaign.outcomes()
    if not (outcomes and (store.examples / outcomes).exists() and counts.positives.any()):
        return False
    trained = Archive(store).counts(outcomes, counts.campaign)
    if not trained.positives.any():
        return False
    return max(_contained_share(counts, trained), _contained_share(trained, counts)) >= _MIN_CONTAINED_SHARE


def _contained_share(part: Counts, whole: Counts) -> float:
    """The share of the keys with positives in `part` that have at least as many in `whole`.

    A few keys cannot tell a part from another sample, so they count only when they agree exactly.
    """
    of_whole = dict(zip(whole.keys, whole.positives.tolist(), strict=True))
    pairs = [(own, of_whole.get(key, 0)) for key, own in zip(part.keys, part.positives.tolist(), strict=True) if own]
    if sum(other <= 1 for _, other in pairs) < _MIN_TELLING_KEYS:
        return fmean(own == other for own, other in pairs)
    return fmean(own <= other for own, other in pairs)


def _result(counts: Counts, scores: Floats, summary: CampaignSummary, trained_on: bool) -> CampaignResult:
    positive, negative = counts.tallies["positive_weight"], counts.tallies["negative_weight"]

    def log_loss(probability: Floats | float) -> float:
        bounded = np.clip(probability, 1e-12, 1 - 1e-7)
        return float(-(xlogy(positive, bounded) + xlog1py(negative, -bounded)).sum() / (positive + negative).sum())

    predicted = float(scores @ (positive + negative))
    observed = float(positive.sum())
    return CampaignResult(
        campaign=counts.campaign,
        examples=round(counts.positives.sum() + counts.negatives.sum()),
        positives=round(counts.positives.sum()),
        auc=metrics.auc(scores, positive, negative),
        lift_at_1=metrics.lift_at(scores, positive, negative),
        log_loss=log_loss(scores),
        flat_log_loss=log_loss(summary.base_rate),
        predicted=predicted,
        observed=observed,
        calibration=predicted / observed if observed else None,
        trained_on=trained_on,
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MAX_NAMED]) + (f" and {len(names) - _MAX_NAMED:,} more" * (len(names) > _MAX_NAMED))
