"""Turns a request to stop into an exception, so that a command deletes its temporary files on the way out."""

import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_REPEAT_SECONDS = 0.05


class Stopped(SystemExit):
    """A signal ended the command. `status` is the shell's: 128 plus the signal's number."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number
        super().__init__(self.status)


class _Handler:
    """Raises Stopped in the main thread, and remembers the first signal in `received`.

    It raises nothing while an exception is being handled, since that would cut a clean-up short. And an exception can
    be lost, in a destructor or a callback from C. So the signal is sent again and again until the command has ended.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._closed = threading.Event()
        self._repeater = threading.Thread(target=self._repeat, args=(threading.get_ident(),), daemon=True)
        self._callers_exception = sys.exception()
        self._report_unraisable = sys.unraisablehook

    def __call__(self, number: int, frame: FrameType | None) -> None:
        on_sigterm = signal.getsignal(signal.SIGTERM)
        if self._closed.is_set():
            return
        if number == signal.SIGHUP and callable(on_sigterm) and on_sigterm is not self:
            on_sigterm(signal.SIGTERM, frame)  # a server or a stream has its own way to stop
            return
        if self.received is None:
            self.received = number
            self._repeater.start()
        if sys.exception() is self._callers_exception:
            raise Stopped(self.received)

    def on_unraisable(self, unraisable: Any) -> None:
        """Keeps Python from printing a traceback for a Stopped that it had to drop."""
        if not isinstance(unraisable.exc_value, Stopped):
            self._report_unraisable(unraisable)

    def close(self) -> None:
        self._closed.set()
        sys.unraisablehook = self._report_unraisable
        if self._repeater.is_alive():
            self._repeater.join()

    def _repeat(self, main_thread: int) -> None:
        while not self._closed.wait(_REPEAT_SECONDS) and self.received:
            signal.pthread_kill(main_thread, self.received)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Raise Stopped from the block on SIGTERM, SIGHUP or Ctrl-C, and put the earlier handlers back afterwards.

    A signal that is ignored, as under `nohup`, stays ignored. Only the main thread can handle signals, so in any other
    this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = _Handler()
    with ExitStack() as restore:
        for number in _STOP_SIGNALS:
            earlier = signal.getsignal(number)
            if earlier is not None:  # None is a handler that was set outside Python, and could not be put back
                restore.callback(signal.signal, number, earlier)
            if earlier not in (None, signal.SIG_IGN):
                signal.signal(number, handler)
        restore.callback(handler.close)
        sys.unraisablehook = handler.on_unraisable
        try:
            yield
        finally:
            # DuckDB and other native libraries replace the handler's exception with an error of their own.
            if handler.received is not None:
                raise Stopped(handler.received) from None


@contextmanager
def interrupting_with(interrupt: Callable[[], object]) -> Iterator[None]:
    """Call `interrupt` from another thread when a signal asks the command to stop.

    Python runs a handler only between its own instructions, so a long call into native code must first be made to
    return. Outside `stopping_on_signals` this does nothing.
    """
    handled = [number for number in _STOP_SIGNALS if isinstance(signal.getsignal(number), _Handler)]
    if not handled or threading.current_thread() is not threading.main_thread():
        yield
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)

    def watch() -> None:
        with receiver:
            while numbers := receiver.recv(1):
                if numbers[0] in handled:
                    interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    with ExitStack() as cleanup:
        cleanup.callback(watcher.join)
        cleanup.callback(sender.close)
        cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
        yield
