"""The servers that bidscore is measured beside."""

import argparse
import asyncio
import gc
import os
import sys
from pathlib import Path
from typing import Any, cast

import mosec
import msgspec
import numpy as np
import uvicorn
import uvloop
from fastapi import FastAPI, Response
from msgspec import Struct

from benchmarks.traffic import campaign_name
from bidscore.features.hashing import fingerprints, slots
from bidscore.scoring.runtime import Graph
from bidscore.store.manifest import Hashing

PLAIN_CAMPAIGNS = 1000
PLAIN_TOP = 10
_FIXED_BODY = b'{"scores":[%b]}' % b",".join(
    [b'{"campaign":"campaign-00001","probability":0.00123456,"lift":1.23456}'] * 10
)
_FIXED_ANSWER = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(_FIXED_BODY), _FIXED_BODY)


class _Site(Struct, gc=False):
    domain: str


class _Extension(Struct, gc=False):
    campaigns: str


class _Request(Struct, gc=False):
    id: str
    site: _Site
    ext: _Extension | None = None


class _Score(Struct, gc=False):
    campaign: str
    probability: float


class _Answer(Struct, gc=False):
    id: str
    scores: list[_Score]


class PlainModel(mosec.Worker):
    """The paper's model as one ONNX graph, a batch at a time, in one stage.

    It reads only the domain and gives only probabilities: no fields, spelling, parents, lifts or percentiles.
    """

    def __init__(self) -> None:
        super().__init__()
        self._top = Graph(Path(os.environ["PLAIN_MODEL"]) / "top.onnx", "cpu")
        self._named = Graph(Path(os.environ["PLAIN_MODEL"]) / "named.onnx", "cpu")
        self._hashing = Hashing()
        self._names = [campaign_name(number) for number in range(PLAIN_CAMPAIGNS)]
        self._columns = {name: column for column, name in enumerate(self._names)}
        self._decode = msgspec.json.Decoder(_Request).decode
        self._encode = msgspec.json.Encoder().encode
        gc.freeze()

    def deserialize(self, data: bytes) -> Any:
        return self._decode(data)

    def forward(self, data: Any) -> Any:
        indexes = slots(fingerprints([request.site.domain for request in data]), self._hashing)
        feeds = {"bucket": indexes[:, 0], "rows": indexes[:, 1:]}
        if data[0].ext:
            names = [request.ext.campaigns.split(",") for request in data]
            feeds["columns"] = np.array([list(map(self._columns.__getitem__, each)) for each in names])
            (probabilities,) = self._named(feeds)
        else:
            probabilities, best = self._top(feeds)
            names = [list(map(self._names.__getitem__, each)) for each in best.tolist()]
        return [
            _Answer(request.id, list(map(_Score, own_names, own)))
            for request, own_names, own in zip(data, names, probabilities.tolist(), strict=True)
        ]

    def serialize(self, data: Any) -> bytes:
        return self._encode(data)


class FixedAnswer(asyncio.Protocol):
    """The limit for a Python server: it parses nothing, and writes one answer whenever bytes arrive."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._write = cast(asyncio.Transport, transport).write

    def data_received(self, data: bytes) -> None:
        self._write(_FIXED_ANSWER)


async def serve_fixed_answers(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(FixedAnswer, "127.0.0.1", port)
    await server.serve_forever()


def empty_route() -> FastAPI:
    app = FastAPI()

    @app.post("/v1/score")
    async def nothing() -> Response:
        return Response(b"{}")

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["mosec", "fixed", "empty-route"])
    parser.add_argument("--model", type=Path, help="the folder of the plain model's graphs")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--port", type=int, required=True)
    given = parser.parse_args()
    if given.peer == "mosec":
        os.environ["PLAIN_MODEL"] = str(given.model)
        sys.argv[1:] = ["--address", "127.0.0.1", "--port", str(given.port), "--log-level", "error"]
        server = mosec.Server()
        server.append_worker(PlainModel, max_batch_size=given.batch, max_wait_time=1, route="/v1/score")
        server.run()
    elif given.peer == "fixed":
        uvloop.run(serve_fixed_answers(given.port))
    else:
        gc.freeze()
        uvicorn.run(empty_route(), port=given.port, access_log=False, lifespan="off", proxy_headers=False)


if __name__ == "__main__":
    main()
