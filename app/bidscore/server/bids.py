"""The one handler of single bids, for the fast path and the ASGI route alike."""

from collections.abc import Callable

from bidscore.features.documents import REQUEST_BYTES
from bidscore.features.request import parse_request
from bidscore.inflating import GZIP, inflate
from bidscore.serving.service import Service
from bidscore.slicing import finish


def answer_bid(
    service: Service, query_string: bytes, body: bytes, read_at: float, arrival: Callable[[], float] | None = None
) -> bytes:
    """The JSON answer to one bid request. `read_at` and `arrival` are as for `Service.score`."""
    if body[:2] == GZIP:
        body = finish(inflate(body, REQUEST_BYTES))
    return service.score(parse_request(body), query_string, read_at, arrival).json
