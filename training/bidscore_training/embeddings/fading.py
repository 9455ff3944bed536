"""How visit counts fade with the logs' own time, and which dates cannot be believed."""

from time import time

from bidscore_training.times import DAY, MICROSECONDS

HALF_LIFE = 14 * DAY
# However long a pause or old a log, its visits still count this much. A log dated 1970 may only have lost its dates.
MIN_WEIGHT = 1 / 256
# A log's time zone may have been read wrongly, and this machine's clock may be a little slow.
_MAX_AHEAD = 2 * DAY


def weight_after(elapsed: int) -> float:
    """What one visit counts for after `elapsed` microseconds."""
    return max(0.5 ** (max(elapsed, 0) / HALF_LIFE), MIN_WEIGHT)


def is_in_the_future(moment: int) -> bool:
    """Whether a time, in microseconds since 1970, is too far ahead of this machine's clock to be right."""
    return moment > time() * MICROSECONDS + _MAX_AHEAD
