"""Logs of a web server's requests, in any format. Only people's requests for pages, and their POSTs, are kept."""

from crawlerdetect import CrawlerDetect

from bidscore_training.logs.headings import Cell, Headings, Layout, sql
from bidscore_training.logs.schema import FLAG, SESSION, ColumnType, remembering
from bidscore_training.logs.site_cells import NOT_CONVERTED, identity, whole_page

POST = "http_post"
BACKGROUND_POST = "background_post"

_METHOD = ("request_method", "cs-method", "http_method", "method", "ClientRequestMethod", "request.method")
_STATUS = ("status", "sc-status", "status_code", "response_code", "http_status", "EdgeResponseStatus")
_TARGET = ("request_uri", "ClientRequestURI", "request.uri", "request_url", "url")
_PATH = ("cs-uri-stem", "uri", "request_path", "path", "page")
_QUERY = ("cs-uri-query", "query_string", "args")
_REQUEST_LINE = ("request", "request_line")
_ADDRESS = ("remote_addr", "c-ip", "client_ip", "remote_ip", "ip", "request.client_ip", "request.remote_ip")
_FORWARDED = ("http_x_forwarded_for", "x-forwarded-for", "cs(X-Forwarded-For)", "forwarded_for")
_AGENT = ("http_user_agent", "cs(User-Agent)", "user_agent", "agent", "ClientRequestUserAgent")
_TIME = ("time_iso8601", "time_local", "msec", "EdgeStartTimestamp", "StartUTC")
_ASSETS = (
    r"(?i)^[^?#]*\.(css|m?js|map|json|xml|txt|rss|atom|png|jpe?g|gif|svgz?|ico|webp|avif|bmp|woff2?|ttf|otf|eot|swf"
    r"|mp[34]|m4[av]|webm|og[gv]|wav|mov|pdf|zip|gz|tgz|bz2|xz|tar|jar|deb|rpm|gem|exe|dmg|wasm|webmanifest)([?#]|$)"
)
_FETCHED_BY_SCRIPT = r"[?&](_rsc|_data|wc-ajax)=|/(_next|_nuxt|wp-json|cdn-cgi)/|/admin-ajax\.php"
_BACKGROUND = (
    r"(?i)[?&]wc-ajax=(get|update)_|/(admin-ajax|wp-cron|xmlrpc)\.php|/(cdn-cgi|_vercel|socket\.io)/"
    r"|/(collect|beacon|track|events?|analytics|telemetry|metrics|rum|heartbeat|ping|csp-report|graphql)/?(\?|$)"
)
_CRAWLERS = CrawlerDetect()


@remembering
def _is_bot(agent: str) -> bool:
    """No browser gives an address at which to read about itself."""
    return "://" in agent or bool(_CRAWLERS.isCrawler(agent[:512]))


def request_log(headings: Headings, timestamp: Cell | None) -> Layout | None:
    if not (headings.has(*_STATUS) and headings.has(*_METHOD, *_REQUEST_LINE)):
        return None

    def first(names: tuple[str, ...]) -> Cell | None:
        cell = headings.first(*names)
        return cell and Cell(f"nullif({cell.sql}, '-')", cell.shown)

    def of_request_line(word: int) -> Cell | None:
        line = first(_REQUEST_LINE)
        return line and Cell(f"split_part({line.sql}, ' ', {word})", line.shown)

    page = headings.chosen("page") or first(_TARGET) or whole_page(first(_PATH), None, first(_QUERY))
    page = page or of_request_line(2)
    if not page:
        return None
    target = page.sql
    method = f"upper({sql(first(_METHOD) or of_request_line(1))})"
    status = sql(first(_STATUS))
    agent = rf"regexp_replace({sql(first(_AGENT))}, '%20|([^ (;])\+', '\1 ', 'g')"  # W3C logs escape spaces
    address = first(_ADDRESS)
    visitor = headings.chosen("visitor")
    if address and not visitor:
        forwarded = rf"nullif(regexp_extract({sql(first(_FORWARDED))}, '^[\da-fA-F]*[.:][\da-fA-F.:]+'), '')"
        without_port = rf"regexp_replace(coalesce({forwarded}, {address.sql}), '(\.\d+):\d+$', '\1')"
        visitor = Cell(f"concat_ws(' ', {without_port}, {agent})", "address and agent")
    post = f"if(regexp_matches({target}, '{_BACKGROUND}'), '{BACKGROUND_POST}', '{POST}')"
    cells = identity(headings.column(SESSION), visitor) | {
        "page": Cell(f"CASE WHEN {method} = 'GET' THEN {target} END", "a GET's target"),
        "timestamp": timestamp or first(_TIME),
        "event": Cell(f"CASE WHEN {method} = 'POST' THEN {post} END", ""),
        "form": Cell(f"CASE WHEN {method} = 'POST' THEN {target} END", "a POST's target"),
        "converted": NOT_CONVERTED,
    }
    aside = {
        "an asset": f"{method} <> 'POST' AND regexp_matches({target}, '{_ASSETS}')",
        "a script fetched it": f"{method} <> 'POST' AND regexp_matches({target}, '{_FETCHED_BY_SCRIPT}')",
        "neither GET nor POST": f"coalesce({method}, '') NOT IN ('GET', 'POST')",
        "an error or a redirect": f"{status} NOT SIMILAR TO if({method} = 'GET', '200|304', '[23]..')",
    }
    return Layout(
        "page requests",
        cells,
        aside,
        extras={"is_bot": Cell(agent, "", ColumnType(FLAG.arrow, "an agent", key=_is_bot))},
    )
