"""Which rows have been learnt from, so that neither a repeated nor a grown log counts twice.

A log is known by its usable rows, not its name or its bytes, so it may also be rotated, compressed or converted.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec import Struct

from bidscore_training.logs.engines import Engine

MOST_ENTRIES = 100_000

# The files that the first release read differently, as it read them. See logs/marks.py.
_V1_VISITS = """(SELECT file, line, timestamp, v1_mark AS mark FROM stored_visits WHERE v1_mark IS NOT NULL
    AND file IN (SELECT file FROM stored_visits WHERE v1_mark IS DISTINCT FROM mark)) AS v1_visits"""
_FILES = """SELECT file, count(*) AS n, arg_min(timestamp, line) AS start, max(line) AS last_line,
    sum(mark)::BIGINT AS digest, arg_max(mark, line) AS last_mark FROM {visits} GROUP BY file ORDER BY n, file"""
_STARTS = """SELECT file, n, line, digest FROM (
        SELECT file, line, row_number() OVER (PARTITION BY file ORDER BY line) AS n,
            (sum(mark) OVER (PARTITION BY file ORDER BY line))::BIGINT AS digest
        FROM {visits} WHERE file IN (SELECT file FROM sought)
    ) AS sums JOIN sought USING (file, n)"""
_SKIPPED = """SELECT file, count(*) AS n FROM visits JOIN seen USING (file) WHERE line <= last_line
    GROUP BY file ORDER BY file"""


class Entry(Struct, frozen=True, array_like=True):
    """A log's first time, how many rows it had, and the sum of their marks."""

    start: int
    rows: int
    digest: int


class _Prefix(NamedTuple):
    """The rows of a file up to a line."""

    rows: int
    digest: int
    last_line: int


class _Log(NamedTuple):
    """A file, the entries that it would add to the ledger, and those of its prefixes that an entry might match."""

    file: int
    last_line: int
    entries: tuple[Entry, Entry]
    prefixes: list[_Prefix]

    def last_known_line(self, known: set[tuple[int, int]]) -> int:
        return max((each.last_line for each in self.prefixes if (each.rows, each.digest) in known), default=0)


def find_new_rows(engine: Engine, ledger: Sequence[Entry]) -> tuple[dict[int, int], list[Entry]]:
    """Puts the table `seen`, with each file's last line that is not new. Returns the rows skipped, and new entries."""
    known = {(entry.rows, entry.digest) for entry in ledger}
    v1_lines = {log.file: log.last_known_line(known) for log in _logs(engine, _V1_VISITS, ledger)} if ledger else {}
    added: list[Entry] = []
    seen = []
    for log in _logs(engine, "visits", ledger):
        line = max(log.last_known_line(known), v1_lines.get(log.file, 0))
        seen.append({"file": log.file, "last_line": line})
        if line < log.last_line:
            added += log.entries
            known |= {(entry.rows, entry.digest) for entry in log.entries}
    engine.put("seen", pa.Table.from_pylist(seen))
    skipped = engine.fetch(_SKIPPED).to_pylist() if any(file["last_line"] for file in seen) else []
    return {row["file"]: row["n"] for row in skipped}, added


def _logs(engine: Engine, visits: str, ledger: Sequence[Entry]) -> list[_Log]:
    """The files of a table of visits, shortest first."""
    logs = {row["file"]: _log(row) for row in engine.fetch(_FILES.format(visits=visits)).to_pylist()}
    lengths: dict[int, set[int]] = {}
    for entry in [*ledger, *(entry for log in logs.values() for entry in log.entries)]:
        lengths.setdefault(entry.start, set()).add(entry.rows)
    sought = [
        {"file": log.file, "n": rows}
        for log in logs.values()
        if len(lengths[log.entries[0].start]) > len(log.entries)
        for rows in lengths[log.entries[0].start]
    ]
    if sought:
        engine.put("sought", pa.Table.from_pylist(sought))
        for row in engine.fetch(_STARTS.format(visits=visits)).to_pylist():
            logs[row["file"]].prefixes.append(_Prefix(row["n"], row["digest"], row["line"]))
    return list(logs.values())


def _log(row: dict[str, Any]) -> _Log:
    # A log that was still being written may have ended in half a line, so it is also known without its last row.
    whole = Entry(row["start"], row["n"], row["digest"])
    shortened = Entry(row["start"], row["n"] - 1, row["digest"] - row["last_mark"])
    prefixes = [
        _Prefix(whole.rows, whole.digest, row["last_line"]),
        _Prefix(shortened.rows, shortened.digest, row["last_line"] - 1),
    ]
    return _Log(row["file"], row["last_line"], (whole, shortened), prefixes)
