"""Counts from examples that come labelled."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.features.fields import AUDIENCE_FIELDS
from bidscore_training.campaigns import groups
from bidscore_training.campaigns.counts import NO_DAY, Counts, by_campaign, ordinals, tally_columns_sql, to_tallies
from bidscore_training.logs.engines import Engine
from bidscore_training.logs.workspace import Workspace
from bidscore_training.spans import span_of
from bidscore_training.times import DAY, MINUTE, duration, iso

# Reports cut their times to the hour or the day, in zones that are whole quarters of an hour apart.
TIMES_SQL = f"max(timestamp) AS latest, max(timestamp % {15 * MINUTE}) AS past_the_quarter"
_COLUMNS = tally_columns_sql(AUDIENCE_FIELDS)
# Weights are added as decimals, so that the order of the rows does not show in the last bits.
_TALLIES = f"""SELECT campaign, domain, {", ".join(_COLUMNS)}, {{group}} AS "group", {TIMES_SQL},
        sum(converted::INT)::BIGINT AS positives, sum(1 - converted::INT)::BIGINT AS negatives,
        sum(if(converted, coalesce(weight, 1), 0)::DECIMAL(28, 12))::DOUBLE AS positive_weight,
        sum(if(converted, 0, coalesce(weight, 1))::DECIMAL(28, 12))::DOUBLE AS negative_weight
    FROM {{rows}} GROUP BY {ordinals(len(_COLUMNS) + 3)} ORDER BY {ordinals(len(_COLUMNS) + 3)}"""
# A row with no visitor is a person of its own.
_WITH_PEOPLE = "(SELECT *, coalesce(visitor, line) AS person FROM examples) AS known"
_CONVERTING = f"SELECT DISTINCT campaign, person AS visitor FROM {_WITH_PEOPLE} WHERE converted"
_GROUPED_ROWS = f"""{_WITH_PEOPLE} LEFT JOIN people USING (campaign)
    LEFT JOIN (SELECT campaign, visitor AS person, turn FROM turns) AS dealt USING (campaign, person)"""
_CONVERTERS = f"""SELECT campaign, domain, count(*) AS converters FROM (
    SELECT DISTINCT campaign, domain, person FROM {_WITH_PEOPLE} WHERE converted) AS once GROUP BY 1, 2 ORDER BY 1"""


def read_examples(
    space: Workspace, paths: Sequence[Path], negative_rate: float | None = None, window: str | None = None
) -> Iterator[Counts]:
    """Each campaign's counts, in name order. `window` is only recorded."""
    if window:
        duration(window, "--window")
    space.read(examples=paths)
    if space.has("examples", "weight") and negative_rate is not None:
        raise BidscoreError("--negative-rate and the weight column say the same thing: give one of them")
    if not space.has("examples", "weight") and negative_rate is None:
        note("With no --negative-rate or weight column, the file's conversion rate is taken as the true one.")
    read = _by_people if space.has("examples", "visitor") else _without_people
    for counts in read(space.engine):
        counts.tallies["negative_weight"] /= negative_rate or 1
        yield replace(counts, window=window)


def from_rows(campaign: str, table: Any, empty_fields: Sequence[str] = ()) -> Counts:
    """Counts from one campaign's tallies, which also have the columns of TIMES_SQL."""
    keys, tallies, values = to_tallies(table, empty_fields)
    counts = Counts(campaign, keys, tallies, np.bincount(tallies["key"], tallies["positives"]), values)
    dated = tallies["day"] != NO_DAY
    if dated.any():
        span = span_of(np.asarray(table["latest"].drop_null()), (tallies["positives"] + tallies["negatives"])[dated])
        tallies["day"][dated] = tallies["day"][dated].clip(span.first // DAY, span.last // DAY)
        counts = replace(counts, data_through=iso(span.last))
    if groups.weights_are_counts(tallies) and not np.asarray(table["past_the_quarter"].fill_null(0)).any():
        return groups.count_weights(counts)
    return counts


def _without_people(engine: Engine) -> Iterator[Counts]:
    for campaign, table in by_campaign(engine.batches(_TALLIES.format(group="0 * line", rows="examples"))):
        yield groups.group_without_people(from_rows(campaign, table))


def _by_people(engine: Engine) -> Iterator[Counts]:
    engine.keep("people", groups.PEOPLE_SQL.format(converting=_CONVERTING))
    engine.keep("turns", groups.TURNS_SQL.format(converting=_CONVERTING))
    people = dict(zip(*engine.fetch("SELECT campaign, people FROM people").to_pydict().values(), strict=True))
    converters = dict(by_campaign(engine.fetch(_CONVERTERS).to_batches()))
    tallies = _TALLIES.format(group=f"coalesce(turn, person) % {groups.GROUPS_SQL}", rows=_GROUPED_ROWS)
    for campaign, table in by_campaign(engine.batches(tallies)):
        counts = from_rows(campaign, table)
        own = converters[campaign].to_pydict() if campaign in converters else {"domain": [], "converters": []}
        of_key = dict(zip(own["domain"], own["converters"], strict=True))
        distinct = np.array([of_key.get(key, 0) for key in counts.keys], float)
        yield replace(counts, converters=distinct, grouping="people", people=people.get(campaign, 0))
