"""How much of a campaign's training traffic a tier takes, and at what lift, from the campaign's percentile table."""

from typing import NamedTuple

import numpy as np

from bidscore.arrays import Floats, map_array
from bidscore.store.manifest import Bids
from bidscore.store.versions import Store


class Reach(NamedTuple):
    """`expected_lift` is the mean of the lifts that are served, and None for a tier that no traffic reaches."""

    share: float
    expected_lift: float | None


class TrafficByScore:
    """One campaign's training traffic in bins of lift. Scores with context are used where the model has them."""

    def __init__(self, store: Store, bids: Bids, column: int) -> None:
        folder = store.folder(bids.heads)
        last_table = column - len(bids.campaigns)
        self._percentiles = map_array(folder / "percentiles.npy")[last_table] / 100
        lowest, bins_per_unit = map_array(folder / "percentile_grid.npy")[:, last_table]
        self._lifts = np.exp(lowest + (np.arange(len(self._percentiles)) + 0.5) / bins_per_unit)
        self._shares = _shares(self._percentiles / 100)

    def reach(self, min_percentile: float) -> Reach:
        reached = self._percentiles >= min_percentile
        share = float(self._shares[reached].sum())
        if share < 5e-5:  # percentiles are stored to a hundredth
            return Reach(0.0, None)
        return Reach(round(share, 4), round(float(self._shares[reached] @ self._lifts[reached]) / share, 2))


def _shares(mid_ranks: Floats) -> Floats:
    """A bin's mid-rank is half way between the traffic below it and the traffic up to its end."""
    ends = [0.0]
    for rank, next_rank in zip(mid_ranks.tolist(), [*mid_ranks[1:].tolist(), 1.0], strict=True):
        # The limits keep the ranks' rounding from adding up.
        ends.append(min(max(2 * rank - ends[-1], rank), next_rank))
    return np.diff(ends)
