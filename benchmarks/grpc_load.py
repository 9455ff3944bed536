"""A gRPC load generator. grpcio's own client costs more than the server that it would measure.

It speaks just enough HTTP/2 for unary calls, and counts a call as answered when a message comes back.
"""

import gc
import select
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_FRAME_HEAD = struct.Struct(">IBI")  # the length and the type, the flags, the stream
_FIRST_WINDOW = 65_535
_MAX_WINDOW = 2**31 - 1
_FIRST_DYNAMIC_INDEX = 62


class Result(NamedTuple):
    """Latencies are in milliseconds, from when each call was due. `sizes` has each answer's bytes."""

    rate: float
    p50: float
    p95: float
    failed: int
    sizes: list[int]


class _Connection:
    def __init__(self, port: int, method: str) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.window = _FIRST_WINDOW
        self._unread = b""
        self._next_stream = 1
        self._sizes: dict[int, int] = {}
        headers = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "bench"}
        headers |= {"content-type": "application/grpc", "te": "trailers"}
        # The first call puts its headers in HPACK's table, and later ones give their places there.
        self._headers = b"".join(b"\x40%b%b" % (_text(name), _text(value)) for name, value in headers.items())
        self._indexed_headers = bytes(0x80 | _FIRST_DYNAMIC_INDEX + place for place in reversed(range(len(headers))))
        room = (_MAX_WINDOW - _FIRST_WINDOW).to_bytes(4)
        self.socket.sendall(_PREFACE + _frame(_SETTINGS, 0, 0, b"") + _frame(_WINDOW_UPDATE, 0, 0, room))

    def call(self, message: bytes) -> int:
        stream = self._next_stream
        self._next_stream += 2
        data = b"\0" + len(message).to_bytes(4) + message
        self.window -= len(data)
        self.socket.sendall(
            _frame(_HEADERS, _END_HEADERS, stream, self._headers) + _frame(_DATA, _END_STREAM, stream, data)
        )
        self._headers = self._indexed_headers
        return stream

    def finished_calls(self) -> Iterator[tuple[int, int]]:
        """Read once, and give the stream and the answer's size of each call that ended. A failed one has size 0."""
        received = self.socket.recv(1 << 20)
        if not received:
            raise SystemExit("the server closed the connection")
        data = self._unread + received
        start = 0
        while len(data) - start >= _FRAME_HEAD.size:
            length_and_kind, flags, stream = _FRAME_HEAD.unpack_from(data, start)
            length, kind = divmod(length_and_kind, 256)
            end = start + _FRAME_HEAD.size + length
            if end > len(data):
                break
            if kind == _DATA:
                self._sizes[stream] = length
            elif kind == _RESET or (kind == _HEADERS and flags & _END_STREAM):
                yield stream, self._sizes.pop(stream, 0)
            elif kind in (_SETTINGS, _PING) and not flags & _ACK:
                self.socket.sendall(_frame(kind, _ACK, 0, data[end - length : end] if kind == _PING else b""))
            elif kind == _WINDOW_UPDATE and stream == 0:
                self.window += int.from_bytes(data[end - 4 : end])
            start = end
        self._unread = data[start:]


def run_calls(port: int, method: str, messages: Sequence[bytes], in_flight: int, rate: float | None = None) -> Result:
    """Send each message once: at a fixed `rate` a second, or else as fast as the server answers."""
    connection = _Connection(port, method)
    due_times: dict[int, float] = {}
    seconds = []
    sizes = []
    sent = 0
    gc.disable()
    start = time.perf_counter()
    with closing(connection.socket):
        while sent < len(messages) or due_times:
            now = time.perf_counter()
            due = start + sent / rate if rate else now
            can_send = (
                sent < len(messages) and len(due_times) < in_flight and connection.window > len(messages[sent]) + 5
            )
            if can_send and due <= now:
                due_times[connection.call(messages[sent])] = due
                sent += 1
            elif select.select([connection.socket], [], [], due - now if can_send else 10)[0]:
                for stream, size in connection.finished_calls():
                    if stream in due_times:
                        seconds.append(time.perf_counter() - due_times.pop(stream))
                        sizes.append(size)
            elif not can_send:
                raise SystemExit("the server stopped answering")
    gc.enable()
    failed = sizes.count(0)
    p50, p95 = np.quantile(seconds, [0.5, 0.95]) * 1000
    return Result((len(messages) - failed) / (time.perf_counter() - start), p50, p95, failed, sizes)


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return _FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def _text(text: str) -> bytes:
    """An HPACK string of under 127 bytes."""
    return bytes([len(text)]) + text.encode()
