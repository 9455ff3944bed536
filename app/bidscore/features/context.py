"""A context: the values that one impression has for the declared fields and for the clock."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from bidscore.arrays import Ints
from bidscore.features.fields import FIELDS, Field
from bidscore.features.request import App, BidRequest, Device, Imp, Site
from bidscore.features.values import utc_offset

# Pairs of a field's name and its value. A field with no value is left out.
Context: TypeAlias = tuple[tuple[str, str], ...]

HOURS_IN_A_WEEK = 7 * 24
HOUR = "hour"  # of the week, in UTC
LOCAL_HOUR = "local_hour"  # of the week, when the offset from UTC is known
CLOCK = (HOUR, LOCAL_HOUR)

Minutes = TypeVar("Minutes", int, Ints)
_EPOCH_MINUTE = 3 * 24 * 60  # 1970 began on a Thursday


class _Roots(NamedTuple):
    """Where the paths of fields start."""

    imp: Imp
    site: Site | None
    app: App | None
    device: Device | None
    query: Any


class ContextReader:
    """Reads only the fields that are named, which are those that a model uses."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)
        self._fields = [
            (field, [path.split(".") for path in field.paths]) for field in FIELDS if field.name in self.names
        ]
        self._uses_clock = not self.names.isdisjoint(CLOCK)

    def from_request(self, request: BidRequest, imp: Imp, seconds: float, query: Any = None) -> Context:
        """The context of one impression, at a time in seconds since 1970."""
        roots = _Roots(imp, request.site, request.app, request.device, query)
        pairs = [(field.name, value) for field, paths in self._fields if (value := _read(field, paths, roots))]
        if self._uses_clock:
            geo = request.device.geo if request.device else None
            offset = utc_offset(geo.utcoffset) if geo and geo.utcoffset is not None else None
            pairs += _clock(seconds, offset)
        return tuple(pairs)

    def from_row(self, row: Mapping[str, Any], seconds: float) -> Context:
        """The context of a table's row, whose values have been parsed already."""
        pairs = [(field.name, row[field.name]) for field, _ in self._fields if row.get(field.name)]
        if self._uses_clock:
            pairs += _clock(seconds, row.get("utc_offset"))
        return tuple(pairs)


EVERY_FIELD = ContextReader([*(field.name for field in FIELDS), *CLOCK])


def hour_of_week(minutes: Minutes) -> Minutes:
    """The hour of the week of a time in minutes since 1970, with 1 for the first hour of Monday."""
    return (minutes + _EPOCH_MINUTE) // 60 % HOURS_IN_A_WEEK + 1


def _clock(seconds: float, offset_minutes: int | None) -> list[tuple[str, str]]:
    minute = int(seconds // 60)
    pairs = [(HOUR, str(hour_of_week(minute)))]
    if offset_minutes is not None:
        pairs.append((LOCAL_HOUR, str(hour_of_week(minute + offset_minutes))))
    return pairs


def _read(field: Field, paths: Sequence[Sequence[str]], roots: _Roots) -> str | None:
    for path in paths:
        place: Any = roots
        for step in path:
            place = getattr(place, step)
            if place is None:
                break
        else:
            if value := field.parse(field.as_text(place)):
                return value
    return None
