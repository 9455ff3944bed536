"""Names for array types, and how arrays are opened and built."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Float32s: TypeAlias = NDArray[np.float32]
Float64s: TypeAlias = NDArray[np.float64]
Int32s: TypeAlias = NDArray[np.int32]
Int64s: TypeAlias = NDArray[np.int64]
UInt64s: TypeAlias = NDArray[np.uint64]
Flags: TypeAlias = NDArray[np.bool_]
Records: TypeAlias = NDArray[np.void]  # rows with named columns
# These are for code that really takes several widths.
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Array: TypeAlias = NDArray[Any]


def in_batches(compute: Callable[[Any], Array], items: Any) -> Array:
    """The rows that `compute` gives for one item or more, a thousand at a time to bound its memory."""
    return np.concatenate([compute(items[start : start + 1024]) for start in range(0, len(items), 1024)])


def unit(vectors: Floats) -> Floats:
    """Each row at unit length. A row of zeros stays as it is."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def map_array(path: Path) -> Array:
    """Map a .npy file read-only, so that processes share it. The plain view indexes faster than a memmap."""
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
