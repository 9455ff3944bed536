"""Which scores a caller wants."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple, TypedDict
from urllib.parse import parse_qsl, urlencode

from bidscore.errors import MalformedError

DEFAULT_TOP = 10
MOST_SCORES = 100_000
MAX_IMPRESSIONS = 100  # in one request with per_imp


class Query(NamedTuple):
    top: int | None = None
    campaigns: tuple[str, ...] | None = None
    min_percentile: float = 0.0
    context: bool = True
    at: float | None = None  # seconds since 1970
    per_imp: bool = False
    exchange: str | None = None

    def limit(self) -> int:
        return self.top or (len(self.campaigns) if self.campaigns else DEFAULT_TOP)


class Selection(TypedDict, total=False):
    """The query of `/v1/score`, as keyword arguments. `at` is a time or seconds since 1970."""

    top: int | None
    campaigns: Sequence[str] | None
    min_percentile: float | None
    at: datetime | float | None
    context: bool
    per_imp: bool
    exchange: str | None


def query_string(selection: Selection) -> str:
    if unknown := selection.keys() - Selection.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    names, at = selection.get("campaigns"), selection.get("at")
    spelt = {
        **selection,
        "campaigns": names if names is None or isinstance(names, str) else ",".join(names),
        "at": at.isoformat() if isinstance(at, datetime) else at,
        "context": None if selection.get("context", True) else "off",
        "per_imp": "true" if selection.get("per_imp") else None,
    }
    return urlencode({name: value for name, value in spelt.items() if value is not None})


@lru_cache(maxsize=64)
def parse_query(text: bytes) -> Query:
    query = Query()
    names: list[str] = []
    for name, value in parse_qsl(text.decode(errors="replace"), keep_blank_values=True):
        match name:
            case "top":
                top = int(value) if value.isascii() and value.isdigit() and len(value) < 10 else 0
                _require(1 <= top <= MOST_SCORES, f"top: must be a whole number from 1 to {MOST_SCORES}")
                query = query._replace(top=top)
            case "campaigns":
                names += campaign_names(value)
            case "min_percentile":
                floor = _number(value)
                _require(0 <= floor <= 100, "min_percentile: must be a number from 0 to 100")
                query = query._replace(min_percentile=floor)
            case "context":
                _require(value in ("on", "off"), "context: must be on or off")
                query = query._replace(context=value == "on")
            case "at":
                query = query._replace(at=moment(value))
            case "per_imp":
                _require(value.lower() in ("true", "false", "1", "0"), "per_imp: must be true or false")
                query = query._replace(per_imp=value.lower() in ("true", "1"))
            case "exchange":
                query = query._replace(exchange=value)
    return query._replace(campaigns=tuple(dict.fromkeys(names)) or None)


def campaign_names(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(piece.strip() for piece in text.split(",") if piece.strip()))
    _require(bool(names), "campaigns: must name at least one campaign")
    return names


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise MalformedError(rule)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return float("nan")


def moment(text: str) -> float:
    """Seconds since 1970. A time with no zone is in UTC."""
    if 0 <= _number(text) < 1e11:
        return float(text)
    # An unescaped plus sign before the zone arrives as a space.
    for spelling in (text, "+".join(text.rsplit(" ", 1))):
        with suppress(ValueError):
            found = datetime.fromisoformat(spelling)
            return found.replace(tzinfo=found.tzinfo or UTC).timestamp()
    raise MalformedError("at: must be an ISO 8601 time or seconds since 1970")
