"""Web servers' logs. Their columns get nginx's names, or those that a W3C log gives itself."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bidscore.errors import BidscoreError
from bidscore_training.logs.formats.source import Source, Text, block, numbered_lines

_QUOTED = r'(?:[^"\\]|\\.)*'
_REQUEST = rf'"(?P<request_method>[^ "]*) ?(?P<request_uri>[^ "]*){_QUOTED}"'
_AGENT = rf'"(?P<http_user_agent>{_QUOTED})'
_LINES = {
    # A virtual host may lead, and the agent's closing quote may be missing. Any later field may be X-Forwarded-For.
    "access log": (
        rf"^\s*(?:\S+ )??(?P<remote_addr>[^\s,]+)(?:, \S+)* \S+ \S+ \[(?P<time>[^\]]+)\] {_REQUEST} (?P<status>\d{{3}})"
        rf' \S+(?: "(?P<http_referer>{_QUOTED})" {_AGENT}'
        rf'(?:".*?[ ="](?P<http_x_forwarded_for>\d+(?:\.\d+){{3}}|\w*:\w*:[\w:.]*:\w*))?)?'
    ),
    "AWS load balancer log": (
        r"^(?:\w+ )?(?P<time>\d{4}-\S+Z) \S+ (?P<remote_addr>\S+):\d+ \S+ \S+ \S+ \S+ (?P<status>\d{3}) \S+ \d+ \d+ "
        rf"{_REQUEST} {_AGENT}"
    ),
}
_W3C_FIELDS = re.compile(r"^#Fields:(.*)", re.MULTILINE)


def open_access_log(text: Text) -> Source | None:
    first_lines = text.start.split("\n", 10)[:10]
    for name, pattern in _LINES.items():
        if any(re.match(pattern, line[:8192]) for line in first_lines):
            return _by_pattern(text, name, pattern, list(re.compile(pattern).groupindex))
    return None


def open_w3c_log(text: Text) -> Source | None:
    """IIS's and CloudFront's logs, whose directives start with # and may come again anywhere."""
    if not (text.start.startswith("#") and (fields := _W3C_FIELDS.search(text.start))):
        return None
    headings = fields[1].split()

    def without_directives() -> Iterator[str]:
        for piece in text.blocks():
            if any(later.split() != headings for later in _W3C_FIELDS.findall(piece)):
                raise BidscoreError(f"{text.name} changes its #Fields part way through: split the file at that line")
            yield re.sub(r"(?m)^#.*", "", piece)

    pattern = r"^" + r"\s".join(rf"(?P<field{place}>\S*)" for place in range(len(headings))) + r"\s*$"
    rows = Text(text.name, text.known, text.start, without_directives)
    return _by_pattern(rows, "W3C log", pattern, headings, text.start.count("\n", 0, fields.end()) + 1)


def _by_pattern(text: Text, name: str, pattern: str, headings: list[str], heading_lines: int = 0) -> Source:
    def blocks(places: Sequence[int]) -> Iterator[Any]:
        for lines, numbers in numbered_lines(text.blocks()):
            parts = pc.extract_regex(lines, pattern)
            faults = pc.if_else(parts.is_null(), "it is not a line of an access log", pa.scalar(None, pa.string()))
            yield block({at: parts.flatten()[at] for at in places}, numbers, faults)

    return Source(name, headings, blocks, heading_lines=heading_lines)
