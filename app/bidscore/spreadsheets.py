"""CSV that is safe to open in a spreadsheet."""

import re
from collections.abc import Iterable, Sequence
from typing import TextIO


def write_rows(output: TextIO, rows: Iterable[Sequence[object]]) -> None:
    for row in rows:
        output.write(",".join(map(_cell, row)) + "\n")


def _cell(value: object) -> str:
    """Python's csv module would leave a semicolon or a tab unquoted, and many spreadsheets split cells there."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = _as_text(value)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,;\t"\n]', text) else text


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    cell = cell.replace("\r", " ")
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith("\t") else cell
