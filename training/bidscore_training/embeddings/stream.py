"""Pairs from visits as they arrive. A visitor's last visits are held in memory, and for eight hours at most."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from random import Random
from time import monotonic

import numpy as np

from bidscore_training.embeddings.fading import is_in_the_future
from bidscore_training.embeddings.trails import Trails
from bidscore_training.times import HOUR, MICROSECONDS

LONGEST_MEMORY = 8 * HOUR
MOST_VISITORS = 2_000_000
_MOST_DOMAINS = 1_000_000

Visit = tuple[int, str, float]  # its time in the log, its domain, and when it arrived


class Pairing:
    """`window` earlier visits are kept beside the one that arrives."""

    def __init__(self, window: int, max_gap: int | None, seed: int, clock: Callable[[], float] = monotonic) -> None:
        self._window, self._gap, self._clock = window, min(max_gap or LONGEST_MEMORY, LONGEST_MEMORY), clock
        self._random = Random(seed).random
        self.recent: OrderedDict[int, tuple[Visit, ...]] = OrderedDict()
        # For each domain, one of 32 bits for each visitor: a floor on their number that cannot tell who they were.
        self._crowds: dict[str, int] = {}
        self._numbers: dict[str, int] = {}
        self._visits: list[int] = []
        self._steps: list[int] = []
        self._times: list[int] = []
        self._moment = 0  # of the visits that arrived last, by which visitors are forgotten

    @property
    def waiting(self) -> int:
        """Visits since the last `take`."""
        return len(self._visits)

    def add(self, visitors: Iterable[int], times: list[int], domains: Iterable[str]) -> None:
        recent, numbers, crowds, now = self.recent, self._numbers, self._crowds, self._clock()
        oldest = now - LONGEST_MEMORY / MICROSECONDS
        for visitor, when, domain in zip(visitors, times, domains, strict=True):
            number = numbers.setdefault(domain, len(numbers))
            self._visits.append(number)
            crowds[domain] = crowds.get(domain, 0) | 1 << (visitor & 31)
            earlier = recent.pop(visitor, ())
            if earlier and abs(when - earlier[-1][0]) > self._gap:
                earlier = ()
            while earlier and (when - earlier[0][0] > LONGEST_MEMORY or earlier[0][2] < oldest):
                earlier = earlier[1:]
            if earlier and (partner := earlier[int(self._random() * len(earlier))][1]) != domain:
                self._steps += (~numbers.setdefault(partner, len(numbers)), number)
            recent[visitor] = (*earlier, (when, domain, now))[-self._window :]
        self._times += times
        if times and not is_in_the_future(moment := int(np.median(times))):
            self._moment = moment
        while recent:
            when, _, arrived = next(iter(recent.values()))[0]
            if len(recent) <= MOST_VISITORS and self._moment - when <= LONGEST_MEMORY and arrived >= oldest:
                break
            recent.popitem(last=False)

    def take(self) -> Trails:
        """The pairs so far, each as a trail of two visits, dated by the median of all their visits."""
        keys, steps = list(self._numbers), np.array(self._steps, np.int32)
        visits = np.bincount(np.array(self._visits, np.int64), minlength=len(keys))
        visitors = np.array([self._crowds.get(key, 0).bit_count() for key in keys])
        moment = int(np.median(self._times)) if self._times else self._moment
        self._numbers = {}
        self._visits = []
        self._steps = []
        self._times = []
        if len(self._crowds) > _MOST_DOMAINS:
            self._crowds.clear()
        return Trails(steps, len(steps), keys, visits, visitors, moment)
