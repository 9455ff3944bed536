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

_ANSWER = b"\x0a\x02x1"


@app.default
def main(mode: str, *, port: int) -> None:
    """MODE is asyncio, uvloop, a number of threads, or queue for bidscore's own use of a completion queue."""
    gc.freeze()
    if mode in ("asyncio", "uvloop"):
        (uvloop.run if mode == "uvloop" else asyncio.run)(_serve_on_loop(port))
        return
    if mode == "queue":
        server = grpc.server(ThreadPoolExecutor(1))
        server.add_insecure_port(f"127.0.0.1:{port}")
        UnaryMethod(server, f"/{SERVICE}/{METHOD}", lambda message, metadata, arrived: Reply(_ANSWER)).start()
    else:
        server = grpc.server(ThreadPoolExecutor(int(mode)))
        _listen(server, port, lambda request, context: _ANSWER)
        server.start()
    server.wait_for_termination()


async def _serve_on_loop(port: int) -> None:
    async def answer(request: bytes, context: Any) -> bytes:
        return _ANSWER

    server = grpc.aio.server()
    _listen(server, port, answer)
    await server.start()
    await server.wait_for_termination()


def _listen(server: Any, port: int, answer: Any) -> None:
    handlers = {METHOD: grpc.unary_unary_rpc_method_handler(answer)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    server.add_registered_method_handlers(SERVICE, handlers)
    server.add_insecure_port(f"127.0.0.1:{port}")


if __name__ == "__main__":
    app()
