import asyncio
import json
import socket
import struct
import sys
from contextlib import ExitStack
from time import monotonic

import pytest

from bidscore.errors import OverBudgetError, QueueFullError
from bidscore.scoring.model import Model
from bidscore.server.batches import score_batch
from bidscore.server.bids import BidQueue
from bidscore.server.cache import Answers
from bidscore.server.lanes import Lane
from bidscore.server.metrics import Metrics
from bidscore.server.service import Service
from bidscore.server.settings import Settings
from bidscore.server.turnstile import Turnstile
from tests.support import bid, metric, raw_request, read_response, serving, wait_for


class Caller:
    def __init__(self, waited=0.0):
        self.statuses, self.waited = [], lambda: waited

    def reply(self, status, _):
        self.statuses.append(status)


@pytest.fixture
def service(trained):
    service = Service(Settings(), Metrics())
    service.serving = Answers(Model.open(trained), 0)
    return service


@pytest.mark.parametrize(
    ("tmax", "waited_ms", "status"),
    [(None, 9, 200), (None, 11, 503), (500, 11, 503), (4, 5, 503), ("4.5", 4, 200), (0, 9, 200), (-1, 9, 200)],
)
@pytest.mark.parametrize("unread", [False, True])
def test_a_bids_deadline_is_the_smaller_of_the_budget_and_a_positive_tmax(
    service, monkeypatch, tmax, waited_ms, status, unread
):
    monkeypatch.setattr("bidscore.server.bids.monotonic", lambda: 100.0)
    caller = Caller(waited_ms / 1000 * unread)

    async def submit():
        queue = BidQueue(service)
        queue.submit(caller, b"", json.dumps(bid(tmax=tmax)).encode(), 100 - waited_ms / 1000 * (not unread))
        while queue.busy:
            await asyncio.sleep(0)

    asyncio.run(submit())
    assert caller.statuses == [status]


def test_the_bids_of_one_turn_share_one_run(service, monkeypatch):
    monkeypatch.setattr("bidscore.server.bids.monotonic", lambda: 0.0)
    runs, rank, caller = [], service.serving.model.bids.rank, Caller()
    service.serving.model.bids.rank = lambda keys, *rest: runs.append(len(keys)) or rank(keys, *rest)

    async def submit():
        queue = BidQueue(service)
        for number in range(70):
            queue.submit(caller, b"", json.dumps(bid(f"d{number}.example")).encode(), 0.0)
        while queue.busy:
            await asyncio.sleep(0)

    asyncio.run(submit())
    assert (runs, caller.statuses) == ([64, 6], [200] * 70)


def test_a_big_batch_lets_the_loop_turn(service):
    body = json.dumps({"requests": [bid()] * 1000}).encode()

    async def count_turns():
        work = asyncio.create_task(
            Lane("batch", 60_000, 1, Turnstile(BidQueue(service))).run(score_batch(service, b"", body), monotonic())
        )
        turns = 0
        while not work.done():
            turns += 1
            await asyncio.sleep(0)
        return turns, len(json.loads(work.result())["results"])

    turns, results = asyncio.run(count_turns())
    assert (turns > 100, results) == (True, 1000)


def test_other_work_gives_way_to_bids_and_takes_one_piece_a_turn(service, monkeypatch):
    for module in ("bids", "turnstile"):
        monkeypatch.setattr(f"bidscore.server.{module}.monotonic", lambda: 0.0)
    caller, done = Caller(), []

    async def scenario():
        queue = BidQueue(service)
        turnstile, most = Turnstile(queue), 0
        for kind in ("read", "read", "work", "work"):
            getattr(turnstile, kind)(lambda kind=kind: done.append((kind, len(caller.statuses))))
        queue.submit(caller, b"", json.dumps(bid()).encode(), 0.0)
        while (before := len(done)) < 4:
            await asyncio.sleep(0)
            most = max(most, len(done) - before)
        return most

    assert asyncio.run(scenario()) == 1
    assert done == [("work", 1), ("read", 1)] * 2


def test_a_lane_is_bounded_and_refuses_what_cannot_start_in_time(service, monkeypatch):
    monkeypatch.setattr("bidscore.server.lanes.monotonic", lambda: 0.0)
    lane, stop = Lane("session", 20, 1, Turnstile(BidQueue(service))), []

    def work():
        while not stop:
            yield
        return b"done"

    async def scenario():
        first = asyncio.create_task(lane.run(work(), 3600.0))
        await asyncio.sleep(0)
        with pytest.raises(OverBudgetError, match="session budget"):
            await lane.run(work(), 0.0)
        stop.append(True)
        return await first, await lane.run(work(), 3600.0)

    assert asyncio.run(scenario()) == (b"done", b"done")
    with lane.place(), pytest.raises(QueueFullError), lane.place():
        pass


def milliseconds_since_sending(connection):
    """Linux's `tcpi_last_data_sent`, which is on the same clock as the wait that the server reads."""
    return struct.unpack("44xI", connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 48))[0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how long a request sat unread")
def test_overload_is_shed_and_the_server_recovers(trained, tmp_path):
    session = raw_request({"events": [{"page": "/"}]}, "/v1/sites/shop/predict")
    requests = [raw_request(bid()), session, raw_request({"requests": [bid()]}, "/v1/score/batch")] * 10
    requests += [b"GET /%b HTTP/1.1\r\nHost: test\r\n\r\n" % path for path in (b"healthz", b"readyz", b"metrics")]
    budgets = {"bid_budget_ms": 200, "session_budget_ms": 200, "batch_budget_ms": 200}
    with serving(trained.root, tmp_path, **budgets) as server, ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in requests]
        with server.paused():
            for (connection, _), request in zip(connections, requests, strict=True):
                connection.sendall(request)
            wait_for(lambda: all(milliseconds_since_sending(connection) > 250 for connection, _ in connections))
        answers = [read_response(file) for _, file in connections]
        assert [status for status, _, _ in answers] == [503] * 30 + [200] * 3
        assert {json.loads(body)["error"]["code"] for _, _, body in answers[:30]} == {"over_budget"}
        assert metric(server.client, "bidscore_refusals_total", reason="over_budget") == 30
        for (connection, file), request in zip(connections, requests[:3], strict=False):
            assert wait_for(lambda c=connection, f=file, r=request: c.sendall(r) or read_response(f)[0] == 200)


def test_stalled_senders_time_out_and_idle_connections_stay(trained, tmp_path):
    whole = raw_request(bid())
    with serving(trained.root, tmp_path, read_timeout_seconds=0.3) as server, ExitStack() as stack:
        idle, idle_file = stack.enter_context(server.connect())
        stalled = [stack.enter_context(server.connect()) for _ in range(3)]
        for (connection, _), sent in zip(
            stalled, (whole[:20], whole[:-5], raw_request(bid(), "/v1/score/batch")[:-5]), strict=True
        ):
            connection.sendall(sent)
        assert [(read_response(file)[0], file.read()) for _, file in stalled] == [(408, b"")] * 3
        idle.sendall(whole)
        assert read_response(idle_file)[0] == 200
    assert Settings().keep_alive_seconds >= 150
