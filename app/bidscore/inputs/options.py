"""The flags that settle what a file leaves open."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How files are read.

    Args:
        column: Which heading holds a column, as in visitor=uid. May be repeated.
        time_format: dmy or mdy for dates such as 01/02/2025; s, ms, us or ns for epoch times; excel for day numbers;
            or a strptime pattern.
        timezone: The zone of times that name none, such as Europe/Paris. Default: that of a report's title, or UTC.
        decimal: The decimal mark, when a number such as 1,234 leaves it open.
        encoding: Default: UTF-8, UTF-16 or Windows-1252, whichever fits.
        sheet: The sheet of a workbook, when several fit.
        max_bad_rows: The share of unusable rows above which the command stops.
    """

    column: tuple[str, ...] = ()
    time_format: str | None = None
    timezone: str | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    max_bad_rows: float = 0.05


@dataclass(frozen=True, kw_only=True)
class EventReading(Reading):
    """How a site's events are read.

    Args:
        conversion: The event, form or page that counts as a conversion. May be repeated. Default: the usual events
            for a form, and any successful POST in an access log.
        view_event: The event that is a page view. May be repeated. Default: page_view and its usual spellings.
        credit_previous: Move each conversion to the view before, for one that fires when a thank-you page loads.
        session_gap: The pause that ends a session, where the log has no session id.
    """

    conversion: tuple[str, ...] = ()
    credit_previous: bool = False
    session_gap: str = "30m"
    view_event: tuple[str, ...] = ()
