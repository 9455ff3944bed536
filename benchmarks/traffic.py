"""Made-up requests of realistic shape and size."""

import json
import random
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from bidscore_training.simulate.site import PAGES

_AGENT = (
    "Mozilla/5.0 (Linux; Android 14; Pixel 8) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0 Mobile Safari/537.36"
)


def bid_request(domain: str) -> dict[str, Any]:
    """About 700 bytes."""
    return {
        "id": "5f1c9e0a-7b42-4d6e-9a31-c8e2b7d40f15",
        "at": 1,
        "tmax": 120,
        "cur": ["USD"],
        "imp": [{"id": "1", "bidfloor": 0.35, "secure": 1, "banner": {"w": 300, "h": 250, "pos": 1, "battr": [3, 8]}}],
        "site": {
            "id": "4821",
            "domain": domain,
            "cat": ["IAB2"],
            "publisher": {"id": "77", "domain": "seller.example"},
        },
        "device": {"ua": _AGENT, "ip": "192.0.2.17", "devicetype": 4, "geo": {"country": "USA", "region": "OH"}},
        "user": {"id": "3a7d1f60c2b94e85a0d6", "buyeruid": "91b0e44c7f2a"},
        "bcat": ["IAB7-39", "IAB25", "IAB26"],
        "source": {"fd": 1, "tid": "c41d7e52-90ab-4f3c-b1e8-6d2a75f0c983", "pchain": "77:4821"},
        "regs": {"coppa": 0, "ext": {"gdpr": 0}},
    }


def session_request(views: int) -> dict[str, Any]:
    """A walk over the simulated site."""
    page, events, chance = "/", [], random.Random(views)
    for _ in range(views):
        events.append({"page": page, "dwell_seconds": round(chance.lognormvariate(3, 1), 1), "converted": False})
        page = chance.choice(PAGES[page][1].split())
    return {"events": events}


def encode(request: Any) -> bytes:
    return json.dumps(request, separators=(",", ":")).encode()


class Zipf:
    """Draws the domain of rank r in proportion to 1 / r."""

    def __init__(self, domains: Sequence[str]) -> None:
        self._domains, self._edges = domains, list(accumulate(1 / rank for rank in range(1, len(domains) + 1)))

    def draw(self, count: int = 1) -> list[str]:
        return random.choices(self._domains, cum_weights=self._edges, k=count)
