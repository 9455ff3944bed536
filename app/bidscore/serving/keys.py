"""Bearer keys, and the file that they are read from."""

import hashlib
import logging
from pathlib import Path
from typing import Protocol

from bidscore.errors import BidscoreError
from bidscore.serving.logs import event

_MAX_REMEMBERED = 4096


class Keys:
    """One set of keys. Only digests are compared, so the time that a comparison takes says nothing about a key."""

    def __init__(self, digests: frozenset[bytes]) -> None:
        self.digests = digests
        # Credentials that have passed, so that a bid costs no digest. Python salts the hashes of a set's members.
        self._remembered: set[bytes] = set()

    def allow(self, credentials: bytes) -> bool:
        """Whether the credentials are `Bearer` and one of the keys."""
        if credentials in self._remembered:
            return True
        scheme, _, key = credentials.partition(b" ")
        if scheme.lower() != b"bearer" or hashlib.sha256(key.strip()).digest() not in self.digests:
            return False
        if len(self._remembered) < _MAX_REMEMBERED:
            self._remembered.add(credentials)
        return True


class KeySource(Protocol):
    """Where a worker gets its keys: a file, or the memory that its supervisor writes."""

    def latest(self) -> Keys:
        """Return the last good set of keys. It is the same object for as long as the keys are the same."""


class KeyFile:
    """A file with one key on each line. It must be good at first; after that, a bad file changes nothing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._keys = Keys(self._read())
        self._logged_cause: str | None = None

    def latest(self) -> Keys:
        """Read the file again, and return its keys, or the last good set if it is bad."""
        try:
            digests = self._read()
        except BidscoreError as fault:
            if str(fault) != self._logged_cause:
                self._logged_cause = str(fault)
                event("keys refused", logging.ERROR, cause=str(fault))
            return self._keys
        self._logged_cause = None
        if digests != self._keys.digests:
            self._keys = Keys(digests)
            event("keys loaded", keys=len(digests))
        return self._keys

    def _read(self) -> frozenset[bytes]:
        try:
            content = self._path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        except OSError as fault:
            raise BidscoreError(f"--api-keys: {self._path} cannot be read: {fault.strerror}") from None
        lines = [line.strip() for line in content.splitlines()]
        digests = frozenset(hashlib.sha256(line).digest() for line in lines if line and not line.startswith(b"#"))
        if not digests:
            raise BidscoreError(f"--api-keys: {self._path} holds no key; put one on each line")
        return digests
