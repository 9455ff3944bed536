"""One file as blocks of typed rows, in bounded memory, with an account of every row that is left out."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any
from zipfile import BadZipFile

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError

from bidscore.errors import BidscoreError
from bidscore.inputs.options import Reading
from bidscore.inputs.paths import File
from bidscore.inputs.text import UNDECODED
from bidscore_training.logs.account import FileAccount
from bidscore_training.logs.block import Block
from bidscore_training.logs.cells import CellReader, Cells
from bidscore_training.logs.coded import Coded
from bidscore_training.logs.conventions import Conventions
from bidscore_training.logs.formats.detect import open_source, open_stream
from bidscore_training.logs.formats.source import Source
from bidscore_training.logs.headings import Headings
from bidscore_training.logs.impressions import (
    complete_counts,
    counts_impressions,
    read_site_names,
    refuse_counted_outcomes,
)
from bidscore_training.logs.inventory import note_hosts_like_bundles
from bidscore_training.logs.layouts import find_layout, known_headings
from bidscore_training.logs.marks import visit_marks
from bidscore_training.logs.parsing import ColumnParser
from bidscore_training.logs.prefetch import prefetched
from bidscore_training.logs.reports import ReportRows
from bidscore_training.logs.schema import TABLES, VISITOR_ID, WEIGHT, Column, arrow_schema, stored_schema
from bidscore_training.logs.tracking import SHARED_ID
from bidscore_training.times import DAY

_YEAR_1990 = 7305 * DAY


class Reader:
    """Can be sent to another process before it is read. `rules_used` are the --column flags that the file matched."""

    def __init__(self, file: File, number: int, kind: str, reading: Reading) -> None:
        self.file, self.number, self.kind, self.reading = file, number, kind, reading
        self.account = FileAccount(file.name)
        self.rules_used: set[tuple[str, str]] = set()

    def tables(self) -> Iterator[Any]:
        """Blocks of the usable rows."""
        return map(self._usable, self.stored_tables())

    def stored_tables(self) -> Iterator[Any]:
        """Blocks of the rows that an engine holds, with their text as dictionaries."""
        try:
            with open_source(self.file, self.reading, known_headings(self.kind, self.reading)) as source:
                typing = _Typing(self, source)
                with closing(prefetched(typing.cells.blocks(source))) as blocks:
                    yield from map(typing.table, blocks)
        except (duckdb.InvalidInputException, pa.ArrowException, CalamineError, BadZipFile, OSError) as fault:
            if isinstance(fault, OSError) and fault.errno:
                raise
            if "maximum_object_size" in str(fault):
                raise BidscoreError(f"{self.file.name} has a record of over 16 MB, the limit for one row") from None
            cause = "it is not whole JSON" if "JSON" in str(fault) else str(fault).partition("\n")[0]
            raise BidscoreError(f"{self.file.name} is truncated or damaged: {cause}") from None

    def stream(self, blocks: Iterator[str]) -> Iterator[Any]:
        """Whatever a file would be searched for, such as the order of day and month, must show in the first lines."""
        source, start = open_stream(blocks, known_headings(self.kind, self.reading), self.file.name)
        typing = _Typing(self, start)
        return (self._usable(typing.table(cells)) for cells in typing.cells.blocks(source))

    def _usable(self, table: Any) -> Any:
        schema = arrow_schema(self.kind)
        if "mark" in schema.names:
            table = table.filter(table["mark"].is_valid())
        return table.select(schema.names).cast(schema)


class _Typing:
    """Turns one file's cells into typed rows. `source` is searched for the layout and the conventions."""

    def __init__(self, reader: Reader, source: Source) -> None:
        self._reader = reader
        self._columns = TABLES[reader.kind]
        headings = Headings(source, reader.reading, reader.file.name)
        self._layout = find_layout(reader.kind, headings)
        title = source.title if self._layout.cells.get("timestamp") else ""
        conventions = Conventions(reader.reading, title, reader.file.name)
        self.cells = CellReader(headings, self._layout, conventions.db)
        self._parser = ColumnParser(self._columns, self._layout, conventions, self.cells, headings)
        self._report_rows = ReportRows() if "first_cell" in self._layout.extras else None
        domain = self._layout.cells.get("domain")
        self._has_one_inventory_column = bool(
            domain and domain.type and domain.type.only_lowered and not domain.fallback
        )
        self._may_be_report = reader.kind == "examples" and counts_impressions(headings)
        reader.rules_used = headings.rules_used
        reader.account.format = source.format + f", in {source.encoding}" * (not source.encoding.startswith("utf-8"))
        reader.account.encoding = source.encoding
        reader.account.titled_zone = conventions.titled_zone
        reader.account.unit = source.unit
        reader.account.layout = self._layout.name
        reader.account.columns = {
            name: ", else ".join(dict.fromkeys(each.shown for each in cell.with_fallbacks()))
            for name, cell in self._layout.cells.items()
            if cell and cell.shown
        }

    def table(self, cells: Cells) -> Any:
        part = self._reader.file.part
        lines = cells.lines + part.lines_before if part else cells.lines
        block = Block(self._reader.account, lines, cells.faults, self.cells.blank(cells))
        texts = self.cells.all_texts(cells)
        self._parser.fill(block, texts)
        block.account.read += block.count(block.kept)
        if self._report_rows:
            self._report_rows.set_aside(block)
        _drop_by_reason(block, cells.faults, bad=True)
        block.drop("it repeats the headings", self.cells.repeated_headings(cells), bad=False)
        if bots := block.values.get("is_bot"):
            block.drop("a bot", bots.where(bots.entries), bad=False)
        if aside := self.cells.aside(texts):
            _drop_by_reason(block, aside, bad=False)
        if self._may_be_report:
            refuse_counted_outcomes(block)
        read_site_names(block)
        if self._has_one_inventory_column:
            note_hosts_like_bundles(block)
        for column in self._columns:
            if cell := self._layout.cells.get(column.name):
                if column.type is VISITOR_ID:
                    block.drop(SHARED_ID, texts[cell.sql].present & ~block.texts[column.name].present, bad=False)
                self._check(block, column, (cell.type or column.type).expected)
        if "timestamp" in block.values:
            _drop_unset_times(block)
        if self._reader.kind == "impressions":
            complete_counts(block)
        return self._stored(block)

    def _check(self, block: Block, column: Column, expected: str) -> None:
        """Drop the rows in which a column has no value that it needs, and count what is ignored."""
        name = column.name
        given = block.texts[name].present
        absent = ~block.values[name].present
        # Only a page view needs a page.
        needed = ~block.texts["event"].present if name == "page" else column.required
        if name in self._layout.lenient:
            block.drop(f"it has no {name}", absent & needed, bad=False)
        elif column.type.context:
            block.account.ignore(name, block.count(given & absent))
        else:
            block.drop(f"{name} is missing", ~given & needed, bad=True)
            block.drop(f"{name} is not {expected}", given & absent, bad=True)
            if column.type is WEIGHT:
                block.account.ignore(name, block.count(absent))
            if name in ("campaign", "page", "source", "target", "brief", "text", "title", "category"):
                garbled = block.texts[name].where(pc.match_substring(block.texts[name].entries, UNDECODED))
                block.drop(f"{name} has bytes that its encoding lacks (see --encoding)", garbled, bad=True)

    def _stored(self, block: Block) -> Any:
        columns: dict[str, Any] = {"file": np.full(len(block), self._reader.number, np.int32), "line": block.lines}
        for column in self._columns:
            values = block.values[column.name]
            columns[column.name] = values.dictionary() if column.type.arrow == pa.string() else values.plain()
        stored = block.kept
        if self._reader.kind == "visits":
            columns |= visit_marks(block)
            stored = stored | np.asarray(columns["v1_mark"].is_valid())
        table = pa.table(columns).select(stored_schema(self._reader.kind).names)
        return table if stored.all() else table.filter(stored)


def _drop_unset_times(block: Block) -> None:
    """Among real dates, 0 is a time that was never set. A log whose times count from 0 keeps it."""
    times = block.values["timestamp"]
    if (pc.max(times.entries).as_py() or 0) > _YEAR_1990:
        block.drop("its time is 0, or the first day of 1970", times.where(pc.less(times.entries, DAY)), bad=True)


def _drop_by_reason(block: Block, reasons: Coded, *, bad: bool) -> None:
    for reason in reasons.entries.drop_null().to_pylist():
        block.drop(reason, reasons.where(pc.equal(reasons.entries, reason)), bad=bad)
