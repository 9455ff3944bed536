"""Warns of a visitor id that many people seem to share, and of ids that seem to be those of events."""

from collections.abc import Sequence

from bidscore_training.logs.account import ReadSummary
from bidscore_training.logs.engines import Engine
from bidscore_training.logs.schema.tables import TRACKED_KINDS

# A visitor is suspect with this many rows, this share of all rows, and this many times the others' mean.
MIN_SUSPECT_ROWS = 50
MIN_SUSPECT_SHARE = 0.02
MIN_TIMES_THE_MEAN = 20
MAX_WARNINGS = 3

_MIN_ROWS_TO_JUDGE = 20  # in fewer, it is no surprise that no id repeats
_MAX_LINES_IN_A_FILE = 1 << 40  # so that one number holds both a file and a line
_BUSIEST_VISITORS = f"""
    WITH visitors AS (
        SELECT count(*) AS row_count, min(file::BIGINT * {_MAX_LINES_IN_A_FILE} + line) AS first_row
        FROM {{table}} GROUP BY visitor
    )
    SELECT row_count, first_row, total_rows, visitor_count
    FROM visitors
    CROSS JOIN (SELECT sum(row_count)::BIGINT AS total_rows, count(*) AS visitor_count FROM visitors) AS totals
    ORDER BY row_count DESC, first_row LIMIT {MAX_WARNINGS}"""


def visitor_warnings(engine: Engine, kind: str, summaries: Sequence[ReadSummary]) -> list[str]:
    """Warnings about a table's visitor ids. They name a file and a line, and never an id."""
    if kind not in TRACKED_KINDS:
        return []
    busiest = engine.fetch(_BUSIEST_VISITORS.format(table=kind)).to_pylist()
    if not busiest:
        return []
    total_rows = busiest[0]["total_rows"]
    visitor_count = busiest[0]["visitor_count"]
    if kind == "visits" and visitor_count == total_rows >= _MIN_ROWS_TO_JUDGE:
        return ["Every visitor has one visit, so the id may be the event's own: pass --column visitor=HEADING."]
    warnings = []
    for visitor in busiest:
        rows = visitor["row_count"]
        share = rows / total_rows
        others_mean = (total_rows - rows) / max(visitor_count - 1, 1)
        if share >= MIN_SUSPECT_SHARE and rows >= max(MIN_SUSPECT_ROWS, MIN_TIMES_THE_MEAN * others_mean):
            file_number, line = divmod(visitor["first_row"], _MAX_LINES_IN_A_FILE)
            summary = summaries[file_number]
            warnings.append(
                f"One visitor has {share:.0%} of the {kind} ({rows:,} rows, the first in {summary.file}, "
                f"{summary.unit} {line}). If that id is a bot's or stands for no user, leave its rows out."
            )
    return warnings
