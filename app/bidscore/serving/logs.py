"""Writes the server's log, as one JSON object a line on standard error. Nothing from a request is ever logged."""

import json
import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path

log = logging.getLogger("bidscore")


class JsonFormatter(logging.Formatter):
    """Formats log records as JSON."""

    def format(self, record: logging.LogRecord) -> str:
        """Return a record as one line."""
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "pid": record.process, "event": record.getMessage()}
        line |= getattr(record, "fields", {})
        if record.exc_info and record.exc_info[0]:
            # An exception's message may quote the request, so only its type and place are kept.
            frames = traceback.extract_tb(record.exc_info[2])
            line["exception"] = record.exc_info[0].__name__
            line["trace"] = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
        return json.dumps(line)


def event(name: str, level: int = logging.INFO, **fields: object) -> None:
    """Log an event by its fixed name, with fields that describe it."""
    log.log(level, name, extra={"fields": fields})


def configure_logs() -> None:
    """Send every library's warnings, and our own events, to standard error as JSON."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(logging.INFO)
