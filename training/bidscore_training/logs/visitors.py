"""Finds a visitor id that many people seem to share."""

from collections.abc import Sequence

from bidscore_training.logs.account import FileAccount
from bidscore_training.logs.engines import Engine

MIN_OUTSIZE_ROWS = 50
MIN_OUTSIZE_SHARE = 0.02
MIN_TIMES_USUAL = 20
MAX_WARNINGS = 3

_LINES_IN_A_FILE = 1 << 40
_BUSIEST = f"""SELECT n, place, total, visitors FROM (
        SELECT visitor, count(*) AS n, min(file::BIGINT * {_LINES_IN_A_FILE} + line) AS place
        FROM {{table}} GROUP BY visitor HAVING count(*) >= {MIN_OUTSIZE_ROWS}
    ) AS busy CROSS JOIN (SELECT count(*) AS total, count(DISTINCT visitor) AS visitors FROM {{table}}) AS everyone
    ORDER BY n DESC, place LIMIT {MAX_WARNINGS}"""


def outsize_visitors(engine: Engine, kind: str, accounts: Sequence[FileAccount]) -> list[str]:
    """Warnings about visitors with so many of a table's rows that many people probably share the id."""
    if kind not in ("visits", "conversions"):
        return []
    warnings = []
    for row in engine.fetch(_BUSIEST.format(table=kind)).to_pylist():
        share = row["n"] / row["total"]
        usual = (row["total"] - row["n"]) / max(row["visitors"] - 1, 1)
        if share >= MIN_OUTSIZE_SHARE and row["n"] >= MIN_TIMES_USUAL * usual:
            file, line = divmod(row["place"], _LINES_IN_A_FILE)
            warnings.append(
                f"One visitor has {share:.0%} of the {kind} ({row['n']:,} rows, the first in {accounts[file].file}, "
                f"{accounts[file].unit} {line}). If that id is a bot's or stands for no user, leave its rows out."
            )
    return warnings
