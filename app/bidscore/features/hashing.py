"""From keys to table rows. Stored models depend on every constant here."""

from collections.abc import Sequence
from functools import cache

import mmh3
import numpy as np

from bidscore.arrays import Floats, Ints
from bidscore.store.manifest import Hashing

NAME_LENGTH = 30

MIXER = np.uint64(0x9E3779B97F4A7C15)
_GRAM_MASKS = np.array([(1 << 32) - 1, (1 << 40) - 1], np.uint64)  # four bytes and five
_SHORTEST_GRAMS = np.array([1 << 24, 1 << 32], np.uint64)
_HALF = np.uint64(32)


def fingerprints(keys: Sequence[str], seed: int = 0) -> Ints:
    """64 bits of MurmurHash3 for each key."""
    digest = mmh3.mmh3_x64_128_digest
    return np.frombuffer(b"".join([digest(key.encode(), seed) for key in keys]), "<u8")[::2]


def slots(prints: Ints, hashing: Hashing) -> Ints:
    """Each key's input bucket, then its k rows.

    The paper hashes the bucket to find the rows. Here they come from the key, so that two keys in one bucket differ.
    """
    multipliers, sizes = _slot_constants(hashing)
    return _reduce(prints[:, None] * multipliers, sizes)


def slot_multipliers(hashing: Hashing) -> Ints:
    """The odd number that gives the bucket, and one for each of the k rows."""
    return fingerprints([f"slot {number}" for number in range(hashing.hashes + 1)]) | np.uint64(1)


def name_grams(keys: Sequence[str], rows: int) -> tuple[Ints, Floats]:
    """The rows of each name's character 4- and 5-grams, padded with `rows`, and the factor that scales their sum."""
    hashes, scale = _gram_hashes(keys)
    return np.where(hashes, _reduce(hashes, np.uint64(rows)), rows), scale


def gram_features(keys: Sequence[str]) -> tuple[Ints, Floats]:
    """The same grams as features of the heads, padded with 0, and the same factor."""
    hashes, scale = _gram_hashes(keys)
    return (hashes >> np.uint64(1)).view(np.int64), scale


def _gram_hashes(keys: Sequence[str]) -> tuple[Ints, Floats]:
    marked = [f"<{key[:NAME_LENGTH]}>".encode() if key else b"" for key in keys]
    # Grams are summed four at a time, so whole fours keep a key's sum the same whatever keys share its batch.
    width = max(5, max(map(len, marked), default=0)) | 1
    letters = np.array(marked, f"S{width + 4}")
    # Eight bytes read at every offset of a name hold both of the grams that start there.
    windows = np.ndarray((len(keys), width - 3, 1), "<u8", letters, strides=(width + 4, 1, 0))
    grams = windows & _GRAM_MASKS
    hashes = grams * (grams >= _SHORTEST_GRAMS) * MIXER
    scale = np.array([max(2 * len(name) - 7, 1) ** -0.5 for name in marked], np.float32)
    return hashes.reshape(len(keys), 2 * (width - 3)), scale


def _reduce(mixed: Ints, sizes: Ints | np.uint64) -> Ints:
    """Map the well-mixed upper half of each word onto [0, size), with no division."""
    return ((mixed >> _HALF) * sizes >> _HALF).view(np.int64)


@cache
def _slot_constants(hashing: Hashing) -> tuple[Ints, Ints]:
    return slot_multipliers(hashing), np.array([hashing.buckets] + [hashing.rows] * hashing.hashes, np.uint64)
