"""Tracks what decides whether work has waited too long: the event loop's turns, and pauses for model swaps."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic

MAX_SWAP_PAUSE_SECONDS = 0.25
_CATCH_UP_SECONDS = 0.05  # after a pause, new work still waits behind what piled up


class LoopTurns:
    """Notes when the event loop last looked at its sockets, which bounds how long a request can have sat unread.

    A transport calls `begin` when it reads something and `reading` is false.
    """

    def __init__(self) -> None:
        self.reading = False  # whether something has been read in this turn
        self.previous_at = -inf  # whatever is read in this turn reached the machine later than this
        self._current_at = -inf

    def begin(self, now: float) -> None:
        """Note the first read of this turn of the loop."""
        self.reading = True
        self.previous_at = self._current_at
        self._current_at = now
        asyncio.get_running_loop().call_soon(self._end)

    def _end(self) -> None:
        self.reading = False


class SwapPauses:
    """Excuses waits during a model swap. Loading or freeing a version can pause a worker, and that is no overload."""

    def __init__(self) -> None:
        self._excused_until = -inf

    @contextmanager
    def swapping(self) -> Iterator[None]:
        """Excuse the work that arrives while the block runs, and shortly after it."""
        self._excused_until = inf
        try:
            yield
        finally:
            self._excused_until = monotonic() + _CATCH_UP_SECONDS

    def allowance(self, arrived: float) -> float:
        """Return the seconds to add to the budget of work that has been waiting since `arrived`."""
        return MAX_SWAP_PAUSE_SECONDS if arrived < self._excused_until else 0.0
