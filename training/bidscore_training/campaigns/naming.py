"""Which of a campaign's inventory keys a list or a report may name. One that few went to could point at a person."""

import numpy as np

from bidscore.arrays import Flags
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.groups import MAX_GROUPS
from bidscore_training.embeddings.state import LEAST_VISITORS

# Where visitors are not known.
MIN_EXAMPLES = 10
MIN_IMPRESSIONS = 20


def nameable(counts: Counts) -> Flags:
    """For each key, whether several people stand behind it. Blank inventory has no name."""
    if counts.is_traffic:
        is_common = counts.negative_weight > 0  # such a table is made of keys that may be named
    elif counts.goal:
        is_common = counts.positive_weight + counts.negative_weight >= MIN_IMPRESSIONS
    elif counts.grouping == "people":
        # No person is in two groups, so a key has at least as many visitors as groups.
        tallies = counts.tallies[counts.tallies["positives"] + counts.tallies["negatives"] > 0]
        pairs = np.unique(tallies["key"].astype(np.int64) * MAX_GROUPS + tallies["group"])
        is_common = np.bincount(pairs // MAX_GROUPS, minlength=len(counts.keys)) >= LEAST_VISITORS
    else:
        is_common = counts.positives + counts.negatives >= MIN_EXAMPLES
    return (is_common | (counts.converters >= LEAST_VISITORS)) & np.array([bool(key) for key in counts.keys])
