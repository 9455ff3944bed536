"""A command's tables, in an engine and a scratch folder that last as long as the command."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.inputs.options import EventReading, Reading
from bidscore.inputs.paths import File, find_files
from bidscore_training.logs.account import FileAccount, require_usable, tell
from bidscore_training.logs.engines import Embedded, Engine
from bidscore_training.logs.headings import chosen_headings
from bidscore_training.logs.reader import Reader
from bidscore_training.logs.schema import TABLES, arrow_schema, other_columns, stored_name
from bidscore_training.logs.sessions import make_views
from bidscore_training.logs.visitors import outsize_visitors


class Workspace:
    def __init__(self, folder: Path, engine: Engine, reading: Reading) -> None:
        self.folder, self.engine, self.reading = folder, engine, reading
        self.accounts: dict[str, Sequence[FileAccount]] = {}

    def read(self, **paths: Sequence[Path]) -> None:
        """Make a table of each kind, say what was dropped, and stop if that is too much."""
        self.load(**paths)
        for kind in paths:
            require_usable(self.accounts[kind], self.reading.max_bad_rows)
            tell(self.accounts[kind])
            for warning in outsize_visitors(self.engine, kind, self.accounts[kind]):
                note(f"Warning: {warning}")

    def load(self, **paths: Sequence[Path]) -> None:
        """Events also give the table `views`."""
        check_reading(self.reading, *paths)
        used: set[tuple[str, str]] = set()
        for kind, given in paths.items():
            if not given:
                raise BidscoreError(f"name at least one file of {kind}")
            files = enumerate(find_files(given, self.folder))
            readers = self.engine.load(kind, [Reader(file, number, kind, self.reading) for number, file in files])
            self.accounts[kind] = [reader.account for reader in readers]
            used = used.union(*(reader.rules_used for reader in readers))
        require_rules_used(self.reading, used)
        if "visits" in paths:
            columns = ", ".join(arrow_schema("visits").names)
            self.engine.view("visits", f"SELECT {columns} FROM {stored_name('visits')} WHERE mark IS NOT NULL")
        if "events" in paths:
            reading = self.reading if isinstance(self.reading, EventReading) else EventReading()
            make_views(self.engine, reading, self.accounts["events"])

    def has(self, kind: str, column: str) -> bool:
        return any(column in account.columns for account in self.accounts[kind])


def inventory_rows(file: File, reading: Reading) -> Iterator[dict[str, Any]]:
    check_reading(reading, "inventory")
    reader = Reader(file, 0, "inventory", reading)
    for table in reader.tables():
        require_rules_used(reading, reader.rules_used)
        yield from table.to_pylist()
    require_usable([reader.account], reading.max_bad_rows)
    tell([reader.account])


def check_reading(reading: Reading, *kinds: str) -> None:
    if not 0 <= reading.max_bad_rows <= 1:
        raise BidscoreError(f"--max-bad-rows is a share from 0 to 1, not {reading.max_bad_rows:g}")
    names = [column.name for kind in kinds for column in TABLES[kind] if column.name != "uncut"]
    names += [column.name for kind in kinds for column in other_columns(kind)]
    for column, heading in chosen_headings(reading):
        if column not in names:
            raise BidscoreError(f"--column {column}={heading}: the columns are {', '.join(dict.fromkeys(names))}")


def require_rules_used(reading: Reading, used: set[tuple[str, str]]) -> None:
    for column, heading in chosen_headings(reading):
        if (column, heading) not in used:
            raise BidscoreError(f"--column {column}={heading}: no file has the heading {heading}, or needs it")


@contextmanager
def workspace(reading: Reading | None = None, master: str | None = None) -> Iterator[Workspace]:
    """With a `master`, on Spark."""
    with tempfile.TemporaryDirectory(prefix="bidscore-") as folder:
        engine: Engine
        if master:
            from bidscore_training.logs.spark import Spark

            engine = Spark(master)
        else:
            engine = Embedded(Path(folder))
        try:
            yield Workspace(Path(folder), engine, reading or Reading())
        except duckdb.OutOfMemoryException as fault:
            raise BidscoreError(f"too large for DuckDB; try --engine spark: {str(fault).splitlines()[0]}") from None
        except duckdb.IOException as fault:
            raise BidscoreError(f"TMPDIR has too little room for these logs: {str(fault).splitlines()[0]}") from None
        finally:
            engine.close()
