"""Workbooks."""

import re
from collections.abc import Iterator, Sequence, Set
from typing import Any
from zipfile import ZipFile, is_zipfile

import pyarrow as pa
from python_calamine import CalamineWorkbook

from bidscore.errors import BidscoreError
from bidscore.inputs.paths import File
from bidscore_training.logs.formats.source import HEADING_SEARCH_LINES, Source, block, likeness

MAX_INFLATED_BYTES = 2 << 30
MAX_EMPTY_CELLS = 5_000_000  # beyond four for each filled cell
_ROWS_AT_ONCE = 1 << 16
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Za-z]+)(\d+)["'][^>]*(?<!/)>""")


def open_workbook(file: File, known: Set[str], sheet: str | None) -> Source:
    _require_within_limits(file)
    with file.path.open("rb") as opened:
        book = CalamineWorkbook.from_filelike(opened)
    if sheet is not None and sheet not in book.sheet_names:
        raise BidscoreError(f"{file.name} has no sheet {sheet!r}: it has {', '.join(book.sheet_names)}")
    tops = {}
    for name in book.sheet_names if sheet is None else [sheet]:
        if top := book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=HEADING_SEARCH_LINES):
            rows = [[_cell_text(cell) for cell in row] for row in top]
            tops[name] = rows[: rows.index(max(rows, key=lambda row: likeness(row, known))) + 1]
    if not tops:
        raise BidscoreError(f"{file.name} is empty")
    known_counts = {name: likeness(rows[-1], known)[0] for name, rows in tops.items()}
    name, *others = (name for name, count in known_counts.items() if count == max(known_counts.values()))
    if others and known_counts[name]:
        raise BidscoreError(f"{file.name} has several sheets that fit ({', '.join([name, *others])}): pass --sheet")
    *title, headings = tops[name]

    def blocks(places: Sequence[int]) -> Iterator[Any]:
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        for start in range(len(title) + 1, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            cells = {at: pa.array([_cell_text(row[at]) for row in some], pa.string()) for at in places}
            yield block(cells, range(start + 1, start + len(some) + 1))

    stripped = [heading.strip() for heading in headings]
    return Source(f"workbook, sheet {name}", stripped, blocks, "row", title="\n".join(map(",".join, title)))


def _require_within_limits(file: File) -> None:
    """Calamine holds every cell up to a sheet's last row and column, so one stray cell can take gigabytes."""
    if not is_zipfile(file.path):
        return
    with ZipFile(file.path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_INFLATED_BYTES:
            raise BidscoreError(f"{file.name} inflates to over {MAX_INFLATED_BYTES >> 30} GiB: save it as CSV")
        for member in archive.namelist():
            filled = 0
            last_row = 0
            columns = {b""}
            with archive.open(member) as xml:
                while chunk := xml.read(1 << 24):
                    cells = _FILLED_CELL.findall(chunk)
                    filled += len(cells)
                    last_row = max([last_row, *(int(row) for _, row in cells)])
                    columns.update(column for column, _ in cells)
            last_column = max(columns, key=_column_number)
            if last_row * _column_number(last_column) > MAX_EMPTY_CELLS + 5 * filled:
                raise BidscoreError(
                    f"{file.name} has a sheet that reaches row {last_row:,} and column {last_column.decode()}, and is "
                    "nearly all empty: delete the stray cells, or save it as CSV"
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters.upper()[::-1]))


def _cell_text(cell: Any) -> str:
    """A number past 15 digits keeps its exponent, which shows that it was rounded."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell)
