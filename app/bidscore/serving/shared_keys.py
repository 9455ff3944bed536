"""Keys in memory that a supervisor writes and its workers read, so that all of them accept the same set."""

import ctypes
import logging
from multiprocessing.sharedctypes import RawArray, RawValue

from bidscore.serving.keys import Keys
from bidscore.serving.logs import event

_DIGEST_BYTES = 32
_MIN_CAPACITY = 16_384  # keys


class SharedKeys:
    """One set of keys in shared memory.

    There is no lock, because a worker that died while holding one would stop the others. A reader checks instead
    that the edition number did not change while it read.
    """

    def __init__(self, keys: Keys) -> None:
        self._capacity = max(2 * len(keys.digests), _MIN_CAPACITY)
        self._digests = RawArray(ctypes.c_char, self._capacity * _DIGEST_BYTES)
        self._count = RawValue(ctypes.c_int64)
        self._edition = RawValue(ctypes.c_int64)  # odd while the digests are being written
        # Each process has its own copy of these three. A new worker's are the supervisor's at that moment.
        self._keys = keys
        self._edition_read = 0
        self._last_offered = keys.digests

    def publish(self, keys: Keys) -> None:
        """Give the workers a set of keys. Only the supervisor calls this."""
        if keys.digests == self._last_offered:
            return
        self._last_offered = keys.digests
        if len(keys.digests) > self._capacity:
            event("keys refused", logging.ERROR, cause=f"more than {self._capacity:,} keys need a restart")
            return
        self._edition.value += 1
        self._count.value = len(keys.digests)
        ctypes.memmove(self._digests, b"".join(keys.digests), len(keys.digests) * _DIGEST_BYTES)
        self._edition.value += 1
        self._keys = keys
        self._edition_read = self._edition.value

    def latest(self) -> Keys:
        """Return the newest keys that have been written whole."""
        edition = self._edition.value
        if edition == self._edition_read or edition % 2:
            return self._keys
        content = ctypes.string_at(self._digests, self._count.value * _DIGEST_BYTES)
        if self._edition.value == edition:
            starts = range(0, len(content), _DIGEST_BYTES)
            self._keys = Keys(frozenset(content[start : start + _DIGEST_BYTES] for start in starts))
            self._edition_read = edition
        return self._keys
