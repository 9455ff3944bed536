"""The cells that every layout of a site's events is made from."""

from dataclasses import replace

from bidscore.features.fields import SESSION_FIELDS, Field
from bidscore.features.pages import url_parameter
from bidscore_training.logs.headings import Cell, Headings, either, in_turn, sql
from bidscore_training.logs.schema import PERSON, SESSION_CONTEXT, Column
from bidscore_training.logs.tracking import personal

NOT_CONVERTED = Cell("'0'", "from --conversion")
Cells = dict[str, Cell | None]

# One account can have several browsers.
_ACCOUNT = replace(PERSON, name="user_id", headings=("customer_id person_id",))
_VIEW_EVENTS = (
    "page_view",
    "pageview",
    "page view",
    "page",
    "$pageview",
    "page_viewed",
    "page viewed",
    "$mp_web_page_view",
    "[amplitude] page viewed",
)
# Such an event carries a form's name, and is not its submission.
_BEFORE_SUBMITTING = (
    r"(?i)(^|[^a-z])(start|begin|view|open|show|focus|blur|change|input|abandon|error|fail|progress|interact)"
    r"(s|e?d|ure|ion)?([^a-z]|$)"
)


def identity(session: Cell | None, visitor: Cell | None) -> Cells:
    """Where there is no session id, the visitor's stands in and is cut at pauses."""
    stand_in = visitor and Cell(visitor.sql, f"{visitor.shown}, cut at pauses")
    uncut = Cell(f"({sql(session)} IS NULL)::VARCHAR", "")
    return {"session_id": either(session, stand_in), "uncut": uncut, "visitor": visitor}


def visitors_session(session: Cell | None, visitor: Cell | None) -> Cell | None:
    """Many tools number a session by the time at which it began, or from 1, so visitors share the numbers."""
    if not (session and visitor):
        return session
    number = rf"nullif(regexp_replace({session.sql}, '\.0$', ''), '-1')"
    return Cell(f"{visitor.sql} || ' ' || {number}", f"{visitor.shown} and {session.shown}")


def first_person(headings: Headings, *names: str) -> Cell | None:
    """In each row, the first of these ids that stands for one person."""
    return either(*(personal(headings.cell(name)) for name in names))


def with_person_and_context(headings: Headings, cells: Cells) -> Cells:
    """Add who each row's person is and the session's context, from any columns that a vendor's layout did not name."""
    account = personal(headings.column(_ACCOUNT))
    added = {"visitor": either(account, cells["visitor"], personal(headings.column(PERSON)))}
    for field, column in zip(SESSION_FIELDS, SESSION_CONTEXT, strict=True):
        in_url = _url_parameter(cells["page"], field, column) if field.in_page_url else None
        added[field.name] = in_turn(cells.get(field.name) or headings.column(column), in_url)
    return cells | added


def _url_parameter(page: Cell | None, field: Field, column: Column) -> Cell | None:
    def value_in(url: str) -> str | None:
        return field.parse(url_parameter(url, field.name) or "")

    kind = replace(column.type, key=value_in, only_lowered=None)
    return page and Cell(f"CASE WHEN {page.sql} ILIKE '%{field.name}=%' THEN {page.sql} END", "", kind)


def named_events(headings: Headings, event: Cell | None) -> Cells:
    """`event` is empty for a page view."""
    if not event:
        return {"converted": NOT_CONVERTED}
    names = getattr(headings.reading, "view_event", ()) or _VIEW_EVENTS
    is_view = f"lower({event.sql}) IN ({', '.join(headings.constant(name.strip().lower()) for name in names)})"
    return {"event": Cell(f"CASE WHEN NOT {is_view} THEN {event.sql} END", event.shown), "converted": NOT_CONVERTED}


def when_submitted(form: Cell | None, event: Cell | None) -> Cell | None:
    is_earlier = f"regexp_matches({sql(event)}, '{_BEFORE_SUBMITTING}')"
    return form and Cell(f"CASE WHEN NOT {is_earlier} THEN {form.sql} END", form.shown)


def whole_page(
    path: Cell | None, url: Cell | None, query: Cell | None = None, fragment: Cell | None = None
) -> Cell | None:
    """The page with its query and fragment, which serving keeps. A URL has them, unless it is not the path's own."""
    shown = ", else ".join(cell.shown for cell in (url, path) if cell)
    if path and (query or fragment):
        marked = (
            f"'{mark}' || nullif(ltrim({sql(cell)}, '{mark}'), '')" for mark, cell in (("?", query), ("#", fragment))
        )
        path = Cell(f"{path.sql} || concat({', '.join(marked)})", path.shown)
    if not (path and url):
        return path or url
    is_own = rf"contains({url.sql}, regexp_replace({path.sql}, '[?#].*', ''))"
    return Cell(f"CASE WHEN {path.sql} IS NULL OR {is_own} THEN {url.sql} ELSE {path.sql} END", shown)


def in_order_of(*numbers: Cell | None) -> Cell | None:
    """Text that sorts as these whole numbers do."""
    padded = [rf"lpad(regexp_replace({cell.sql}, '\.0$', ''), 20, '0')" for cell in numbers if cell]
    return Cell(f"concat_ws(' ', {', '.join(padded)})", "") if padded else None
