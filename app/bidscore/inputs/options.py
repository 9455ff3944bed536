"""The options that settle what a file leaves open, as command-line flags and as Python keywords."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, TypedDict

from bidscore.errors import BidscoreError

DecimalMark = Literal["point", "comma"]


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
    decimal: DecimalMark | None = None
    encoding: str | None = None
    sheet: str | None = None
    max_bad_rows: float = 0.05

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Take the options from a function's keywords. A flag that may be repeated takes one string or several."""
        defaults = {option.name: option.default for option in fields(cls)}
        options = dict(keywords)
        if isinstance(options.get("column"), Mapping):
            options["column"] = [f"{column}={heading}" for column, heading in options["column"].items()]
        for name, value in options.items():
            if name not in defaults:
                raise TypeError(f"unexpected keyword argument {name!r}")
            if isinstance(defaults[name], tuple):
                options[name] = as_tuple(value)
        if options.get("decimal") not in (None, "point", "comma"):
            raise BidscoreError(f"--decimal should be 'point' or 'comma', not {options['decimal']!r}")
        return cls(**options)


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


class ReadingKeywords(TypedDict, total=False):
    """The options of Reading as keywords. `column` may also be a mapping, as in {"visitor": "uid"}."""

    column: str | Sequence[str] | Mapping[str, str]
    time_format: str | None
    timezone: str | None
    decimal: DecimalMark | None
    encoding: str | None
    sheet: str | None
    max_bad_rows: float


class EventReadingKeywords(ReadingKeywords, total=False):
    """The options of EventReading as keywords."""

    conversion: str | Sequence[str]
    credit_previous: bool
    session_gap: str
    view_event: str | Sequence[str]


def as_tuple(value: str | Sequence[str] | None) -> tuple[str, ...]:
    """Give the values of a flag that may be repeated, from none, one or several."""
    if isinstance(value, str):
        return (value,)
    return tuple(value or ())
