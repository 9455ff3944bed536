"""Puts examples in groups that are independent of each other: whole people, else whole periods, else single rows.

Validation leaves out one fold of groups at a time, and the spread between groups gives its intervals.
"""

from dataclasses import replace

import numpy as np

from bidscore.arrays import Array, Floats, Ints
from bidscore.features.context import HOUR
from bidscore_training.campaigns.counts import NO_DAY, Counts

FOLDS = 5
MAX_GROUPS = 20

# Converters are dealt out in turn, so that every fold has its share. A group holds two of them or more, so that stored
# counts never set one person's visits apart. `converting` is a query for the distinct campaigns and visitors.
PEOPLE_SQL = "SELECT campaign, count(*) AS people FROM ({converting}) AS once GROUP BY 1"
TURNS_SQL = """SELECT campaign, visitor, row_number() OVER (PARTITION BY campaign ORDER BY visitor) AS turn
    FROM ({converting}) AS once"""
GROUPS_SQL = f"CASE WHEN people >= {2 * MAX_GROUPS} THEN {MAX_GROUPS} WHEN people >= 20 THEN 10 ELSE {FOLDS} END"


def folds(tallies: Array) -> Ints:
    return tallies["group"].astype(np.int64) % FOLDS


def group_without_people(counts: Counts) -> Counts:
    """Periods keep a session together, and most of a person's visits. With too few hours, rows are dealt out."""
    if (periods := _periods(counts)) is not None:
        tallies = counts.tallies.copy()
        tallies["group"] = periods
        return replace(counts, tallies=tallies, grouping="periods")
    dealt = np.repeat(counts.tallies[:, None], FOLDS, axis=1)
    dealt["group"] = np.arange(FOLDS)
    random = np.random.default_rng(0)
    for count, weight in (("positives", "positive_weight"), ("negatives", "negative_weight")):
        shares = deal(counts.tallies[count], FOLDS, random)
        dealt[count] *= shares
        dealt[weight] *= shares
    return replace(counts, tallies=dealt[dealt["positives"] + dealt["negatives"] > 0], grouping="rows")


def deal(examples: Floats, hands: int, random: np.random.Generator) -> Floats:
    """Deal each tally's examples out at random. Gives the share of each tally that each hand gets."""
    whole = np.ceil(examples).astype(np.int64)
    return random.multinomial(whole, [1 / hands] * hands) / np.maximum(whole, 1)[:, None]


def weights_are_counts(tallies: Array) -> bool:
    """Whether the rows were totals, one for each input and outcome, and not single examples with sampling weights."""
    positive = tallies["positives"] > 0
    one_row_each = tallies["positives"].max() <= 1 and tallies["negatives"].max() <= 1
    weighted = max(tallies["positive_weight"].max(), tallies["negative_weight"].max()) > 1
    return bool(one_row_each and weighted and positive.any() and tallies["negatives"][positive].mean() >= 0.5)


def count_weights(counts: Counts) -> Counts:
    """Let each row stand for as many examples as its weight says."""
    tallies = counts.tallies.copy()
    tallies["positives"] = np.ceil(tallies["positive_weight"])
    tallies["negatives"] = np.ceil(tallies["negative_weight"])
    return replace(
        counts, tallies=tallies, converters=np.bincount(tallies["key"], tallies["positives"], len(counts.keys))
    )


def _periods(counts: Counts) -> Ints | None:
    """Cut time into periods with equal positives, and number them so that each fold is one unbroken stretch."""
    tallies = counts.tallies
    if (tallies["day"] == NO_DAY).any():
        return None
    hour_of_day = (np.array([0, *map(int, counts.values[HOUR])])[tallies[HOUR]] - 1) % 24
    _, hour = np.unique(tallies["day"] * 24 + hour_of_day, return_inverse=True)
    positives = np.bincount(hour, tallies["positives"])
    if np.count_nonzero(positives) < 2 * FOLDS:
        return None
    share_before = (positives.cumsum() - positives) / positives.sum()
    period = np.minimum((share_before * MAX_GROUPS + 1e-9).astype(np.int64), MAX_GROUPS - 1)[hour]
    fold, place = np.divmod(period, MAX_GROUPS // FOLDS)
    if not all(np.bincount(fold, tallies[tally], FOLDS).all() for tally in ("positives", "negatives")):
        return None
    return place * FOLDS + fold
