"""The key of a page on a site."""

import re
from urllib.parse import quote, unquote, unquote_plus

LONGEST_PAGE = 4096

_PLAIN_PATH = re.compile(r"(?:/[a-z0-9_.+-]+)+")
_ORIGIN = re.compile(r"(?:https?:)?//[^/?#]*|(?:[a-z0-9-]+\.)+[a-z]{2,}(?::\d+)?(?=/)")
_FIRST_TRACKING = (
    r"(?:utm_|mtm_|pk_|hsa_|_hs|__hs|mc_|gad_|vero_|oly_).*|.*clid|_ga|_gl|[gw]braid|srsltid|igshid|mkt_tok|li_fat_id"
    r"|ref|ref_src|_kx|epik|s_kwcid|sid|.*sessid|.*session_?id|token|e?mail"
)
_MORE_TRACKING = (
    r".*cl(?:ic)?k_?id|gclsrc|(?:_branch_|_bta_|fb_|matomo_|piwik_|trk_|_ga_|hs_|mkt_|sfmc_|elq|af_|adobe_mc).*"
    r"|igsh|mibextid|rdt_cid|sccid|sc_cid|s_cid|ef_id|cjevent|cjdata|irgwc|awc|sscid|ran(?:mid|eaid|siteid)|wickedid"
    r"|ck_subscriber_id|ml_subscriber(?:_hash)?|_ke|__s|_openstat|dicbo|tblci|guccounter|guce_referrer(?:_sig)?|_rsc"
)
# The parameters that each edition of the rules drops. A stored site keeps the edition that it was trained with.
_TRACKING = {1: re.compile(_FIRST_TRACKING), 2: re.compile(f"{_FIRST_TRACKING}|{_MORE_TRACKING}")}
KEY_RULES = max(_TRACKING)
_ESCAPES = re.compile(r"(?:%[0-9a-f]{2})+")
_KEEP_ESCAPED = re.compile(r"[%?#&=/;\x00-\x1f\x7f]")


def page_key(page: str, rules: int = KEY_RULES) -> str:
    """Lower case, without host, fragment, final slash or tracking parameters; other parameters stay, sorted."""
    if _PLAIN_PATH.fullmatch(page):
        return page
    page = page.strip().lower()
    if origin := _ORIGIN.match(page):
        page = "/" + page[origin.end() :].lstrip("/")
    page, _, fragment = page.partition("#")
    path, _, query = page.partition("?")
    if fragment.startswith(("/", "!/")):  # a single-page application keeps its route in the fragment
        path = path.rstrip("/") + "/#" + fragment.partition("?")[0]
    path = _decode(path.partition(";jsessionid=")[0]).rstrip("/ ") or "/"
    tracking = _TRACKING[rules]
    kept = sorted(pair for pair in _decode(query).split("&") if pair and not tracking.fullmatch(pair.split("=")[0]))
    return f"{path}?{'&'.join(kept)}" if kept else path


def url_parameter(page: str, name: str) -> str | None:
    """The value of a parameter in a page's URL. `name` is a plain word."""
    match = re.search(rf"[?&]{name}=([^&#]+)", page, re.IGNORECASE)
    return unquote_plus(match[1]) if match else None


def _decode(text: str) -> str:
    """Undo percent-encoding, except of characters that would change how the URL splits."""
    return _ESCAPES.sub(
        lambda run: _KEEP_ESCAPED.sub(lambda mark: quote(mark[0], safe=""), unquote(run[0])).lower(), text
    )
