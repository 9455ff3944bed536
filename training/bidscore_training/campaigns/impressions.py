"""Counts from a log of impressions, or from a platform's report of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.features.fields import FIELDS, Field
from bidscore_training.campaigns.counts import Counts, Goal, by_campaign, ordinals, tally_columns_sql
from bidscore_training.campaigns.examples import TIMES_SQL, from_rows
from bidscore_training.logs.engines import Engine
from bidscore_training.logs.workspace import Workspace

OUTCOME_COLUMNS: dict[Goal, str] = {"click": "clicks", "conversion": "conversions"}
MIN_IMPRESSIONS = 20  # for a field's value to be learnt
MIN_ROWS = 2  # the same, however much a sampled row weighs
MAX_ROWS = 1_000_000  # beyond which the rows with no outcome are sampled
_NEGATIVES_PER_POSITIVE = 8
_MIN_NEGATIVES = 500

_TOTALS = """SELECT campaign, file, count(*) AS n, sum(impressions) AS seen, sum({outcome}) AS positives,
        sum(coalesce(weight, 1) * impressions) AS traffic
    FROM impressions WHERE {outcome} IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2"""
_COMMON = 'SELECT "{0}" FROM impressions WHERE "{0}" IS NOT NULL GROUP BY 1 HAVING sum(impressions) >= {1}'
# Multiples of the golden ratio spread the lines evenly between 0 and 1, and alike on every engine.
_DRAW = "(line % 2147483648 * 2654435761 + file * 40503) % 4294967296 / 4294967296.0"
_ROWS = f"""SELECT *, {{outcome}} AS positive, greatest(impressions - {{outcome}}, 0) AS negative,
        if({{outcome}} > 0, 1, least(rate * impressions, 1)) AS chance, {_DRAW} AS draw
    FROM impressions JOIN sampling USING (campaign) WHERE {{outcome}} IS NOT NULL"""
_TALLIES = f"""SELECT campaign, domain, {{columns}}, {TIMES_SQL},
        sum(positive) AS positives, sum(negative) AS negatives, sum(coalesce(weight, 1) * positive) AS positive_weight,
        sum(coalesce(weight, 1) * negative / chance) AS negative_weight
    FROM ({_ROWS}) AS weighed WHERE draw < chance GROUP BY {{inputs}} ORDER BY campaign, min(file), min(line)"""


@dataclass
class _Totals:
    """One campaign's rows. `seen` counts their impressions, and `traffic` what those stand for."""

    files: list[int]
    rows: int = 0
    seen: float = 0.0
    positives: float = 0.0
    traffic: float = 0.0


def choose_goal(space: Workspace, goal: Goal | None) -> Goal:
    """The goal that was asked for; or conversions if the impressions that were read have them, and else clicks."""
    if goal is None:
        goal = "conversion" if space.has("impressions", "conversions") else "click"
        if goal == "conversion" and space.has("impressions", "clicks"):
            note("The goal is conversions, since the files have them. --goal click learns from the clicks.")
    if not space.has("impressions", OUTCOME_COLUMNS[goal]):
        raise BidscoreError(f"the goal is {goal}, and the impressions have no column of {OUTCOME_COLUMNS[goal]}")
    return goal


def read_impressions(space: Workspace, paths: Sequence[Path], goal: Goal | None = None) -> Iterator[Counts]:
    """Each campaign's counts to train on, in name order."""
    space.read(impressions=paths)
    yield from count_impressions(space, choose_goal(space, goal), training=True)


def count_impressions(space: Workspace, goal: Goal, *, training: bool) -> Iterator[Counts]:
    """Count the impressions that were read. For `training`, rare values are dropped and a large log is sampled."""
    engine, accounts, outcome = space.engine, space.accounts["impressions"], OUTCOME_COLUMNS[goal]
    for account in accounts:
        if outcome not in account.columns:
            note(f"Warning: {account.file} has no column of {outcome}, so its rows are left out.")
    totals = _totals(engine, outcome)
    if not totals:
        raise BidscoreError(f"no row of the impressions has {outcome}")
    fields = logged_fields(space)
    common = _common_values(engine, fields, totals) if training else {}
    engine.put("sampling", _sampling_rates(totals, sampled=training))
    columns = tally_columns_sql(fields)
    sql = _TALLIES.format(outcome=outcome, columns=", ".join(columns), inputs=ordinals(len(columns) + 2))
    for campaign, table in by_campaign(_without_rare(batch, common) for batch in engine.batches(sql)):
        own = totals[campaign]
        logged = [field.name for field in fields if any(field.name in accounts[file].columns for file in own.files)]
        counts = from_rows(campaign, table, logged)
        # Neither sampling nor a row with more outcomes than impressions may move the base rate.
        negative_weight = counts.tallies["negative_weight"]
        if negative_weight.any():
            negative_weight *= max(own.traffic - counts.tallies["positive_weight"].sum(), 0) / negative_weight.sum()
        yield replace(counts, goal=goal)


def logged_fields(space: Workspace) -> list[Field]:
    """The fields that the impressions that were read have a column for, or that the reader filled from another."""
    counts = ", ".join(f'count("{field.name}") AS "{field.name}"' for field in FIELDS)
    (filled,) = space.engine.fetch(f"SELECT {counts} FROM impressions").to_pylist()
    return [field for field in FIELDS if filled[field.name] or space.has("impressions", field.name)]


def _totals(engine: Engine, outcome: str) -> dict[str, _Totals]:
    totals: dict[str, _Totals] = {}
    for row in engine.fetch(_TOTALS.format(outcome=outcome)).to_pylist():
        own = totals.setdefault(row["campaign"], _Totals([]))
        own.files.append(row["file"])
        own.rows += row["n"]
        own.seen += row["seen"]
        own.positives += row["positives"]
        own.traffic += row["traffic"]
    return totals


def _sampling_rates(totals: dict[str, _Totals], *, sampled: bool) -> Any:
    """The chance, for each of its impressions, that a row with no outcome is kept."""
    rates = [1e9] * len(totals)
    if sampled and sum(each.rows for each in totals.values()) > MAX_ROWS:
        positives = max(sum(each.positives for each in totals.values()), 1)
        ratio = max(MAX_ROWS / positives - 1, _NEGATIVES_PER_POSITIVE)
        rates = [max(ratio * each.positives, _MIN_NEGATIVES) / max(each.seen, 1) for each in totals.values()]
    return pa.table({"campaign": list(totals), "rate": rates})


def _common_values(engine: Engine, fields: Sequence[Field], totals: dict[str, _Totals]) -> dict[str, Any]:
    """Each field's values that are common enough to learn from, and not to point at one person."""
    mean_weight = sum(each.traffic for each in totals.values()) / max(sum(each.seen for each in totals.values()), 1)
    least = max(MIN_IMPRESSIONS / max(mean_weight, 1), MIN_ROWS)
    # A banded value is learnt together with its neighbours.
    return {
        field.name: engine.fetch(_COMMON.format(field.name, least))[0].combine_chunks()
        for field in fields
        if not field.banded
    }


def _without_rare(batch: Any, common: dict[str, Any]) -> Any:
    columns = {name: batch[name] for name in batch.column_names}
    for name, values in common.items():
        columns[name] = pc.if_else(pc.is_in(columns[name], values), columns[name], None)
    return pa.record_batch(columns)
