"""Reads durations from the command line, and writes times for a manifest.

Every time and duration in training is a whole number of microseconds.
"""

import re
from datetime import UTC, datetime

from bidscore.errors import BidscoreError

MICROSECONDS = 1_000_000  # in a second
MINUTE = 60 * MICROSECONDS
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_DURATION = re.compile(r"(?P<amount>\d{1,6}(?:\.\d+)?) ?(?P<unit>[smhdw])")
_SECONDS_IN_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def duration(text: str, flag: str) -> int:
    """Turn a duration such as "30m" into microseconds. `flag` is the option that an error names."""
    match = _DURATION.fullmatch(text.strip().lower())
    if not match or not float(match["amount"]):
        raise BidscoreError(f"{flag} must be a positive duration such as 90s, 30m, 8h or 7d, not {text!r}")
    return round(float(match["amount"]) * _SECONDS_IN_UNIT[match["unit"]] * MICROSECONDS)


def iso(microseconds: int | None) -> str | None:
    """Write a time since 1970 in ISO 8601, in UTC and to the second. None stays None."""
    if microseconds is None:
        return None
    return _format(datetime.fromtimestamp(microseconds // MICROSECONDS, UTC))


def now() -> str:
    """Write the present time as `iso` does."""
    return _format(datetime.now(UTC))


def _format(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")
