"""A command's tables, in an engine and a scratch folder that last as long as the command."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.inputs.options import EventReading, Reading
from bidscore.inputs.paths import File, find_files
from bidscore.signals import interrupting_with
from bidscore.store.versions import Store
from bidscore.write_errors import WriteError, needing_room_in
from bidscore_training.logs.account import FileAccount, require_usable, tell
from bidscore_training.logs.engines import Embedded, Engine
from bidscore_training.logs.headings import chosen_headings
from bidscore_training.logs.reader import Reader
from bidscore_training.logs.schema import TABLES, arrow_schema, other_columns, stored_name
from bidscore_training.logs.sessions import make_views
from bidscore_training.logs.spellings import CampaignSpellings
from bidscore_training.logs.visitors import outsize_visitors


class Workspace:
    def __init__(self, folder: Path, engine: Engine, reading: Reading, campaigns: Iterable[str] = ()) -> None:
        self.folder, self.engine, self.reading = folder, engine, reading
        self.spellings = CampaignSpellings(campaigns)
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
            self._name_usable_rows(kind)
        require_rules_used(self.reading, used)
        if "events" in paths:
            reading = self.reading if isinstance(self.reading, EventReading) else EventReading()
            make_views(self.engine, reading, self.accounts["events"])

    def _name_usable_rows(self, kind: str) -> None:
        names = arrow_schema(kind).names
        rows = stored_name(kind) + " WHERE mark IS NOT NULL" * ("mark" in names)
        if "campaign" in names:
            counts = self.engine.fetch(f"SELECT campaign, count(*) AS n FROM {rows} GROUP BY campaign").to_pydict()
            spellings = self.spellings.settle(dict(zip(counts["campaign"], counts["n"], strict=True)))
            if any(name != spelling for name, spelling in spellings.items()):
                table = pa.table({"campaign": list(spellings), "spelling": list(spellings.values())})
                self.engine.put(f"spellings_of_{kind}", table)
                rows += f" JOIN spellings_of_{kind} USING (campaign)"
                names[names.index("campaign")] = "spelling AS campaign"
        self.engine.view(kind, f"SELECT {', '.join(names)} FROM {rows}")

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
    names = [column.name for kind in kinds for column in TABLES[kind] if column.name not in ("uncut", "host")]
    names += [column.name for kind in kinds for column in other_columns(kind)]
    for column, heading in chosen_headings(reading):
        if column not in names:
            raise BidscoreError(f"--column {column}={heading}: the columns are {', '.join(dict.fromkeys(names))}")


def require_rules_used(reading: Reading, used: set[tuple[str, str]]) -> None:
    for column, heading in chosen_headings(reading):
        if (column, heading) not in used:
            raise BidscoreError(f"--column {column}={heading}: no file has the heading {heading}, or needs it")


@contextmanager
def workspace(
    reading: Reading | None = None, master: str | None = None, store: Store | None = None
) -> Iterator[Workspace]:
    """Open an engine and a scratch folder, and delete the folder however the block ends.

    With a `master`, the engine is Spark. With a `store`, campaigns are spelt as they are there.
    """
    campaigns = [each.summary.name for each in store.current_or_empty().campaigns()] if store else []
    with _scratch_folder() as folder:
        engine: Engine
        if master:
            from bidscore_training.logs.spark import Spark

            engine = Spark(master)
        else:
            engine = Embedded(folder)
        destination = f"{folder} (in TMPDIR)"
        try:
            with needing_room_in(destination), _stoppable_queries(engine):
                yield Workspace(folder, engine, reading or Reading(), campaigns)
        except duckdb.OutOfMemoryException as fault:
            raise BidscoreError(f"too large for DuckDB; try --engine spark: {str(fault).splitlines()[0]}") from None
        except duckdb.IOException as fault:
            raise WriteError(destination, str(fault).splitlines()[0]) from None
        finally:
            engine.close()


def _stoppable_queries(engine: Engine) -> AbstractContextManager[None]:
    """DuckDB looks for signals only now and then, and in some queries never, so it is interrupted from outside."""
    if not isinstance(engine, Embedded):
        return nullcontext()

    def interrupt() -> None:
        with suppress(duckdb.ConnectionException):  # a command may close its engine early
            engine.db.interrupt()

    return interrupting_with(interrupt)


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="bidscore-"))
    try:
        yield folder
    finally:
        try:
            shutil.rmtree(folder, ignore_errors=True)
        except BaseException:  # a signal came during the deletion, and the folder holds hashed visitor ids
            shutil.rmtree(folder, ignore_errors=True)
            raise
