"""Where a file keeps each column: in a plain table, or in a log of bid requests."""

from collections.abc import Set
from dataclasses import replace
from functools import lru_cache

from bidscore.features.inventory import request_inventory
from bidscore.features.request import parse_logged
from bidscore.inputs.options import Reading
from bidscore_training.logs.analytics import ANALYTICS_HEADINGS, site_layout
from bidscore_training.logs.headings import Cell, Headings, Layout, chosen_headings, either, in_turn, spellings, sql
from bidscore_training.logs.impressions import impression_layout, refuse_count_headings
from bidscore_training.logs.inventory import InventoryCells
from bidscore_training.logs.schema import (
    SIDES,
    TABLES,
    TIMESTAMP,
    V1_INVENTORY,
    V1_VISITOR_ID,
    VISITOR,
    Column,
    other_columns,
    plain,
)
from bidscore_training.logs.tracking import personal, untracked_rules

MAX_REMEMBERED_REQUESTS = 1 << 15  # about a block's worth: whole requests seldom repeat, and are long

_REQUEST_HEADINGS = ("request", "bid_request", "body", "payload")
_VISITOR_HEADINGS = ("visitor", "visitor_id", "user_id")
_NO_DEVICE_ID = "00000000-0000-0000-0000-000000000000"


def known_headings(kind: str, reading: Reading) -> Set[str]:
    columns = (*TABLES[kind], VISITOR, *other_columns(kind))
    usual = {name for column in columns for tier in spellings(column) for name in tier}
    return usual | {plain(name) for name in (*ANALYTICS_HEADINGS, *(each for _, each in chosen_headings(reading)))}


def find_layout(kind: str, headings: Headings) -> Layout:
    if kind == "events":
        layout = site_layout(headings, _timestamp(headings))
    elif kind == "visits" and (bids := _bid_log(headings)):
        layout = bids
    else:
        layout = _table(kind, headings)
    for column in TABLES[kind]:
        if column.required and not layout.cells.get(column.name):
            raise headings.missing(column.name)
    return layout


def _table(kind: str, headings: Headings) -> Layout:
    columns = {column.name: column for column in TABLES[kind]}
    cells = {name: _cell(headings, column) for name, column in columns.items()}
    aside = untracked_rules(headings) if kind in ("visits", "conversions") else {}
    if "domain" not in columns:
        return Layout("table", cells, aside)
    inventory = InventoryCells(headings, columns["domain"])
    cells["domain"] = inventory.texts() if kind == "inventory" else inventory.keys()
    extras: dict[str, Cell | None] = {}
    if kind == "impressions":
        return impression_layout(headings, cells, inventory)
    if kind == "examples":
        refuse_count_headings(headings, cells["converted"])
        extras["first_cell"] = headings.first_cell()
    if kind == "visits":
        extras["v1_visitor"] = cells["visitor"] and replace(cells["visitor"], type=V1_VISITOR_ID)
        v1_domain = inventory.first_filled()
        extras["v1_domain"] = replace(v1_domain or Cell(sql(None), ""), type=V1_INVENTORY)
    return Layout("table", cells, aside, extras=extras)


def _cell(headings: Headings, column: Column) -> Cell | None:
    if column.name == "timestamp":
        return _timestamp(headings)
    cell = headings.column(column)
    if column.name == "size":
        width, height = map(headings.column, SIDES)
        if width and height:
            return in_turn(cell, Cell(f"{width.sql} || 'x' || {height.sql}", f"{width.shown} and {height.shown}"))
    return cell


def _timestamp(headings: Headings) -> Cell | None:
    found = headings.column(TIMESTAMP)
    if found and plain(found.shown) == "time" and (date := headings.first("date", "event_date", "day")):
        clock_only = rf"regexp_matches({found.sql}, '^\d\d?:')"
        return Cell(
            f"if({clock_only}, {date.sql} || ' ' || {found.sql}, {found.sql})", f"{date.shown} and {found.shown}"
        )
    return found


def _bid_log(headings: Headings) -> Layout | None:
    """Each record is a request with a time beside its fields, or holds the request in one field."""
    wrapper = None
    if not headings.has("imp"):
        wrapper = next((headings.cell(name) for name in _REQUEST_HEADINGS if headings.holds_objects(name)), None)
        if not (wrapper or headings.holds_objects("site") or headings.holds_objects("app")):
            return None

    def field(path: str) -> Cell | None:
        return headings.inside(wrapper, path) if wrapper else headings.cell(path)

    def inventory(*names: str) -> str:
        parts = ", ".join(f"'{name}', try({sql(field(name))}::JSON)" for name in names)
        return f"json_object({parts})::VARCHAR"

    logged = replace(V1_INVENTORY, key=_logged_key, only_lowered=None)
    domain = Cell(inventory("site", "app", "dooh"), "app, site or dooh, as in serving", logged)
    site_beside_app = Cell(f"CASE WHEN {sql(field('app'))} IS NOT NULL THEN {inventory('site')} END", "", logged)
    chosen = headings.chosen("visitor")
    ids = [] if chosen else [*map(headings.cell, _VISITOR_HEADINGS), *map(field, ("user.id", "user.buyeruid"))]
    device = field("device.ifa")
    v1_visitor = chosen or either(*ids, device and Cell(f"nullif({device.sql}, '{_NO_DEVICE_ID}')", ""))
    cells = {
        "visitor": chosen or either(*map(personal, (*ids, device))),
        "timestamp": _timestamp(headings) or headings.cell("ext.timestamp"),
        "domain": domain,
        "country": headings.chosen("country") or field("device.geo.country"),
        "device_type": headings.chosen("device_type") or field("device.devicetype"),
        "utc_offset": headings.chosen("utc_offset") or field("device.geo.utcoffset"),
    }
    extras = {
        "v1_visitor": v1_visitor and replace(v1_visitor, type=V1_VISITOR_ID),
        "v1_domain": in_turn(site_beside_app, domain),
    }
    aside = untracked_rules(headings, field("device.lmt"), field("regs.coppa"))
    return Layout("OpenRTB bid log", cells, aside, lenient=("visitor", "domain"), extras=extras)


@lru_cache(maxsize=MAX_REMEMBERED_REQUESTS)
def _logged_key(text: str) -> str | None:
    return request_inventory(parse_logged(text))[0]
