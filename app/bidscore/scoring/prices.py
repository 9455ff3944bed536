"""The bid, the deals and the segments that a campaign's rules give for a score."""

from collections.abc import Sequence
from typing import NamedTuple

from bidscore.answers import Score
from bidscore.store.manifest import Manifest, Rule

IMPRESSIONS_PER_CPM = 1000


class Tags(NamedTuple):
    deals: list[str]
    segments: list[str]


class Pricing:
    """One campaign's rule.

    An impression campaign's probability is about one impression, so it is priced at what an outcome is worth. Any other
    campaign's is about a visitor over days and many impressions, so only its lift may scale a bid.
    """

    def __init__(self, rule: Rule, kind: str) -> None:
        self.rule = rule
        self._per_impression = kind == "impression"
        self.tiers = [] if rule.paused else rule.tiers
        self._blocked = frozenset(rule.blocked)

    def cpm(self, probability: float, lift: float, key: str | None = None) -> float | None:
        """The bid per thousand impressions. It is 0 when paused or blocked, and None when the rule names no price."""
        if self.blocks(key):
            return 0.0
        price = self.price_of_lift(probability / lift)
        if price is None:
            return None
        cpm = float(f"{price * lift:.6g}")
        return cpm if self.rule.max_cpm is None else min(cpm, self.rule.max_cpm)

    def price_of_lift(self, base_rate: float) -> float | None:
        """The bid at a lift of 1, before any cap."""
        if self.rule.paused:
            return 0.0
        if self._per_impression:
            return None if self.rule.value is None else self.rule.value * base_rate * IMPRESSIONS_PER_CPM
        return self.rule.base_cpm

    def tags(self, percentile: float, key: str | None = None) -> Tags:
        """The ids of every tier that a percentile reaches, each once. There are none when paused or blocked."""
        reached = [] if self.blocks(key) else [tier for tier in self.tiers if percentile >= tier.min_percentile]
        return Tags(
            deals=list(dict.fromkeys(tier.deal for tier in reached if tier.deal)),
            segments=list(dict.fromkeys(tier.segment for tier in reached if tier.segment)),
        )

    def blocks(self, key: str | None) -> bool:
        return bool(self._blocked) and not self._blocked.isdisjoint(blocking_keys(key))


def blocking_keys(key: str | None) -> list[str]:
    """The keys that a rule can block this one by: a blocked domain takes its subdomains with it."""
    keys = []
    while key:
        keys.append(key)
        key = None if key.startswith("app:") else key.partition(".")[2]
    return keys


def pricings(manifest: Manifest) -> dict[str, Pricing]:
    """The pricing of each campaign that has a rule."""
    summaries = [campaign.summary for campaign in manifest.campaigns()]
    return {
        each.name: Pricing(manifest.rules[each.name], each.kind) for each in summaries if each.name in manifest.rules
    }


def add_prices(scores: Sequence[Score], key: str | None, by_campaign: dict[str, Pricing]) -> None:
    for score in scores:
        if pricing := by_campaign.get(score.campaign):
            score.cpm = pricing.cpm(score.probability, score.lift, key)
            score.deals, score.segments = pricing.tags(score.percentile, key)
