"""The OpenAPI description. Routes take and give bytes, so their schemas come from the msgspec types here."""

from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from msgspec import Struct

from bidscore.answers import BidAnswer, Campaigns, ErrorAnswer, ModelInfo, Prediction, Sites
from bidscore.features.fields import SESSION_FIELDS
from bidscore.features.request import BidRequest
from bidscore.features.session import SessionRequest
from bidscore.scoring.query import MAX_IMPRESSIONS, MOST_SCORES


class Status(Struct):
    status: str


class BatchAnswer(Struct):
    """One result per request, in order."""

    results: list[BidAnswer]


class BatchRequest(Struct):
    requests: list[BidRequest]


BID = {"id": "r1", "imp": [{"id": "1"}], "site": {"domain": "cars.news.example"}}
SESSION = {"events": [{"page": "/pricing", "dwell_seconds": 41, "converted": False}, {"page": "/demo"}], "horizon": 1}
SCORE_PARAMETERS = [
    {"name": name, "in": "query", "description": description, "schema": schema}
    for name, description, schema in (
        ("top", "Default: 10, or all that are named.", {"type": "integer", "minimum": 1, "maximum": MOST_SCORES}),
        ("campaigns", "Only these, separated by commas.", {"type": "string"}),
        ("min_percentile", "Leave out lower scores.", {"type": "number", "minimum": 0, "maximum": 100}),
        ("at", "The request's time, for replay: ISO 8601 or seconds since 1970.", {"type": "string"}),
        ("context", "`off` scores the inventory alone.", {"type": "string", "enum": ["on", "off"]}),
        ("per_imp", f"Also score each impression, up to {MAX_IMPRESSIONS}.", {"type": "boolean"}),
        ("explain", "Give each score the parts of its logit.", {"type": "boolean"}),
        ("exchange", "The exchange that sent the request, as the impression log names it.", {"type": "string"}),
    )
]
_TYPES = (
    BidRequest,
    BatchRequest,
    BidAnswer,
    BatchAnswer,
    ErrorAnswer,
    Campaigns,
    ModelInfo,
    Status,
    Sites,
    SessionRequest,
    Prediction,
)
_ERRORS = {
    400: "Malformed",
    401: "No valid key",
    404: "Unknown site",
    408: "The body came too slowly",
    413: "Too large",
    503: "Not ready, or over budget",
}


def operation(answer: type, *errors: int, body: type | None = None, example: Any = None, **more: Any) -> dict[str, Any]:
    responses = {"200": {"description": "Success", "content": _content(answer)}}
    responses |= {str(status): {"description": _ERRORS[status], "content": _content(ErrorAnswer)} for status in errors}
    if body:
        more["requestBody"] = {"required": True, "content": _content(body, example=example)}
    if 401 in errors:
        more["security"] = [{}, {"bearer": []}]
    return {"responses": responses, **more}


def describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    _, schemas = msgspec.json.schema_components(_TYPES, ref_template="#/components/schemas/{name}")
    schemas["BidRequest"]["required"] = ["id", "imp"]
    schemas["BidRequest"]["description"] = "An OpenRTB 2.x bid request. Only these fields are read."
    results = schemas["BatchAnswer"]["properties"]["results"]  # msgspec cannot describe a union without tags
    results["items"] = {"oneOf": [results["items"], {"$ref": "#/components/schemas/ErrorAnswer"}]}
    del schemas["BidRequest"]["properties"]["openrtb"]
    schemas["SessionRequest"]["properties"]["context"] = {
        "type": "object",
        "properties": {field.name: {"description": field.expected} for field in SESSION_FIELDS},
    }
    document["components"] = {"schemas": schemas, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}}
    return document


def _content(shape: type, **more: Any) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{shape.__name__}"}, **more}}
