"""The stretch of time that a log covers, which a few rows with stray dates do not move."""

from typing import NamedTuple

import numpy as np

from bidscore.arrays import Floats, Ints
from bidscore_training.times import DAY, iso

_EDGE_SHARE = 0.1  # of the rows at each end, which may be strays
_STRAY_GAP = 10  # a gap this many times as long as the rows beyond it would fill


class Span(NamedTuple):
    """Times are microseconds since 1970. `rows` counts those inside."""

    first: int
    last: int
    rows: float

    def __str__(self) -> str:
        return f"{iso(self.first)} to {iso(self.last)}"


def span_of(times: Ints, rows: Floats | None = None) -> Span:
    """The span of these times, each of which stands for `rows` rows.

    It grows outwards from the middle rows, and stops at a gap of over a day that few rows lie beyond.
    """
    times, position = np.unique(times, return_inverse=True)
    rows = np.bincount(position, rows).astype(float)
    up_to = rows.cumsum()
    total = up_to[-1]
    edge = max(_EDGE_SHARE * total, 1) if total >= 4 else 0
    start = int(up_to.searchsorted(edge, "right"))
    stop = max(int(up_to.searchsorted(total - edge, "left")), start)
    spacing = (times[stop] - times[start]) / max(rows[start : stop + 1].sum() - 1, 1)
    # Gap n lies between times n and n + 1.
    gaps = np.diff(times)
    beyond = np.minimum(up_to, total - up_to)[:-1]
    breaks = np.flatnonzero(gaps > np.maximum(_STRAY_GAP * spacing * beyond, DAY))
    start = breaks[breaks < start].max(initial=-1) + 1
    stop = breaks[breaks >= stop].min(initial=len(times) - 1)
    return Span(int(times[start]), int(times[stop]), float(rows[start : stop + 1].sum()))
