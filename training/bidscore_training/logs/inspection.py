"""What was understood of some files, before anyone trains on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from bidscore_training.logs.account import FileAccount
from bidscore_training.logs.schema import arrow_schema
from bidscore_training.logs.sessions import event_warnings, other_events
from bidscore_training.logs.visitors import outsize_visitors
from bidscore_training.logs.workspace import Workspace
from bidscore_training.times import DAY, iso

_COUNTS = {
    "visits": "count(DISTINCT visitor) AS visitors, count(DISTINCT domain) AS domains",
    "conversions": "count(DISTINCT visitor) AS visitors, count(DISTINCT campaign) AS campaigns",
    "examples": "count(DISTINCT campaign) AS campaigns, count(DISTINCT domain) AS domains",
    "impressions": "count(DISTINCT campaign) AS campaigns, count(DISTINCT domain) AS domains",
    "seeds": "count(DISTINCT campaign) AS campaigns, count(DISTINCT brief) AS briefs, "
    "count(DISTINCT domain) AS domains",
    "descriptions": "count(DISTINCT domain) AS domains",
    "events": "count(*) FILTER (first) AS sessions, count(DISTINCT page) AS pages",
    "links": "count(DISTINCT source) AS sources, count(DISTINCT target) AS targets",
}
_CONVERTED = {"conversions": "true", "examples": "converted", "events": "converted"}
_TOTALS = ("impressions", "clicks", "conversions")
_TELLING_COUNT = 10  # expected conversions, below which a day's rate is noise


@dataclass(frozen=True)
class Day:
    """For a table of impressions, `rate` is conversions an impression. For others it is conversions a row."""

    date: str
    rows: int
    conversions: float | None
    rate: float | None
    impressions: float | None = None
    clicks: float | None = None


@dataclass(frozen=True)
class Inspection:
    """`rows` are the usable ones, which for events are the page views. With `dropped` they make up `read`.

    For a table of impressions, `impressions`, `clicks` and `conversions` are weighted totals.
    """

    kind: str
    files: Sequence[FileAccount]
    read: int
    rows: int
    dropped: int
    impressions: float | None
    clicks: float | None
    conversions: float | None
    counts: dict[str, int]
    first: str | None
    last: str | None
    days: list[Day]
    events: dict[str, int]
    warnings: list[str]


def inspect_files(space: Workspace, paths: Sequence[Path], kind: str) -> Inspection:
    space.load(**{kind: paths})
    engine, accounts, table = space.engine, space.accounts[kind], "views" if kind == "events" else kind
    (counts,) = engine.fetch(f"SELECT {_COUNTS[kind]} FROM {table}").to_pylist()
    time = "timestamp" if "timestamp" in arrow_schema(kind).names else "NULL::BIGINT"
    sums = _sums(space, kind)
    by_day = engine.fetch(
        f"""SELECT {time} // {DAY} AS day, count(*) AS rows, min({time}) AS first, max({time}) AS last,
            {", ".join(f"{sums.get(name, 'NULL')} AS {name}" for name in _TOTALS)} FROM {table} GROUP BY 1 ORDER BY 1"""
    ).to_pylist()
    dated = [row for row in by_day if row["day"] is not None]
    days = [_day(row, has_rate=kind != "conversions") for row in dated]
    read = sum(account.read for account in accounts)
    rows = sum(row["rows"] for row in by_day)
    totals = {name: _rounded(sum(row[name] or 0 for row in by_day)) for name in sums}
    return Inspection(
        kind=kind,
        files=accounts,
        read=read,
        rows=rows,
        dropped=read - rows,
        impressions=totals.get("impressions"),
        clicks=totals.get("clicks"),
        conversions=totals.get("conversions"),
        counts=counts,
        first=iso(dated[0]["first"]) if dated else None,
        last=iso(dated[-1]["last"]) if dated else None,
        days=days,
        events=other_events(engine) if kind == "events" else {},
        warnings=[
            *_odd_days(days),
            *(event_warnings(engine, space.reading) if kind == "events" else []),
            *outsize_visitors(engine, kind, accounts),
        ],
    )


def _sums(space: Workspace, kind: str) -> dict[str, str]:
    """SQL for each of the totals that a table has."""
    if kind == "impressions":
        names = [name for name in _TOTALS if name == "impressions" or space.has(kind, name)]
        return {name: f"fsum({name} * coalesce(weight, 1))" for name in names}
    return {"conversions": f"count(*) FILTER ({_CONVERTED[kind]})"} if kind in _CONVERTED else {}


def _day(row: dict[str, Any], *, has_rate: bool) -> Day:
    chances = row["rows"] if row["impressions"] is None else row["impressions"]
    return Day(
        date=str(iso(row["first"]))[:10],
        rows=row["rows"],
        conversions=_rounded(row["conversions"]),
        rate=row["conversions"] / chances if has_rate and chances and row["conversions"] is not None else None,
        impressions=_rounded(row["impressions"]),
        clicks=_rounded(row["clicks"]),
    )


def _rounded(total: float | None) -> float | None:
    """A sum without the noise of adding fractions. A whole number becomes an integer."""
    if total is None:
        return None
    total = round(total, 4)
    return int(total) if total % 1 == 0 else total


def _odd_days(days: Sequence[Day]) -> list[str]:
    rates = [day.rate for day in days if day.rate]
    usual = median(rates) if rates else 0
    odd = [
        day.date
        for day in days
        if day.rate is not None
        and usual * (day.impressions or day.rows) >= _TELLING_COUNT
        and not usual / 3 <= day.rate <= usual * 3
    ]
    if not odd:
        return []
    shown = ", ".join(odd[:10]) + ", ..." * (len(odd) > 10)
    rate = f"{usual:.2%}" if usual >= 0.001 else f"{usual:.4%}"
    return [f"On {len(odd)} days the conversion rate is far from the usual {rate}: did tracking break? {shown}"]
