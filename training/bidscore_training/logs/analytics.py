"""Where a site's logs keep sessions, pages and events: plain tables, GA4, Snowplow, Segment and access logs."""

from collections.abc import Callable
from dataclasses import replace

from bidscore_training.logs.formats.access import ACCESS_LOG
from bidscore_training.logs.headings import Cell, Headings, Layout, either, sql
from bidscore_training.logs.schema import CONVERTED, EVENT_NAME, PAGE_VIEWED, SESSION, TABLES, VISITOR
from bidscore_training.logs.tracking import SHARED_ID, is_shared, personal

ANALYTICS_HEADINGS = ("event_params", "domain_sessionid", "derived_tstamp", "se_action")
POST = "http_post"

_NOT_CONVERTED = Cell("'0'", "from --conversion")
_VIEW_NAMES = "('page_view', 'pageview', 'page view', 'page', '$pageview', 'page_viewed', 'page viewed')"
_GA4_PARAMETERS = '[{"key": "VARCHAR", "value": {"string_value": "VARCHAR", "int_value": "VARCHAR", "double_value": "VARCHAR", "float_value": "VARCHAR"}}]'  # noqa: E501
_BOTS = (
    r"(?i)bot\b|bot[/_;)-]|crawl|spider|slurp|scrap|archiver|feed|rss|fetch|preview|monitor|pingdom|headless|lighthouse"
    r"|facebookexternalhit|https?://|curl|wget|python|java/|ruby|perl|libwww|go-http|okhttp|httpclient|probe|healthcheck"
)
_ASSETS = (
    r"(?i)^[^?#]*\.(css|m?js|map|json|xml|txt|rss|atom|png|jpe?g|gif|svgz?|ico|webp|avif|bmp|woff2?|ttf|otf|eot|swf"
    r"|mp[34]|m4[av]|webm|og[gv]|wav|mov|pdf|zip|gz|tgz|bz2|xz|tar|jar|deb|rpm|gem|exe|dmg|wasm|webmanifest)([?#]|$)"
)


def site_layout(headings: Headings, timestamp: Callable[[Headings], Cell | None]) -> Layout:
    if headings.source.format.startswith(ACCESS_LOG):
        return _access_log(headings)
    converted = headings.column(replace(CONVERTED, headings=CONVERTED.headings[:1]))
    if not converted:
        for recognised, read in (
            (headings.has("user_pseudo_id") and headings.has("event_params", "page_location"), _ga4),
            (headings.has("domain_sessionid", "derived_tstamp"), _snowplow),
            (headings.has("anonymous_id"), _segment),
        ):
            if recognised:
                layout = read(headings)
                chosen = {column.name: cell for column in TABLES["events"] if (cell := headings.chosen(column.name))}
                return replace(layout, cells=layout.cells | chosen)
    session = headings.column(SESSION)
    visitor = None if session else headings.column(VISITOR)
    aside = {SHARED_ID: is_shared(visitor)} if visitor else {}
    cells = _identity(session, visitor)
    cells |= {"page": headings.column(PAGE_VIEWED), "timestamp": timestamp(headings)}
    cells["dwell_seconds"] = headings.column(next(c for c in TABLES["events"] if c.name == "dwell_seconds"))
    if not converted and (event := headings.column(EVENT_NAME)):
        return Layout("table of events", cells | _named(event), aside)
    by_page = _NOT_CONVERTED if getattr(headings.reading, "conversion", ()) else None
    return Layout("table", cells | {"converted": converted or headings.column(CONVERTED) or by_page}, aside)


def _identity(session: Cell | None, visitor: Cell | None) -> dict[str, Cell | None]:
    """Where there is no session id, the visitor's stands in and is cut at pauses."""
    stand_in = visitor and Cell(visitor.sql, f"{visitor.shown}, cut at pauses")
    return {"session_id": either(session, stand_in), "uncut": Cell(f"({sql(session)} IS NULL)::VARCHAR", "")}


def _first_person(headings: Headings, *names: str) -> Cell | None:
    """In each row, the first of these ids that stands for one person."""
    return either(*(personal(headings.cell(name)) for name in names))


def _named(event: Cell | None) -> dict[str, Cell | None]:
    other = event and Cell(f"CASE WHEN lower({event.sql}) NOT IN {_VIEW_NAMES} THEN {event.sql} END", event.shown)
    return {"event": other, "converted": _NOT_CONVERTED}


def _ga4(headings: Headings) -> Layout:
    parameters = headings.cell("event_params")

    def parameter(key: str) -> Cell | None:
        if not parameters:
            return headings.cell(key)
        slots = ", ".join(f"p.value.{slot}_value" for slot in ("string", "int", "double", "float"))
        listed = f"try(from_json({parameters.sql}, '{_GA4_PARAMETERS}'))"
        return Cell(f"[coalesce({slots}) FOR p IN {listed} IF p.key = '{key}'][1]", f"event_params.{key}")

    visitor, number = headings.cell("user_pseudo_id"), parameter("ga_session_id")
    # The number is only the second at which the session began, which visitors share.
    whole = rf"{sql(visitor)} || ' ' || regexp_replace({sql(number)}, '\.0$', '')"
    event, page, time = headings.cell("event_name"), parameter("page_location"), headings.cell("event_timestamp")
    cells = _identity(number and Cell(whole, "user_pseudo_id and ga_session_id"), personal(visitor))
    cells |= _named(event)
    cells |= {"page": page, "timestamp": time, "form": either(parameter("form_id"), parameter("form_name"))}
    cells["event_id"] = time and Cell(f"concat_ws(' ', {sql(visitor)}, {time.sql}, {sql(event)}, {sql(page)})", "")
    return Layout("GA4 export", cells, lenient=("session_id",))


def _snowplow(headings: Headings) -> Layout:
    cells = _identity(headings.cell("domain_sessionid"), _first_person(headings, "domain_userid", "network_userid"))
    cells |= _named(headings.first("se_action", "event_name", "event"))
    cells |= {
        "page": headings.first("page_urlpath", "page_url"),
        "timestamp": headings.first("derived_tstamp", "collector_tstamp"),
        "form": headings.cell("se_category"),
        "event_id": headings.cell("event_id"),
    }
    return Layout("Snowplow events", cells, lenient=("session_id",))


def _segment(headings: Headings) -> Layout:
    """The warehouse's tables of pages and of tracks, or the messages themselves."""
    cells = _identity(None, _first_person(headings, "anonymous_id", "user_id")) | _named(
        headings.first("event", "type")
    )
    paths = ("path", "properties.path", "context.page.path", "url", "properties.url", "context.page.url", "page")
    cells |= {
        "page": headings.first(*paths) or Cell("NULL::VARCHAR", ""),
        "timestamp": headings.cell("timestamp"),
        "event_id": headings.first("message_id", "id"),
    }
    return Layout("Segment events", cells, lenient=("session_id", "page"))


def _access_log(headings: Headings) -> Layout:
    address, method, target, status, agent = (
        sql(headings.cell(name)) for name in ("address", "method", "target", "status", "agent")
    )
    cells = _identity(None, Cell(f"concat_ws(' ', {address}, {agent})", "address and agent")) | {
        "page": Cell(f"CASE WHEN {method} = 'GET' THEN {target} END", "a GET's target"),
        "timestamp": headings.cell("time"),
        "event": Cell(f"CASE WHEN {method} = 'POST' THEN '{POST}' END", ""),
        "form": Cell(f"CASE WHEN {method} = 'POST' THEN {target} END", "a POST's target"),
        "converted": _NOT_CONVERTED,
    }
    aside = {
        "an asset": f"{method} <> 'POST' AND regexp_matches({target}, '{_ASSETS}')",
        "a bot": f"regexp_matches({agent}, '{_BOTS}')",
        "neither GET nor POST": f"coalesce({method}, '') NOT IN ('GET', 'POST')",
        "an error or a redirect": f"if({method} = 'GET', {status} NOT IN ('200', '304'), {status} >= '400')",
    }
    return Layout("page requests", cells, aside)
