"""How many blocks of pairs a GPU may work on at once.

Blocks in flight read the same stale tables and then all add their steps. A row that n of their pairs touch thus takes
one step at n times the learning rate, and too large a step makes training diverge.
"""

import numpy as np

from bidscore.arrays import Ints
from bidscore_training.embeddings.kernel import BLOCK

# The most that the learning rates in flight on one row may add up to. In emulation, 1 is stable. Long runs and very
# skewed data diverge at 2, and short runs on the demo's data at 8.
MAX_RATE_IN_FLIGHT = 0.5
MAX_BLOCKS_IN_FLIGHT = 4096
_SAMPLED_PAIRS = 1 << 15


class ConcurrencyLimit:
    """The limit for one run.

    Args:
        slots: Each key's bucket, followed by its rows.
        noise: The table of buckets from which negatives are drawn.
        negatives: How many negatives each pair has.
    """

    def __init__(self, slots: Ints, noise: Ints, negatives: int) -> None:
        self._slots = slots
        self._negative_touches = negatives * _highest_count(noise) / len(noise)

    def blocks_in_flight(self, pairs: Ints, rate: float) -> int:
        """The most blocks of these shuffled (source, target) pairs that may run at once at this learning rate.

        Touches are counted per pair, by row and bucket, since keys that share one also share its steps.
        """
        sample = pairs[:_SAMPLED_PAIRS]
        if not len(sample):
            return 1
        source_touches = _highest_count(self._slots[sample[:, 0], 1:]) / len(sample)
        target_touches = _highest_count(self._slots[sample[:, 1], 0]) / len(sample)
        busiest_touches = max(source_touches, target_touches + self._negative_touches)
        return int(np.clip(MAX_RATE_IN_FLIGHT / (rate * BLOCK * busiest_touches), 1, MAX_BLOCKS_IN_FLIGHT))


def _highest_count(indexes: Ints) -> int:
    return int(np.unique(indexes, return_counts=True)[1].max())
