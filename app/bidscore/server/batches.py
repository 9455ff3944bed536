"""The handler of `/v1/score/batch`."""

import msgspec
from msgspec import Raw, Struct

from bidscore.errors import BidscoreError, MalformedError, TooLargeError
from bidscore.features.documents import JSON_FAULTS, not_json
from bidscore.features.request import parse_request
from bidscore.inflating import inflate
from bidscore.scoring.query import MOST_SCORES, parse_query
from bidscore.server.bodies import refusal_body
from bidscore.server.cache import with_id
from bidscore.server.service import Service
from bidscore.slicing import Sliced

BATCH_BYTES = 8 * 1024 * 1024
MOST_REQUESTS = 1000
_REQUESTS_PER_SLICE = 8
_SCORES_PER_SLICE = 400


class Batch(Struct):
    requests: list[Raw]


_decode = msgspec.json.Decoder(Batch).decode


def score_batch(service: Service, query_string: bytes, body: bytes) -> Sliced[bytes]:
    """Batches pass the result cache by, so that a bulk job cannot push live traffic out of it."""
    answers, query = service.current(), parse_query(query_string)
    body = yield from inflate(body, BATCH_BYTES)
    items = _split(body)
    width = answers.model.width(query)
    _require_few_scores(len(items) * width)
    impressions = 0
    results = [b""] * len(items)
    # With per_imp, one request can fill a slice by itself.
    step = 1 if query.per_imp else max(min(_REQUESTS_PER_SLICE, _SCORES_PER_SLICE // width), 1)
    for start in range(0, len(items), step):
        yield
        ids, features = {}, []
        for at in range(start, min(start + step, len(items))):
            try:
                request = parse_request(bytes(items[at]))
                features.append(answers.model.features(request, query))
                ids[at] = request.id
            except BidscoreError as fault:
                results[at] = refusal_body(fault)
        impressions += sum(len(each.imps) for each in features)
        _require_few_scores(impressions * width)
        entries = answers.compute(features, query) if features else []
        for (at, request_id), entry in zip(ids.items(), entries, strict=True):
            service.metrics.cells[entry[1]] += 1
            results[at] = with_id(request_id, entry)
    return b'{"results":[%b]}' % b",".join(results)


def _require_few_scores(scores: int) -> None:
    if scores > MOST_SCORES:
        raise TooLargeError(f"requests: a batch gives at most {MOST_SCORES:,} scores; send fewer, or lower top")


def _split(body: bytes) -> list[Raw]:
    try:
        items = _decode(body).requests
    except msgspec.ValidationError:
        raise MalformedError("requests: is required, as a list of bid requests") from None
    except JSON_FAULTS as fault:
        raise not_json(fault) from None
    if len(items) > MOST_REQUESTS:
        raise TooLargeError(f"requests: a batch holds at most {MOST_REQUESTS:,}")
    return items
