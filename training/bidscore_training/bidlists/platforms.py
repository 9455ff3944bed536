"""Each platform's format and limits."""

import io
import json
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from bidscore.answers import Basis, Score
from bidscore.spreadsheets import write_rows

_TIERS = (0.5, 0.8, 1.25, 2, 4)


@dataclass(frozen=True)
class Line:
    """`traffic` is the domain's share of the traffic. A line that the rules block has a factor of 0."""

    key: str
    basis: Basis
    score: Score
    factor: float
    traffic: float
    blocked: bool = False

    @property
    def entry(self) -> str:
        return self.key.removeprefix("app:")


@dataclass(frozen=True)
class Platform:
    """`write` takes the campaign's name, its lines with the highest factor first, and the list's owner."""

    write: Callable[[str, Sequence[Line], str | None], str]
    apps: bool = True
    blocks: bool = True  # whether a factor of 0 can be given
    lines: int | None = None
    entry_bytes: int | None = None
    total_bytes: int | None = None


def _csv(rows: Sequence[Sequence[object]]) -> str:
    write_rows(text := io.StringIO(), rows)
    return text.getvalue()


def _scores(campaign: str, lines: Sequence[Line], _: str | None) -> str:
    numbers = ("probability", "lift", "percentile")
    priced = ("cpm",) if any(line.score.cpm is not None for line in lines) else ()
    rows = [
        (
            line.key,
            line.basis,
            campaign,
            *attrgetter(*numbers)(line.score),
            line.factor,
            *[line.score.cpm] * len(priced),
        )
        for line in lines
    ]
    return _csv([("domain", "basis", "campaign", *numbers, "bid_factor", *priced), *rows])


def _trade_desk(campaign: str, lines: Sequence[Line], owner: str | None) -> str:
    document = {
        "Name": f"bidscore {campaign}"[:512],
        "BidListAdjustmentType": "Optimized",
        # A subdomain also matches its parent's line, and multiplying the two would pass the cap.
        "ResolutionType": "ApplyMinimumAdjustment",
        **({"BidListOwner": "AdGroup", "BidListOwnerId": owner} if owner else {}),
        "BidLines": [{"DomainFragment": line.entry, "BidAdjustment": line.factor} for line in lines],
    }
    return json.dumps(document, indent=1) + "\n"


def channels(lines: Sequence[Line]) -> list[tuple[str, float, list[Line]]]:
    """Each tier's name, the mean factor of its traffic, and its lines."""
    found = []
    for tier, group in groupby(lines, lambda line: len(_TIERS) + 1 - bisect_right(_TIERS, line.factor)):
        members = list(group)
        mean = sum(line.factor * line.traffic for line in members) / sum(line.traffic for line in members)
        found.append((f"tier-{tier}", round(mean, 2), members))
    return found


def channel_file(lines: Sequence[Line]) -> str:
    return _csv([(line.entry,) for line in lines])


def _dv360(campaign: str, lines: Sequence[Line], _: str | None) -> str:
    rows = [(f"{campaign} {name}", line.entry, mean) for name, mean, members in channels(lines) for line in members]
    return _csv([("channel", "url_or_app_id", "bid_multiplier"), *rows])


def _bonsai(campaign: str, lines: Sequence[Line], _: str | None) -> str:
    """Keys hold only letters, digits, dots, hyphens and underscores, so they need no escaping."""
    text = list[str]()
    for factor, group in groupby(lines, lambda line: line.factor):
        domains = ", ".join(f'"{line.key}"' for line in group)
        text.append(f"{'elif' if text else 'if'} domain in ({domains}):\n\t{factor or 'value: no_bid'}\n")
    return "".join(text) + "else:\n\t1.0\n"


PLATFORMS = {
    "csv": Platform(_scores),
    "ttd": Platform(_trade_desk, lines=10_000),
    "dv360": Platform(_dv360, blocks=False, entry_bytes=240),
    # Xandr's limit is 3 MiB once compiled, which only it can measure.
    "xandr": Platform(_bonsai, apps=False, total_bytes=2 << 20),
}
