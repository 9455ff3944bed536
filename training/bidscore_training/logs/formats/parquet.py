"""Parquet files."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from bidscore.inputs.paths import File
from bidscore_training.logs.database import Database, compute, connect
from bidscore_training.logs.formats.source import Source, block
from bidscore_training.logs.storage import open_raw

_ROWS_AT_ONCE = 1 << 20


def open_parquet(file: File) -> Source:
    """A part of a file has the row groups that start in it."""
    with open_raw(file) as raw, parquet.ParquetFile(raw) as opened:
        schema = opened.schema_arrow
        every = [opened.metadata.row_group(number) for number in range(opened.num_row_groups)]
    offsets = [group.column(0).data_page_offset for group in every]
    groups = [number for number, at in enumerate(offsets) if not file.part or file.part.start <= at < file.part.end]
    database = connect()

    def blocks(places: Sequence[int]) -> Iterator[Any]:
        names = [schema.names[at] for at in places]
        nested = any(pa.types.is_nested(schema.types[at]) for at in places)
        db = database.cursor()  # a search of the file may run beside the thread that reads it
        done = sum(group.num_rows for group in every[: min(groups, default=0)])
        with open_raw(file) as raw, parquet.ParquetFile(raw, buffer_size=1 << 22, pre_buffer=False) as opened:
            for batch in opened.iter_batches(
                _ROWS_AT_ONCE // (64 if nested else max(len(names) // 4, 1)), groups, names
            ):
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
    if pa.types.is_floating(kind):
        # Past this, a float has lost an id's last digits. It gets an exponent, as a spreadsheet would show it.
        exact = 2**53 if kind == pa.float64() else 2**24
        return f"if(abs({column}) >= {exact}, printf('%.17e', {column}), {_as_text(column, pa.decimal128(1))})"
    if pa.types.is_decimal(kind):  # an id of 7.0 is the 7 of another file
        return rf"regexp_replace({column}::VARCHAR, '\.0+$', '')"
    return f"{column}::VARCHAR"
