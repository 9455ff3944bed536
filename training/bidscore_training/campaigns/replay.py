"""Replays a log of impressions with prices: what our bids would have won on a budget, beside one flat bid.

Both bidders win an impression when they bid more than was paid for it, and then pay that price. Ours bids in proportion
to the probability, as the rules do. Each is scaled until it just spends the budget, so neither is told the outcomes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bidscore.arrays import Floats
from bidscore.scoring.bids import BidModel
from bidscore.scoring.prices import IMPRESSIONS_PER_CPM
from bidscore_training.campaigns.counts import Counts, Goal, by_campaign, tally_columns_sql, to_tallies
from bidscore_training.campaigns.evaluate import score_tallies
from bidscore_training.campaigns.impressions import OUTCOME_COLUMNS, logged_fields
from bidscore_training.logs.workspace import Workspace

BUDGET_SHARES = (1 / 32, 1 / 8, 1 / 2)
_ROWS = f"""SELECT campaign, domain, {{columns}}, price, coalesce(weight, 1) * {{outcome}} AS outcomes,
        coalesce(weight, 1) * impressions * price / {IMPRESSIONS_PER_CPM} AS cost
    FROM impressions WHERE price IS NOT NULL AND {{outcome}} IS NOT NULL ORDER BY campaign"""


@dataclass(frozen=True)
class BudgetResult:
    """Each campaign spends `budget_share` of its own cost in the log. The figures are sums over the campaigns."""

    budget_share: float
    budget: float
    outcomes: float
    flat_outcomes: float


class PricedRows(NamedTuple):
    """One campaign's impressions. `price` is per thousand, and `cost` is what the row cost in all."""

    probability: Floats
    price: Floats
    cost: Floats
    outcomes: Floats


def replay(space: Workspace, model: BidModel, goal: Goal) -> list[BudgetResult]:
    """Replay the impressions that were read, for the campaigns that the model has."""
    totals = np.zeros((len(BUDGET_SHARES), 3))
    for rows in _priced_rows(space, model, goal):
        budgets = np.array(BUDGET_SHARES) * rows.cost.sum()
        ours = outcomes_won(rows, rows.probability, budgets)
        totals += np.column_stack([budgets, ours, outcomes_won(rows, np.ones(len(rows.price)), budgets)])
    return [BudgetResult(share, *each) for share, each in zip(BUDGET_SHARES, totals.round(3).tolist(), strict=True)]


def outcomes_won(rows: PricedRows, bids: Floats, budgets: Floats) -> Floats:
    """What each budget wins when `bids` are scaled up until it is spent. A tie at the margin counts in proportion."""
    _, turn = np.unique(rows.price / bids, return_inverse=True)
    spent = np.bincount(turn, rows.cost).cumsum()
    won = np.bincount(turn, rows.outcomes).cumsum()
    return np.interp(budgets, np.append(0, spent), np.append(0, won))


def _priced_rows(space: Workspace, model: BidModel, goal: Goal) -> Iterator[PricedRows]:
    columns = ", ".join(tally_columns_sql(logged_fields(space)))
    batches: Any = space.engine.batches(_ROWS.format(columns=columns, outcome=OUTCOME_COLUMNS[goal]))
    for campaign, table in by_campaign(batches):
        if campaign in model.columns:
            keys, tallies, values = to_tallies(table)
            probability = score_tallies(model, Counts(campaign, keys, tallies, np.zeros(0), values))
            yield PricedRows(probability, *(np.asarray(table[name]) for name in ("price", "cost", "outcomes")))
