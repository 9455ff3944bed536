"""From a site's events to its page views: repeats are removed, sessions cut, and conversions credited to a view."""

from collections.abc import Sequence

import pyarrow as pa

from bidscore.console import note
from bidscore.features.fields import SESSION_FIELDS
from bidscore.inputs.options import EventReading, Reading
from bidscore_training.logs.account import SHOWN_LINES, FileAccount
from bidscore_training.logs.engines import Engine
from bidscore_training.logs.requests import BACKGROUND_POST, POST
from bidscore_training.logs.schema import event_key
from bidscore_training.times import MICROSECONDS, duration

USUAL_CONVERSIONS = ("form_submit", "generate_lead", "sign_up", "submit_form", "form_submitted", "signed_up", POST)

_POSTS = f"('{POST}', '{BACKGROUND_POST}')"
_CONTEXT = ", ".join(field.name for field in SESSION_FIELDS)
_MIN_HOST_SHARE = 0.02
_MIN_VIEWS_TO_JUDGE = 20
_REPEATS = """SELECT file, line FROM events WHERE event_id IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY event_id, event ORDER BY timestamp, file, line) > 1"""
# A session is ordered by time if all its rows have one, and otherwise as in the file. In a tie that the log does not
# order, a view leads its own events, but a POST stays before the page that it redirects to.
_ORDERED = f"""SELECT file, line, session_id, page, host, timestamp, dwell_seconds, event, form, uncut,
        visitor, {_CONTEXT},
        event IS NULL AS is_view,
        converted OR coalesce(event IN (FROM wanted) OR form IN (FROM wanted) OR form_name IN (FROM wanted), false)
            OR (event IS NULL AND page IN (FROM wanted EXCEPT SELECT form FROM events)) AS converts,
        row_number() OVER (
            ORDER BY session_id, moment, sequence, coalesce(event NOT IN {_POSTS}, false), file, line
        ) AS n
    FROM (
        SELECT *, if(bool_and(timestamp IS NOT NULL) OVER (PARTITION BY session_id), timestamp, 0) AS moment
        FROM events ANTI JOIN repeats USING (file, line)
    )"""
_CUT = """SELECT * EXCLUDE (session_id, starts), sum(starts::INT) OVER (ORDER BY n) AS session FROM (
        SELECT *, session_id IS DISTINCT FROM lag(session_id) OVER everything
            OR coalesce(uncut AND timestamp - lag(timestamp) OVER everything > {gap}, false) AS starts
        FROM ({ordered}) WINDOW everything AS (ORDER BY n)
    )"""
# The latest earlier view of the event's page, or of any page when it names none.
_CREDITS = """SELECT file, line, n, CASE WHEN page IS NULL THEN max(if(is_view, n, NULL)) OVER session
        ELSE max(if(is_view, n, NULL)) OVER (PARTITION BY session, page ORDER BY n) END AS view
    FROM hits WHERE is_view OR converts
    WINDOW session AS (PARTITION BY session ORDER BY n) QUALIFY NOT is_view"""
_VIEWS = f"""SELECT n, line, page, timestamp, row_number() OVER session AS step, step = 1 AS first,
        {{converted}} AS converted, arg_max(visitor, n) OVER (PARTITION BY session) AS person, {_CONTEXT},
        coalesce(dwell_seconds, (lead(timestamp) OVER session - timestamp) / {MICROSECONDS}) AS dwell
    FROM (
        SELECT *, converts OR n IN (SELECT view FROM credits WHERE view IS NOT NULL) AS filled FROM hits WHERE is_view
    )
    WINDOW session AS (PARTITION BY session ORDER BY n)"""
_LEFT_OUT = f"""SELECT file, reason, count(*) AS rows, min(line, {SHOWN_LINES}) AS lines FROM (
        SELECT file, line, 'it repeats an earlier event' AS reason FROM repeats
        UNION ALL SELECT file, line, 'neither a page view nor a conversion' FROM hits WHERE NOT (is_view OR converts)
        UNION ALL SELECT file, line, CASE
            WHEN view IS NULL THEN 'a conversion with no earlier view of its page in the session'
            WHEN n > min(n) OVER (PARTITION BY view) THEN 'a further conversion on one view'
            ELSE 'a conversion, credited to its view' END FROM credits
    ) GROUP BY ALL ORDER BY ALL"""


def make_views(engine: Engine, reading: EventReading, accounts: Sequence[FileAccount]) -> None:
    """Makes `views`: n, line, step, first, page, converted, timestamp, dwell, person and the fields of the context."""
    wanted = [event_key(name.strip()) for name in reading.conversion] or list(USUAL_CONVERSIONS)
    engine.put("wanted", pa.table({"name": pa.array(wanted, pa.string())}))
    engine.keep("repeats", _REPEATS)
    engine.keep("hits", _CUT.format(gap=duration(reading.session_gap, "--session-gap"), ordered=_ORDERED))
    engine.keep("credits", _CREDITS)
    converted = "lead(filled, 1, false) OVER session" if reading.credit_previous else "filled"
    engine.keep("views", _VIEWS.format(converted=converted))
    for row in engine.fetch(_LEFT_OUT).to_pylist():
        accounts[row["file"]].drop(row["reason"], row["rows"], row["lines"], bad=False)
    if reading.credit_previous:
        lost = engine.fetch(f"SELECT count(*) FROM ({_VIEWS.format(converted='filled')}) WHERE first AND converted")
        if count := lost[0][0].as_py():
            note(f"{count:,} conversions are lost to --credit-previous: they are on a session's first view.")
    for name in wanted if reading.conversion else ():
        engine.put("sought", pa.table({"name": [name]}))
        if not len(engine.fetch("SELECT 1 FROM events, sought WHERE name IN (event, form, form_name, page) LIMIT 1")):
            seen = ", ".join(list(other_events(engine))[:20]) or "none but page views"
            note(f"Warning: no event, form or page is named {name}. The events are: {seen}.")


def other_events(engine: Engine) -> dict[str, int]:
    """The commonest names that --conversion could take."""
    query = f"""SELECT if(event IN {_POSTS}, form, event) AS name, count(*) AS rows FROM events WHERE event IS NOT NULL
        GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 50"""
    return {row["name"]: row["rows"] for row in engine.fetch(query).to_pylist()}


def event_warnings(engine: Engine, reading: Reading) -> list[str]:
    """What in a site's events is likely to teach the wrong thing."""
    warnings = _telling_pages(engine)
    hosts = engine.fetch(
        f"""SELECT host FROM hits WHERE is_view AND host <> '' GROUP BY host
        QUALIFY count(*) >= {_MIN_HOST_SHARE} * sum(count(*)) OVER () ORDER BY count(*) DESC, host LIMIT 5"""
    )[0].to_pylist()
    if len(hosts) > 1:
        warnings.append(
            f"Pages of several hosts are merged, so one path is one page on all of {', '.join(hosts)}. "
            "If they are different sites, train each on its own rows."
        )
    forms = engine.fetch(
        f"SELECT form FROM hits WHERE event = '{POST}' GROUP BY form ORDER BY count(*) DESC, form LIMIT 5"
    )[0].to_pylist()
    if len(forms) > 1 and not getattr(reading, "conversion", ()):
        warnings.append(f"POSTs to all of {', '.join(forms)} count as conversions: name the form's with --conversion.")
    if engine.fetch(f"SELECT count(*) >= {_MIN_VIEWS_TO_JUDGE} AND bool_and(first) FROM views")[0][0].as_py():
        warnings.append(
            "Every session has one view, so its id may be the event's own: pass --column session_id=HEADING."
        )
    return warnings


def _telling_pages(engine: Engine) -> list[str]:
    """Warnings about pages whose name is the label."""
    query = """SELECT page, count(*) AS seen, count_if(converted)::BIGINT AS fills FROM views GROUP BY page
        QUALIFY fills >= 0.9 * seen AND fills >= least(5, greatest(3, sum(fills) OVER () / 2))
            AND fills >= 0.02 * sum(fills) OVER () ORDER BY fills DESC, page LIMIT 5"""
    return [
        f"{row['fills']} of {row['seen']} views of {row['page']} convert, so its name gives the label away. "
        "If it is a thank-you page, --credit-previous credits the view before it."
        for row in engine.fetch(query).to_pylist()
    ]
