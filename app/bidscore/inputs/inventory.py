"""What `bidscore score` is given. Domains and bid requests need no trainer; tables use its reading layer."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from bidscore.errors import BidscoreError
from bidscore.features.context import EVERY_FIELD, Context
from bidscore.features.documents import JSON_FAULTS, not_json
from bidscore.features.inventory import app_key, request_inventory, text_key
from bidscore.features.request import parse_request
from bidscore.inputs.options import Reading
from bidscore.inputs.paths import File, find_files, remote_uri
from bidscore.inputs.text import (
    PARQUET,
    WORKBOOKS,
    find_encoding,
    first_bytes,
    open_text,
    starts_like_json,
    text_blocks,
)

MAX_DOCUMENT_LENGTH = 1 << 28
_HEADINGS = ("domain", "url", "bundle")
_ONE_CELL = re.compile(r'"?(?:[^\s,;|"]+|[^\s,;|"]*\.[^\s,;|"]*/\S*)"?')


class Item(NamedTuple):
    id: str
    key: str | None
    context: Context


def read_items(file: File, reading: Reading, now: float, faults: list[str], query: object = None) -> Iterator[Item]:
    """Bid requests and plain lists are read here, and anything else as a table. Bad requests are added to `faults`."""
    if remote_uri(file.path):
        return _remote_items(file, reading, now, faults, query)
    if reading.column or first_bytes(file).startswith((PARQUET, *WORKBOOKS)):
        return _table(file, reading, now)
    encoding = find_encoding(file, reading.encoding)
    with open_text(file, encoding) as text:
        start = text.read(1 << 16).lstrip("\ufeff \t\n")
    if not start:
        raise BidscoreError(f"{file.name} holds no domain or bid request")
    first = start.partition("\n")[0].strip()
    if starts_like_json(start) and not _holds_rows(start):
        by_line = first.startswith("{") and first.endswith("}")
        bodies = _lines(file, encoding) if by_line else _document(file, encoding)
        return _requests(bodies, f"{file.name}, {'line' if by_line else 'request'}", now, faults, query)
    heading = first.strip('"').lower()
    if not (_ONE_CELL.fullmatch(first) and (heading in _HEADINGS or text_key(heading))):
        return _table(file, reading, now)
    key = _bundle_key if heading == "bundle" else text_key
    entries = islice((line.strip('"') for _, line in _lines(file, encoding)), int(heading in _HEADINGS), None)
    return (Item(entry, key(entry), EVERY_FIELD.from_row({}, now)) for entry in entries)


class Listed(NamedTuple):
    """Each key's share of the entries of some files, and how many entries name no domain or app."""

    shares: dict[str, float]
    unreadable: int


def listed_shares(paths: Sequence[Path], reading: Reading) -> Listed:
    """A domain's traffic is how often the files name it."""
    faults = list[str]()
    with tempfile.TemporaryDirectory(prefix="bidscore-") as scratch:
        files = find_files(paths, Path(scratch))
        counts = Counter(item.key for file in files for item in read_items(file, reading, 0, faults))
    total = counts.total()
    return Listed({key: count / total for key, count in counts.items() if key}, counts[None] + len(faults))


def _remote_items(file: File, reading: Reading, now: float, faults: list[str], query: object) -> Iterator[Item]:
    from bidscore_training.logs.storage import local_copy

    with local_copy(file) as copy:
        yield from read_items(copy, reading, now, faults, query)


def _bundle_key(text: str) -> str | None:
    return app_key(text.removeprefix("app:"))


def _holds_rows(start: str) -> bool:
    """Whether the JSON is a table's, with a heading that comes before any nested value, and no impression."""
    return '"imp"' not in start and bool(re.match(rf'(?i)[\[\s]*{{[^{{]*"({"|".join(_HEADINGS)})"\s*:', start))


def _lines(file: File, encoding: str) -> Iterator[tuple[int, str]]:
    lines = (line.strip() for block in text_blocks(file, encoding) for line in block.split("\n")[:-1])
    return ((number, line) for number, line in enumerate(lines, 1) if line)


def _document(file: File, encoding: str) -> Iterator[tuple[int, str]]:
    """One request over several lines, or a JSON list of them."""
    with open_text(file, encoding) as opened:
        text = opened.read(MAX_DOCUMENT_LENGTH).lstrip("\ufeff \t\n")
        if opened.read(1):
            raise BidscoreError(
                f"{file.name} is JSON of over {MAX_DOCUMENT_LENGTH >> 20} MB: put a request on each line"
            )
    try:
        requests = msgspec.json.decode(text if text.startswith("[") else f"[{text}]", type=list[msgspec.Raw])
    except JSON_FAULTS as fault:
        raise not_json(fault) from None
    return enumerate((bytes(request).decode() for request in requests), 1)


def _requests(
    bodies: Iterator[tuple[int, str]], place: str, now: float, faults: list[str], query: object
) -> Iterator[Item]:
    for number, body in bodies:
        try:
            request = parse_request(body.encode())
        except BidscoreError as fault:
            faults.append(f"{place} {number}: {fault}")
        else:
            assert request.imp
            context = EVERY_FIELD.from_request(request, request.imp[0], now, query)
            yield Item(str(request.id), request_inventory(request)[0], context)


def _table(file: File, reading: Reading, now: float) -> Iterator[Item]:
    from bidscore_training.logs.workspace import inventory_rows

    for row in inventory_rows(file, reading):
        seconds = now if row["timestamp"] is None else row["timestamp"] / 1e6
        context = EVERY_FIELD.from_row(row, seconds)
        yield Item(row["id"] or row["domain"].removeprefix("app:"), text_key(row["domain"]), context)
