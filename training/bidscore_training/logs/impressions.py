"""Impression logs and site reports, which become one table of counts. A log's row counts one impression."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from bidscore.errors import BidscoreError
from bidscore_training.logs.block import Block
from bidscore_training.logs.coded import Coded
from bidscore_training.logs.headings import Cell, Headings, Layout, spellings
from bidscore_training.logs.inventory import InventoryCells
from bidscore_training.logs.schema import (
    CLICKS,
    CONVERSIONS,
    FLAG_AS_COUNT,
    IMPRESSIONS,
    OUTCOME_FLAGS,
    REPORTED_DOMAIN,
    SITE_NAME,
    plain,
)

_USE_IMPRESSIONS = "it is a report of counts, not examples: train with --impressions, or inspect --kind impressions"


def impression_layout(headings: Headings, cells: dict[str, Cell | None], inventory: InventoryCells) -> Layout:
    """`cells` are the columns as their own headings give them. Outcomes may also come from flags."""
    for name, flag_column in OUTCOME_FLAGS.items():
        flag = headings.chosen(flag_column.name) or (None if cells[name] else headings.column(flag_column))
        if flag:
            cells[name] = flag if cells["impressions"] else replace(flag, type=FLAG_AS_COUNT)
    if not (cells["domain"] or cells["site_id"]):
        raise headings.missing(REPORTED_DOMAIN.name)
    if not (cells["clicks"] or cells["conversions"]):
        raise BidscoreError(
            f"{headings.name} has no clicks and no conversions: pass --column clicks=HEADING or "
            f"--column conversions=HEADING. It has: {headings.listed()}"
        )
    extras = {
        "first_cell": headings.first_cell(),
        "site_name": inventory.host and replace(inventory.host, type=SITE_NAME),
    }
    return Layout("report of counts" if cells["impressions"] else "impression log", cells, extras=extras)


def read_site_names(block: Block) -> None:
    """Where a row names its site by an opaque id or a display name, make that its `site_id`, unless it has one."""
    if "site_name" not in block.texts:
        return
    values = block.values
    moved = values["site_name"].present & ~values["domain"].present & ~values["site_id"].present
    if moved.any():
        values["site_id"] = values["site_id"].replaced(moved, values["site_name"])
        block.texts["domain"] = block.texts["domain"].replaced(moved, Coded.constant(None, pa.string(), len(block)))
        block.account.site_names += block.count(moved)


def complete_counts(block: Block) -> None:
    """Count an empty cell as 0, and a log's row as one impression."""
    values = block.values
    given = [column.name for column in (IMPRESSIONS, CLICKS, CONVERSIONS) if column.name in block.account.columns]
    for name in given:
        values[name] = values[name].with_entries(values[name].entries.fill_null(0))
    if "impressions" in given:
        return
    values["impressions"] = Coded.constant(1, pa.float64(), len(block))
    for name in given:
        several = ~values[name].where(pc.is_in(values[name].entries, pa.array([0.0, 1.0])))
        if block.count(several):
            raise BidscoreError(
                f"{block.first(several, name)}, so a row is not one impression, and no column counts them: "
                "pass --column impressions=HEADING"
            )


def refuse_count_headings(headings: Headings, converted: Cell | None) -> None:
    """Stop when a file of examples is headed like a report. Its rows are sites, whose rate is not an impression's."""
    counts = {name for column in (CLICKS, CONVERSIONS) for tier in spellings(column) for name in tier}
    if counts_impressions(headings) and (not converted or plain(converted.shown) in counts):
        raise BidscoreError(f"{headings.name} counts impressions, so {_USE_IMPRESSIONS}")


def refuse_counted_outcomes(block: Block) -> None:
    """Stop when examples that come with a count of impressions have more than one conversion in a row."""
    several = block.texts["converted"].matching(r"^\d[\d.,]*$") & ~block.values["converted"].present
    if block.count(several):
        raise BidscoreError(f"{block.first(several, 'converted')}, so {_USE_IMPRESSIONS}")


def counts_impressions(headings: Headings) -> bool:
    return headings.has(*(name for tier in spellings(IMPRESSIONS) for name in tier))
