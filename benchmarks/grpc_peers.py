"""grpcio servers that return a fixed answer without decoding the call, in each of grpcio's modes."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import uvloop
from cyclopts import App

from bidscore.artf.schema import METHOD, SERVICE
from bidscore.artf.unary import Reply, UnaryMethod

app = App(help=__doc__)

METHOD_PATH = f"/{SERVICE}/{METHOD}"
QUEUE_MODE = "queue"
_FIXED_ANSWER = b"\x0a\x02x1"  # a protobuf message whose first field, the id, is "x1"


@app.default
def main(mode: str, *, port: int) -> None:
    """Serve until stopped.

    Args:
        mode: asyncio, uvloop, a number of threads, or queue for bidscore's own use of a completion queue.
        port: The loopback port to listen on.
    """
    gc.freeze()
    if mode == "asyncio":
        asyncio.run(_serve_on_loop(port))
    elif mode == "uvloop":
        uvloop.run(_serve_on_loop(port))
    elif mode == QUEUE_MODE:
        _serve_from_queue(port)
    else:
        _serve_on_threads(port, int(mode))


async def _serve_on_loop(port: int) -> None:
    async def answer(request: bytes, context: Any) -> bytes:
        return _FIXED_ANSWER

    server = grpc.aio.server()
    _listen(server, port, answer)
    await server.start()
    await server.wait_for_termination()


def _serve_on_threads(port: int, threads: int) -> None:
    server = grpc.server(ThreadPoolExecutor(threads))
    _listen(server, port, lambda request, context: _FIXED_ANSWER)
    server.start()
    server.wait_for_termination()


def _serve_from_queue(port: int) -> None:
    server = grpc.server(ThreadPoolExecutor(1))
    server.add_insecure_port(f"127.0.0.1:{port}")
    UnaryMethod(server, METHOD_PATH, lambda message, metadata, arrived: Reply(_FIXED_ANSWER)).start()
    server.wait_for_termination()


def _listen(server: Any, port: int, answer: Any) -> None:
    handlers = {METHOD: grpc.unary_unary_rpc_method_handler(answer)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    server.add_registered_method_handlers(SERVICE, handlers)
    server.add_insecure_port(f"127.0.0.1:{port}")


if __name__ == "__main__":
    app()
