"""The list of vendors, and the choice of a file's layout."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import replace
from importlib import import_module

from bidscore.inputs.options import Reading
from bidscore_training.logs.expressions import Expression, first_understood, read_as
from bidscore_training.logs.headings import Headings, column_flags
from bidscore_training.logs.layouts.event_table import event_table_layout
from bidscore_training.logs.layouts.plain_table import plain_table_layout
from bidscore_training.logs.layouts.site_events import complete_events
from bidscore_training.logs.layouts.vendor import Layout, Vendor
from bidscore_training.logs.schema.columns import EXPLICIT_CONVERTED, VISITOR, normalise_heading
from bidscore_training.logs.schema.tables import TABLES, auxiliary_columns
from bidscore_training.logs.schema.types import INVENTORY, ColumnType, app_prefixing

# Modules of this package. A file gets the layout of the first that recognises it.
VENDOR_MODULES = (
    "ga4",
    "snowplow",
    "segment",
    "web_server",
    "amplitude",
    "mixpanel",
    "posthog",
    "openrtb",
    "dv360",
    "cm360",
    "google_ads",
)


def vendors() -> list[Vendor]:
    """Every vendor, in order."""
    return [import_module(f"{__package__}.{name}").VENDOR for name in VENDOR_MODULES]


def default_conversions() -> list[str]:
    """The events that count as conversions when --conversion is not given."""
    return [name for vendor in vendors() for name in vendor.conversion_events]


def vendor_aliases(kind: str) -> dict[str, list[str]]:
    """The vendors' normalised headings for each column of a table."""
    aliases: dict[str, list[str]] = defaultdict(list)
    for vendor in vendors():
        if vendor.kind == kind:
            for column_name, headings in vendor.aliases.items():
                aliases[column_name] += [normalise_heading(heading) for heading in headings]
    return aliases


def known_headings(kind: str, reading: Reading) -> Set[str]:
    """Every normalised heading that would be understood. A format finds the row of headings by these."""
    known = {normalise_heading(flag.heading) for flag in column_flags(reading)}
    for column in (*TABLES[kind], VISITOR, *auxiliary_columns(kind)):
        known |= column.all_headings()
    for vendor in vendors():
        known.update(map(normalise_heading, vendor.telltale_headings))
    return known.union(*vendor_aliases(kind).values())


def find_layout(kind: str, headings: Headings) -> Layout:
    """Choose a file's layout: a vendor's, or else a plain table's. Stop if it lacks a required column."""
    if kind == "events":
        # A file that says which views converted was prepared by hand, whatever else it kept of an export.
        layout = None if headings.column(EXPLICIT_CONVERTED) else _vendor_layout(kind, headings)
        view_events = [name for vendor in vendors() for name in vendor.view_events]
        layout = complete_events(layout or event_table_layout(headings), headings, view_events)
    else:
        layout = _vendor_layout(kind, headings) or plain_table_layout(kind, headings)
    for column in TABLES[kind]:
        expression = layout.columns.get(column.name)
        if column.required and not expression:
            raise headings.missing_column_error(column.name)
        if column.name == "domain" and expression:
            layout.columns["domain"] = _with_app_patterns(expression, column.type)
    return layout


def _vendor_layout(kind: str, headings: Headings) -> Layout | None:
    """The layout of the first vendor that recognises a file, with the columns that --column overrules."""
    for vendor in vendors():
        if vendor.kind != kind or not vendor.find_layout:
            continue
        if layout := vendor.find_layout(headings):
            columns = dict(layout.columns)
            for column in TABLES[kind]:
                if expression := headings.from_flag(column.name):
                    columns[column.name] = headings.timestamp() if column.name == "timestamp" else expression
            return replace(layout, columns=columns)
    return None


def _with_app_patterns(domain: Expression, default_type: ColumnType) -> Expression | None:
    """Make a column of domains understand every vendor's way of writing an app, since lists get copied from reports."""
    rewrite = app_prefixing(*(vendor.app_pattern for vendor in vendors() if vendor.app_pattern))
    alternatives = []
    for alternative in domain.alternatives():
        column_type = alternative.type or default_type
        if column_type.rewrite == INVENTORY.rewrite:
            column_type = replace(column_type, rewrite=rewrite)
        alternatives.append(read_as(column_type, replace(alternative, fallback=None)))
    return first_understood(*alternatives)
