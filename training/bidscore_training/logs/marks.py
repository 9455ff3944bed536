"""A visit's mark: 31 bits of its hash, by which a ledger knows a log again and campaigns sample visits.

The first release kept rows that are now set aside, and gave some rows another visitor or inventory key. Its ledgers
are still in use, so each row also has a `v1_mark`, which is its mark as that release read it.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from bidscore.arrays import Ints
from bidscore.features.hashing import fingerprints
from bidscore_training.logs.block import Block
from bidscore_training.logs.coded import Coded

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def visit_marks(block: Block) -> dict[str, Any]:
    """Both marks of every row. Each is null where that way of reading leaves the row out."""
    values = block.values
    visitor = values["v1_visitor"]
    domain = values.get("v1_domain", values["domain"])
    usable = visitor.present & domain.present & values["timestamp"].present & ~block.faults.present
    hashes = _hashes(values["domain"], values["visitor"], values["timestamp"])
    is_same = domain is values["domain"] and visitor is values["visitor"]
    v1_hashes = hashes if is_same else _hashes(domain, visitor, values["timestamp"])
    return {"mark": pa.array(hashes, mask=~block.kept), "v1_mark": pa.array(v1_hashes, mask=~usable)}


def _hashes(domain: Coded, visitor: Coded, timestamp: Coded) -> Ints:
    """Ledgers of visits depend on this hash."""
    mixed = fingerprints(domain.entries.fill_null("").to_numpy(zero_copy_only=False).tolist())[domain.codes]
    for column in (visitor, timestamp):
        numbers = np.asarray(column.entries.fill_null(0)).view(np.uint64)[column.codes]
        mixed = (mixed ^ mixed >> np.uint64(32) ^ numbers) * _MIXER
    return ((mixed ^ mixed >> np.uint64(32)) * _MIXER >> np.uint64(33)).view(np.int64)
