"""The lines of a pipe, as soon as they arrive."""

import io
import os
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, Queue
from threading import Thread

from bidscore.inputs.text import inflating, known_encoding, read_line, tidied

_LINES_AT_ONCE = 20_000
_NAME = "standard input"


def arriving_blocks(descriptor: int, encoding: str | None) -> Iterator[str]:
    """Blocks of whole lines. Each idle second gives an empty block, so that the caller can stop or save."""
    lines: Queue[str | Exception | None] = Queue(_LINES_AT_ONCE)
    Thread(target=_read, args=(os.dup(descriptor), known_encoding(encoding or "utf-8"), lines), daemon=True).start()
    has_ended = False
    while not has_ended:
        block: list[str] = []
        with suppress(Empty):
            while len(block) < _LINES_AT_ONCE and not has_ended:
                line = lines.get(timeout=0.02 if block else 1)
                if isinstance(line, Exception):
                    raise line
                has_ended = line is None
                block.append(line or "")
        yield tidied("".join(block)) if any(block) else ""


def _read(descriptor: int, encoding: str, lines: Queue[str | Exception | None]) -> None:
    try:
        with os.fdopen(descriptor, "rb") as raw, inflating(raw, _NAME) as opened:
            text = io.TextIOWrapper(opened, encoding, errors="replace")
            while line := read_line(text, _NAME):
                lines.put(line)
        lines.put(None)
    except Exception as fault:  # it is raised in the thread that waits
        lines.put(fault)
