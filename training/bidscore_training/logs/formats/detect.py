"""Tells a file's format from its content, never from its name."""

import shutil
import tempfile
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from bidscore.errors import BidscoreError
from bidscore.inputs.options import Reading
from bidscore.inputs.paths import File
from bidscore.inputs.text import (
    PARQUET,
    WORKBOOKS,
    find_encoding,
    first_bytes,
    open_bytes,
    open_text,
    starts_like_json,
    text_blocks,
    tidied,
)
from bidscore_training.logs.formats.access import open_access_log, open_w3c_log
from bidscore_training.logs.formats.delimited import open_delimited
from bidscore_training.logs.formats.parquet import open_parquet
from bidscore_training.logs.formats.records import open_json
from bidscore_training.logs.formats.source import Source, Text
from bidscore_training.logs.formats.workbook import open_workbook
from bidscore_training.logs.storage import local_copy, open_raw

# Each gives None for a text that is not in its format. They are tried in this order.
TEXT_FORMATS = (open_json, open_w3c_log, open_access_log, open_delimited)
_START_LENGTH = 1 << 20


@contextmanager
def open_source(file: File, reading: Reading, known: Set[str]) -> Iterator[Source]:
    """`known` holds the plain headings that would be understood, by which a heading row is found."""
    with open_raw(file) as raw:
        is_parquet = raw.read(len(PARQUET)) == PARQUET
    if is_parquet:
        yield open_parquet(file)
        return
    with local_copy(file) as local:
        start = first_bytes(local)
        if start.startswith(PARQUET):
            with _inflated(local) as inflated:
                yield open_parquet(inflated)
        elif start.startswith(WORKBOOKS):
            with _inflated(local) as inflated:
                yield open_workbook(inflated, known, reading.sheet)
        else:
            yield _open_text_file(local, find_encoding(local, reading.encoding), known)


def open_stream(blocks: Iterator[str], known: Set[str], name: str) -> tuple[Source, Source]:
    """A source that can be read once, and its first lines as one that can be searched."""
    start = ""
    for piece in blocks:
        start += piece
        if start.strip().count("\n") or starts_like_json(start):
            break
    first_lines = Text(name, known, start, lambda: iter([start]))
    return _open(replace(first_lines, blocks=lambda: chain([start], blocks))), _open(first_lines)


def _open_text_file(file: File, encoding: str, known: Set[str]) -> Source:
    with open_text(file, encoding) as opened:
        start = tidied(opened.read(_START_LENGTH))
    text = Text(file.name, known, start, partial(text_blocks, file, encoding), partial(open_text, file, encoding))
    return replace(_open(text), encoding=encoding)


def _open(text: Text) -> Source:
    if not text.start.strip():
        raise BidscoreError(f"{text.name} is empty")
    return next(filter(None, (open_format(text) for open_format in TEXT_FORMATS)))


@contextmanager
def _inflated(file: File) -> Iterator[File]:
    with tempfile.NamedTemporaryFile(prefix="bidscore-") as copy:
        with open_bytes(file) as opened:
            shutil.copyfileobj(opened, copy)
        copy.flush()
        yield replace(file, path=Path(copy.name))
