"""Says how visit counts fade as the logs' own time passes, and which dates cannot be believed."""

from time import time

from bidscore_training.times import DAY, MICROSECONDS

HALF_LIFE = 14 * DAY
# However long a pause or old a log, its visits still count this much. A log dated 1970 may only have lost its dates.
MIN_WEIGHT = 1 / 256
# A log's time zone may have been read wrongly, and this machine's clock may be a little slow.
_MAX_AHEAD = 2 * DAY


def weight_after(elapsed: int) -> float:
    """Return what one visit counts for after `elapsed` microseconds: 1 at first, then half as much each HALF_LIFE."""
    half_lives = max(elapsed, 0) / HALF_LIFE
    return max(0.5**half_lives, MIN_WEIGHT)


def is_in_the_future(timestamp: int) -> bool:
    """Tell whether a time, in microseconds since 1970, is too far ahead of this machine's clock to be right."""
    return timestamp > time() * MICROSECONDS + _MAX_AHEAD
