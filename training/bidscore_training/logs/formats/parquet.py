"""Parquet files. Their values are written as text, so that every format is parsed by the same rules."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import parquet

from bidscore.inputs.paths import File
from bidscore_training.logs.database import Database, connect, evaluate
from bidscore_training.logs.formats.source import Source, make_block, row_numbers
from bidscore_training.logs.storage import open_raw

# These bound a block's memory. Wide rows, and nested values above all, make much more text.
_MAX_ROWS_PER_BLOCK = 1 << 20
_COLUMNS_PER_FULL_BLOCK = 4
_NESTED_ROWS_PER_BLOCK = 1 << 14
_BUFFER_BYTES = 1 << 22


def open_parquet(file: File) -> Source:
    """Open a Parquet file. A part of a file has the row groups that start in it."""
    with open_raw(file) as raw, parquet.ParquetFile(raw) as opened:
        schema = opened.schema_arrow
        groups = [opened.metadata.row_group(number) for number in range(opened.num_row_groups)]
    group_numbers = [
        number
        for number, group in enumerate(groups)
        if not file.part or file.part.start <= group.column(0).data_page_offset < file.part.end
    ]
    skipped_groups = groups[: min(group_numbers, default=0)]
    database = connect()

    def blocks(indices: Sequence[int]) -> Iterator[pa.Table]:
        names = [schema.names[index] for index in indices]
        block_rows = _rows_per_block([schema.types[index] for index in indices])
        cursor = database.cursor()  # a search of the file may run beside the thread that reads it
        rows_before = sum(group.num_rows for group in skipped_groups)
        with open_raw(file) as raw, parquet.ParquetFile(raw, buffer_size=_BUFFER_BYTES, pre_buffer=False) as opened:
            for batch in opened.iter_batches(block_rows, group_numbers, names):
                cells = {index: _as_text(cursor, batch[schema.names[index]]) for index in indices}
                yield make_block(cells, row_numbers(rows_before, len(batch)))
                rows_before += len(batch)

    return Source("Parquet", schema.names, blocks, unit="row")


def _rows_per_block(types: Sequence[pa.DataType]) -> int:
    if any(map(pa.types.is_nested, types)):
        return _NESTED_ROWS_PER_BLOCK
    return _MAX_ROWS_PER_BLOCK // max(len(types) // _COLUMNS_PER_FULL_BLOCK, 1)


def _as_text(database: Database, column: pa.Array) -> pa.Array:
    """Write a column as text. Numbers and flags repeat, so each distinct one is written once."""
    if column.type in (pa.string(), pa.large_string()):
        return column.cast(pa.string())
    sql = _text_sql(column.type)
    if pa.types.is_integer(column.type) or column.type in (pa.float32(), pa.float64(), pa.bool_()):
        encoded = column.dictionary_encode(null_encoding="encode")
        texts = evaluate(database, pa.table({"cell": encoded.dictionary}), sql)[0].combine_chunks()
        return pa.DictionaryArray.from_arrays(encoded.indices, texts)
    return evaluate(database, pa.table({"cell": column}), sql)[0]


def _text_sql(arrow_type: pa.DataType) -> str:
    """SQL for the text of `cell`."""
    without_point_zero = r"regexp_replace(cell::VARCHAR, '\.0+$', '')"  # the id 7.0 is the 7 of another file
    if pa.types.is_nested(arrow_type):
        return "to_json(cell)::VARCHAR"
    if pa.types.is_floating(arrow_type):
        # Past this, a float has lost an id's last digits. It gets an exponent, as a spreadsheet would show it.
        max_exact = 2**53 if arrow_type == pa.float64() else 2**24
        return f"if(abs(cell) >= {max_exact}, printf('%.17e', cell), {without_point_zero})"
    if pa.types.is_decimal(arrow_type):
        return without_point_zero
    return "cell::VARCHAR"
