"""Snowplow's table of enriched events."""

from bidscore_training.logs.headings import Headings
from bidscore_training.logs.layouts.site_events import (
    NOT_CONVERTED,
    first_real_id,
    session_columns,
    submitted_form,
    whole_page,
)
from bidscore_training.logs.layouts.vendor import Layout, Vendor


def _find_layout(headings: Headings) -> Layout | None:
    if not headings.has("domain_sessionid", "derived_tstamp"):
        return None
    event = headings.first_filled("se_action", "event_name", "event")
    visitor = first_real_id(headings, "domain_userid", "network_userid")
    page = whole_page(
        path=headings.get("page_urlpath"),
        url=headings.get("page_url"),
        query=headings.get("page_urlquery"),
        fragment=headings.get("page_urlfragment"),
    )
    columns = session_columns(headings.get("domain_sessionid"), visitor) | {
        "event": event,
        "converted": NOT_CONVERTED,
        "page": page,
        "timestamp": headings.first_filled("derived_tstamp", "collector_tstamp"),
        "form": submitted_form(headings.get("se_category"), event),
        "event_id": headings.get("event_id"),
        "device_type": headings.first_filled("dvce_type", "device_type"),
    }
    return Layout("Snowplow events", columns, set_aside_without=("session_id",))


VENDOR = Vendor(
    "events",
    _find_layout,
    telltale_headings=("domain_sessionid", "derived_tstamp", "se_action"),
    conversion_events=("submit_form",),
)
