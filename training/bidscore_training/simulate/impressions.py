"""Simulated impressions of display campaigns, with the price paid and whether each was clicked or converted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from bidscore.arrays import Floats, Ints
from bidscore_training.simulate.web import DAY, INTERESTS, START, Web

DAYS = 14
CLICK_RATE = 0.01
CONVERSION_RATE = 0.4  # of a click; nothing else converts

_SIZES = ("300x250", "728x90", "320x50", "160x600", "300x600", "640x360")
_VIDEO_SIZE = _SIZES.index("640x360")
_SIZE_EFFECTS = np.array([0.2, -0.2, -0.4, -0.3, 0.4, 0.7])
_POSITIONS = np.array([1, 3, 0])  # OpenRTB's above the fold, below it, and unknown
_POSITION_EFFECTS = np.array([0.4, -0.5, 0.0])
_FLOORS = np.array([0.0, 0.1, 0.25, 0.5, 1.0, 2.0])
_EXCHANGES = ("northx", "openmarket", "adbridge")
_COUNTRIES = ("US", "GB", "DE", "FR", "CA")
_DEVICE_TYPES = np.array([2, 4, 5])  # OpenRTB's desktop, phone and tablet
_PLACEMENTS_PER_DOMAIN = 3
_BLANK_SHARE = 0.04  # of impressions, whose domain is not disclosed
_APP_EVERY = 17  # one domain in so many is an app instead
_OWN_INTEREST_EFFECT = 1.3
_CROSSED_SHARE = 0.15  # of the pairs of a domain and a size, which have an effect of their own
_ROWS_TO_CALIBRATE = 200_000


@dataclass(frozen=True)
class Impressions:
    """Inventory and campaigns with fixed true effects on the logit of a click, from which logs can be drawn.

    Attributes:
        inventory: The domains and bundles, as an Arrow array. Placement n belongs to entry n // 3.
        popularity: The running share of impressions, by inventory.
        interest_of: Each inventory's interest, as a column of `interest_effects`.
        interest_effects: By campaign and interest. The last column is for general inventory.
        quality: The sum of every effect that is the same for all campaigns, by placement and size.
    """

    campaigns: Any
    inventory: Any
    placements: Any
    popularity: Floats
    interest_of: Ints
    interest_effects: Floats
    usual_size: Ints
    floor_of: Ints
    quality: Floats

    @classmethod
    def make(cls, web: Web, campaigns: int, random: np.random.Generator) -> "Impressions":
        """Draw the true effects. Campaign n is named after the nth interest, and does best on its domains."""
        domains = len(web.domains)
        placements = domains * _PLACEMENTS_PER_DOMAIN
        interest_effects = random.normal(0, 0.2, (campaigns, len(INTERESTS) + 1))
        interest_effects[np.arange(campaigns), np.arange(campaigns) % len(INTERESTS)] += _OWN_INTEREST_EFFECT
        crossed = random.normal(0, 0.7, (domains, len(_SIZES))) * (
            random.random((domains, len(_SIZES))) < _CROSSED_SHARE
        )
        by_domain = random.normal(0, 0.5, (domains, 1)) + _SIZE_EFFECTS + crossed
        quality = by_domain.repeat(_PLACEMENTS_PER_DOMAIN, axis=0) + random.normal(0, 0.35, (placements, 1))
        market = cls(
            campaigns=pa.array(map(_campaign_name, range(campaigns))),
            inventory=pa.array(map(_inventory_name, range(domains), web.domains)),
            placements=pa.array([f"slot-{number + 1}" for number in range(placements)]),
            popularity=np.cumsum(web.popularity) / web.popularity.sum(),
            interest_of=web.interest_of,
            interest_effects=interest_effects,
            usual_size=random.integers(len(_SIZES), size=placements),
            floor_of=random.integers(len(_FLOORS), size=placements),
            quality=quality,
        )
        # The effects are centred, so that about CLICK_RATE of impressions are clicked whatever was drawn.
        interest_effects -= np.log(np.exp(market._slots(_ROWS_TO_CALIBRATE, random).effect).mean())
        return market

    def draw(self, rows: int, random: np.random.Generator, *, first_day: float = 0, days: float = DAYS) -> Any:
        """An Arrow table of impressions in time order. Call it for one period after another to make a large log."""
        slots = self._slots(rows, random)
        seconds = np.sort(random.integers(round(first_day * DAY), round((first_day + days) * DAY), rows))
        odds = CLICK_RATE * np.exp(slots.effect)
        clicked = random.random(rows) < odds / (1 + odds)
        floor = _FLOORS[self.floor_of[slots.placement]]
        price = floor + np.exp(0.5 * slots.quality + random.normal(0, 0.4, rows))
        undisclosed = random.random(rows) < _BLANK_SHARE
        return pa.table(
            {
                "timestamp": START + seconds,
                "campaign": self.campaigns.take(slots.campaign),
                "domain": self.inventory.take(pa.array(slots.placement // _PLACEMENTS_PER_DOMAIN, mask=undisclosed)),
                "placement": self.placements.take(slots.placement),
                "size": pa.array(_SIZES).take(slots.size),
                "position": _POSITIONS[slots.position],
                "format": pa.array(["banner", "video"]).take((slots.size == _VIDEO_SIZE).astype(np.int8)),
                "floor": floor,
                "exchange": pa.array(_EXCHANGES).take(random.integers(len(_EXCHANGES), size=rows)),
                "country": pa.array(_COUNTRIES).take(random.integers(len(_COUNTRIES), size=rows)),
                "device_type": random.choice(_DEVICE_TYPES, rows),
                "price": price.round(2),
                "clicked": clicked.astype(np.int8),
                "converted": (clicked & (random.random(rows) < CONVERSION_RATE)).astype(np.int8),
            }
        )

    def _slots(self, rows: int, random: np.random.Generator) -> "_Slots":
        campaign = random.integers(len(self.campaigns), size=rows)
        domain = np.searchsorted(self.popularity[:-1], random.random(rows))
        placement = domain * _PLACEMENTS_PER_DOMAIN + random.integers(_PLACEMENTS_PER_DOMAIN, size=rows)
        size = np.where(random.random(rows) < 0.6, self.usual_size[placement], random.integers(len(_SIZES), size=rows))
        position = random.integers(len(_POSITIONS), size=rows)
        quality = self.quality[placement, size] + _POSITION_EFFECTS[position]
        effect = quality + self.interest_effects[campaign, self.interest_of[domain]]
        return _Slots(campaign, placement, size, position, quality, effect)


@dataclass(frozen=True)
class _Slots:
    """Where some impressions were shown. `quality` is the part of each one's `effect` that any buyer would get."""

    campaign: Ints
    placement: Ints
    size: Ints
    position: Ints
    quality: Floats
    effect: Floats


def _campaign_name(number: int) -> str:
    repeat, interest = divmod(number, len(INTERESTS))
    return f"{list(INTERESTS)[interest]}-display" + (f"-{repeat + 1}" if repeat else "")


def _inventory_name(number: int, domain: str) -> str:
    is_app = number % _APP_EVERY == _APP_EVERY - 1
    return f"com.example.{domain.removesuffix('.example')}" if is_app else domain
