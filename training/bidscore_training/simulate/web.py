"""Simulated browsing: domains belong to interests, visitors have two interests, and each campaign suits one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from bidscore.arrays import Array, Floats, Ints

START = np.datetime64("2025-03-03T00:00:00", "s")
DAY = 86_400
DAYS = 28

# An interest's campaign, then the words that its domains are made from.
INTERESTS = {
    "tyres": "motor engine garage rally wheel",
    "cruises": "travel voyage island harbour flight",
    "cookware": "recipe kitchen baking spice supper",
    "trainers": "running marathon fitness stride sprint",
    "broker": "invest stocks money market pension",
    "console": "gaming arcade quest pixel joystick",
    "seeds": "garden flower orchard compost meadow",
    "pushchairs": "baby parent toddler nursery cradle",
    "laptops": "gadget coding circuit silicon router",
    "petfood": "puppy kitten kennel whisker paws",
    "concerts": "music guitar vinyl chorus tempo",
    "mortgages": "house realty cottage tenant rooftop",
}
_NEUTRAL = "news weather mail search amber north maple bright urban silver"
_ENDINGS = "daily world hub guide times club post zone weekly corner digest report forum planet notes review"
_VISITS_PER_SESSION = 6
_GENERAL_SHARE = 0.2  # of visits, which go to domains that say nothing about the visitor
_CONVERSION_RATES = (0.002, 0.12)  # of a session, on another interest and on the campaign's own


@dataclass(frozen=True)
class Web:
    """`interest_of` gives each domain's interest, as a position in INTERESTS, or -1 for a general domain."""

    domains: list[str]
    interest_of: Ints
    popularity: Floats
    campaigns: list[str]

    @classmethod
    def make(cls, domains: int, campaigns: int, random: np.random.Generator) -> "Web":
        topics, endings = list(INTERESTS.values()), _ENDINGS.split()
        interest_of = np.arange(domains) % (len(topics) + 1) - 1
        names, taken = [], dict[str, int]()
        for at, interest in enumerate(interest_of.tolist()):
            # A third of the tail has names that give nothing away, as on the real web.
            neutral = interest < 0 or (at > 50 and random.random() < 1 / 3)
            words = (_NEUTRAL if neutral else topics[interest]).split()
            first = at <= len(topics)  # each interest's largest domain has the same name for every seed
            name = words[0 if first else random.integers(len(words))] + endings[0 if first else random.integers(16)]
            taken[name] = taken.get(name, 0) + 1
            names.append(f"{name}{taken[name] if taken[name] > 1 else ''}.example")
        brands = list(INTERESTS)
        named = [
            brands[at % len(brands)] + (f"-{at // len(brands) + 1}" * (at >= len(brands))) for at in range(campaigns)
        ]
        return cls(names, interest_of, 1 / (np.arange(domains) // (len(topics) + 1) + 2), named)

    def browse(self, first_visitor: int, visitors: int, random: np.random.Generator) -> tuple[Any, Any]:
        """Tables of these visitors' visits and conversions. Ids start at `first_visitor` + 1, since 0 is no user."""
        interests = random.integers(len(INTERESTS), size=(visitors, 2))
        who = np.repeat(np.arange(visitors), random.integers(2, 7, visitors))
        ids = who + first_visitor + 1
        topic = interests[who, (random.random(len(who)) < 0.25).astype(int)]
        began = random.integers(DAYS * DAY, size=len(who))
        session = np.repeat(np.arange(len(who)), _VISITS_PER_SESSION)
        when = began[session] + random.integers(10, 200, (len(who), _VISITS_PER_SESSION)).cumsum(axis=1).ravel()
        wanted = np.where(random.random(len(session)) < _GENERAL_SHARE, -1, topic[session])
        domain = np.empty(len(session), np.int64)
        for interest in range(-1, len(INTERESTS)):
            members = np.flatnonzero(self.interest_of == interest)
            chances = self.popularity[members] / self.popularity[members].sum()
            domain[wanted == interest] = random.choice(members, (wanted == interest).sum(), p=chances)
        visits = _table(ids[session], when, "domain", self.domains, domain)
        suits = topic[:, None] == np.arange(len(self.campaigns)) % len(INTERESTS)
        buyer, campaign = np.nonzero(random.random(suits.shape) < np.take(_CONVERSION_RATES, suits.astype(int)))
        bought = began[buyer] + random.integers(1800, 2 * DAY, len(buyer))
        seen = bought < DAYS * DAY
        return visits, _table(ids[buyer][seen], bought[seen], "campaign", self.campaigns, campaign[seen])


def _table(visitor: Ints, seconds: Ints, name: str, labels: list[str], numbers: Array) -> Any:
    return pa.table({"visitor": visitor, "timestamp": START + seconds, name: pa.array(labels).take(numbers)})
