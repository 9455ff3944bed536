"""Settles what one value leaves open, such as 01/02/2025 or 1,234, from a flag or from the rest of its column."""

import functools
import re
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from bidscore.errors import BidscoreError
from bidscore.inputs.options import Reading
from bidscore_training.logs.database import Database, compute, connect
from bidscore_training.logs.schema import ColumnType

Finder = Callable[[str], str | None]  # the first value that matches a pattern

_DAY_NUMBER = r"[3-5]\d{4}([.,]\d+)?"
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])[0-5]\d([0-5]\d)?)?"
_OVER_TWELVE = r"(1[3-9]|2\d|3[01])"
_DOUBTFUL_NUMBER = r"^[1-9]\d{0,2}[.,]\d{3}$"
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?P<zone>Z|[+-][\d:]+)?")
_MIN_ISO_LENGTH = 19
_MICROSECONDS_BY_DIGITS = {10: 1_000_000, 13: 1000, 16: 1}
_UNITS, _ORDERS = ("s", "ms", "us", "ns", "excel"), ("dmy", "mdy")


class Conventions:
    """One file's conventions, as the variables that the macros of values.sql read."""

    def __init__(self, reading: Reading, title: str = "", name: str = "") -> None:
        self.db = _with_macros().cursor()
        self.titled_zone = None if reading.timezone else _zone_in(title, name)
        zone = reading.timezone or self.titled_zone or "UTC"
        self._in_utc = zone == "UTC"
        self._values: dict[str, str | bool | None] = {}
        form = reading.time_format or ""
        if form and form not in (*_UNITS, *_ORDERS) and "%" not in form:
            raise BidscoreError(f"--time-format must be {', '.join((*_ORDERS, *_UNITS))} or a pattern, not {form!r}")
        self._set(day_number=_DAY_NUMBER, compact_date=_COMPACT_DATE, decimal=reading.decimal)
        self._set(dates=form if form in _ORDERS else None, numbers=form if form in _UNITS else None)
        self._set(patterned="%" in form, pattern=form if "%" in form else "%Y")
        for flag, statement, parameters in (
            ("--timezone", "SET TimeZone = ?", [zone]),
            ("--time-format", "SELECT patterned_time('')", []),
        ):
            try:
                self.db.execute(statement, parameters).fetchall()
            except duckdb.Error as fault:
                raise BidscoreError(f"{flag}: {str(fault).splitlines()[0].partition(': ')[2]}") from None

    def parse(self, texts: Any, kind: ColumnType) -> Any:
        """The value of each text, or null. Arrow reads plain times and numbers, and faster than the macros do."""
        values = None
        if kind.holds != "text" and texts.null_count < len(texts):
            values = self._plain_times(texts) if kind.holds == "time" else self._plain_numbers(texts)
        if values is None:
            values = compute(self.db, pa.table({"t": texts}), kind.sql.format("t"))[0].combine_chunks()
        return values

    def settle_times(self, where: str, unread: Finder, anywhere: Finder) -> bool:
        """Whether something was settled, so that the unread values are worth another try."""
        if not self._values["dates"] and (doubt := unread(r"^\d\d?[-/]\d\d?[-/]\d\d")):
            # With a short year, 25/01/13 could also start with the year.
            day_first = anywhere(rf"^{_OVER_TWELVE}[-/]\d\d?[-/]\d{{4}}")
            month_first = anywhere(rf"^(0?\d|1[0-2])[-/]{_OVER_TWELVE}[-/]\d\d")
            if bool(day_first) == bool(month_first):
                raise BidscoreError(f"{where}: {doubt} could be day or month first: pass --time-format dmy or mdy")
            return self._set(dates="dmy" if day_first else "mdy")
        if not self._values["numbers"] and (doubt := unread(f"^({_DAY_NUMBER}|{_COMPACT_DATE})$")):
            if len(doubt) >= 8 and doubt.isdigit():
                others = r"^(\d{1,7}|\d{9,11}|\d{13}|\d{15,}|[3-9]\d{7}|\d{4}(1[3-9]|[2-9]\d|00)\d\d)$"
                return self._set(numbers="epoch" if anywhere(others) else "compact")
            if not anywhere(r"^(\d{1,4}|[0-26-9]\d{4}|\d{6,})([.,]\d+)?$"):
                raise BidscoreError(
                    f"{where}: {doubt} could be a spreadsheet's day number or seconds: pass --time-format excel or s"
                )
            return self._set(numbers="epoch")
        return False

    def settle_numbers(
        self, where: str, unread: Finder, nearby: Finder, anywhere: Finder, *, semicolons: bool, whole: bool
    ) -> bool:
        """Like `settle_times`. The file is searched only if the block, which `nearby` searches, shows no mark."""
        if self._values["decimal"] or not (doubt := unread(_DOUBTFUL_NUMBER)):
            return False
        for search in (nearby, anywhere):
            point, comma = (search(_shows_decimal_mark(*marks)) for marks in ((r"\.", ","), (",", r"\.")))
            if point or comma:
                break
        else:
            # A whole number has no decimals, unless a program wrote 12 as 12.000.
            grouped = unread(r"^[1-9]\d{0,2}[.,]([1-9]\d\d|0[1-9]\d|00[1-9])$") if whole else None
            if grouped or (whole and "," in doubt and not semicolons):
                return self._set(decimal="point" if "," in (grouped or doubt) else "comma")
            if not (semicolons or anywhere(r"\d,\d")):
                point = doubt
        if bool(point) == bool(comma):
            raise BidscoreError(
                f"{where}: {doubt} could have a decimal or a thousands mark: pass --decimal point or comma"
            )
        return self._set(decimal="point" if point else "comma")

    def _plain_times(self, texts: Any) -> Any:
        """Microseconds if all the texts are ISO times or all are epoch times of one length, and otherwise None."""
        if self._values["patterned"]:
            return None
        first = texts.drop_null()[0].as_py()
        shortest, longest = pc.min_max(pc.binary_length(texts)).as_py().values()
        try:
            if (iso := _ISO_TIME.fullmatch(first)) and shortest >= _MIN_ISO_LENGTH and (iso["zone"] or self._in_utc):
                return texts.cast(pa.timestamp("us", "UTC" if iso["zone"] else None)).cast(pa.int64())
            if shortest == longest and longest in _MICROSECONDS_BY_DIGITS and not self._values["numbers"]:
                plain = pc.all(pc.ascii_is_decimal(texts)).as_py() and not pc.any(pc.starts_with(texts, "0")).as_py()
                return pc.multiply(texts.cast(pa.int64()), _MICROSECONDS_BY_DIGITS[longest]) if plain else None
        except pa.ArrowInvalid:
            pass
        return None

    def _plain_numbers(self, texts: Any) -> Any:
        """The numbers if all the texts are digits with at most a decimal point, and otherwise None."""
        if not pc.all(pc.match_substring_regex(texts, r"^\d{1,15}(\.\d+)?$")).as_py():
            return None
        if self._values["decimal"] != "point" and pc.any(pc.match_substring_regex(texts, _DOUBTFUL_NUMBER)).as_py():
            return None
        return texts.cast(pa.float64())

    def _set(self, **values: str | bool | None) -> bool:
        self._values |= values
        for name, value in values.items():
            self.db.execute(f"SET VARIABLE {name} = ?::{'BOOLEAN' if isinstance(value, bool) else 'VARCHAR'}", [value])
        return True


def _zone_in(title: str, name: str) -> str | None:
    """The time zone that a report's title names, as in "Report Time Zone,America/New_York"."""
    line = re.search(r"(?i)time ?zone\W*(.*)", title)
    if not (line and line[1]) or re.fullmatch(r"\W*(UTC|GMT)([+-]00:?00)?\W*", line[1]):
        return None
    zone = re.search(r"[A-Z]\w+(/[A-Z][\w+-]+)+", line[1])
    if not zone:
        raise BidscoreError(f"{name} is in the time zone {line[1][:60].strip(',;')}: name it with --timezone")
    return zone[0]


def _shows_decimal_mark(mark: str, other: str) -> str:
    return rf"\d{mark}(\d\d?|\d{{4,}})$|^(0?|\d{{4,}}){mark}\d|{other}\d{{3}}[.,]\d"


@functools.cache
def _with_macros() -> Database:
    db = connect()
    db.execute(files(__package__).joinpath("values.sql").read_text(encoding="utf-8"))
    return db
