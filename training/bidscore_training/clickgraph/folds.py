"""Counts that leave a session out. A rate that held a session's own outcome would give the label away in training.

Sessions are cut into folds by the time at which they began. A table of such counts has a row for each fold, from the
other folds alone, and a last row from all the sessions, which is the one that is served. Folds of neighbours in time
keep the network from trusting a rate more than a later period will bear out.
"""

import numpy as np

from bidscore.arrays import Floats, Ints
from bidscore_training.clickgraph.views import Views

FOLDS = 10
# One session barely moves the rates of a node with this many, but their small differences would give the fold away.
BUSY_SESSIONS = 1000
NEW_SESSION = FOLDS  # the fold of a session that was not counted


def session_folds(views: Views) -> Ints:
    """Each session's fold. Sessions with no times are taken in the order that they have."""
    count = views.session_count
    ranks = np.arange(count) if views.starts is None else views.starts.argsort(kind="stable").argsort()
    return ranks * FOLDS // count


def sums_without_each_fold(folds: Ints, items: Ints, item_count: int, weights: Floats | None = None) -> Floats:
    """[FOLDS + 1, item]: the sum of each item's weights."""
    by_fold = np.bincount(folds * item_count + items, weights, (FOLDS + 1) * item_count).reshape(FOLDS + 1, item_count)
    return (by_fold.sum(axis=0) - by_fold).astype(np.float32)
