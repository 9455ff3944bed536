"""Made-up requests of realistic shape and size. No two are alike."""

import json
import random
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from bidscore_training.simulate.site import PAGES

# Where a request names its eligible campaigns: nowhere, in the query, or in the body for a server that sees no query.
Naming = Literal["none", "query", "body"]

NAMED_CAMPAIGNS = 20
PLACEMENTS_PER_DOMAIN = 3
SIZES = ((300, 250), (728, 90), (320, 50), (160, 600), (300, 600), (970, 250), (336, 280), (320, 480))
POSITIONS = (0, 1, 3)
FLOORS = (0.05, 0.1, 0.35, 0.5, 1.2, 2.5)
DEVICE_TYPES = (2, 4, 5)
COUNTRIES = ("USA", "GBR", "DEU", "FRA", "CAN", "AUS", "BRA", "IND", "JPN", "ESP", "ITA", "MEX")
REGIONS = tuple(f"R{number}" for number in range(50))
_AGENT = (
    "Mozilla/5.0 (Linux; Android 14; Pixel 8) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0 Mobile Safari/537.36"
)
_BODY = (
    '{"id":"%s","at":1,"tmax":120,"cur":["USD"],"imp":[{"id":"1","tagid":"%s","bidfloor":%s,"secure":1,'
    '"banner":{"w":%d,"h":%d,"pos":%d,"battr":[3,8]}}],'
    '"site":{"id":"4821","domain":"%s","cat":["IAB2"],"publisher":{"id":"77","domain":"seller.example"}},'
    f'"device":{{"ua":"{_AGENT}","ip":"192.0.2.17","devicetype":%d,"geo":{{"country":"%s","region":"%s"}}}},'
    '"user":{"id":"3a7d1f60c2b94e85a0d6","buyeruid":"91b0e44c7f2a"},"bcat":["IAB7-39","IAB25","IAB26"],'
    '"source":{"fd":1,"tid":"c41d7e52-90ab-4f3c-b1e8-6d2a75f0c983","pchain":"77:4821"},'
    '"regs":{"coppa":0,"ext":{"gdpr":0}}%s}'
)
_HTTP = (
    "POST /v1/score%s HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\n"
    "traceparent: 00-%s-b7ad6b7169203331-01\r\nContent-Length: %d\r\n\r\n%s"
)


def campaign_name(number: int) -> str:
    return f"campaign-{number:05}"


def placement_name(number: int) -> str:
    return f"slot-{number}"


class Traffic:
    """Bids of about 700 bytes. The domain of rank r is drawn in proportion to 1 / r, and the other fields evenly."""

    def __init__(self, domains: Sequence[str], campaigns: int = 1000, seed: int | None = None) -> None:
        self._domains = domains
        self._edges = np.array(list(accumulate(1 / rank for rank in range(1, len(domains) + 1))))
        self._names = np.array([campaign_name(number) for number in range(campaigns)], object)
        self._random = np.random.default_rng(seed)

    def bodies(self, count: int, extras: Sequence[str] | None = None) -> Iterator[str]:
        """`extras` has more members for each request's JSON object."""
        ranks = self._edges.searchsorted(self._random.random(count) * self._edges[-1]).tolist()
        choices: tuple[Sequence[Any], ...] = (
            range(PLACEMENTS_PER_DOMAIN), FLOORS, SIZES, POSITIONS, DEVICE_TYPES, COUNTRIES, REGIONS,
        )  # fmt: skip
        drawn = [[each[index] for index in self._random.integers(len(each), size=count).tolist()] for each in choices]
        ids = self._random.bytes(16 * count).hex()
        for index, (rank, slot, floor, size, position, *device) in enumerate(zip(ranks, *drawn, strict=True)):
            placement = placement_name(rank * PLACEMENTS_PER_DOMAIN + slot)
            request_id = ids[32 * index : 32 * index + 32]
            extra = extras[index] if extras else ""
            yield _BODY % (request_id, placement, floor, *size, position, self._domains[rank], *device, extra)

    def campaign_lists(self, count: int) -> list[str]:
        """Each has NAMED_CAMPAIGNS different names, separated by commas."""
        stride = len(self._names) // NAMED_CAMPAIGNS
        numbers = self._random.integers(stride, size=(count, NAMED_CAMPAIGNS)) + np.arange(NAMED_CAMPAIGNS) * stride
        return list(map(",".join, self._names[self._random.permuted(numbers, axis=1)].tolist()))

    def requests(self, count: int, naming: Naming = "none") -> list[bytes]:
        """Whole HTTP requests, each with a trace header of its own."""
        lists = self.campaign_lists(count) if naming != "none" else []
        extras = [f',"ext":{{"campaigns":"{names}"}}' for names in lists] if naming == "body" else None
        queries = [f"?campaigns={names}" for names in lists] if naming == "query" else [""] * count
        return [
            (_HTTP % (query, body[7:39], len(body), body)).encode()
            for query, body in zip(queries, self.bodies(count, extras), strict=True)
        ]


def session_request(views: int) -> dict[str, Any]:
    """A walk over the simulated site."""
    page, events, chance = "/", [], random.Random(views)
    for _ in range(views):
        events.append({"page": page, "dwell_seconds": round(chance.lognormvariate(3, 1), 1), "converted": False})
        page = chance.choice(PAGES[page][1].split())
    return {"events": events}


def encode(request: Any) -> bytes:
    return json.dumps(request, separators=(",", ":")).encode()
