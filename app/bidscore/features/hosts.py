"""Host names: their normal form, their parents, and the publisher behind a cache or translation proxy."""

import re
from functools import cache
from importlib.metadata import version
from urllib.parse import unquote

import idna
from publicsuffixlist import PublicSuffixList

_HOST = re.compile(r"(?:[a-z0-9_-]{1,63}\.)+[a-z0-9_-]{1,63}")
_URL = re.compile(r"(?:(?:[a-z][a-z0-9+.-]*:)?//)?(?:[^/?#\\]*@)?([^/?#\\:@]*)(?::\d*)?([/?#\\].*)?", re.DOTALL)
_LONGEST_HOST = 253
_LONGEST_URL = 2048
_PROXY_HOPS = 3

# These spell the publisher in their first label: news-example.translate.goog.
_LABEL_PROXIES = (".translate.goog", ".cdn.ampproject.org", ".bing-amp.com")
# These never are the publisher, even when they do not say who is.
CARRIERS = (
    *_LABEL_PROXIES,
    ".ampproject.org",
    ".ampproject.net",
    ".googlesyndication.com",
    ".webcache.googleusercontent.com",
    ".translate.googleusercontent.com",
)
_AMP_PATH = re.compile(r"^/(?:amp|[cvi]|wp)/(?:s/)?(.+)")
_URL_PARAMETER = re.compile(r"[?&]u=([^&]+)")
_PUBLISHER_IN_PATH = (
    (".cdn.ampproject.org", _AMP_PATH),
    (".bing-amp.com", _AMP_PATH),
    (".webcache.googleusercontent.com", re.compile(r"[?&]q=cache(?::|%3a)(?:[\w-]{12}:)?([^&+]+)")),
    (".translate.googleusercontent.com", _URL_PARAMETER),
    (".translate.google.com", _URL_PARAMETER),
    (".google.com", re.compile(r"^/amp/(?:s/)?(.+)")),
    (".web.archive.org", re.compile(r"^/web/[^/]+/(.+)")),
)


def host_key(text: str) -> str | None:
    """The publisher's host in a domain or URL, or None when the text names none."""
    for _ in range(_PROXY_HOPS):
        host, rest = _split(text)
        if host is None:
            return None
        dotted = "." + host
        publisher = _publisher_in_path(dotted, rest) if rest else None
        if publisher is None:
            if not dotted.endswith(CARRIERS):
                return host
            if not host.endswith(_LABEL_PROXIES):
                return None
            publisher = _publisher_in_label(host.partition(".")[0])
        text = publisher
    return None


def parents(key: str) -> list[str]:
    """The hosts above `key`, nearest first, down to the registrable domain. Apps and addresses have none."""
    if key.count(".") < 2 or key.startswith("app:") or key.rpartition(".")[2].isdigit():
        return []
    registrable = suffix_list().privatesuffix(key)
    found = []
    while registrable and len(key) > len(registrable):
        key = key.partition(".")[2]
        found.append(key)
    return found


@cache
def suffix_list() -> PublicSuffixList:
    """The list bundled with the pinned package, private section included."""
    return PublicSuffixList()


@cache
def suffix_list_identity() -> str:
    return f"publicsuffixlist {version('publicsuffixlist')}"


def _split(text: str) -> tuple[str | None, str]:
    """A URL's normalised host, and what follows it."""
    host, rest = text, ""
    if not _HOST.fullmatch(host):
        text = text.strip()[:_LONGEST_URL].lower()
        if text.startswith(("http%3a", "https%3a")):
            text = unquote(text).lower()
        url = _URL.fullmatch(text)
        if url is None or len(url[1]) > _LONGEST_HOST + 1:
            return None, ""
        host, rest = _punycode(url[1]).removesuffix("."), url[2] or ""
        if not _HOST.fullmatch(host):
            return None, ""
    while host.startswith("www.") and host.count(".") > 1:
        host = host[4:]
    return (host if len(host) <= _LONGEST_HOST else None), rest


def _punycode(host: str) -> str:
    if host.isascii():
        return host
    try:
        labels = idna.uts46_remap(host, std3_rules=False).split(".")
    except UnicodeError:
        return ""
    return ".".join(label if label.isascii() else "xn--" + label.encode("punycode").decode() for label in labels)


def _publisher_in_path(dotted_host: str, rest: str) -> str | None:
    for suffix, pattern in _PUBLISHER_IN_PATH:
        if dotted_host.endswith(suffix) and (found := pattern.search(rest)):
            return unquote(found[1])
    return None


def _publisher_in_label(label: str) -> str:
    """Undo the proxies' spelling, in which a dot becomes a hyphen and a hyphen is doubled."""
    if label.startswith("xn--"):
        try:
            label = label[4:].encode().decode("punycode")
        except UnicodeError:
            return ""
    if label.startswith("0-") and label.endswith("-0"):
        label = label[2:-2]
    return "-".join(piece.replace("-", ".") for piece in label.split("--"))
