"""Asks the kernel when a connection's data reached the machine, which can be long before it is read."""

import socket
import struct
import sys
import time

_LAST_DATA_RECEIVED = struct.Struct("52xI")  # tcpi_last_data_recv in Linux's tcp_info: milliseconds ago
_CLOCK_MONOTONIC_COARSE = 6
_KERNEL_TICK_SECONDS = time.clock_getres(_CLOCK_MONOTONIC_COARSE) if sys.platform == "linux" else 0.0


def last_arrival(connection: socket.socket) -> float:
    """Return when the socket's last byte arrived, to within a kernel tick. Only Linux knows; elsewhere, now."""
    now = time.monotonic()
    if sys.platform != "linux":
        return now
    try:
        report = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
        (milliseconds,) = _LAST_DATA_RECEIVED.unpack(report)
    except (OSError, struct.error):
        return now
    return now - max(milliseconds / 1000 - _KERNEL_TICK_SECONDS, 0.0)
