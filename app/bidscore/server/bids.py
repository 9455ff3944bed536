"""The one handler of single bids. Cached answers go out each turn of the loop; the rest are scored together."""

import asyncio
from math import inf
from time import monotonic
from typing import Protocol

from bidscore.errors import OverBudgetError
from bidscore.features.documents import REQUEST_BYTES
from bidscore.features.inventory import request_inventory
from bidscore.features.request import parse_request
from bidscore.inflating import GZIP, inflate
from bidscore.scoring.model import RequestFeatures
from bidscore.scoring.query import parse_query
from bidscore.server.cache import Answers, Entry, Key, with_id
from bidscore.server.metrics import CELL
from bidscore.server.service import Service, not_ready
from bidscore.slicing import finish

MOST_QUEUED = 64
_FULL_RUN = 24  # past this many keys, a run's fixed cost no longer matters
_GATHERING_SHARE = 0.3  # of a bid's budget, which it may spend while turns keep bringing more
_HITS, _MISSES = CELL["cache", "hit"], CELL["cache", "miss"]
_NO_KEY: Key = (None, None, (), b"")


class Caller(Protocol):
    def reply(self, status: int, body: bytes) -> None: ...

    def waited(self) -> float:
        """At least how many seconds ago the request reached this machine."""


Ready = tuple[Caller, object, float, Entry | Exception]  # with the bid's id, arrival and outcome


class BidQueue:
    """Nothing waits on a timer: a run starts at the first turn that brings no new bid, if not before."""

    def __init__(self, service: Service) -> None:
        self._service, self._metrics = service, service.metrics
        self._budget = service.settings.bid_budget_ms / 1000
        self.busy = False
        self._this_turn = self._last_turn = 0.0
        self._new: list[tuple[Caller, bytes, bytes, float]] = []
        # Bids that need a run, and any later ones of the same callers: each with its id, arrival, key and outcome.
        self._waiting: list[tuple[Caller, object, float, Key, Entry | Exception | None]] = []
        self._waiting_callers: set[Caller] = set()
        self._run_by = inf
        self._serving: Answers | None = None  # the version that the waiting bids were looked up in

    def submit(self, caller: Caller, query: bytes, body: bytes, arrived: float) -> None:
        """Each caller's replies come in the order of its submissions."""
        if not self.busy:
            self._next_turn(arrived)
        self._new.append((caller, query, body, arrived))
        if len(self._new) >= MOST_QUEUED:
            self.flush()

    def flush(self) -> None:
        """Answer everything now."""
        self._look_up()
        self._run()

    def _next_turn(self, now: float) -> None:
        self.busy, self._last_turn, self._this_turn = True, self._this_turn, now
        asyncio.get_running_loop().call_soon(self._end_turn)

    def _end_turn(self) -> None:
        self.busy, brought = False, bool(self._new)
        self._look_up()
        if brought and 0 < len(self._waiting) < _FULL_RUN and (now := monotonic()) < self._run_by:
            self._next_turn(now)
        else:
            self._run()

    def _look_up(self) -> None:
        """The hot loop: every call saved here is about 1% of a cached answer."""
        new, self._new, serving = self._new, [], self._service.serving
        if serving is not self._serving:
            self._run()
            self._serving = serving
        waiting_callers, hits = self._waiting_callers, 0
        ready: list[Ready] = []
        key: Key
        outcome: Entry | Exception | None
        for caller, query, body, arrived in new:
            try:
                if serving is None:
                    raise not_ready()
                cached, model, now = serving.get, serving.model, monotonic()
                request = parse_request(finish(inflate(body, REQUEST_BYTES)) if body[:2] == GZIP else body)
                budget, tmax, site = self._budget, request.tmax, request.site
                if tmax and 0 < tmax < budget * 1000:
                    budget = tmax / 1000
                # A bid can sit unread while the loop is busy, but only since the last turn. Asking the kernel how
                # long costs a system call, so it is asked only when that could be too long.
                if now - arrived > budget or (now - self._last_turn > budget and caller.waited() > budget):
                    raise OverBudgetError("the bid could not start within the smaller of tmax and the bid budget")
                imps = model.imps(request, parse_query(query))
                # A key is its own key, so a domain that is found as it was sent needs no normalising.
                request_id, key = (
                    request.id,
                    (site.domain if site and not request.app else None, "site.domain", imps, query),
                )
                outcome = cached(key) or cached(key := (*request_inventory(request), imps, query))
                if outcome:
                    hits += 1
                else:
                    self._run_by = min(self._run_by, arrived + budget * _GATHERING_SHARE)
            except Exception as fault:
                request_id, key, outcome = None, _NO_KEY, fault
            if outcome is None or caller in waiting_callers:
                waiting_callers.add(caller)
                self._waiting.append((caller, request_id, arrived, key, outcome))
            else:
                ready.append((caller, request_id, arrived, outcome))
        self._metrics.cells[_HITS] += hits
        self._reply(ready)

    def _run(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting, self._run_by = self._waiting, [], inf
        self._waiting_callers.clear()
        missing = [key for _, _, _, key, outcome in waiting if outcome is None]
        self._metrics.cells[_MISSES] += len(missing)
        by_query: dict[bytes, list[Key]] = {}
        for key in dict.fromkeys(missing):
            by_query.setdefault(key[3], []).append(key)
        found: dict[Key, Entry | Exception] = {}
        for query, keys in by_query.items():
            try:
                answers = self._serving or self._service.current()
                requests = [RequestFeatures(*key[:3]) for key in keys]
                entries = dict(zip(keys, answers.compute(requests, parse_query(query)), strict=True))
                answers.remember(entries)
                found.update(entries)
            except Exception as fault:
                found.update(dict.fromkeys(keys, fault))
        self._reply([(caller, name, arrived, outcome or found[key]) for caller, name, arrived, key, outcome in waiting])

    def _reply(self, ready: list[Ready]) -> None:
        cells, now, took = self._metrics.cells, monotonic(), []
        for caller, request_id, arrived, outcome in ready:
            if isinstance(outcome, tuple):
                cells[outcome[1]] += 1
                took.append(now - arrived)
                caller.reply(200, with_id(request_id, outcome))
            else:
                caller.reply(*self._service.refuse("score", outcome, arrived))
        self._metrics.answered("score", 200, *took)
