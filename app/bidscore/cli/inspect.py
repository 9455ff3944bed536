"""`bidscore inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from bidscore.cli.options import HowEvents, Json
from bidscore.console import print_json, print_table, printable

if TYPE_CHECKING:
    from bidscore_training.logs.inspection import Inspection

_MOST_DAYS = 62


def inspect(
    *files: Path,
    kind: Literal["visits", "conversions", "examples", "impressions", "seeds", "descriptions", "events", "links"],
    reading: HowEvents = None,
    json: Json = False,
) -> None:
    """Show how files would be read, and what would be dropped. Exits 2 when training would refuse them.

    Args:
        files: Files, folders or globs.
        kind: The table that they hold.
    """
    from bidscore_training.logs.account import require_usable
    from bidscore_training.logs.inspection import inspect_files
    from bidscore_training.logs.workspace import workspace

    with workspace(reading) as space:
        found = inspect_files(space, files, kind)
    if found.read:
        (print_json if json else _show)(found)
    require_usable(found.files, space.reading.max_bad_rows)


def _show(found: "Inspection") -> None:
    for file in found.files:
        print(printable(f"{file.file}: {file.layout} ({file.format})"))
        print_table(("column", "from"), file.columns.items())
        if file.dropped:
            rows = [
                (f"{d.rows:,}", "bad" if d.bad else "set aside", d.reason, str(d.lines)[1:-1]) for d in file.dropped
            ]
            print_table(("dropped", "as", "because", f"first {file.unit}s"), rows)
        for remark in file.remarks():
            print(printable(remark))
        print()
    totals = {"rows read": found.read, "usable": found.rows}
    outcomes = {"impressions": found.impressions, "clicks": found.clicks, "conversions": found.conversions}
    print(
        ", ".join(
            f"{count:,} {name}" for name, count in (totals | outcomes | found.counts).items() if count is not None
        )
    )
    if found.days:
        print(f"From {found.first} to {found.last}" + f"; the last {_MOST_DAYS} days:" * (len(found.days) > _MOST_DAYS))
        names = ["rows", *(name for name, total in outcomes.items() if total is not None)]
        rated = found.conversions is not None
        print_table(
            ["day", *names, *["rate"] * rated],
            [
                [day.date, *(_count(getattr(day, name)) for name in names), *[day.rate] * rated]
                for day in found.days[-_MOST_DAYS:]
            ],
        )
    if found.events:
        print_table(("event, for --conversion", "rows"), found.events.items())
    for warning in found.warnings:
        print(printable(f"Warning: {warning}"))


def _count(total: float | None) -> str | None:
    """A total in full, since a table would cut a fraction to four digits."""
    return None if total is None else str(total)
