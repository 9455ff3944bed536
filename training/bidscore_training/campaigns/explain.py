"""Why one key scores as it does for one campaign: the parts of its logit, and the evidence behind them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from bidscore.answers import Basis, CampaignSummary
from bidscore.arrays import unit
from bidscore.features.inventory import required_key
from bidscore.scoring.explaining import BROWSING, DOMAIN, SPELLING, add_parts
from bidscore.scoring.model import Model
from bidscore.scoring.query import Query
from bidscore.store.manifest import Campaign
from bidscore.store.versions import Store
from bidscore_training.campaigns.archive import Archive
from bidscore_training.campaigns.naming import nameable

_NEIGHBOURS = 5
_MATCHES_AS_EVIDENCE = 10  # of each brief
_MAX_CANDIDATES = 20_000
_PART_WORDS = {
    BROWSING: "the other sites that its visitors go to",
    SPELLING: "the spelling of its name",
    DOMAIN: "its own record, in outcomes and seeds",
}
_BASIS_WORDS = {
    "embedding": "It was learnt from visits.",
    "examples": "It was not learnt from visits, and is known from campaigns' examples or seeds.",
    "parent": "It is not known itself, and is scored as {matched}.",
    "name": "It has never been seen, so it is scored from its spelling.",
    "none": "Nothing is known of it.",
}


@dataclass(frozen=True)
class Evidence:
    """A key's outcomes for the campaign, which are impressions or examples, and what the seeds say of it."""

    domain: str
    positives: int = 0
    examples: int = 0
    seed: str | None = None


@dataclass(frozen=True)
class Explanation:
    """`parts` sum to `logit`. `record` is None in a replica, which keeps no counts."""

    model: str
    campaign: CampaignSummary
    key: str
    matched: str | None
    basis: Basis
    probability: float
    lift: float
    percentile: float
    logit: float
    parts: dict[str, float]
    record: Evidence | None
    nearest: list[Evidence]


def explain_score(store: Store, version: str | None, name: str, domain: str) -> Explanation:
    model = Model.open(store, version)
    campaign = model.campaign(name)
    key = required_key(domain)
    ((matched, basis, (score,)),) = model.scorer.rank([key], Query(campaigns=(name,)))
    add_parts(model.bids, key, (), [score])
    assert score.parts
    record = None
    nearest = []
    if store.examples.exists():
        own = matched or key
        evidence = _evidence(Archive(store), campaign, own)
        record = evidence.pop(own, Evidence(own))
        nearest = [evidence[each] for each in _nearest(model, key, list(evidence)[:_MAX_CANDIDATES])]
    return Explanation(
        model=model.version,
        campaign=campaign.summary,
        key=key,
        matched=matched,
        basis=basis,
        probability=score.probability,
        lift=score.lift,
        percentile=score.percentile,
        logit=round(sum(score.parts.values()), 5),
        parts=score.parts,
        record=record,
        nearest=nearest,
    )


def in_words(explanation: Explanation) -> Iterator[str]:
    campaign = explanation.campaign
    yield (
        f"For {campaign.name}, {explanation.key} has a lift of {explanation.lift:.3g} and a probability of "
        f"{explanation.probability:.3g}, at percentile {explanation.percentile:.1f}."
    )
    yield _BASIS_WORDS[explanation.basis].format(matched=explanation.matched)
    yield ""
    yield f"The score starts from the base rate of {campaign.base_rate:.3g}. Its odds are then multiplied by:"
    for part, words in _PART_WORDS.items():
        if step := explanation.parts[part]:
            yield f"  {math.exp(step):7.2f} for {words} ({step:+.2f} on the logit)"
    if not any(explanation.parts[part] for part in _PART_WORDS):
        yield "  nothing: it is scored at the base rate"
    yield ""
    if explanation.record is None:
        yield "This store is a replica, which keeps no counts."
    else:
        yield f"Its own record: {_evidence_words(explanation.record, campaign)}."
    if explanation.nearest:
        yield "The nearest domains with evidence:"
        yield from (f"  {each.domain}: {_evidence_words(each, campaign)}" for each in explanation.nearest)
    yield f"The verdict on {campaign.name} is {campaign.verdict}. {campaign.verdict_text}"


def _evidence_words(evidence: Evidence, campaign: CampaignSummary) -> str:
    said = []
    if evidence.examples:
        outcomes, chances = (f"{campaign.goal}s", "impressions") if campaign.goal else ("positives", "examples")
        said.append(f"{evidence.positives:,} {outcomes} in {evidence.examples:,} {chances}")
    if evidence.seed:
        said.append(evidence.seed)
    return "; ".join(said) or "none for this campaign"


def _evidence(archive: Archive, campaign: Campaign, own: str) -> dict[str, Evidence]:
    """For `own`, and for the keys that may be named and say something, those that say most first."""
    name = campaign.summary.name
    of_seeds: dict[str, str] = {}
    if campaign.seeding:
        seeds = archive.seeds(campaign.seeding.seeds, name)
        for brief in seeds.briefs:
            of_seeds |= dict.fromkeys(brief.keys[:_MATCHES_AS_EVIDENCE], f"it matches the brief {brief.text!r}")
        of_seeds |= dict.fromkeys(seeds.domains, "it is one of the seeds")
    evidence = {key: Evidence(key, seed=words) for key, words in of_seeds.items()}
    if outcomes := campaign.outcomes():
        counts = archive.counts(outcomes, name)
        examples = counts.positives + (counts.negative_weight if counts.goal else counts.negatives)
        # With no positives, a key says something once it has had enough examples to expect one.
        expected = examples * counts.positives.sum() / examples.sum()
        is_listed = nameable(counts) & ((counts.positives > 0) | (expected >= 1))
        is_listed |= np.array([key == own or key in of_seeds for key in counts.keys])
        for at in sorted(np.flatnonzero(is_listed).tolist(), key=lambda at: -examples[at]):
            key = counts.keys[at]
            evidence[key] = Evidence(key, round(counts.positives[at]), round(examples[at]), of_seeds.get(key))
    return evidence


def _nearest(model: Model, key: str, candidates: list[str]) -> list[str]:
    """By the embedding, or else by spelling."""
    if not (candidates and model.bids.encoder.learnt.size):
        return get_close_matches(key, candidates, _NEIGHBOURS)
    vectors = unit(model.bids.vectors([key, *candidates]))
    similarity = vectors[1:] @ vectors[0]
    return [candidates[at] for at in np.argsort(-similarity, kind="stable")[:_NEIGHBOURS] if similarity[at] > 0]
