"""The access logs of Apache, nginx and AWS load balancers. Their columns get nginx's names."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from bidscore_training.logs.formats.source import Source, TextFile, make_block, numbered_lines

_IN_QUOTES = r'(?:[^"\\]|\\.)*'
_REQUEST = rf'"(?P<request_method>[^ "]*) ?(?P<request_uri>[^ "]*){_IN_QUOTES}"'
_AGENT = rf'"(?P<http_user_agent>{_IN_QUOTES})'  # its closing quote may be missing
_IP_ADDRESS = r"\d+(?:\.\d+){3}|\w*:\w*:[\w:.]*:\w*"
_LINE_PATTERNS = {
    "access log": (
        r"^\s*(?:\S+ )??"  # a virtual host may come first
        r"(?P<remote_addr>[^\s,]+)(?:, \S+)* \S+ \S+ \[(?P<time>[^\]]+)\] "
        rf"{_REQUEST} (?P<status>\d{{3}}) \S+"
        rf'(?: "(?P<http_referer>{_IN_QUOTES})" {_AGENT}'
        rf'(?:".*?[ ="](?P<http_x_forwarded_for>{_IP_ADDRESS}))?)?'  # any later field may be X-Forwarded-For
    ),
    "AWS load balancer log": (
        r"^(?:\w+ )?(?P<time>\d{4}-\S+Z) \S+ (?P<remote_addr>\S+):\d+ \S+ \S+ \S+ \S+ (?P<status>\d{3}) \S+ \d+ \d+ "
        rf"{_REQUEST} {_AGENT}"
    ),
}
_SAMPLE_LINES = 10
_MAX_SAMPLE_LINE_LENGTH = 8192  # Python's patterns backtrack, so a very long line would be slow


def open_format(text: TextFile) -> Source | None:
    """Open a text as an access log, if any of its first lines is a line of one."""
    sample = text.start.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    for format_name, pattern in _LINE_PATTERNS.items():
        compiled = re.compile(pattern)
        if any(compiled.match(line[:_MAX_SAMPLE_LINE_LENGTH]) for line in sample):
            return source_from_pattern(text, format_name, pattern, headings=list(compiled.groupindex))
    return None


def source_from_pattern(
    text: TextFile, format_name: str, pattern: str, headings: list[str], heading_lines: int = 0
) -> Source:
    """Split each line by a pattern, which has a named group for each heading."""

    def blocks(indices: Sequence[int]) -> Iterator[pa.Table]:
        for lines, numbers in numbered_lines(text.blocks()):
            matches = pc.extract_regex(lines, pattern)
            groups = matches.flatten()
            faults = pc.if_else(matches.is_null(), "it is not a line of an access log", pa.scalar(None, pa.string()))
            yield make_block({index: groups[index] for index in indices}, numbers, faults)

    return Source(format_name, headings, blocks, heading_lines=heading_lines)
