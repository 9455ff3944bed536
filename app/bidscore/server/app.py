"""The complete ASGI application: `uvicorn --factory bidscore.server.app:create_app` serves it without the fast path."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.types import Lifespan

from bidscore.answers import BidAnswer, Campaigns, ModelInfo, Prediction, Sites
from bidscore.features.documents import REQUEST_BYTES
from bidscore.features.request import BidRequest
from bidscore.features.session import SessionRequest
from bidscore.scoring.model import Model
from bidscore.server import openapi
from bidscore.server.batches import MAX_BATCH_BYTES, answer_batch
from bidscore.server.calls import HttpCall
from bidscore.server.openapi import BID, SCORE_PARAMETERS, operation
from bidscore.server.responses import encode_json, error_body
from bidscore.server.sessions import answer_session
from bidscore.server.uploads import Uploads
from bidscore.serving.metrics import Metrics
from bidscore.serving.reloading import Reloader
from bidscore.serving.service import Service
from bidscore.serving.settings import Settings, load_settings
from bidscore.web.page import assemble

# Spans and exception logs would carry request data to whatever exporter the process has.
_NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


def create_app() -> FastAPI:
    """The application, configured by BIDSCORE_* variables."""
    return build_app(load_settings(), Metrics())


def build_app(settings: Settings, metrics: Metrics) -> FastAPI:
    """An application that loads its own model, and follows the store while it runs."""
    service = Service(settings, metrics)
    reloader = Reloader(service)
    reloader.load_first()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with reloader.following():
            yield

    return routes_for(service, lifespan)


def routes_for(service: Service, lifespan: Lifespan[FastAPI] | None = None) -> FastAPI:
    """Every route, answered by a service that the caller keeps loaded."""
    description = "Scores bid requests and site sessions with no user identifier."
    app = FastAPI(
        title="bidscore",
        version=version("bidscore"),
        description=description,
        lifespan=lifespan,
        telemetry=_NO_TELEMETRY,
    )
    app.state.uploads = Uploads()
    _add_scoring(app, service)
    _add_sessions(app, service)
    _add_listings(app, service)
    _add_operations(app, service)
    app.openapi = cache(partial(openapi.describe, app))  # type: ignore[method-assign]

    @app.exception_handler(HTTPException)
    async def no_route(_: Request, fault: HTTPException) -> Response:
        body = error_body(fault.detail.lower().replace(" ", "_"), "no such route or method: see /docs")
        return Response(body, fault.status_code, fault.headers, "application/json")

    return app


def _add_scoring(app: FastAPI, service: Service) -> None:
    scoring = partial(operation, parameters=SCORE_PARAMETERS)
    errors = (400, 401, 408, 413, 503)

    @app.post("/v1/score", openapi_extra=scoring(BidAnswer, *errors, body=BidRequest, example=BID))
    async def score(request: Request) -> Response:
        """Rank the campaigns for one bid request, sent as it came from the exchange, in JSON or protobuf."""
        return await HttpCall(service, request, "score").bid()

    batch = scoring(openapi.BatchAnswer, *errors, body=openapi.BatchRequest, example={"requests": [BID]})

    @app.post("/v1/score/batch", openapi_extra=batch)
    async def score_many(request: Request) -> Response:
        """Up to 1,000 bid requests. A bad one gets an error in its place."""
        work = partial(answer_batch, service, request.scope["query_string"])
        return await HttpCall(service, request, "batch").job(service.batches, MAX_BATCH_BYTES, work)


def _add_sessions(app: FastAPI, service: Service) -> None:
    site = {"name": "site", "in": "path", "required": True, "schema": {"type": "string"}, "example": "shop"}
    errors = (400, 401, 404, 408, 413, 503)
    described = operation(Prediction, *errors, body=SessionRequest, example=openapi.SESSION, parameters=[site])

    @app.post("/v1/sites/{site}/predict", openapi_extra=described)
    async def predict(request: Request) -> Response:
        """What the visitor will do on the last of these page views. No state is kept."""
        work = partial(answer_session, service, request.path_params["site"])
        return await HttpCall(service, request, "session").job(service.sessions, REQUEST_BYTES, work)


def _add_listings(app: FastAPI, service: Service) -> None:
    async def listing(request: Request, describe: Callable[[Model], object]) -> Response:
        return await HttpCall(service, request, "list").listing(lambda: encode_json(describe(service.current_model())))

    @app.get("/v1/sites", openapi_extra=operation(Sites, 401, 503))
    async def sites(request: Request) -> Response:
        """The sites of the serving version."""
        return await listing(request, Model.sites)

    @app.get("/v1/campaigns", openapi_extra=operation(Campaigns, 401, 503))
    async def campaigns(request: Request) -> Response:
        """The campaigns of the serving version."""
        return await listing(request, Model.campaigns)

    @app.get("/v1/model", openapi_extra=operation(ModelInfo, 401, 503))
    async def model(request: Request) -> Response:
        """The serving version, and the ONNX Runtime provider that runs it."""
        return await listing(request, Model.info)

    page = assemble("bidscore.web", "try.html", ["try.js"], connects=True).encode()

    @app.get("/", include_in_schema=False)
    async def try_it() -> Response:
        return HTMLResponse(page, headers={"x-frame-options": "DENY"})


def _add_operations(app: FastAPI, service: Service) -> None:
    # ARTF's hosts look for the probes under other names.
    @app.get("/heartbeat", include_in_schema=False)
    @app.get("/health/live", include_in_schema=False)
    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", openapi_extra=operation(openapi.Status))
    async def health() -> Response:
        """The process is alive."""
        return Response(encode_json(openapi.Status("ok")), media_type="application/json")

    @app.get("/healthcheck", include_in_schema=False)
    @app.get("/health/ready", include_in_schema=False)
    @app.head("/readyz", include_in_schema=False)
    @app.get("/readyz", openapi_extra=operation(openapi.Status, 503))
    async def readiness() -> Response:
        """A model is loaded, and the server is not shutting down."""
        if service.model and not service.draining:
            return Response(encode_json(openapi.Status("ready")), media_type="application/json")
        cause = "shutting down" if service.draining else "no model is loaded"
        return Response(error_body("not_ready", cause), 503, media_type="application/json")

    text = {"content": {"text/plain": {"schema": {"type": "string"}}}}

    @app.head("/metrics", include_in_schema=False)
    @app.get("/metrics", response_class=Response, responses={200: text})
    async def metrics() -> Response:
        """Prometheus metrics, summed over the workers."""
        return Response(service.metrics.render(), media_type=CONTENT_TYPE_LATEST)
