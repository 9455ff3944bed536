"""A gRPC load generator. grpcio's own client costs more than the server that it would measure.

It speaks just enough HTTP/2 (RFC 9113) and HPACK (RFC 7541) for unary calls, and counts a call as answered when a
message comes back.
"""

import gc
import select
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
# A frame starts with its length in three bytes and its type in one, then its flags, then its stream.
_FRAME_HEAD = struct.Struct(">IBI")

# Frame types.
_DATA = 0
_HEADERS = 1
_RESET = 3
_SETTINGS = 4
_PING = 6
_WINDOW_UPDATE = 8

# Frame flags.
_END_STREAM = 1
_ACK = 1
_END_HEADERS = 4

_CONNECTION_STREAM = 0  # of the frames that are about the whole connection
_INITIAL_WINDOW = 65_535
_MAX_WINDOW = 2**31 - 1

_HPACK_ADD_TO_TABLE = b"\x40"
_HPACK_FROM_TABLE = 0x80
_HPACK_NEWEST_INDEX = 62

_MESSAGE_PREFIX_BYTES = 5  # gRPC's flag for compression, and the message's length
_RECEIVE_BYTES = 1 << 20
_MAX_SILENT_SECONDS = 10


@dataclass(frozen=True)
class CallsResult:
    """What one run measured. Latency runs from when a call was due, and a failed call's answer has a size of 0."""

    answers_per_second: float
    p95_ms: float
    answer_sizes: list[int]


class _Connection:
    """One HTTP/2 connection, on which every call is to the same method."""

    def __init__(self, port: int, method: str) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send_window = _INITIAL_WINDOW
        self._unread = b""
        self._next_stream = 1
        self._answer_sizes: dict[int, int] = {}

        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": method,
            ":authority": "bench",
            "content-type": "application/grpc",
            "te": "trailers",
        }
        # The first call puts its headers in HPACK's table, and later calls give only their indexes there.
        self._next_headers = b"".join(
            _HPACK_ADD_TO_TABLE + _hpack_string(name) + _hpack_string(value) for name, value in headers.items()
        )
        indexes = range(_HPACK_NEWEST_INDEX, _HPACK_NEWEST_INDEX + len(headers))
        self._indexed_headers = bytes(_HPACK_FROM_TABLE | index for index in reversed(indexes))

        settings = _frame(_SETTINGS, 0, _CONNECTION_STREAM, b"")
        widest_window = _frame(_WINDOW_UPDATE, 0, _CONNECTION_STREAM, (_MAX_WINDOW - _INITIAL_WINDOW).to_bytes(4))
        self.socket.sendall(_PREFACE + settings + widest_window)

    def start_call(self, message: bytes) -> int:
        """Send one call, and return its stream."""
        stream = self._next_stream
        self._next_stream += 2  # a client's streams are odd
        payload = b"\0" + len(message).to_bytes(4) + message
        self.send_window -= len(payload)
        headers = _frame(_HEADERS, _END_HEADERS, stream, self._next_headers)
        self.socket.sendall(headers + _frame(_DATA, _END_STREAM, stream, payload))
        self._next_headers = self._indexed_headers
        return stream

    def finished_calls(self) -> Iterator[tuple[int, int]]:
        """Read once, and give the stream and the answer's size of each call that ended. A failed one has size 0."""
        received = self.socket.recv(_RECEIVE_BYTES)
        if not received:
            raise SystemExit("the server closed the connection")
        buffer = self._unread + received
        frame_start = 0
        while len(buffer) - frame_start >= _FRAME_HEAD.size:
            length_and_type, flags, stream = _FRAME_HEAD.unpack_from(buffer, frame_start)
            length, frame_type = divmod(length_and_type, 256)
            payload_start = frame_start + _FRAME_HEAD.size
            frame_end = payload_start + length
            if frame_end > len(buffer):
                break
            if frame_type == _DATA:
                self._answer_sizes[stream] = length
            elif frame_type == _RESET or (frame_type == _HEADERS and flags & _END_STREAM):
                yield stream, self._answer_sizes.pop(stream, 0)
            elif frame_type in (_SETTINGS, _PING) and not flags & _ACK:
                echo = buffer[payload_start:frame_end] if frame_type == _PING else b""
                self.socket.sendall(_frame(frame_type, _ACK, _CONNECTION_STREAM, echo))
            elif frame_type == _WINDOW_UPDATE and stream == _CONNECTION_STREAM:
                self.send_window += int.from_bytes(buffer[payload_start:frame_end])
            frame_start = frame_end
        self._unread = buffer[frame_start:]


def run_calls(
    port: int, method: str, messages: Sequence[bytes], max_in_flight: int, rate: float | None = None
) -> CallsResult:
    """Send each message once: at a fixed `rate` a second, or else as fast as the server answers."""
    connection = _Connection(port, method)
    due_times: dict[int, float] = {}  # by the stream of each call in flight
    latencies = []
    answer_sizes = []
    sent = 0
    gc.disable()  # a collection here would count as the server's latency
    start = time.perf_counter()
    with closing(connection.socket):
        while sent < len(messages) or due_times:
            now = time.perf_counter()
            due = start + sent / rate if rate else now
            can_send = (
                sent < len(messages)
                and len(due_times) < max_in_flight
                and connection.send_window > len(messages[sent]) + _MESSAGE_PREFIX_BYTES
            )
            if can_send and due <= now:
                due_times[connection.start_call(messages[sent])] = due
                sent += 1
                continue
            wait_seconds = due - now if can_send else _MAX_SILENT_SECONDS
            readable, _, _ = select.select([connection.socket], [], [], wait_seconds)
            if readable:
                for stream, size in connection.finished_calls():
                    if stream in due_times:
                        latencies.append(time.perf_counter() - due_times.pop(stream))
                        answer_sizes.append(size)
            elif not can_send:
                raise SystemExit("the server stopped answering")
    seconds = time.perf_counter() - start
    gc.enable()
    answered = len(messages) - answer_sizes.count(0)
    return CallsResult(answered / seconds, float(np.quantile(latencies, 0.95)) * 1000, answer_sizes)


def _frame(frame_type: int, flags: int, stream: int, payload: bytes) -> bytes:
    return _FRAME_HEAD.pack(len(payload) << 8 | frame_type, flags, stream) + payload


def _hpack_string(text: str) -> bytes:
    """Encode a string of under 127 bytes, whose length fits in one byte."""
    return bytes([len(text)]) + text.encode()
