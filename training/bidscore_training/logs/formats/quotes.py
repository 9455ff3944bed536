"""Tells a quoted cell that runs over several lines from a stray quote, which must cost only its own line."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bidscore.arrays import Flags, Ints

MAX_LINES_IN_A_ROW = 1000
_INSIDE = '(?:[^"]|"")*'


class Rows(NamedTuple):
    """
    Attributes:
        text: Whole rows, in which a line with a stray quote has been emptied.
        lines: The line on which each row starts, from 0.
        unclosed: Which rows had a stray quote.
        rest: The lines of a last row that the next block may complete.
    """

    text: str
    lines: Ints
    unclosed: Flags
    rest: str


def is_open(lines: Any, separator: str) -> Flags:
    """Which lines end inside a quoted cell."""
    mark = re.escape(separator)
    cell = f'(?:"{_INSIDE}")?(?:[^"{mark}][^{mark}]*)?'
    return np.asarray(pc.match_substring_regex(lines, f'^(?:{cell}{mark})*"{_INSIDE}$'))


def find_rows(text: str, separator: str, width: int, *, more: bool) -> Rows:
    lines = text.split("\n")[:-1]
    closing = np.flatnonzero(~is_open(pa.array(['"' + line for line in lines]), separator))
    starts = np.ones(len(lines), bool)
    unclosed = np.zeros(len(lines), bool)
    end = len(lines)
    for first in np.flatnonzero(is_open(pa.array(lines), separator)).tolist():
        if not starts[first]:
            continue
        last = next(iter(closing[closing.searchsorted(first, "right") :]), len(lines))
        is_near = last - first < MAX_LINES_IN_A_ROW
        if is_near and last == len(lines) and more:
            end = first
            break
        if is_near and last < len(lines) and _is_one_row(lines[first : last + 1], separator, width):
            starts[first + 1 : last + 1] = False
        else:
            unclosed[first] = True
            lines[first] = ""
    whole, rest = ("".join(line + "\n" for line in part) for part in (lines[:end], lines[end:]))
    return Rows(whole, np.flatnonzero(starts[:end]), unclosed[:end][starts[:end]], rest)


def _is_one_row(lines: list[str], separator: str, width: int) -> bool:
    """The quote must close at the end of a cell, and must not have swallowed lines that are rows of their own."""
    if not re.match(rf'{_INSIDE}"\s*(?:{re.escape(separator)}|$)', lines[-1]):
        return False
    could_be_prose = len(lines) == 2 and separator != "\t"
    return could_be_prose or width == 1 or any(line.count(separator) < width - 1 for line in lines)
