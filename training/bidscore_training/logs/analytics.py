"""Where a site's logs keep sessions, pages and events. Each layout gives None for a file that is not of its kind."""

from dataclasses import replace

from bidscore_training.logs.headings import Cell, Headings, Layout, either, sql
from bidscore_training.logs.requests import request_log
from bidscore_training.logs.schema import (
    CONVERTED,
    DWELL,
    EVENT_NAME,
    HOST,
    PAGE_VIEWED,
    SESSION,
    TABLES,
    VISITOR,
)
from bidscore_training.logs.site_cells import (
    NOT_CONVERTED,
    first_person,
    identity,
    in_order_of,
    named_events,
    visitors_session,
    when_submitted,
    whole_page,
    with_person_and_context,
)
from bidscore_training.logs.tracking import SHARED_ID, is_shared, personal

ANALYTICS_HEADINGS = ("event_params", "domain_sessionid", "derived_tstamp", "se_action", "request_method", "status")

_GA4_PARAMETERS = '[{"key": "VARCHAR", "value": {"string_value": "VARCHAR", "int_value": "VARCHAR", "double_value": "VARCHAR", "float_value": "VARCHAR"}}]'  # noqa: E501
_GA4_ORDER = ("batch_page_id", "batch_ordering_id", "batch_event_index")
# Unlike a user's id, these do not change when the visitor signs in.
_BROWSER_IDS = ("user_pseudo_id", "client_id", "device_id", "cookie_id", "full_visitor_id", "visitor_id", "visitor")
# Beside a column of events, uuid is the event's own id.
_EVENTS_VISITOR = replace(VISITOR, headings=VISITOR.headings[:-1])
_SURE_CONVERTED = replace(CONVERTED, headings=CONVERTED.headings[:1])


def _ga4(headings: Headings, timestamp: Cell | None) -> Layout | None:
    if not (headings.has("user_pseudo_id") and headings.has("event_params", "page_location")):
        return None
    parameters = headings.cell("event_params")

    def parameter(key: str) -> Cell | None:
        if not parameters:
            return headings.cell(key)
        slots = ", ".join(f"p.value.{slot}_value" for slot in ("string", "int", "double", "float"))
        listed = f"try(from_json({parameters.sql}, '{_GA4_PARAMETERS}'))"
        return Cell(f"[coalesce({slots}) FOR p IN {listed} IF p.key = '{key}'][1]", f"event_params.{key}")

    visitor = headings.cell("user_pseudo_id")
    event = headings.cell("event_name")
    page = parameter("page_location")
    time = headings.cell("event_timestamp") or timestamp
    session = visitors_session(parameter("ga_session_id") or headings.cell("session_id"), visitor)
    cells = identity(session, personal(visitor)) | named_events(headings, event)
    cells |= {
        "page": page,
        "timestamp": time,
        "form": when_submitted(parameter("form_id"), event),
        "form_name": when_submitted(parameter("form_name"), event),
        "sequence": in_order_of(*map(headings.cell, _GA4_ORDER)),
        "referrer": parameter("page_referrer"),
        "utm_source": either(parameter("source"), headings.cell("collected_traffic_source.manual_source")),
        "utm_medium": either(parameter("medium"), headings.cell("collected_traffic_source.manual_medium")),
        "device_type": headings.cell("device.category"),
        "country": headings.cell("geo.country"),
    }
    parts = (visitor, time, event, page, cells["sequence"])
    cells["event_id"] = time and Cell(f"concat_ws(' ', {', '.join(map(sql, parts))})", "")
    return Layout("GA4 export", cells, lenient=("session_id",))


def _snowplow(headings: Headings, _: Cell | None) -> Layout | None:
    if not headings.has("domain_sessionid", "derived_tstamp"):
        return None
    event = headings.first("se_action", "event_name", "event")
    cells = identity(headings.cell("domain_sessionid"), first_person(headings, "domain_userid", "network_userid"))
    cells |= named_events(headings, event)
    cells |= {
        "page": whole_page(*map(headings.cell, ("page_urlpath", "page_url", "page_urlquery", "page_urlfragment"))),
        "timestamp": headings.first("derived_tstamp", "collector_tstamp"),
        "form": when_submitted(headings.cell("se_category"), event),
        "event_id": headings.cell("event_id"),
        "device_type": headings.first("dvce_type", "device_type"),
    }
    return Layout("Snowplow events", cells, lenient=("session_id",))


def _segment(headings: Headings, _: Cell | None) -> Layout | None:
    """The warehouse's tables of pages and of tracks, or the messages themselves."""
    if not headings.has("anonymous_id"):
        return None
    parts = (headings.first(name, f"properties.{name}", f"context.page.{name}") for name in ("path", "url", "search"))
    cells = identity(None, first_person(headings, "anonymous_id", "user_id"))
    cells |= named_events(headings, headings.first("event", "type"))
    cells |= {
        "page": either(whole_page(*parts), headings.cell("page")) or Cell(sql(None), ""),
        "timestamp": headings.cell("timestamp"),
        "event_id": headings.first("message_id", "id"),
        "referrer": headings.first("referrer", "properties.referrer", "context.page.referrer"),
        "utm_source": headings.cell("context.campaign.source"),
        "utm_medium": headings.cell("context.campaign.medium"),
        "country": headings.cell("context.location.country"),
    }
    return Layout("Segment events", cells, lenient=("session_id", "page"))


# A file with no column of conversions is tried against these, in this order.
VENDORS = (_ga4, _snowplow, _segment, request_log)


def site_layout(headings: Headings, timestamp: Cell | None) -> Layout:
    vendors = () if headings.column(_SURE_CONVERTED) else VENDORS
    if layout := next(filter(None, (vendor(headings, timestamp) for vendor in vendors)), None):
        chosen = {column.name: cell for column in TABLES["events"] if (cell := headings.chosen(column.name))}
        layout = replace(layout, cells=layout.cells | chosen)
    else:
        layout = _table(headings, timestamp)
    page = layout.cells["page"]
    cells = with_person_and_context(headings, layout.cells)
    return replace(layout, cells=cells | {"host": page and Cell(page.sql, "", HOST)})


def _table(headings: Headings, timestamp: Cell | None) -> Layout:
    converted = headings.column(_SURE_CONVERTED)
    event = None if converted else headings.column(EVENT_NAME)
    session = headings.column(SESSION)
    if session:
        visitor = headings.chosen("visitor") or next(filter(None, map(headings.cell, _BROWSER_IDS)), None)
        is_own = f"{sql(visitor)} IS NULL OR NOT regexp_full_match({session.sql}, '-?[0-9.]+')"
        joined = visitors_session(session, visitor) or session
        session = Cell(f"if({is_own}, {session.sql}, {joined.sql})", joined.shown) if visitor else session
    else:
        visitor = headings.column(_EVENTS_VISITOR if event else VISITOR)
    aside = {SHARED_ID: is_shared(visitor)} if visitor and not session else {}
    cells = identity(session, visitor)
    cells |= {"page": _page(headings), "timestamp": timestamp, "dwell_seconds": headings.column(DWELL)}
    cells["sequence"] = in_order_of(*map(headings.cell, _GA4_ORDER))
    if event:
        return Layout("table of events", cells | named_events(headings, event), aside)
    by_page = NOT_CONVERTED if getattr(headings.reading, "conversion", ()) else None
    return Layout("table", cells | {"converted": converted or headings.column(CONVERTED) or by_page}, aside)


def _page(headings: Headings) -> Cell | None:
    if chosen := headings.chosen("page"):
        return chosen
    page = headings.column(PAGE_VIEWED)
    urls = (cell for cell in map(headings.cell, ("page_url", "page_location", "url")) if cell and cell != page)
    return whole_page(page, next(urls, None))
