"""Segment's warehouse tables of pages and of tracks, or its messages as JSON."""

from bidscore_training.logs.expressions import NULL, Expression, first_filled
from bidscore_training.logs.headings import Headings
from bidscore_training.logs.layouts.site_events import NOT_CONVERTED, first_real_id, session_columns, whole_page
from bidscore_training.logs.layouts.vendor import Layout, Vendor


def _find_layout(headings: Headings) -> Layout | None:
    if not headings.has("anonymous_id"):
        return None

    def page_property(name: str) -> Expression | None:
        return headings.first_filled(name, f"properties.{name}", f"context.page.{name}")

    page = whole_page(page_property("path"), page_property("url"), query=page_property("search"))
    columns = session_columns(None, first_real_id(headings, "anonymous_id", "user_id")) | {
        "event": headings.first_filled("event", "type"),
        "converted": NOT_CONVERTED,
        "page": first_filled(page, headings.get("page")) or Expression(NULL),  # a table of tracks may name no page
        "timestamp": headings.get("timestamp"),
        "event_id": headings.first_filled("message_id", "id"),
        "referrer": page_property("referrer"),
        "utm_source": headings.get("context.campaign.source"),
        "utm_medium": headings.get("context.campaign.medium"),
        "country": headings.get("context.location.country"),
    }
    return Layout("Segment events", columns, set_aside_without=("session_id", "page"))


VENDOR = Vendor("events", _find_layout, view_events=("page",), conversion_events=("form_submitted", "signed_up"))
