"""Where a table names its inventory. A row gets the key that its request gets in serving: an app wins over a site."""

import re
from dataclasses import replace

import pyarrow.compute as pc

from bidscore.features.inventory import HOST_ENDS, app_inventory, app_key, text_key
from bidscore.features.request import App
from bidscore_training.logs.block import Block
from bidscore_training.logs.headings import Cell, Headings, either, in_turn, sql
from bidscore_training.logs.schema import BUNDLE, LOOSE_APP, STORE_URL, TEXT, Column, Key, plain, remembering

_SEPARATOR = "\x1f"
# A column named app may name the browser in which a site was seen.
_BROWSER = re.compile(
    r"app:((google.?)?chrome|safari|firefox|edge|opera|browser|web|website|com\.android\.(chrome|browser)"
    r"|com\.google\.chrome(\.ios)?|com\.apple\.(mobile)?safari|org\.mozilla\.firefox|com\.microsoft\.emmx"
    r"|com\.opera\.browser|com\.brave\.browser|com\.sec\.android\.app\.sbrowser)"
)
# Other numbers in a column named app_id are a platform's own.
_UNLIKE_A_BUNDLE = re.compile(r"app:(\d{1,8}|\d{11,})")


class InventoryCells:
    """A file's columns of domains, URLs, bundles and store URLs. Any of them may be absent."""

    def __init__(self, headings: Headings, column: Column) -> None:
        self._type = column.type
        self.host = headings.column(column)
        self._bundle = headings.column(BUNDLE)
        self._loose_app = None if self._bundle else headings.column(LOOSE_APP)
        self._store_url = headings.column(STORE_URL)
        host_is_url = not self.host or plain(self.host.shown) in ("url", "pageurl")
        self._urls = [] if host_is_url else [headings.cell("url"), headings.cell("page_url")]

    def keys(self) -> Cell | None:
        """The first of the columns that gives a row a key."""
        return self._in_order(_app_key, self._type.key)

    def texts(self) -> Cell | None:
        """The text that gives a row its key, or any text if none does, so that the row is still answered."""
        as_written = self.first_filled()
        return in_turn(self._in_order(_app_text, _site_text), as_written and replace(as_written, type=TEXT))

    def first_filled(self) -> Cell | None:
        """The first column that is not empty, with sites before apps. The first release took its key from this."""
        app = self._bundle or self._loose_app
        prefixed = app and Cell(f"'app:' || regexp_replace({app.sql}, '^app:', '')", app.shown)
        return either(self.host, *self._urls, prefixed)

    def _in_order(self, app_rule: Key, site_rule: Key | None) -> Cell | None:
        sites = [self._read_by(cell, site_rule) for cell in (self.host, *self._urls)]
        if self._loose_app and self.host:
            sure = self._read_by(self._with_store_url(self._loose_app), _sure_app_key)
            return in_turn(sure, *sites, self._read_by(self._loose_app, _unless_browser))
        return in_turn(self._read_by(self._with_store_url(self._bundle or self._loose_app), app_rule), *sites)

    def _with_store_url(self, bundle: Cell | None) -> Cell | None:
        if not self._store_url:
            return bundle
        pair = f"nullif(concat({sql(bundle)}, '{_SEPARATOR}', {self._store_url.sql}), '{_SEPARATOR}')"
        return Cell(pair, " and ".join(cell.shown for cell in (bundle, self._store_url) if cell))

    def _read_by(self, cell: Cell | None, key: Key | None) -> Cell | None:
        kind = self._type if key is self._type.key else replace(self._type, key=key, only_lowered=None)
        return cell and replace(cell, type=kind)


def note_hosts_like_bundles(block: Block) -> None:
    """In a table of both sites and apps, a name such as de.acme.news could be either."""
    keys = block.values["domain"].entries
    if not block.account.host_like_a_bundle and pc.any(pc.starts_with(keys, "app:")).as_py():
        backwards = keys.filter(pc.match_substring_regex(keys, r"^[a-z]{2}\.[^.]+\.[a-z]{3,}$")).to_pylist()
        block.account.host_like_a_bundle = next((key for key in backwards if key.split(".")[-1] not in HOST_ENDS), None)


@remembering
def _app_key(text: str) -> str | None:
    """The key of a bundle, which a store URL may follow."""
    bundle, _, store_url = text.partition(_SEPARATOR)
    keyed = app_inventory(App(bundle=bundle.removeprefix("app:"), storeurl=store_url))
    return keyed[0] if keyed else None


def _unless_browser(text: str) -> str | None:
    key = _app_key(text)
    return None if key is None or _BROWSER.fullmatch(key) else key


def _sure_app_key(text: str) -> str | None:
    """Like `_app_key`, for a value that could be nothing but a bundle."""
    bundle, _, store_url = text.partition(_SEPARATOR)
    key = text_key(bundle) or ""
    sure = key.startswith("app:") and not _UNLIKE_A_BUNDLE.fullmatch(key)
    return _unless_browser(text if sure else _SEPARATOR + store_url)


def _app_text(text: str) -> str | None:
    """The bundle as it was written, unless the store URL gives another key."""
    bundle = text.partition(_SEPARATOR)[0].removeprefix("app:")
    key = _app_key(text)
    return f"app:{bundle}" if key and key == app_key(bundle) else key


def _site_text(text: str) -> str | None:
    return text if text_key(text) else None
