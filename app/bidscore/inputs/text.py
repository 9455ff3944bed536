"""A file's bytes and its text, whatever its compression, encoding and line ends."""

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

BLOCK = 1 << 24
MAX_LINE = 1 << 24
UNDECODED = "\ufffd"
WINDOWS_1252 = "cp1252"
PARQUET = b"PAR1"
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # new and old

# A few bytes cannot tell other code pages apart, so those are left to --encoding.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", WINDOWS_1252)
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}")
_SAMPLE = 80


@contextmanager
def inflating(raw: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """`raw` is opened by its descriptor, so that xopen goes by the content. pzstd's files show only by their name."""
    try:
        with xopen(raw, "rb", threads=0, format="zst" if name.endswith(".zst") else None) as opened:
            yield opened
    except Exception as fault:  # each decompressor has errors of its own
        if isinstance(fault, BidscoreError | MemoryError) or getattr(fault, "errno", None):
            raise
        raise BidscoreError(f"{name} is truncated or damaged: it does not inflate") from None


@contextmanager
def open_bytes(file: File) -> Iterator[IO[bytes]]:
    with os.fdopen(os.open(file.path, os.O_RDONLY), "rb") as raw, inflating(raw, file.name) as opened:
        yield opened


def first_bytes(file: File) -> bytes:
    with open_bytes(file) as opened:
        return opened.read(_SAMPLE)


def find_encoding(file: File, given: str | None) -> str:
    if given:
        return known_encoding(given)
    sample = _telling_bytes(file)
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if encoding is None:
        raise BidscoreError(f"{file.name} is not text, Parquet or xlsx, plain or compressed")
    if encoding == WINDOWS_1252 and _NOT_WESTERN.search(sample):
        raise BidscoreError(f"{file.name} is not in UTF-8 or a Western encoding: name its own with --encoding")
    return encoding


def _telling_bytes(file: File) -> bytes:
    """The start of a file that has zero bytes there, or else the first text that is not ASCII."""
    with open_bytes(file) as opened:
        block = opened.read(_SAMPLE)
        if b"\0" in block:
            return block
        while block and block.isascii():
            block = opened.read(1 << 16)
        return re.sub(rb"^[\x00-\x7f]+", b"", block + opened.readline(_SAMPLE))[:_SAMPLE]


def known_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        raise BidscoreError(f"--encoding {encoding}: no such encoding; try utf-8, cp1251 or shift_jis") from None
    return encoding


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[IO[str]]:
    """Bytes that the encoding lacks become UNDECODED."""
    with open_bytes(file) as opened:
        try:
            yield io.TextIOWrapper(opened, encoding, errors="replace")
        except UnicodeError as fault:
            raise BidscoreError(f"{file.name} is not {encoding}: {fault}") from None


def text_blocks(file: File, encoding: str) -> Iterator[str]:
    """Whole lines, each ended by a line feed."""
    with open_text(file, encoding) as text:
        while block := text.read(BLOCK) + read_line(text, file.name):
            yield tidied(block)


def read_line(text: IO[str], name: str) -> str:
    line = text.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise BidscoreError(f"{name} has a line of over {MAX_LINE >> 20} million characters, the limit for one row")
    return line


def tidied(block: str) -> str:
    """A byte-order mark can also stand in the middle, where two files were joined."""
    block = block.replace("\ufeff", "").removesuffix("\x1a")
    return block if block.endswith("\n") else block + "\n"


def starts_like_json(text: str) -> bool:
    return bool(re.match(r"\ufeff?\s*(\{|\[\s*[{\]])", text))
