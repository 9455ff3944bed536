"""What `bidscore score` is given. Domains and bid requests need no trainer; tables use its reading layer."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from bidscore.errors import BidscoreError
from bidscore.features.context import EVERY_FIELD, Context
from bidscore.features.documents import JSON_FAULTS, not_json
from bidscore.features.inventory import app_key, request_inventory, text_key
from bidscore.features.request import parse_request
from bidscore.inputs.options import Reading
from bidscore.inputs.paths import File, find_files
from bidscore.inputs.text import BINARY_TABLES, find_encoding, first_bytes, starts_like_json, text_blocks

_HEADINGS = ("domain", "url", "bundle")
_ONE_CELL = re.compile(r'"?(?:[^\s,;|"]+|[^\s,;|"]*\.[^\s,;|"]*/\S*)"?')


class Item(NamedTuple):
    id: str
    key: str | None
    context: Context


def read_items(file: File, reading: Reading, now: float, faults: list[str], query: object = None) -> Iterator[Item]:
    """Bad requests are added to `faults`."""
    if first_bytes(file).startswith(BINARY_TABLES):
        return _table(file, reading, now)
    blocks = text_blocks(file, find_encoding(file, reading.encoding))
    numbered = enumerate((line.strip() for block in blocks for line in block.split("\n")[:-1]), 1)
    lines: Iterator[tuple[int, str]] = ((number, line) for number, line in numbered if line)
    if (first := next(lines, None)) is None:
        raise BidscoreError(f"{file.name} holds no domain or bid request")
    start, lines = first[1], chain([first], lines)
    if start == "[" or starts_like_json(start):
        whole = start.startswith("{") and start.endswith("}")
        bodies = ((number, line.encode()) for number, line in lines) if whole else _document(lines)
        head = next(bodies, (0, b""))
        if reading.column or _is_a_row(head[1]):
            return _table(file, reading, now)
        return _requests(chain([head], bodies), f"{file.name}, {'line' if whole else 'request'}", now, faults, query)
    if reading.column or not _ONE_CELL.fullmatch(start):
        return _table(file, reading, now)
    heading = start.strip('"').lower()
    if heading in _HEADINGS:
        next(lines)
    elif text_key(start.strip('"')) is None:
        return _table(file, reading, now)
    key = _bundle_key if heading == "bundle" else text_key
    return (Item(line.strip('"'), key(line.strip('"')), EVERY_FIELD.from_row({}, now)) for _, line in lines)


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


def _bundle_key(text: str) -> str | None:
    return app_key(text.removeprefix("app:"))


def _is_a_row(body: bytes) -> bool:
    try:
        keys = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    except JSON_FAULTS:
        return False
    return "imp" not in keys and any(key.lower() in _HEADINGS for key in keys)


def _document(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, bytes]]:
    """One request over several lines, or a JSON list of them."""
    text = "".join(line for _, line in lines)
    try:
        requests = msgspec.json.decode(text if text.startswith("[") else f"[{text}]", type=list[msgspec.Raw])
    except JSON_FAULTS as fault:
        raise not_json(fault) from None
    return enumerate(map(bytes, requests), 1)


def _requests(
    bodies: Iterable[tuple[int, bytes]], place: str, now: float, faults: list[str], query: object
) -> Iterator[Item]:
    for number, body in bodies:
        try:
            request = parse_request(body)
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
