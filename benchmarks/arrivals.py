"""Sends requests at a fixed rate whatever the server does, which wrk cannot.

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
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Latencies:
    """In milliseconds. A request that did not get a 200 counts as infinitely slow."""

    p50: float
    p99: float
    sent: int
    failed: int
    answers: list[bytes]


def at_fixed_rate(
    port: int, requests: Sequence[bytes], rate: float, going_on: Callable[[], bool] = lambda: True
) -> Latencies:
    """Send these whole HTTP requests in turn, for as long as `going_on` says."""
    took, answers = [], []
    with ExitStack() as stack:
        free = deque(stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(_CONNECTIONS))
        gc.disable()
        stack.callback(gc.enable)
        busy: dict[socket.socket, tuple[float, bytes]] = {}
        start, sent, total = time.perf_counter() + 0.2, 0, len(requests)
        while (sent < total or busy) and time.perf_counter() < start + total / rate + 10:
            while free and sent < total and start + sent / rate <= time.perf_counter():
                connection = free.popleft()
                connection.sendall(requests[sent])
                busy[connection], sent = (start + sent / rate, b""), sent + 1
                total = total if going_on() else sent
            pause = start + sent / rate - time.perf_counter() if free and sent < total else 0.1
            for connection in select.select(list(busy), [], [], max(pause, 0))[0]:
                due, received = busy.pop(connection)
                if not (more := connection.recv(65536)):
                    continue
                head, ended, body = (received + more).partition(b"\r\n\r\n")
                if not ended or not (length := _LENGTH.search(head)) or len(body) < int(length[1]):
                    busy[connection] = due, received + more
                    continue
                free.append(connection)
                if head.startswith(b"HTTP/1.1 200"):
                    took.append(time.perf_counter() - due)
                    answers.append(body)
    failed = total - len(took)
    p50, p99 = np.quantile(np.array(took + [np.inf] * failed) * 1000, [0.5, 0.99], method="higher")
    return Latencies(p50, p99, total, failed, answers)
