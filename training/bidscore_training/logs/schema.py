"""The tables: their columns, the headings that each goes by, and how text becomes its type."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from bidscore.features.inventory import text_key
from bidscore.features.pages import LONGEST_PAGE, page_key
from bidscore.features.values import country, device_type, utc_offset

Key = Callable[[str], Any]

_NULLS = ("\\N", "NULL", "null")
_BLANKS = (*_NULLS, "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "None", "<NA>", "-", "undefined", "(not set)")
_NO_ID = (*_BLANKS, "NA", "00000000-0000-0000-0000-000000000000")


@dataclass(frozen=True)
class ColumnType:
    """`sql` turns the trimmed text at {0} into a value, or NULL; `key` then turns each distinct value into another.

    The macros are in values.sql. A value of a `context` type that is not understood counts as absent, as in serving.
    """

    arrow: Any
    expected: str
    sql: str = "{0}"
    key: Key | None = None
    blanks: tuple[str, ...] = _NULLS
    context: bool = False


def event_key(text: str) -> str | None:
    """An event's or a form's name, so that Form Submitted is form_submitted; or the path that a form posts to."""
    if text.startswith(("/", "http:", "https:")):
        return page_key(text[:LONGEST_PAGE].partition("?")[0])
    return re.sub(r"\W+", "_", text.lower()).strip("_") or text


def _campaign_name(text: str) -> str | None:
    return None if re.search(r"[,\x00-\x1f\x7f-\x9f]", text) else text


def _page(text: str) -> str | None:
    return page_key(text) if len(text) <= LONGEST_PAGE else None


ID = ColumnType(pa.string(), "an id (a spreadsheet may have rounded it)", "as_id({0})", blanks=_NO_ID)
HASHED_ID = replace(ID, arrow=pa.int64(), sql="hashed(as_id({0}))")
TEXT = ColumnType(pa.string(), "text")
TIME = ColumnType(pa.int64(), "a time (see --time-format)", "as_time({0})", blanks=(*_BLANKS, "NA"))
FLAG = ColumnType(pa.bool_(), "0 or 1, true or false, or yes or no", "as_flag(lower({0}))")
WEIGHT = ColumnType(pa.float64(), "a positive number", "within(as_number({0}), 1e-9, 1e12)", blanks=TIME.blanks)
SECONDS = replace(WEIGHT, expected="zero or more seconds", sql="within(as_number({0}), 0, 1e9)")
INVENTORY = ColumnType(pa.string(), "a domain, URL or app bundle", key=text_key, blanks=TIME.blanks)
CAMPAIGN = ColumnType(pa.string(), "a name without commas or control characters", key=_campaign_name)
PAGE = ColumnType(pa.string(), f"a page of at most {LONGEST_PAGE} characters", key=_page)
EVENT = ColumnType(pa.string(), "a name", key=event_key)
COUNTRY = ColumnType(pa.string(), "a country", key=country, blanks=_BLANKS, context=True)
DEVICE = replace(COUNTRY, expected="a device type", key=device_type)
OFFSET = replace(COUNTRY, arrow=pa.int16(), expected="minutes from UTC", key=utc_offset)


@dataclass(frozen=True)
class Column:
    """`headings` are tiers of other names, best first. Two headings of one tier in a file are ambiguous."""

    name: str
    type: ColumnType
    headings: tuple[str, ...] = ()
    required: bool = True


def _optional(column: Column) -> Column:
    return replace(column, required=False)


VISITOR = Column(
    "visitor",
    HASHED_ID,
    (
        "visitor_id user_id user uid cookie_id cookie device_id client_id anonymous_id user_pseudo_id ifa maid",
        "customer_id person_id panelist_id panelist panellist uuid",
    ),
)
TIMESTAMP = Column(
    "timestamp",
    TIME,
    (
        "ts datetime event_time event_timestamp event_ts tstamp visit_time visited_at conversion_time converted_at "
        "timestamp_utc timestamp_ms timestamp_us timestamp_micros ts_ms time_utc epoch unix_time occurred_at",
        "time",
        "created_at used_at logged_at received_at",
        "date event_date day",
    ),
)
DOMAIN = Column(
    "domain", INVENTORY, ("host hostname site_domain", "url page_url site_url page_location", "site website inventory")
)
BUNDLE = Column("bundle", INVENTORY, ("app_bundle bundle_id", "app app_id"), required=False)
_CAMPAIGN = Column("campaign", CAMPAIGN, ("campaign_name", "campaign_id", "advertiser brand"))
CONVERTED = Column(
    "converted",
    FLAG,
    ("conversion is_conversion is_converted has_converted form_fill form_filled", "label", "target y"),
)
_CONTEXT = (
    Column("country", COUNTRY, ("country_code geo_country", "geo"), required=False),
    Column("device_type", DEVICE, ("device_category", "device"), required=False),
    Column("utc_offset", OFFSET, ("utc_offset_minutes tz_offset",), required=False),
)
SESSION = Column("session_id", ID, ("session sid visit_id session_key ga_session_id",))
PAGE_VIEWED = Column("page", PAGE, ("page_path path pathname page_urlpath", "url page_url page_location uri"))
EVENT_NAME = Column("event", EVENT, ("event_name", "event_type"), required=False)

TABLES = {
    "visits": (VISITOR, TIMESTAMP, DOMAIN, *_CONTEXT),
    "conversions": (VISITOR, TIMESTAMP, _CAMPAIGN),
    "examples": (
        _CAMPAIGN,
        DOMAIN,
        CONVERTED,
        _optional(TIMESTAMP),
        Column("weight", WEIGHT, ("sample_weight",), required=False),
        *_CONTEXT,
    ),
    # A row with no `event` is a page view. `sessions.py` makes the table of views from these.
    "events": (
        SESSION,
        PAGE_VIEWED,
        CONVERTED,
        _optional(TIMESTAMP),
        Column("dwell_seconds", SECONDS, ("dwell dwell_time time_on_page duration_seconds",), required=False),
        EVENT_NAME,
        Column("form", EVENT, required=False),
        Column("event_id", TEXT, required=False),
        Column("uncut", FLAG, required=False),  # the session id is only a visitor's
    ),
    "links": (
        Column("source", PAGE, ("from src from_page source_page source_url from_url",)),
        Column("target", PAGE, ("to dst dest destination to_page target_page target_url to_url",)),
    ),
    "inventory": (Column("id", TEXT, required=False), replace(DOMAIN, type=TEXT), _optional(TIMESTAMP), *_CONTEXT),
}


def arrow_schema(kind: str) -> Any:
    """Beside its columns, a row has its file's number and its line. A visit has a `mark`: 31 bits of its hash."""
    columns = [(column.name, column.type.arrow) for column in TABLES[kind]]
    return pa.schema(
        [("file", pa.int32()), ("line", pa.int64()), *columns, *[("mark", pa.int64())] * (kind == "visits")]
    )


def plain(heading: str) -> str:
    """User ID, userId and user_id are one heading."""
    return re.sub(r"[\W_]+", "", heading.casefold())
