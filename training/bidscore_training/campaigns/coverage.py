"""Which visits can be labelled: those whose whole window lies in time that the campaign's conversions cover.

A visit from before a pixel was placed, or after a feed was cut off, is not a negative. Nothing is known of it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bidscore.console import note
from bidscore_training.campaigns.counts import by_campaign
from bidscore_training.logs.engines import Engine
from bidscore_training.spans import Span, span_of
from bidscore_training.times import DAY, HOUR

_MIN_CONVERSIONS = 10  # to tell a gap from chance
_CHANCE = 0.01
_MAX_STRAY = 90 * DAY  # a row further than this past the others does not even show that the logs ran so long
_MAX_NAMED = 10
_HOURS = f"""SELECT {{campaign}} AS campaign, floor(timestamp / {HOUR})::BIGINT AS hour, count(*) AS n,
    min(timestamp) AS earliest, max(timestamp) AS latest FROM {{table}} GROUP BY 1, 2 ORDER BY 1"""


class Period(NamedTuple):
    """Visits from `first` to `last`, both included, in microseconds since 1970."""

    first: int
    last: int


@dataclass(frozen=True)
class Coverage:
    """
    Attributes:
        covered: For each campaign, the visits whose whole window its conversions cover.
        touched: For each campaign, the visits whose window is closed, and meets its conversions at all.
        end: When the logs end.
    """

    covered: dict[str, Period]
    touched: dict[str, Period]
    end: int


def find_coverage(engine: Engine, window: int) -> Coverage:
    """Also prints the spans of the visits and the conversions, and names campaigns that cover less."""
    visit_hours = engine.fetch(_HOURS.format(campaign="''", table="visits"))
    conversion_hours = engine.fetch(_HOURS.format(campaign="campaign", table="conversions"))
    visits = _span(visit_hours)
    conversions = _span(conversion_hours)
    note(f"Visits span {visits}.")
    note(f"Conversions span {conversions}.")
    logs = Period(visits.first, max(visits.last, conversions.last))
    latest = np.append(visit_hours["latest"], conversion_hours["latest"])
    closed = int(latest[latest <= logs.last + _MAX_STRAY].max()) - window
    feed = _narrowed(logs, conversions)
    covered, touched, shorter = {}, {}, []
    for campaign, hours in by_campaign(conversion_hours.to_batches()):
        span = _span(hours)
        tracked = _narrowed(feed, span)
        covered[campaign] = Period(tracked.first, tracked.last - window)
        touched[campaign] = Period(tracked.first - window, min(tracked.last, closed))
        if max(tracked.first - logs.first, logs.last - tracked.last) > DAY:
            shorter.append(f"{campaign} has conversions from {span} only, so other visits are not labelled for it.")
    for remark in shorter[:_MAX_NAMED]:
        note(remark)
    if len(shorter) > _MAX_NAMED:
        note(f"So it is with {len(shorter) - _MAX_NAMED:,} more campaigns.")
    return Coverage(covered, touched, logs.last)


def _span(hours: Any) -> Span:
    """Half of an hour's rows stand at its earliest time, and half at its latest."""
    return span_of(np.append(hours["earliest"], hours["latest"]), np.tile(np.asarray(hours["n"]) / 2, 2))


def _narrowed(period: Period, conversions: Span) -> Period:
    """Cut off each end of the period that has had no conversion for longer than chance explains."""

    def is_silent(gap: int) -> bool:
        length = conversions.last - conversions.first
        # The chance that conversions at a steady rate would all miss the gap.
        return gap > 0 and (length / (length + gap)) ** (conversions.rows - 1) < _CHANCE

    if conversions.rows < _MIN_CONVERSIONS:
        return period
    return Period(
        conversions.first if is_silent(conversions.first - period.first) else period.first,
        conversions.last if is_silent(period.last - conversions.last) else period.last,
    )
