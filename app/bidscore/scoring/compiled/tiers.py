"""The campaigns' tiers, laid out for the kernel to write into scores."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from bidscore.arrays import Ints
from bidscore.scoring.prices import Pricing


class TierTable(NamedTuple):
    """`records` has a row for each of the kernel's Tier, and `starts` gives each campaign's first row."""

    records: Ints
    starts: Ints
    text: bytes
    longest_text: int


def tier_table(pricings: Sequence[Pricing | None], text_start: int) -> TierTable:
    """`pricings` has an entry for each campaign. The table's text will lie at `text_start` in the kernel's names."""
    records = []
    starts = [0]
    texts = []
    for pricing in pricings:
        for tier in pricing.tiers if pricing else ():
            assert pricing
            tags = pricing.tags(tier.min_percentile)._asdict()
            text = b"".join(
                b',"%b":%b' % (name.encode(), msgspec.json.encode(ids)) for name, ids in tags.items() if ids
            )
            records.append((math.ceil(round(tier.min_percentile * 100, 6)), text_start, len(text)))
            texts.append(text)
            text_start += len(text)
        starts.append(len(records))
    return TierTable(
        np.array(records, np.int32), np.array(starts, np.int32), b"".join(texts), max(map(len, texts), default=0)
    )
