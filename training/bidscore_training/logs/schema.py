"""The tables: their columns, the headings that each goes by, and how text becomes its type."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Literal

import pyarrow as pa

from bidscore.features.fields import AUDIENCE_FIELDS, FIELDS, SESSION_FIELDS, Field
from bidscore.features.inventory import text_key
from bidscore.features.pages import LONGEST_PAGE, page_key
from bidscore.features.values import identifier, utc_offset
from bidscore_training.logs.placeholders import NO_INVENTORY, NO_USER
from bidscore_training.logs.shortcuts import plain_hosts, plain_ids

Key = Callable[[str], Any]

MAX_REMEMBERED_KEYS = 1 << 19
MAX_MOMENT = 7_258_118_400_000_000 - 1  # just before the year 2200

_NULLS = ("\\N", "NULL", "null")
_BLANKS = (*_NULLS, "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "None", "<NA>", "-", "undefined", "(not set)")
_NO_ID = (*_BLANKS, "NA", "00000000-0000-0000-0000-000000000000")
_DASHES = ("--", "---", "\u2014")
_CURRENCY = r"^([A-Z]{0,3}\p{Sc}|[A-Z]{3})[\s\p{Zs}]*|[\s\p{Zs}]*(\p{Sc}|[A-Z]{3})$"
_ROUNDED_ID = re.compile(r"\d[.,]?\d*[Ee]\+\d+")
# A table of floats writes the id 1001 as 1001.0. Past 15 digits it has also rounded it, which as_id() refuses.
_WHOLE_FLOAT = r"^(\d{1,15})\.0+$"
# A spreadsheet may also write it as 1,001.
_GROUP = r"[,.\s\p{Zs}](\d{3})"
_NUMBER_AS_ID = (rf"^(\d{{1,3}}){_GROUP}{f'(?:{_GROUP})?' * 3}$|{_WHOLE_FLOAT}", r"\1\2\3\4\5\6")
# How reports name apps: DV360's "Puzzle - Android (com.acme.puzzle)", Google Ads's "mobileapp::2-com.acme.puzzle",
# Amazon's and Samsung's store ids, a bundle that ends like a country's host (com.acme.tv), and a number that was saved
# as a float.
_REPORTED_APP = (
    r"(?i)^(?:.* - (?:android|ios|roku|(?:amazon )?fire|apple|tvos|samsung|lg|vizio|xbox|playstation)\b[^()]*\((\S+)\)"
    r"|mobileapp::\d+-(\S+)|(b0[0-9a-z]{8}|g\d{11}|com\.[\w.]+\.[a-z]{2})|(\d{1,15})\.0+)$"
)
_LIKE_A_URL = re.compile(r"://|[?=@]|^\S+\.\w+(/|$)")


@dataclass(frozen=True)
class ColumnType:
    """How a column's trimmed text becomes its values.

    Attributes:
        expected: What a value looks like, for messages.
        sql: Turns the text at {0} into a value, or NULL. The macros are in values.sql.
        key: Then turns each distinct value into another.
        only_lowered: Finds the texts whose key is their lower case, so that `key` need not see them.
        blanks: Texts that stand for an empty cell.
        placeholders: A pattern of more such texts.
        rewrite: A pattern and its replacement, such as to take a currency sign off.
        holds: Says which of a file's conventions apply. A count is a number that is usually whole.
        limits: The lowest and the highest value.
        context: Whether a value that is not understood counts as absent, as in serving. Otherwise its row is bad.
    """

    arrow: Any
    expected: str
    sql: str = "{0}"
    key: Key | None = None
    only_lowered: Callable[[Any], Any] | None = None
    blanks: tuple[str, ...] = _NULLS
    placeholders: str | None = None
    rewrite: tuple[str, str] | None = None
    holds: Literal["text", "time", "number", "count"] = "text"
    limits: tuple[float, float] | None = None
    context: bool = False


def remembering(key: Key) -> Key:
    """The same function, for one that is slow and sees the same texts in block after block."""
    return lru_cache(maxsize=MAX_REMEMBERED_KEYS)(key)


def event_key(text: str) -> str | None:
    """An event's or a form's name, so that Form Submitted is form_submitted; or the path that a form posts to."""
    if text.startswith(("/", "http:", "https:")):
        return page_key(text[:LONGEST_PAGE].partition("?")[0])
    return re.sub(r"\W+", "_", text.lower()).strip("_") or text


def _campaign_name(text: str) -> str | None:
    return None if re.search(r"[,\x00-\x1f\x7f-\x9f]", text) else text


def _page(text: str) -> str | None:
    return page_key(text) if len(text) <= LONGEST_PAGE else None


def _host(text: str) -> str:
    """Empty for a page that names no host."""
    origin = re.match(r"(?i)(?:https?:)?//(?:[^/?#@]*@)?(?:www\.)?([^/?#:]*)", text)
    return origin[1].lower() if origin else ""


def _site_name(text: str) -> str | None:
    """An opaque id or a display name. A URL that gave no key is neither, and its path could identify a person."""
    return None if _LIKE_A_URL.search(text) else _field_value(identifier, text)


def _field_value(parse: Key, text: str) -> str | None:
    return None if "+" in text and _ROUNDED_ID.fullmatch(text) else parse(text)


ID = ColumnType(
    pa.string(), "an id (a spreadsheet may have rounded it)", "as_id({0})", blanks=_NO_ID, rewrite=_NUMBER_AS_ID
)
VISITOR_ID = replace(ID, arrow=pa.int64(), sql="hashed(as_id({0}))", placeholders=NO_USER)
V1_VISITOR_ID = replace(VISITOR_ID, placeholders=None, rewrite=None)
TEXT = ColumnType(pa.string(), "text")
TIME = ColumnType(
    pa.int64(),
    "a time (see --time-format)",
    "as_time({0})",
    blanks=(*_BLANKS, "NA"),
    holds="time",
    limits=(0, MAX_MOMENT),
)
FLAG = ColumnType(pa.bool_(), "0 or 1, true or false, or yes or no", "as_flag(lower({0}))")
WEIGHT = ColumnType(
    pa.float64(), "a positive number", "as_number({0})", blanks=TIME.blanks, holds="number", limits=(1e-9, 1e12)
)
SECONDS = replace(WEIGHT, expected="zero or more seconds", limits=(0, 1e9))
COUNT = ColumnType(
    pa.float64(),
    "a count of zero or more",
    "CASE WHEN {0} >= 'A' THEN as_flag(lower({0}))::DOUBLE ELSE as_number({0}) END",
    blanks=(*TIME.blanks, *_DASHES),
    holds="count",
    limits=(0, 1e15),
)
FLAG_AS_COUNT = ColumnType(pa.float64(), FLAG.expected, "as_flag(lower({0}))::DOUBLE", blanks=COUNT.blanks)
PRICE = replace(
    WEIGHT, expected="a price per thousand", blanks=COUNT.blanks, rewrite=(_CURRENCY, ""), limits=(0, 1e9), context=True
)
V1_INVENTORY = ColumnType(
    pa.string(), "a domain, URL or app bundle", key=remembering(text_key), only_lowered=plain_hosts, blanks=TIME.blanks
)
INVENTORY = replace(V1_INVENTORY, rewrite=(_REPORTED_APP, r"app:\1\2\3\4"))
REPORTED_INVENTORY = replace(INVENTORY, placeholders=NO_INVENTORY, context=True)
SITE_NAME = replace(REPORTED_INVENTORY, key=_site_name, only_lowered=None, rewrite=None)
CAMPAIGN = ColumnType(
    pa.string(),
    "a name without commas or control characters",
    key=remembering(_campaign_name),
    rewrite=(_WHOLE_FLOAT, r"\1"),
)
HOST = ColumnType(pa.string(), "a page", key=_host)
PAGE = ColumnType(pa.string(), f"a page of at most {LONGEST_PAGE} characters", key=remembering(_page))
EVENT = ColumnType(pa.string(), "a name", key=remembering(event_key))
OFFSET = ColumnType(pa.int16(), "minutes from UTC", key=utc_offset, blanks=_BLANKS, context=True)


@dataclass(frozen=True)
class Column:
    """`headings` are tiers of other names, best first. Two headings of one tier in a file are ambiguous.

    An `incidental` column never decides whether a file or a row can be read. Of two headings, it takes the first.
    """

    name: str
    type: ColumnType
    headings: tuple[str, ...] = ()
    required: bool = True
    incidental: bool = False


def _optional(column: Column) -> Column:
    return replace(column, required=False)


def _incidental(column: Column) -> Column:
    return replace(column, type=replace(column.type, context=True), required=False, incidental=True)


def field_columns(fields: Iterable[Field]) -> tuple[Column, ...]:
    """A column for each field, which holds its value as serving spells it."""
    columns = []
    for field in fields:
        if field.banded:
            kind = replace(PRICE, arrow=pa.string(), expected=field.expected, key=field.parse, limits=None)
        else:
            parse = partial(_field_value, field.parse)
            kind = ColumnType(pa.string(), field.expected, key=parse, blanks=(*_BLANKS, *_DASHES), context=True)
            kind = replace(kind, only_lowered=plain_ids if field.parse is identifier else None)
        columns.append(Column(field.name, kind, field.headings, required=False))
    return tuple(columns)


VISITOR = Column(
    "visitor",
    VISITOR_ID,
    (
        "visitor_id user_id user uid cookie_id cookie device_id client_id anonymous_id user_pseudo_id ifa maid",
        "customer_id person_id panelist_id panelist panellist",
        "distinct_id domain_userid amplitude_id full_visitor_id",
        "uuid",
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
BUNDLE = Column("bundle", INVENTORY, ("app_bundle bundle_id",), required=False)
LOOSE_APP = replace(BUNDLE, headings=("app app_id",))
STORE_URL = _incidental(Column("store_url", TEXT, ("app_store_url",)))
TRACKING_FLAGS = (
    _incidental(Column("lmt", FLAG, ("device_lmt", "limit_ad_tracking is_lat"))),
    _incidental(Column("coppa", FLAG, ("regs_coppa",))),
)
_CAMPAIGN = Column("campaign", CAMPAIGN, ("campaign_name", "campaign_id", "advertiser brand"))
CONVERTED = Column(
    "converted",
    FLAG,
    ("conversion is_conversion is_converted has_converted form_fill form_filled", "label", "target y"),
)
_UTC_OFFSET = Column("utc_offset", OFFSET, ("utc_offset_minutes tz_offset",), required=False)
_WEIGHT = Column("weight", WEIGHT, ("sample_weight",), required=False)
_CONTEXT = (*field_columns(AUDIENCE_FIELDS), _UTC_OFFSET)
SESSION = Column("session_id", ID, ("session sid visit_id session_key ga_session_id",))
PAGE_VIEWED = Column(
    "page", PAGE, ("page_path path pathname page_urlpath", "url page_url page_location uri", "current_url")
)
DWELL = Column("dwell_seconds", SECONDS, ("dwell dwell_time time_on_page duration_seconds",), required=False)
# An id that a spreadsheet has rounded still tells people apart, at worst by counting too few.
PERSON = _incidental(Column("visitor", replace(VISITOR_ID, sql="hashed({0})"), VISITOR.headings[:-1]))
SESSION_CONTEXT = tuple(map(_incidental, field_columns(SESSION_FIELDS)))
EVENT_NAME = Column("event", EVENT, ("event_name", "event_type"), required=False)

_REPORTED_CAMPAIGN = Column(
    "campaign",
    CAMPAIGN,
    (
        "campaign_name",
        "campaign_id",
        "insertion_order insertion_order_name",
        "insertion_order_id",
        "line_item line_item_name",
        "line_item_id",
        "advertiser advertiser_name",
        "advertiser_id",
        "brand",
    ),
)
REPORTED_DOMAIN = Column(
    "domain",
    REPORTED_INVENTORY,
    (
        "host hostname site_domain",
        "app_url site_app app_site domain_app app_domain site_or_app domain_or_app",
        "url page_url site_url page_location placement_url",
        "site website inventory",
        "site_name site_cm360 site_dcm",
    ),
    required=False,
)
IMPRESSIONS = Column(
    "impressions",
    COUNT,
    (
        "imps impr imprs",
        "impressions_won won_impressions imps_won",
        "total_impressions impression_count num_impressions served_impressions impressions_served",
    ),
    required=False,
)
CLICKS = Column("clicks", COUNT, ("total_clicks", "click_count num_clicks click_throughs"), required=False)
CONVERSIONS = Column(
    "conversions",
    replace(COUNT, holds="number"),
    (
        "total_conversions total_convs",
        "convs conv conversion_count num_conversions",
        "all_conversions all_conv",
        "post_click_conversions post_view_conversions post_click_convs post_view_convs "
        "click_through_conversions view_through_conversions",
    ),
    required=False,
)
# An impression log may give each outcome as a flag.
OUTCOME_FLAGS = {
    "clicks": Column("clicked", FLAG, ("click is_click is_clicked has_click has_clicked",)),
    "conversions": replace(CONVERTED, headings=CONVERTED.headings[:1]),
}
# Spend and cost are totals, so they are not among these headings.
_PRICE_PAID = Column(
    "price",
    PRICE,
    (
        "price_paid paid_price paying_price pay_price win_price clearing_price",
        "cpm price_cpm",
        "ecpm avg_cpm average_cpm",
    ),
    required=False,
)
SIDES = (
    _incidental(Column("width", TEXT, ("w", "slot_width ad_slot_width ad_width banner_width", "creative_width"))),
    _incidental(Column("height", TEXT, ("h", "slot_height ad_slot_height ad_height banner_height", "creative_height"))),
)

TABLES = {
    "visits": (VISITOR, TIMESTAMP, DOMAIN, *_CONTEXT),
    "conversions": (VISITOR, TIMESTAMP, _CAMPAIGN),
    "examples": (
        _CAMPAIGN,
        DOMAIN,
        CONVERTED,
        _optional(TIMESTAMP),
        _WEIGHT,
        *_CONTEXT,
        _incidental(VISITOR),
    ),
    "impressions": (
        _REPORTED_CAMPAIGN,
        REPORTED_DOMAIN,
        IMPRESSIONS,
        CLICKS,
        CONVERSIONS,
        _WEIGHT,
        _PRICE_PAID,
        replace(TIMESTAMP, type=replace(TIME, blanks=COUNT.blanks), required=False),
        _UTC_OFFSET,
        *field_columns(FIELDS),
    ),
    # A row with no `event` is a page view. `sessions.py` makes the table of views from these.
    "events": (
        SESSION,
        PAGE_VIEWED,
        CONVERTED,
        _optional(TIMESTAMP),
        DWELL,
        EVENT_NAME,
        Column("form", EVENT, required=False),
        Column("form_name", EVENT, required=False),
        Column("host", HOST, required=False),
        Column("sequence", TEXT, required=False),  # orders the events that have one time
        Column("event_id", TEXT, required=False),
        Column("uncut", FLAG, required=False),  # the session id is only a visitor's
        PERSON,
        *SESSION_CONTEXT,
    ),
    "seeds": (
        _CAMPAIGN,
        Column("brief", TEXT, ("description text keywords keyword topic",), required=False),
        replace(DOMAIN, headings=("seed_domain", *DOMAIN.headings), required=False),
    ),
    "descriptions": (
        DOMAIN,
        Column("text", TEXT, ("description", "summary about"), required=False),
        Column("title", TEXT, ("app_name site_name channel_name", "name"), required=False),
        Column("category", TEXT, ("categories", "genre"), required=False),
    ),
    "links": (
        Column("source", PAGE, ("from src from_page source_page source_url from_url",)),
        Column("target", PAGE, ("to dst dest destination to_page target_page target_url to_url",)),
    ),
    "inventory": (
        Column("id", TEXT, required=False),
        replace(DOMAIN, type=TEXT),
        _optional(TIMESTAMP),
        *_CONTEXT,
        *map(_incidental, field_columns(field for field in FIELDS if not field.audience)),
    ),
}


def arrow_schema(kind: str) -> Any:
    """Beside its columns, a row has its file's number and its line. A visit has a `mark`: 31 bits of its hash."""
    columns = [(column.name, column.type.arrow) for column in TABLES[kind]]
    return pa.schema(
        [("file", pa.int32()), ("line", pa.int64()), *columns, *[("mark", pa.int64())] * (kind == "visits")]
    )


def stored_schema(kind: str) -> Any:
    """An engine also holds the visits that only the first release read, which have no `mark`: see marks.py."""
    schema = arrow_schema(kind)
    return schema.append(pa.field("v1_mark", pa.int64())) if kind == "visits" else schema


def stored_name(kind: str) -> str:
    """The rows as they were read. The view named `kind` has the usable ones, with one spelling of each campaign."""
    return f"stored_{kind}"


def with_dictionaries(schema: Any) -> Any:
    """The same schema, with text as dictionaries."""
    coded = pa.dictionary(pa.int32(), pa.string())
    return pa.schema([column.with_type(coded) if column.type == pa.string() else column for column in schema])


def other_columns(kind: str) -> list[Column]:
    """The columns that a file may have besides its table's, from which the table's are made or its rows chosen."""
    names = {column.name for column in TABLES[kind]}
    sources = (
        ("domain" in names, (BUNDLE, LOOSE_APP, STORE_URL)),
        ("session_id" in names, (VISITOR,)),
        ("size" in names, SIDES),
        (kind in ("visits", "conversions"), TRACKING_FLAGS),
        (kind == "impressions", tuple(OUTCOME_FLAGS.values())),
    )
    return [column for applies, columns in sources if applies for column in columns]


def plain(heading: str) -> str:
    """User ID, userId and user_id are one heading."""
    return re.sub(r"[\W_]+", "", heading.casefold())
