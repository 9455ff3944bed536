"""Cuts a list down to what its platform takes, keeping the lines that move the most spend."""

import math
from collections import Counter
from collections.abc import Sequence

from bidscore_training.bidlists.platforms import Line, Platform

_MIN_FACTOR = 0.01  # a factor of 0 has no logarithm
_SIZE_MARGIN = 0.99  # lines differ in length, so aim just under the limit
_CUT_REASON = "domains that move the least spend, to stay within"


def within_limits(
    campaign: str, lines: list[Line], platform: Platform, max_lines: int | None, left_out: Counter[str]
) -> list[Line]:
    """Give the lines that fit, highest lift first.

    Args:
        max_lines: The user's own limit.
        left_out: Gets a count of the lines that were cut, by reason.
    """

    def cut(before: list[Line], after: list[Line], reason: str) -> list[Line]:
        left_out[reason] += len(before) - len(after)
        return after

    if not platform.takes_apps:
        domains = [line for line in lines if not line.is_app]
        lines = cut(lines, domains, "apps, since this list holds domains only")
    if not platform.takes_blocks:
        unblocked = [line for line in lines if not line.is_blocked]
        lines = cut(lines, unblocked, "that the rules block: exclude them on the platform")
    if platform.max_entry_bytes:
        short_enough = [line for line in lines if len(line.entry) <= platform.max_entry_bytes]
        lines = cut(lines, short_enough, f"entries of more than {platform.max_entry_bytes} bytes")

    lines = sorted(lines, key=lambda line: (not line.is_blocked, -_spend_moved(line), line.key))
    line_limits = [limit for limit in (platform.max_lines, max_lines) if limit]
    if line_limits:
        line_limit = min(line_limits)
        lines = cut(lines, lines[:line_limit], f"{_CUT_REASON} {line_limit:,} lines")
    while platform.max_bytes:
        size = len(platform.write(campaign, _by_lift(lines), None))
        if size <= platform.max_bytes:
            break
        fitting_count = int(len(lines) * platform.max_bytes / size * _SIZE_MARGIN)
        lines = cut(lines, lines[:fitting_count], f"{_CUT_REASON} {platform.max_bytes:,} bytes")
    return _by_lift(lines)


def _spend_moved(line: Line) -> float:
    """Say how much a line matters. An unlisted domain gets a factor of 1, so busy domains far from 1 matter most."""
    return line.traffic_share * abs(math.log(max(line.factor, _MIN_FACTOR)))


def _by_lift(lines: Sequence[Line]) -> list[Line]:
    return sorted(lines, key=lambda line: (line.is_blocked, -line.score.lift, line.key))
