"""Finds a visitor id that many people seem to share, and ids that seem to be those of events."""

from collections.abc import Sequence

from bidscore_training.logs.account import FileAccount
from bidscore_training.logs.engines import Engine

MIN_OUTSIZE_ROWS = 50
MIN_OUTSIZE_SHARE = 0.02
MIN_TIMES_USUAL = 20
MAX_WARNINGS = 3

_LINES_IN_A_FILE = 1 << 40
_MIN_ROWS_TO_JUDGE = 20
_BUSIEST = f"""WITH visitors AS (
        SELECT count(*) AS n, min(file::BIGINT * {_LINES_IN_A_FILE} + line) AS place FROM {{table}} GROUP BY visitor
    )
    SELECT n, place, total, visitors
    FROM visitors CROSS JOIN (SELECT sum(n)::BIGINT AS total, count(*) AS visitors FROM visitors) AS everyone
    ORDER BY n DESC, place LIMIT {MAX_WARNINGS}"""


def outsize_visitors(engine: Engine, kind: str, accounts: Sequence[FileAccount]) -> list[str]:
    """Warnings about visitors with so many of a table's rows that many people probably share the id."""
    if kind not in ("visits", "conversions"):
        return []
    warnings = []
    busiest = engine.fetch(_BUSIEST.format(table=kind)).to_pylist()
    if kind == "visits" and busiest and busiest[0]["n"] == 1 and busiest[0]["total"] >= _MIN_ROWS_TO_JUDGE:
        return ["Every visitor has one visit, so the id may be the event's own: pass --column visitor=HEADING."]
    for row in busiest:
        share = row["n"] / row["total"]
        usual = (row["total"] - row["n"]) / max(row["visitors"] - 1, 1)
        if share >= MIN_OUTSIZE_SHARE and row["n"] >= max(MIN_OUTSIZE_ROWS, MIN_TIMES_USUAL * usual):
            file, line = divmod(row["place"], _LINES_IN_A_FILE)
            warnings.append(
                f"One visitor has {share:.0%} of the {kind} ({row['n']:,} rows, the first in {accounts[file].file}, "
                f"{accounts[file].unit} {line}). If that id is a bot's or stands for no user, leave its rows out."
            )
    return warnings
