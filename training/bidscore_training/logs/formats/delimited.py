"""CSV and its relatives. Arrow splits the rows into cells, and each row keeps the number of its line."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bidscore.errors import BidscoreError
from bidscore_training.logs.formats.quotes import Rows, ends_inside_quotes, find_rows
from bidscore_training.logs.formats.source import HEADING_SEARCH_LINES, Source, TextFile, heading_score, make_block

_FORMAT_NAMES = {",": "CSV", "\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_NO_FAULT = pa.scalar(None, pa.string())


class _Header(NamedTuple):
    """The row of headings. `line` counts from 1."""

    cells: list[str]
    separator: str
    line: int


def open_delimited(text: TextFile) -> Source:
    """Open a text with the separator and the line that give the likeliest headings. Lines above those are a title."""
    lines = text.start.split("\n", HEADING_SEARCH_LINES)[:-1]
    candidates = []
    for number, line in enumerate(lines, 1):
        for separator in _FORMAT_NAMES:
            if cells := _split_line(line, separator):
                candidates.append(_Header(cells, separator, number))
    if not candidates:
        next(text.blocks())  # raises a better error if the cause is a first line that is too long
        raise BidscoreError(f"{text.name} has no headings in its first {HEADING_SEARCH_LINES} lines")
    header = max(candidates, key=lambda candidate: heading_score(candidate.cells, text.known_headings))
    return Source(
        _FORMAT_NAMES[header.separator],
        [heading.strip() for heading in header.cells],
        partial(_blocks, text, header),
        title="\n".join(lines[: header.line - 1]),
        heading_lines=header.line,
        may_have_decimal_commas=header.separator == ";",
    )


def _split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _blocks(text: TextFile, header: _Header, indices: Sequence[int]) -> Iterator[pa.Table]:
    """Read the rows below the headings. A quoted cell that crosses the end of a block is carried into the next."""
    separator = header.separator
    width = len(header.cells)
    # Arrow sees a quote only at the very start of a cell, and some programs put a space before it.
    spaced_quote = f'{separator} "'
    has_spaced_quotes = spaced_quote in text.start
    blocks = text.blocks()
    lines_before = header.line
    unfinished = ""
    # The last turn, with no block, reads what was still carried at the end of the file.
    for block in chain([next(blocks).split("\n", header.line)[-1]], blocks, [None]):
        is_end = block is None
        content = unfinished + (block or "")
        if has_spaced_quotes:
            content = content.replace(spaced_quote, f'{separator}"')
        line_count = content.count("\n")

        # Nearly always each line is a row. Only when that fails are the quotes studied, which is slow.
        rows = Rows(content, np.arange(line_count), np.zeros(line_count, bool), "")
        table = _split_cells(content, separator, width, indices)
        last_line = content[content.rfind("\n", 0, -1) + 1 :]
        if len(table) != line_count or ends_inside_quotes([last_line], separator).any():
            rows = find_rows(content, separator, width, more_follows=not is_end)
            table = _split_cells(rows.text, separator, width, indices)

        faults = pc.if_else(table["too_wide"], "it has more cells than the headings", _NO_FAULT)
        faults = pc.if_else(rows.has_stray_quote, "a quote is not closed", faults)
        if len(table) or not is_end:
            cells = {index: table[str(index)] for index in indices}
            yield make_block(cells, lines_before + 1 + rows.first_lines, faults)
        unfinished = rows.unfinished
        lines_before += line_count - unfinished.count("\n")


def _split_cells(text: str, separator: str, width: int, indices: Sequence[int]) -> pa.Table:
    """Read the columns with these indices, and `too_wide`: whether a row has text beyond the headings.

    Arrow reads rows of one width, so the rows of each other width are read apart and then put back in order.
    """
    rows_by_width: dict[int, list[arrow_csv.InvalidRow]] = defaultdict(list)

    def put_aside(row: arrow_csv.InvalidRow) -> str:
        rows_by_width[row.actual_columns].append(row)
        return "skip"

    regular = _read_csv(text, separator, width, indices, put_aside)
    regular = regular.append_column("too_wide", [np.zeros(len(regular), bool)])
    if not rows_by_width:
        return regular
    tables = [regular]
    odd_positions: list[int] = []
    for odd_width, rows in rows_by_width.items():
        odd_text = "".join(row.text + "\n" for row in rows)
        tables.append(_split_odd_rows(odd_text, separator, odd_width, width, indices))
        odd_positions += [row.number - 1 for row in rows]
    combined = pa.concat_tables(tables, promote_options="default")
    regular_positions = np.setdiff1d(np.arange(len(combined)), odd_positions)
    return combined.take(np.append(regular_positions, odd_positions).argsort())


def _split_odd_rows(text: str, separator: str, odd_width: int, width: int, indices: Sequence[int]) -> pa.Table:
    """Like `_split_cells`, for rows that all have `odd_width` cells under `width` headings."""
    present = [index for index in indices if index < odd_width]
    surplus = range(width, odd_width)
    table = _read_csv(text, separator, odd_width, sorted({0, *present, *surplus}))  # 0 keeps the list from being empty
    too_wide = np.zeros(len(table), bool)
    for index in surplus:
        too_wide |= np.asarray(pc.match_substring_regex(table[str(index)], r"\S"))
    return table.select(list(map(str, present))).append_column("too_wide", [too_wide])


def _read_csv(
    text: str,
    separator: str,
    width: int,
    indices: Sequence[int],
    on_odd_width: Callable[[arrow_csv.InvalidRow], str] | None = None,
) -> pa.Table:
    """Read these columns as text, named by their indices."""
    types = {str(index): pa.string() for index in indices}
    if not text:
        return pa.schema(types).empty_table()
    content = text.encode()
    return arrow_csv.read_csv(
        pa.py_buffer(content),
        arrow_csv.ReadOptions(column_names=list(map(str, range(width))), block_size=len(content), use_threads=False),
        arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=on_odd_width),
        arrow_csv.ConvertOptions(column_types=types, include_columns=list(types)),
    )
