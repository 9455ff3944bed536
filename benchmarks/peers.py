"""The servers that bidscore is measured beside. Those that score call the same model code, and give the same answer."""

import argparse
import gc
import os
import sys
from pathlib import Path
from typing import Any

import mosec
import msgspec
import uvicorn
from fastapi import FastAPI, Response
from pydantic import BaseModel

from bidscore.features.hosts import host_key
from bidscore.features.request import parse_request
from bidscore.scoring.model import ImpFeatures, Model, RequestFeatures
from bidscore.scoring.query import Query
from bidscore.store.versions import Store

_QUERY = Query()


class MosecScorer(mosec.Worker):
    """One stage, with bytes in and out: the least work that mosec can be given."""

    def __init__(self) -> None:
        super().__init__()
        self._model, self._encode = Model.open(Store(Path(os.environ["PEER_STORE"]))), msgspec.json.Encoder().encode
        gc.freeze()

    def deserialize(self, data: bytes) -> Any:
        return parse_request(data)

    def forward(self, data: Any) -> Any:
        answers = self._model.answer([self._model.features(request, _QUERY) for request in data], _QUERY)
        for answer, request in zip(answers, data, strict=True):
            answer.id = str(request.id)
        return answers

    def serialize(self, data: Any) -> bytes:
        return self._encode(data)


class SiteIn(BaseModel):
    domain: str


class BidIn(BaseModel):
    id: str
    site: SiteIn


def ordinary_route(store: Path) -> FastAPI:
    app, model = FastAPI(), Model.open(Store(store))

    @app.post("/v1/score")
    async def score(request: BidIn) -> dict[str, Any]:
        (answer,) = model.answer(
            [RequestFeatures(host_key(request.site.domain), "site.domain", (ImpFeatures("", ()),))], _QUERY
        )
        return msgspec.to_builtins(answer) | {"id": request.id}

    return app


def empty_route() -> FastAPI:
    app = FastAPI()

    @app.post("/v1/score")
    async def nothing() -> Response:
        return Response(b"{}")

    return app


async def empty_asgi(scope: Any, receive: Any, send: Any) -> None:
    await receive()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"{}"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["mosec", "fastapi", "empty-route", "empty-asgi"])
    parser.add_argument("--store", type=Path)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--port", type=int, required=True)
    given = parser.parse_args()
    if given.peer == "mosec":
        os.environ["PEER_STORE"] = str(given.store)
        sys.argv[1:] = ["--address", "127.0.0.1", "--port", str(given.port), "--log-level", "error"]
        server = mosec.Server()
        server.append_worker(MosecScorer, max_batch_size=given.batch, max_wait_time=1, route="/v1/score")
        server.run()
    else:
        apps: dict[str, Any] = {"empty-route": empty_route(), "empty-asgi": empty_asgi}
        app = apps.get(given.peer) or ordinary_route(given.store)
        gc.freeze()
        uvicorn.run(app, host="127.0.0.1", port=given.port, access_log=False, lifespan="off", proxy_headers=False)


if __name__ == "__main__":
    main()
