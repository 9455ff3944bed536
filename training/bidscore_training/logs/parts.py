"""Cuts a large file into parts that executors read side by side."""

from dataclasses import replace
from itertools import pairwise

from bidscore.inputs.options import Reading
from bidscore.inputs.paths import File, Part
from bidscore.inputs.text import PARQUET
from bidscore_training.logs.formats.detect import open_source
from bidscore_training.logs.layouts import known_headings
from bidscore_training.logs.storage import chunks, open_raw

PART_BYTES = 1 << 27
_START_BYTES = 1 << 20


def split(file: File, kind: str, reading: Reading) -> list[File]:
    """Parquet is cut between row groups, and plain text between lines. Any other file stays whole."""
    if file.size < 2 * PART_BYTES:
        return [file]
    cuts = list(range(PART_BYTES, file.size, PART_BYTES))
    headings_end = 0
    with open_raw(file) as raw:
        start = raw.read(_START_BYTES)
        if not start.startswith(PARQUET):
            heading_lines = _heading_lines(file, start, kind, reading)
            if heading_lines is None:
                return [file]
            headings_end = sum(len(line) + 1 for line in start.split(b"\n")[:heading_lines])
            line_ends = ((cut, raw.read_at(_START_BYTES, cut).find(b"\n")) for cut in cuts)
            cuts = [cut + distance + 1 for cut, distance in line_ends if distance >= 0]
    edges = sorted({headings_end, *cuts, file.size})
    return [replace(file, part=Part(headings_end, *each)) for each in pairwise(edges)]


def count_lines(file: File) -> int:
    """How many lines a part of a text file has. Parquet's rows need no counting."""
    with open_raw(file) as raw:
        if file.part is None or raw.read(len(PARQUET)) == PARQUET:
            return 0
        return sum(chunk.count(b"\n") for chunk in chunks(raw, file.part.start, file.part.end))


def _heading_lines(file: File, start: bytes, kind: str, reading: Reading) -> int | None:
    if b"\0" in start or b"\n" not in start:  # compressed, a workbook, UTF-16, or one long line
        return None
    first_lines = replace(file, part=Part(0, 0, start.rfind(b"\n") + 1))
    with open_source(first_lines, reading, known_headings(kind, reading)) as source:
        return source.heading_lines
