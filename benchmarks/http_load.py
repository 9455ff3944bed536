"""An HTTP load generator that sends at a fixed rate whatever the server does, which wrk cannot.

Latency runs from when a request was due, so time spent waiting for a free connection counts.
"""

import gc
import re
import select
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

_CONNECTIONS = 64
_START_DELAY_SECONDS = 0.2  # for the server to accept the connections
_GRACE_SECONDS = 10  # how long answers are awaited after the last request was due
_IDLE_WAIT_SECONDS = 0.1
_RECEIVE_BYTES = 65_536
_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class LoadResult:
    """What one run measured. A request with no 200 has failed, and counts as infinitely slow."""

    p50_ms: float
    p99_ms: float
    sent: int
    failed: int
    answers: list[bytes]


def send_at_fixed_rate(
    port: int, requests: Sequence[bytes], rate: float, should_continue: Callable[[], bool] = lambda: True
) -> LoadResult:
    """Send these whole HTTP requests in turn, `rate` a second, until they run out or `should_continue` gives False."""
    latencies = []
    answers = []
    due_times: dict[socket.socket, float] = {}  # of the request that each busy connection carries
    partial_responses: dict[socket.socket, bytes] = {}
    sent = 0
    total = len(requests)
    with ExitStack() as stack:
        idle = deque(stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(_CONNECTIONS))
        gc.disable()  # a collection here would count as the server's latency
        stack.callback(gc.enable)
        start = time.perf_counter() + _START_DELAY_SECONDS
        next_due = start
        while (sent < total or due_times) and time.perf_counter() < start + total / rate + _GRACE_SECONDS:
            while idle and sent < total and next_due <= time.perf_counter():
                connection = idle.popleft()
                connection.sendall(requests[sent])
                due_times[connection] = next_due
                sent += 1
                next_due = start + sent / rate
                if not should_continue():
                    total = sent

            wait_seconds = next_due - time.perf_counter() if idle and sent < total else _IDLE_WAIT_SECONDS
            readable, _, _ = select.select(list(due_times), [], [], max(wait_seconds, 0))
            for connection in readable:
                received = connection.recv(_RECEIVE_BYTES)
                if not received:  # the server closed it, so its request has failed
                    del due_times[connection]
                    continue
                response = partial_responses.pop(connection, b"") + received
                body = _whole_body(response)
                if body is None:
                    partial_responses[connection] = response
                    continue
                due = due_times.pop(connection)
                idle.append(connection)
                if response.startswith(b"HTTP/1.1 200"):
                    latencies.append(time.perf_counter() - due)
                    answers.append(body)

    failed = total - len(latencies)
    milliseconds = np.array(latencies + [np.inf] * failed) * 1000
    p50_ms, p99_ms = np.quantile(milliseconds, [0.5, 0.99], method="higher")
    return LoadResult(p50_ms, p99_ms, total, failed, answers)


def _whole_body(response: bytes) -> bytes | None:
    """Give a response's body, or None while some of the response is still to come."""
    head, blank_line, body = response.partition(b"\r\n\r\n")
    length = _CONTENT_LENGTH.search(head)
    if blank_line and length and len(body) >= int(length[1]):
        return body
    return None
