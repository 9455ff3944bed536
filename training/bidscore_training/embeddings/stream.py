"""Pairs visits as they arrive from a stream.

A visitor's last visits are kept only in memory, and for eight hours at most, as in White et al., section III.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from random import Random
from time import monotonic

import numpy as np
from msgspec import Struct

from bidscore_training.embeddings.fading import is_in_the_future
from bidscore_training.embeddings.trails import Trails
from bidscore_training.times import HOUR, MICROSECONDS

MAX_VISIT_AGE = 8 * HOUR
# These two bound the memory that a stream takes.
MAX_VISITORS = 2_000_000
_MAX_COUNTED_DOMAINS = 1_000_000
_VISITOR_BITS = 32


class Visit(Struct, gc=False):
    """A remembered visit. `time` is the log's, in microseconds, and `arrival` is this machine's clock, in seconds."""

    time: int
    domain: str
    arrival: float


class Pairing:
    """Pairs each visit that is added with one of its visitor's last `window` visits, until the pairs are taken.

    Args:
        window: How many visits are remembered for each visitor.
        max_gap: The longest pause within a trail, in microseconds. It is never more than MAX_VISIT_AGE.
        seed: Seeds the choice of partners.
        clock: Gives this machine's time in seconds.

    Attributes:
        recent: Each visitor's remembered visits, oldest first. The visitor who was last seen longest ago comes first.
    """

    def __init__(self, window: int, max_gap: int | None, seed: int, clock: Callable[[], float] = monotonic) -> None:
        self._window = window
        self._max_gap = min(max_gap or MAX_VISIT_AGE, MAX_VISIT_AGE)
        self._clock = clock
        self._random_share = Random(seed).random
        self.recent: OrderedDict[int, tuple[Visit, ...]] = OrderedDict()
        # Each visitor sets one of a domain's 32 bits. The domain has had at least as many visitors as it has bits set,
        # and the bits cannot tell who they were.
        self._visitor_bits: dict[str, int] = {}
        self._log_time = 0  # the median time of the last batch that had believable dates
        self._start_collecting()

    def _start_collecting(self) -> None:
        self._key_numbers: dict[str, int] = {}
        self._visited_keys: list[int] = []
        self._visit_times: list[int] = []
        self._sequence: list[int] = []  # as in Trails

    @property
    def waiting(self) -> int:
        """The number of visits that have been added since the last `take`."""
        return len(self._visited_keys)

    def add(self, visitors: Iterable[int], times: list[int], domains: Iterable[str]) -> None:
        """Pair a batch of visits, and then forget those that are too old. An empty batch only does the forgetting."""
        now = self._clock()
        min_arrival = now - MAX_VISIT_AGE / MICROSECONDS
        # The loop runs for every visit, and local names are quicker than attributes.
        recent = self.recent
        key_numbers = self._key_numbers
        visitor_bits = self._visitor_bits
        for visitor, time, domain in zip(visitors, times, domains, strict=True):
            key_number = key_numbers.setdefault(domain, len(key_numbers))
            self._visited_keys.append(key_number)
            visitor_bits[domain] = visitor_bits.get(domain, 0) | (1 << (visitor % _VISITOR_BITS))

            trail = recent.pop(visitor, ())
            if trail and abs(time - trail[-1].time) > self._max_gap:
                trail = ()
            while trail and (time - trail[0].time > MAX_VISIT_AGE or trail[0].arrival < min_arrival):
                trail = trail[1:]
            if trail:
                partner = trail[int(self._random_share() * len(trail))].domain
                if partner != domain:
                    partner_number = key_numbers.setdefault(partner, len(key_numbers))
                    self._sequence += (~partner_number, key_number)
            recent[visitor] = (*trail, Visit(time, domain, now))[-self._window :]

        self._visit_times += times
        if times:
            median_time = int(np.median(times))
            if not is_in_the_future(median_time):
                self._log_time = median_time
        self._forget_visitors(min_arrival)

    def _forget_visitors(self, min_arrival: float) -> None:
        """Forget visitors, the longest unseen first, while there are too many or they are too old by either clock."""
        recent = self.recent
        while recent:
            oldest_visit = next(iter(recent.values()))[0]
            is_too_old = self._log_time - oldest_visit.time > MAX_VISIT_AGE or oldest_visit.arrival < min_arrival
            if not is_too_old and len(recent) <= MAX_VISITORS:
                break
            recent.popitem(last=False)

    def take(self) -> Trails:
        """Return the pairs since the last `take`, each as a trail of two visits. The visitors stay remembered."""
        keys = list(self._key_numbers)
        sequence = np.array(self._sequence, np.int32)
        visits = np.bincount(np.array(self._visited_keys, np.int64), minlength=len(keys))
        visitors = np.array([self._visitor_bits.get(key, 0).bit_count() for key in keys])
        median_time = int(np.median(self._visit_times)) if self._visit_times else self._log_time
        self._start_collecting()
        if len(self._visitor_bits) > _MAX_COUNTED_DOMAINS:
            self._visitor_bits.clear()
        return Trails(sequence, len(sequence), keys, visits, visitors, median_time)
