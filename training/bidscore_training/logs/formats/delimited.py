"""CSV and its relatives. Arrow splits the rows into cells, and each row keeps the number of its line."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bidscore.errors import BidscoreError
from bidscore_training.logs.formats.quotes import Rows, find_rows, is_open
from bidscore_training.logs.formats.source import HEADING_SEARCH_LINES, Source, Text, block, likeness

_FORMATS = {",": "CSV", "\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_NO_TEXT = pa.scalar(None, pa.string())


def open_delimited(text: Text) -> Source:
    """Lines above the headings are a title."""
    lines = text.start.split("\n", HEADING_SEARCH_LINES)[:-1]
    candidates = [
        (cells, separator, number)
        for number, line in enumerate(lines, 1)
        for separator in _FORMATS
        if (cells := _heading_cells(line, separator))
    ]
    if not candidates:
        next(text.blocks())  # which says so if the first line is too long
        raise BidscoreError(f"{text.name} has no headings in its first {HEADING_SEARCH_LINES} lines")
    headings, separator, number = max(candidates, key=lambda each: likeness(each[0], text.known))
    return Source(
        _FORMATS[separator],
        [heading.strip() for heading in headings],
        partial(_blocks, text, separator, len(headings), number),
        title="\n".join(lines[: number - 1]),
        heading_lines=number,
        may_have_decimal_commas=separator == ";",
    )


def _heading_cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return []


def _blocks(text: Text, separator: str, width: int, done: int, places: Sequence[int]) -> Iterator[Any]:
    """`done` counts the lines that have been read."""
    pieces = text.blocks()
    has_spaced_quotes = f'{separator} "' in text.start
    rest = ""
    for piece in chain([next(pieces).split("\n", done)[-1]], pieces, [None]):
        content = rest + (piece or "")
        content = content.replace(f'{separator} "', f'{separator}"') if has_spaced_quotes else content
        count = content.count("\n")
        rows = Rows(content, np.arange(count), np.zeros(count, bool), "")
        table = _cells(content, separator, width, places)
        if len(table) != count or is_open(pa.array([content[content.rfind("\n", 0, -1) + 1 :]]), separator).any():
            rows = find_rows(content, separator, width, more=piece is not None)
            table = _cells(rows.text, separator, width, places)
        faults = pc.if_else(table["too_wide"], "it has more cells than the headings", _NO_TEXT)
        faults = pc.if_else(rows.unclosed, "a quote is not closed", faults)
        if piece is not None or len(table):
            yield block({at: table[str(at)] for at in places}, done + 1 + rows.lines, faults)
        rest = rows.rest
        done += count - rest.count("\n")


def _cells(text: str, separator: str, width: int, places: Sequence[int]) -> Any:
    """The cells at these places. Arrow wants rows of one width, so those of each other width are read apart."""
    others: dict[int, list[Any]] = defaultdict(list)

    def put_aside(row: Any) -> str:
        others[row.actual_columns].append(row)
        return "skip"

    table = _read(text, separator, width, places, put_aside)
    table = table.append_column("too_wide", [np.zeros(len(table), bool)])
    if not others:
        return table
    tables = [table]
    for count, rows in others.items():
        wanted = [0, *(at for at in range(1, count) if at in places or at >= width)]
        some = _read("".join(row.text + "\n" for row in rows), separator, count, wanted)
        filled = (pc.match_substring_regex(some[str(at)], r"\S") for at in range(width, count))
        too_wide = reduce(pc.or_, filled, pa.array(np.zeros(len(some), bool)))
        tables.append(some.select([str(at) for at in places if at < count]).append_column("too_wide", too_wide))
    aside = np.array([row.number - 1 for rows in others.values() for row in rows])
    order = np.append(np.setdiff1d(np.arange(len(table) + len(aside)), aside), aside).argsort()
    return pa.concat_tables(tables, promote_options="default").take(order)


def _read(text: str, separator: str, width: int, places: Sequence[int], on_other_width: Any = None) -> Any:
    types = {str(at): pa.string() for at in places}
    if not text:
        return pa.schema(types).empty_table()
    content = text.encode()
    return arrow_csv.read_csv(
        pa.py_buffer(content),
        arrow_csv.ReadOptions(column_names=list(map(str, range(width))), block_size=len(content), use_threads=False),
        arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=on_other_width),
        arrow_csv.ConvertOptions(column_types=types, include_columns=list(types)),
    )
