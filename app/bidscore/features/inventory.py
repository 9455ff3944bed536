"""The inventory key of a bid request, or of a line in a log."""

import re
from urllib.parse import unquote

from bidscore.errors import BidscoreError
from bidscore.features.hosts import host_key, suffix_list
from bidscore.features.request import App, BidRequest

_PLACEHOLDERS = frozenset({"null", "none", "nil", "unknown", "undefined", "na", "nan", "0", "-"})
_BUNDLE = re.compile(r"[a-z0-9_][a-z0-9_.-]{0,248}")
_APPLE_ID = re.compile(r"(?:id)?([0-9]{1,20})")
_APPLE_STORE = re.compile(r"(?:^|[/.])apple\.com/(?:.*[/?&])?id=?([0-9]{1,20})(?![\w-])")
_OTHER_STORES = re.compile(r"(?:[?&](?:id|asin)=|/dp/|roku\.com/(?:[a-z-]+/)?details/)([a-z0-9_.-]+)")
_LONGEST_STORE_URL = 1024
_BUNDLE_STARTS = frozenset({"com", "org", "net", "io"})
HOST_ENDS = frozenset({"com", "org", "net", "edu", "gov", "mil", "info", "biz", "example", "test", "invalid"})


def request_inventory(request: BidRequest) -> tuple[str | None, str | None]:
    """The key, and the field that it came from. A site that is sent beside an app is only the ad's frame."""
    if request.app and (found := app_inventory(request.app)):
        return found
    if site := request.site:
        if site.domain and (key := host_key(site.domain)):
            return key, "site.domain"
        if site.page and (key := host_key(site.page)):
            return key, "site.page"
    if request.dooh and request.dooh.domain and (key := host_key(request.dooh.domain)):
        return key, "dooh.domain"
    return None, None


def text_key(text: str) -> str | None:
    """The key of a domain, URL or app bundle that comes with no field name to say which it is."""
    text = text.strip().lower()
    if text.startswith("app:"):
        return app_key(text[4:])
    return app_key(text) if _looks_like_bundle(text) else host_key(text)


def required_key(text: str) -> str:
    """The key of a domain that a command was given."""
    key = text_key(text)
    if key is None:
        raise BidscoreError(f"{text!r} is not a domain, URL or app bundle")
    return key


def app_key(bundle: str) -> str | None:
    bundle = bundle.strip().lower()
    if bundle in _PLACEHOLDERS or not _BUNDLE.fullmatch(bundle):
        return None
    apple = _APPLE_ID.fullmatch(bundle)
    return "app:" + (apple[1] if apple else bundle)


def app_inventory(app: App) -> tuple[str, str] | None:
    """An app's key, and the field that it came from."""
    key = app_key(str(app.bundle)) if app.bundle else None
    if key and key.startswith("app:__") and key.endswith("__"):  # an unfilled macro
        key = None
    if app.storeurl and not (key and key[4:].isdigit()):
        url = unquote(app.storeurl[:_LONGEST_STORE_URL]).lower()
        # Apple's number wins over a reverse-DNS bundle, so that an iOS app has one key however it is sent.
        found = _APPLE_STORE.search(url) or (None if key else _OTHER_STORES.search(url))
        if found and (store_key := app_key(found[1])):
            return store_key, "app.storeurl"
    return (key, "app.bundle") if key else None


def _looks_like_bundle(text: str) -> bool:
    """An Apple id, or a name that reads as a domain only backwards: com.acme.game, but not net.tutsplus.com."""
    if _APPLE_ID.fullmatch(text):
        return True
    first, last = text.partition(".")[0], text.rpartition(".")[2]
    if first == text or len(last) <= 2 or last in HOST_ENDS or not _BUNDLE.fullmatch(text):
        return False
    if first in _BUNDLE_STARTS:
        return text.count(".") > 1 or not _is_top_level(last)
    return _is_top_level(first) and not _is_top_level(last)


def _is_top_level(label: str) -> bool:
    return suffix_list().publicsuffix(label, accept_unknown=False) is not None
