"""Which scores a caller wants."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any, TypedDict
from urllib.parse import unquote_plus, urlencode

from msgspec import Struct

from bidscore.errors import MalformedError

DEFAULT_TOP = 10
MOST_SCORES = 100_000
MAX_IMPRESSIONS = 100  # in one request with per_imp
MAX_EXPLAINED = 1000  # scores in one answer
_MAX_IGNORED = 20  # names that an answer lists
_MAX_IGNORED_LENGTH = 64


class Query(Struct, frozen=True, gc=False):
    top: int | None = None
    campaigns: tuple[str, ...] | None = None
    min_percentile: float = 0.0
    context: bool = True
    at: float | None = None  # seconds since 1970
    per_imp: bool = False
    exchange: str | None = None
    explain: bool = False
    ignored: tuple[str, ...] = ()  # parameters that mean nothing here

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
    explain: bool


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
        "explain": "true" if selection.get("explain") else None,
    }
    return urlencode({name: value for name, value in spelt.items() if value is not None}, safe=",")


@lru_cache(maxsize=64)
def parse_query(text: bytes) -> Query:
    """A bidder's queries seldom repeat, since each names its own campaigns, so the usual one takes few steps."""
    settings: dict[str, Any] = {}
    for pair in text.decode(errors="replace").split("&"):
        name, _, value = pair.partition("=")
        is_plain = "%" not in pair and "+" not in pair and " " not in pair
        if not is_plain:
            name = unquote_plus(name)
            value = unquote_plus(value.replace("%2C", ","))
        if name == "campaigns":
            names = dict.fromkeys(value.split(","))
            if "campaigns" in settings:
                settings[name] = tuple(dict.fromkeys(settings[name] + campaign_names(value)))
            else:
                settings[name] = tuple(names) if is_plain and "" not in names else campaign_names(value)
        elif name in _PARSERS:
            settings[name] = _PARSERS[name](value)
        elif name and len(ignored := settings.get("ignored", ())) < _MAX_IGNORED:
            settings["ignored"] = tuple(dict.fromkeys((*ignored, name[:_MAX_IGNORED_LENGTH])))
    return Query(**settings)


def _top(text: str) -> int:
    top = int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0
    _require(1 <= top <= MOST_SCORES, f"top: must be a whole number from 1 to {MOST_SCORES}")
    return top


def _min_percentile(text: str) -> float:
    _require(0 <= _number(text) <= 100, "min_percentile: must be a number from 0 to 100")
    return _number(text)


def _context(text: str) -> bool:
    _require(text in ("on", "off"), "context: must be on or off")
    return text == "on"


def _true_or_false(name: str, text: str) -> bool:
    _require(text.lower() in ("true", "false", "1", "0"), f"{name}: must be true or false")
    return text.lower() in ("true", "1")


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


_PARSERS: dict[str, Callable[[str], Any]] = {
    "top": _top,
    "min_percentile": _min_percentile,
    "context": _context,
    "at": moment,
    "per_imp": partial(_true_or_false, "per_imp"),
    "explain": partial(_true_or_false, "explain"),
    "exchange": str,
}
