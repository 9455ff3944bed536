"""The W3C logs of IIS and CloudFront. Directives start with #, and #Fields names the columns."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bidscore.errors import BidscoreError
from bidscore_training.logs.formats.access_log import source_from_pattern
from bidscore_training.logs.formats.source import Source, TextFile

_FIELDS = re.compile(r"^#Fields:(.*)", re.MULTILINE)
_DIRECTIVE = re.compile(r"^#.*", re.MULTILINE)


def open_format(text: TextFile) -> Source | None:
    """Open a text as a W3C log, if it starts with directives. They may come again anywhere, but must not change."""
    fields = _FIELDS.search(text.start) if text.start.startswith("#") else None
    if not fields:
        return None
    headings = fields[1].split()

    def without_directives() -> Iterator[str]:
        for block in text.blocks():
            if any(later.split() != headings for later in _FIELDS.findall(block)):
                raise BidscoreError(f"{text.name} changes its #Fields part way through: split the file at that line")
            yield _DIRECTIVE.sub("", block)

    cells = r"\s".join(rf"(?P<field{index}>\S*)" for index in range(len(headings)))
    heading_lines = text.start.count("\n", 0, fields.end()) + 1
    rows = replace(text, blocks=without_directives)
    return source_from_pattern(rows, "W3C log", rf"^{cells}\s*$", headings, heading_lines)
