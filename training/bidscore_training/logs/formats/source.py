"""What every format gives, and the search for a heading row."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bidscore.arrays import Ints
from bidscore_training.logs.schema import plain

HEADING_SEARCH_LINES = 50


@dataclass(frozen=True)
class Text:
    """
    Attributes:
        known: The plain headings that would be understood.
        start: The first lines.
        blocks: Gives blocks of whole lines, from the start.
        opened: Opens the text, for a format that does not go by lines. A stream cannot be opened again.
    """

    name: str
    known: Set[str]
    start: str
    blocks: Callable[[], Iterator[str]]
    opened: Callable[[], AbstractContextManager[IO[str]]] | None = None


@dataclass(frozen=True)
class Source:
    """
    Attributes:
        format: What `inspect` calls it.
        blocks: For some places, gives Arrow tables with `line`, `fault`, and column n's text or JSON as cn.
        title: The lines above the headings.
        heading_lines: How many lines come before the rows, in a format that can be cut between any two lines.
    """

    format: str
    headings: list[str]
    blocks: Callable[[Sequence[int]], Iterator[Any]]
    unit: str = "line"
    title: str = ""
    heading_lines: int | None = None
    may_have_decimal_commas: bool = False
    encoding: str = "utf-8"


def block(cells: Mapping[int, Any], lines: Ints | Sequence[int], faults: Any = None) -> Any:
    """`faults` has, for each row, why it could not be split into cells."""
    columns = {f"c{place}": texts for place, texts in cells.items()}
    return pa.table(
        {**columns, "line": np.asarray(lines, np.int64), "fault": faults or pa.nulls(len(lines), pa.string())}
    )


def likeness(cells: Sequence[str], known: Set[str]) -> tuple[int, int]:
    """How much a row looks like the headings: first by the names that are known, then by its width."""
    return len(known & set(map(plain, cells))), sum(bool(cell.strip()) for cell in cells)


def numbered_lines(blocks: Iterator[str]) -> Iterator[tuple[Any, Ints]]:
    """Blocks of the lines that are not blank, and their numbers."""
    done = 0
    for piece in blocks:
        lines = pc.split_pattern(pa.array([piece], pa.large_string()), "\n").flatten()[:-1].cast(pa.string())
        kept = np.flatnonzero(np.asarray(pc.binary_length(pc.utf8_trim_whitespace(lines))))
        yield lines.take(kept), kept + done + 1
        done += len(lines)
