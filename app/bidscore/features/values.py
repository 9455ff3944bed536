"""Parsers that give each field's value one spelling, whether it came from a request or from a log.

Each takes text, and returns None for a value that it does not understand. Stored models depend on these spellings.
"""

import re
from functools import lru_cache

from iso3166 import countries

MAX_ID_LENGTH = 256
MIN_FLOOR = 0.001
MAX_FLOOR = 990_000.0
FORMATS = ("banner", "video", "audio", "native")
FLOORS = ("0", *(f"{digits / 10 * 10.0**power:.1e}" for power in range(-3, 6) for digits in range(10, 100)))

_COUNTRY_NAMES = {
    "uk": "GB", "united kingdom": "GB", "united states": "US", "russia": "RU", "south korea": "KR", "vietnam": "VN",
    "turkey": "TR", "taiwan": "TW", "iran": "IR", "czech republic": "CZ",
}  # fmt: skip
# OpenRTB's numbers. Analytics tools say mobile for a phone.
_DEVICE_NAMES = {
    "desktop": 2, "pc": 2, "computer": 2, "laptop": 2, "ctv": 3, "tv": 3, "smart tv": 3, "connected tv": 3,
    "mobile": 4, "phone": 4, "smartphone": 4, "smart phone": 4, "tablet": 5, "console": 6, "set top box": 7, "ooh": 8,
}  # fmt: skip
_POSITION_NAMES = {
    "unknown": 0, "above the fold": 1, "above": 1, "atf": 1, "locked": 2, "below the fold": 3, "below": 3, "btf": 3,
    "header": 4, "footer": 5, "sidebar": 6, "full screen": 7, "fullscreen": 7,
}  # fmt: skip
_FORMAT_NAMES = {"display": "banner", "image": "banner", **{name: name for name in FORMATS}}
_MAX_CODE = 15
_SIZE = re.compile(r"(\d{1,5})(?:\.0+)? ?[x\u00d7*] ?(\d{1,5})(?:\.0+)?")
_WHOLE_NUMBER_AS_FLOAT = re.compile(r"(\d+)\.0+")
_REFERRER = re.compile(r"(?:[a-z][a-z0-9+.-]*://|//)?(?:[^/?#@]*@)?(?:www\.)?([\w-]+(?:\.[\w-]+)+)\.?(?:[:/?#]|$)")
_CLOCK_OFFSET = re.compile(r"(?:utc|gmt)?([+-]?)(\d\d?):(\d\d)")


def identifier(text: str) -> str | None:
    """An id or a name, in lower case. A table that went through a data frame may have turned 1001 into 1001.0."""
    text = text.strip().lower()
    if text.endswith("0") and (whole := _WHOLE_NUMBER_AS_FLOAT.fullmatch(text)):
        return whole[1]
    return text if 0 < len(text) <= MAX_ID_LENGTH else None


def referrer(text: str) -> str | None:
    """The host of a URL, without www. The rest of a URL can identify a person."""
    match = _REFERRER.match(text.strip().lower())
    return identifier(match[1]) if match else None


def size(text: str) -> str | None:
    """Width and height, as in 300x250."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match or not int(match[1]) or not int(match[2]):
        return None
    return f"{int(match[1])}x{int(match[2])}"


def position(text: str) -> str | None:
    """OpenRTB's number for a place on the page."""
    return _code(text, _POSITION_NAMES, lowest=0)


def device_type(text: str) -> str | None:
    """OpenRTB's number for a kind of device."""
    return _code(text, _DEVICE_NAMES, lowest=1)


def ad_format(text: str) -> str | None:
    return _FORMAT_NAMES.get(text.strip().lower())


def floor(text: str) -> str | None:
    """A price, rounded to two significant digits so that there are few of them."""
    price = _number(text)
    if not 0 <= price <= MAX_FLOOR:
        return None
    return f"{price:.1e}" if price >= MIN_FLOOR else "0"


def country(text: str) -> str | None:
    """The two-letter ISO 3166 code, from a code of two or three letters or an English name."""
    return _country(text.strip().lower()[:64])


def utc_offset(value: str | float) -> int | None:
    """Minutes, or +05:30. No zone is a few minutes off, so an offset that was sent in hours counts as unknown."""
    if isinstance(value, str):
        clock = _CLOCK_OFFSET.fullmatch(value.lower())
        value = (int(clock[2]) * 60 + int(clock[3])) * (-1 if clock[1] == "-" else 1) if clock else _number(value)
    return int(value) if -720 <= value <= 840 and value % 15 == 0 else None


@lru_cache(maxsize=1024)
def _country(text: str) -> str | None:
    entry = countries.get(_COUNTRY_NAMES.get(text, text), None)
    return entry.alpha2 if entry else None


def _code(text: str, names: dict[str, int], *, lowest: int) -> str | None:
    name = text.strip().lower().replace("_", " ").replace("-", " ")
    code = names[name] if name in names else _number(text)
    return str(int(code)) if lowest <= code <= _MAX_CODE and code % 1 == 0 else None


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return float("nan")
