"""Parquet files and workbooks."""

import io
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from python_calamine import CalamineWorkbook

from bidscore.errors import BidscoreError
from bidscore_training.logs.database import Database, compute, connect
from bidscore_training.logs.formats.source import HEADING_SEARCH_LINES, Source, block, block_of_rows, likeness

_ROWS_AT_ONCE = 1 << 18


def open_parquet(path: Path) -> Source:
    schema = parquet.read_schema(path)
    database = connect()

    def blocks(places: Sequence[int]) -> Iterator[Any]:
        names, done = [schema.names[at] for at in places], 0
        nested = any(pa.types.is_nested(schema.types[at]) for at in places)
        db = database.cursor()  # a search of the file may run beside the thread that reads it
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE // (16 if nested else 1), columns=names):
                cells = {at: _texts(db, batch[schema.names[at]]) for at in places}
                yield block(cells, np.arange(done + 1, done + len(batch) + 1))
                done += len(batch)

    return Source("Parquet", schema.names, blocks, "row")


def _texts(db: Database, column: Any) -> Any:
    """A column as text. Numbers and flags are spelt once for each different value."""
    if column.type in (pa.string(), pa.large_string()):
        return column.cast(pa.string())
    spelling = _as_text("c", column.type)
    if pa.types.is_integer(column.type) or column.type in (pa.float32(), pa.float64(), pa.bool_()):
        coded = column.dictionary_encode(null_encoding="encode")
        spelt = compute(db, pa.table({"c": coded.dictionary}), spelling)[0].combine_chunks()
        return pa.DictionaryArray.from_arrays(coded.indices, spelt)
    return compute(db, pa.table({"c": column}), spelling)[0]


def _as_text(column: str, kind: Any) -> str:
    if pa.types.is_nested(kind):
        return f"to_json({column})::VARCHAR"
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):  # an id of 7.0 is the 7 of another file
        return rf"regexp_replace({column}::VARCHAR, '\.0+$', '')"
    return f"{column}::VARCHAR"


def open_workbook(file: IO[bytes], known: Set[str], sheet: str | None, name: str) -> Source:
    book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
    if sheet is not None and sheet not in book.sheet_names:
        raise BidscoreError(f"{name} has no sheet {sheet!r}: it has {', '.join(book.sheet_names)}")
    found = {}
    for title in book.sheet_names if sheet is None else [sheet]:
        top = book.get_sheet_by_name(title).to_python(skip_empty_area=False, nrows=HEADING_SEARCH_LINES)
        if rows := [[_cell_text(cell) for cell in row] for row in top]:
            headings = max(rows, key=lambda row: likeness(row, known))
            found[title] = likeness(headings, known)[0], headings, rows.index(headings) + 1
    if not found:
        raise BidscoreError(f"{name} is empty")
    best = max(score for score, *_ in found.values())
    title, *others = (title for title, (score, *_) in found.items() if score == best)
    if others and best:
        raise BidscoreError(f"{name} has several sheets that fit ({', '.join([title, *others])}): pass --sheet")
    _, headings, heading_row = found[title]

    def blocks(places: Sequence[int]) -> Iterator[Any]:
        rows = book.get_sheet_by_name(title).to_python(skip_empty_area=False)
        for start in range(heading_row, len(rows), _ROWS_AT_ONCE):
            some = [[_cell_text(cell) for cell in row] for row in rows[start : start + _ROWS_AT_ONCE]]
            yield block_of_rows(some, places, range(start + 1, start + len(some) + 1))

    return Source(f"workbook, sheet {title}", [heading.strip() for heading in headings], blocks, "row")


def _cell_text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
