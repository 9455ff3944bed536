"""Numbers the distinct values of a large array, by hashing, which is several times faster than sorting it."""

import numpy as np
import pyarrow as pa

from bidscore.arrays import Ints


def number_distinct(values: Ints) -> tuple[Ints, Ints]:
    """The distinct values in order, and each value's position among them."""
    encoded = pa.array(values).dictionary_encode()
    distinct = np.asarray(encoded.dictionary)
    order = distinct.argsort()
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    return distinct[order], rank[np.asarray(encoded.indices)]
