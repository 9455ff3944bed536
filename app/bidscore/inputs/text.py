"""Reads a file as bytes or as text, whatever its compression, encoding and line ends."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import chardet
from xopen import xopen

from bidscore.errors import BidscoreError
from bidscore.inputs.paths import File

BLOCK = 1 << 24  # the characters that are read at a time
MAX_LINE_LENGTH = 1 << 24
UNDECODED = "\ufffd"  # replaces bytes that are not valid in the file's encoding
WINDOWS_1252 = "cp1252"
# The bytes that such files start with.
PARQUET = b"PAR1"
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and xls

# A few bytes cannot tell other code pages apart, so those are left to --encoding.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", WINDOWS_1252)
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}")  # Western text seldom has four accented letters in a row
_SAMPLE_BYTES = 80
_SEARCH_BYTES = 1 << 16  # read at a time, while looking for text that is not ASCII
_BYTE_ORDER_MARK = "\ufeff"
_DOS_END_OF_FILE = "\x1a"


@contextmanager
def inflating(raw: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """Decompress a stream if it is compressed. A damaged one raises a BidscoreError that gives `name`.

    `raw` must have been opened by its descriptor, so that xopen goes by the content and not by the file's name. Only
    .zst is taken from `name`, because xopen does not recognise what pzstd writes.
    """
    try:
        with xopen(raw, "rb", threads=0, format="zst" if name.endswith(".zst") else None) as stream:
            yield stream
    except Exception as fault:  # each decompressor has errors of its own
        if isinstance(fault, BidscoreError | MemoryError) or getattr(fault, "errno", None):
            raise
        raise BidscoreError(f"{name} is truncated or damaged: it does not inflate") from None


@contextmanager
def open_bytes(file: File) -> Iterator[IO[bytes]]:
    """Open a file's content, decompressed."""
    with os.fdopen(os.open(file.path, os.O_RDONLY), "rb") as raw, inflating(raw, file.name) as stream:
        yield stream


def first_bytes(file: File) -> bytes:
    """Read enough of a file's decompressed content to recognise its format."""
    with open_bytes(file) as stream:
        return stream.read(_SAMPLE_BYTES)


def find_encoding(file: File, named_encoding: str | None) -> str:
    """Return the encoding that --encoding names, or else detect the file's. Raises if it cannot be detected."""
    if named_encoding:
        return known_encoding(named_encoding)
    sample = _encoding_sample(file)
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if encoding is None:
        raise BidscoreError(f"{file.name} is not text, Parquet or xlsx, plain or compressed")
    if encoding == WINDOWS_1252 and _NOT_WESTERN.search(sample):
        raise BidscoreError(f"{file.name} is not in UTF-8 or a Western encoding: name its own with --encoding")
    return encoding


def _encoding_sample(file: File) -> bytes:
    """Return bytes that show a file's encoding.

    That is its start if it has zero bytes there, as UTF-16 has, or else its first text that is not ASCII.
    """
    with open_bytes(file) as stream:
        block = stream.read(_SAMPLE_BYTES)
        if b"\0" in block:
            return block
        while block and block.isascii():
            block = stream.read(_SEARCH_BYTES)
        return re.sub(rb"^[\x00-\x7f]+", b"", block + stream.readline(_SAMPLE_BYTES))[:_SAMPLE_BYTES]


def known_encoding(encoding: str) -> str:
    """Return the name of an encoding unchanged, or raise if Python has no such text encoding."""
    try:
        "a".encode(encoding)
    except LookupError:
        raise BidscoreError(f"--encoding {encoding}: no such encoding; try utf-8, cp1251 or shift_jis") from None
    return encoding


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[IO[str]]:
    """Open a file as text, with line feeds for line ends. Bytes that are not valid in the encoding become UNDECODED."""
    with open_bytes(file) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding, errors="replace")
        except UnicodeError as fault:
            raise BidscoreError(f"{file.name} is not {encoding}: {fault}") from None


def text_blocks(file: File, encoding: str) -> Iterator[str]:
    """Yield a file's text in large blocks of whole lines, each line ended by a line feed."""
    with open_text(file, encoding) as text:
        while block := text.read(BLOCK) + read_line(text, file.name):
            yield tidied(block)


def read_line(text: IO[str], name: str) -> str:
    """Read to the end of the line, or raise if it is too long. `name` is the file's, for the message."""
    line = text.readline(MAX_LINE_LENGTH)
    if len(line) == MAX_LINE_LENGTH:
        raise BidscoreError(
            f"{name} has a line of over {MAX_LINE_LENGTH >> 20} million characters, the limit for one row"
        )
    return line


def tidied(block: str) -> str:
    """Remove byte-order marks and DOS's end-of-file mark, and end the block with a line feed.

    A byte-order mark can also be in the middle of a file, where two files were joined.
    """
    block = block.replace(_BYTE_ORDER_MARK, "").removesuffix(_DOS_END_OF_FILE)
    return block if block.endswith("\n") else block + "\n"


def starts_like_json(text: str) -> bool:
    """Whether text starts as a JSON object or a list of objects does."""
    return bool(re.match(r"\ufeff?\s*(\{|\[\s*[{\]])", text))
