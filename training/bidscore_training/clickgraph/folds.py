"""Counts that leave a session out. A rate that held a session's own outcome would give the label away in training.

Sessions are dealt into folds. A table of such counts has a row for each fold, from the other folds alone, and a last
row from all the sessions, which is the one that is served.
"""

from typing import NamedTuple

import numpy as np

from bidscore.arrays import Floats, Ints
from bidscore_training.clickgraph.views import Views

FOLDS = 10
# One session barely moves the rates of a node with this many, but their small differences would give the fold away.
BUSY_SESSIONS = 1000
NEW_SESSION = FOLDS  # the fold of a session that was not counted


class Folds(NamedTuple):
    """Each session's two folds.

    Rates use folds of neighbours in time, so that the network trusts a rate no more than a later period will bear out.
    Links use a mixed deal: a link that was used for one week only would otherwise never be seen to be taken.
    """

    for_rates: Ints
    for_links: Ints

    @classmethod
    def deal(cls, views: Views) -> "Folds":
        """Sessions with no times are taken in the order that they have."""
        count = views.session_count
        ranks = np.arange(count) if views.starts is None else views.starts.argsort(kind="stable").argsort()
        return cls(ranks * FOLDS // count, ranks % FOLDS)

    @classmethod
    def of_new_sessions(cls, views: Views) -> "Folds":
        return cls(*np.full((2, views.session_count), NEW_SESSION))


def sums_without_each_fold(folds: Ints, items: Ints, item_count: int, weights: Floats | None = None) -> Floats:
    """[FOLDS + 1, item]: the sum of each item's weights."""
    by_fold = np.bincount(folds * item_count + items, weights, (FOLDS + 1) * item_count).reshape(FOLDS + 1, item_count)
    return (by_fold.sum(axis=0) - by_fold).astype(np.float32)
