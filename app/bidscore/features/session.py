"""The body of a prediction request."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta, Struct

from bidscore.errors import MalformedError
from bidscore.features.documents import JSON_FAULTS, as_body, check_document, not_json
from bidscore.features.pages import LONGEST_PAGE

MOST_EVENTS = 1000
MOST_NEXT_PAGES = 100


class Event(Struct, gc=False):
    """A page view. The last event's own dwell and conversion are ignored."""

    page: Annotated[str, Meta(min_length=1, max_length=LONGEST_PAGE)]
    dwell_seconds: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    converted: bool | None = None


class SessionRequest(Struct):
    """`context` is an object of the session's fields. `threshold` or `miss_cost` decides `likely` for this request."""

    events: Annotated[list[Event], Meta(min_length=1, max_length=MOST_EVENTS)]
    top: Annotated[int, Meta(ge=1, le=MOST_NEXT_PAGES)] = 5
    horizon: Annotated[int, Meta(ge=0, le=10)] = 0
    context: Any = None
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    miss_cost: Annotated[float, Meta(gt=0, le=1e6)] | None = None

    def threshold_or(self, trained: float) -> float:
        """The probability from which a form fill is likely."""
        if self.miss_cost is not None:
            # Here the expected costs of a false alarm and of a miss are equal.
            return 1 / (1 + self.miss_cost)
        return trained if self.threshold is None else self.threshold


class SessionOptions(TypedDict, total=False):
    """The optional fields of a request, as keywords of `predict`."""

    context: Mapping[str, Any] | None
    threshold: float | None
    miss_cost: float | None


_RULES = {
    "events": f"must be a list of 1 to {MOST_EVENTS:,} page views, each with a page",
    "page": f"must be text of 1 to {LONGEST_PAGE:,} characters",
    "dwell_seconds": "must be a number of seconds that is not negative",
    "converted": "must be true or false",
    "top": f"must be a whole number from 1 to {MOST_NEXT_PAGES}",
    "horizon": "must be a whole number from 0 to 10",
    "threshold": "must be a probability from 0 to 1",
    "miss_cost": "must be a number above 0 and at most 1,000,000",
}
_PLACE = re.compile(r"at `\$\.((\w+)(?:\[\d+\](?:\.(\w+))?)?)`$")
_decode = msgspec.json.Decoder(SessionRequest, strict=False).decode


def session_body(events: Sequence[Mapping[str, Any]], top: int, horizon: int, options: SessionOptions) -> bytes:
    if unknown := options.keys() - SessionOptions.__optional_keys__:
        raise TypeError(f"predict() got an unexpected keyword argument {min(unknown)!r}")
    return as_body({"events": list(map(dict, events)), "top": top, "horizon": horizon, **options})


def parse_session(body: bytes) -> SessionRequest:
    check_document(body)
    try:
        request = _decode(body)
    except msgspec.ValidationError as fault:
        found = _PLACE.search(str(fault))
        place, field = (found[1], found[3] or found[2]) if found else ("events", "events")
        if field == "events" and place != "events":
            place, field = place + ".page", "page"
        raise MalformedError(f"{place}: {_RULES[field]}") from None
    except JSON_FAULTS as fault:
        raise not_json(fault) from None
    if request.threshold is not None and request.miss_cost is not None:
        raise MalformedError("threshold: give it or miss_cost, not both")
    return request
