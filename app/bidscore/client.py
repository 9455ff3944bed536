"""A typed client of the HTTP API, sync and async. Keep one for the life of the program: it keeps its connections."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, Self, TypeVar, Unpack, overload
from urllib.parse import quote

import httpx
import msgspec

from bidscore.answers import BidAnswer, Campaigns, ErrorAnswer, ModelInfo, Prediction, Sites
from bidscore.deadlines import DeadlineTransport, deadline_after
from bidscore.errors import BidscoreError
from bidscore.features.documents import Document, as_body
from bidscore.features.session import SessionOptions, session_body
from bidscore.scoring.query import Selection, query_string

__all__ = ["ApiError", "AsyncClient", "Client", "UnavailableError"]

T = TypeVar("T")
F = TypeVar("F")

_RAISE: Any = object()
_LIMITS = httpx.Limits(max_connections=100, max_keepalive_connections=100, keepalive_expiry=150)
_MIN_BULK_SECONDS = 10.0


class ApiError(BidscoreError):
    """The server refused the request. `status` and `code` are those of its answer."""

    def __init__(self, message: str, status: int = 0, code: str = "") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class UnavailableError(ApiError):
    """No answer in time: `code` is `late` or `unreachable`, with status 0, or comes with a 5xx."""


class _Call(NamedTuple, Generic[T]):
    path: str
    body: bytes | None
    read: Callable[[bytes], T]
    seconds: float


class _Calls:
    """What the two clients have in common: everything but the waiting."""

    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        self._timeout = timeout
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {api_key}"} if api_key else {})
        self.settings: dict[str, Any] = {"base_url": url, "headers": headers, "limits": _LIMITS, "trust_env": False}

    def score(self, request: Document, selection: Selection) -> _Call[BidAnswer]:
        return _Call(f"/v1/score?{query_string(selection)}", as_body(request), _reader(BidAnswer), self._timeout)

    def batch(self, requests: Sequence[Document], selection: Selection) -> _Call[list[BidAnswer | ErrorAnswer]]:
        body = b'{"requests":[%b]}' % b",".join(map(_one_value, requests))
        path = f"/v1/score/batch?{query_string(selection)}"
        return _Call(path, body, _read_results, max(self._timeout, _MIN_BULK_SECONDS))

    def predict(
        self, site: str, events: Sequence[Mapping[str, Any]], top: int, horizon: int, options: SessionOptions
    ) -> _Call[Prediction]:
        path = f"/v1/sites/{quote(site, safe='').replace('.', '%2E')}/predict"
        return _Call(path, session_body(events, top, horizon, options), _reader(Prediction), self._timeout)

    def listing(self, name: str, shape: type[T]) -> _Call[T]:
        return _Call(f"/v1/{name}", None, _reader(shape), max(self._timeout, _MIN_BULK_SECONDS))


class Client:
    """`timeout` is in seconds. With `fallback`, a bid or a session that gets no answer in time returns that instead."""

    def __init__(self, url: str = "http://127.0.0.1:8000", *, api_key: str | None = None, timeout: float = 1.0) -> None:
        self._calls = _Calls(url, api_key, timeout)
        self._http = httpx.Client(**self._calls.settings, transport=DeadlineTransport(_LIMITS))

    @overload
    def score(self, request: Document, **selection: Unpack[Selection]) -> BidAnswer: ...
    @overload
    def score(self, request: Document, *, fallback: F, **selection: Unpack[Selection]) -> BidAnswer | F: ...
    def score(self, request: Document, *, fallback: Any = _RAISE, **selection: Unpack[Selection]) -> Any:
        return self._make(self._calls.score(request, selection), fallback)

    def score_batch(
        self, requests: Sequence[Document], **selection: Unpack[Selection]
    ) -> list[BidAnswer | ErrorAnswer]:
        return self._make(self._calls.batch(requests, selection))

    def predict(
        self,
        site: str,
        events: Sequence[Mapping[str, Any]],
        *,
        top: int = 5,
        horizon: int = 0,
        fallback: F = _RAISE,
        **options: Unpack[SessionOptions],
    ) -> Prediction | F:
        return self._make(self._calls.predict(site, events, top, horizon, options), fallback)

    def campaigns(self) -> Campaigns:
        return self._make(self._calls.listing("campaigns", Campaigns))

    def sites(self) -> Sites:
        return self._make(self._calls.listing("sites", Sites))

    def model(self) -> ModelInfo:
        return self._make(self._calls.listing("model", ModelInfo))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _make(self, call: _Call[T], fallback: Any = _RAISE) -> T:
        method = "GET" if call.body is None else "POST"
        try:
            with _transport_errors(), deadline_after(call.seconds):
                reply = self._http.request(method, call.path, content=call.body, timeout=call.seconds)
            return _outcome(call, reply.status_code, reply.content)
        except UnavailableError:
            if fallback is _RAISE:
                raise
            return fallback


class AsyncClient:
    """The same as `Client`, awaited."""

    def __init__(self, url: str = "http://127.0.0.1:8000", *, api_key: str | None = None, timeout: float = 1.0) -> None:
        self._calls = _Calls(url, api_key, timeout)
        self._http = httpx.AsyncClient(**self._calls.settings, timeout=None)

    @overload
    async def score(self, request: Document, **selection: Unpack[Selection]) -> BidAnswer: ...
    @overload
    async def score(self, request: Document, *, fallback: F, **selection: Unpack[Selection]) -> BidAnswer | F: ...
    async def score(self, request: Document, *, fallback: Any = _RAISE, **selection: Unpack[Selection]) -> Any:
        return await self._make(self._calls.score(request, selection), fallback)

    async def score_batch(
        self, requests: Sequence[Document], **selection: Unpack[Selection]
    ) -> list[BidAnswer | ErrorAnswer]:
        return await self._make(self._calls.batch(requests, selection))

    async def predict(
        self,
        site: str,
        events: Sequence[Mapping[str, Any]],
        *,
        top: int = 5,
        horizon: int = 0,
        fallback: F = _RAISE,
        **options: Unpack[SessionOptions],
    ) -> Prediction | F:
        return await self._make(self._calls.predict(site, events, top, horizon, options), fallback)

    async def campaigns(self) -> Campaigns:
        return await self._make(self._calls.listing("campaigns", Campaigns))

    async def sites(self) -> Sites:
        return await self._make(self._calls.listing("sites", Sites))

    async def model(self) -> ModelInfo:
        return await self._make(self._calls.listing("model", ModelInfo))

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _make(self, call: _Call[T], fallback: Any = _RAISE) -> T:
        try:
            with _transport_errors():
                async with asyncio.timeout(call.seconds):
                    reply = await self._http.request(
                        "GET" if call.body is None else "POST", call.path, content=call.body
                    )
            return _outcome(call, reply.status_code, reply.content)
        except UnavailableError:
            if fallback is _RAISE:
                raise
            return fallback


@contextmanager
def _transport_errors() -> Iterator[None]:
    try:
        yield
    except (httpx.TimeoutException, TimeoutError):
        raise UnavailableError("no answer came within the timeout", code="late") from None
    except (httpx.NetworkError, httpx.RemoteProtocolError) as fault:
        raise UnavailableError(f"the server cannot be reached: {fault}", code="unreachable") from None


def _outcome(call: _Call[T], status: int, content: bytes) -> T:
    kind = UnavailableError if status >= 500 or status == 408 else ApiError
    try:
        if status == 200:
            return call.read(content)
        fault = msgspec.json.decode(content, type=ErrorAnswer).error
    except msgspec.DecodeError:
        raise kind(f"the answer, with status {status}, is not bidscore's", status, "unexpected") from None
    raise kind(fault.message, status, fault.code)


def _reader(shape: type[T]) -> Callable[[bytes], T]:
    return lambda content: msgspec.json.decode(content, type=shape)


def _read_results(content: bytes) -> list[BidAnswer | ErrorAnswer]:
    results = msgspec.json.decode(content, type=dict[str, list[dict[str, Any]]])["results"]
    return [
        msgspec.convert(each, ErrorAnswer) if "error" in each else msgspec.convert(each, BidAnswer) for each in results
    ]


def _one_value(request: Document) -> bytes:
    """Text that is not one JSON value would shift the others' places in a batch, so null is sent in its place."""
    try:
        return bytes(msgspec.json.decode(as_body(request), type=msgspec.Raw))
    except (msgspec.DecodeError, RecursionError):
        return b"null"
